"""Sources and exports in an S3-compatible server on loopback."""

import io

import pandas as pd
import pytest
from loading import events, refusal
from manual import run
from object_store import SECRET, running_s3


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_s3(log := tmp_path_factory.mktemp("s3") / "log") as store:
        yield store, log


pytestmark = pytest.mark.xdist_group("s3")


def test_objects_read_as_files_do_and_are_downloaded_once(tmp_path, server):
    store, log = server
    files = {f"orders/{month}.csv": f"customer;time;amount\n7;2024-{month}-14;1,5\n" for month in ("02", "10")}
    store.pipe({f"shop/{name}": text.encode() for name, text in (files | {"orders/_SUCCESS": ""}).items()})
    on_disk = events(tmp_path / "disk", files, path="orders").values
    for path in ("s3://shop/orders", "s3://shop/orders/*.csv"):
        assert events(tmp_path, {}, path=path).values == on_disk
    store.pipe("shop/orders/10.csv", b"customer;time;amount\n7;2024-10-14;2,5\n")
    assert events(tmp_path, {}, path="s3://shop/orders/")["amount"] == [1.5, 2.5]
    assert [log.read_text().count(f"GET /shop/{name}") for name in files] == [1, 2]


def test_partitions_become_columns_and_delta_is_refused(tmp_path, server):
    store, _ = server
    rows = pd.DataFrame({"customer": ["a"], "time": ["2024-02-14"]}).to_parquet()
    store.pipe("shop/spark/country=DE/part-0.parquet", rows)
    assert events(tmp_path, {}, path="s3://shop/spark")["country"] == ["DE"]
    store.pipe("shop/spark/_delta_log/0.json", b"{}")
    assert "Delta table" in refusal(events, tmp_path, {}, path="s3://shop/spark")


def test_faults_name_the_path_and_no_secret(tmp_path, server):
    assert "matches no object" in refusal(events, tmp_path, {}, path="s3://shop/nothing*.csv")
    said = refusal(events, tmp_path, {}, path=f"s3://tests:{SECRET}@shop/orders")
    assert "must hold no credentials" in said and SECRET not in said


def test_the_list_is_exported_to_a_store(live_copy, server, monkeypatch):
    monkeypatch.chdir(live_copy)
    assert "to s3://shop/out/calls.csv" in run(["churn export --out s3://shop/out/calls.csv"])
    assert len(pd.read_csv(io.BytesIO(server[0].cat("shop/out/calls.csv")))) == 125
