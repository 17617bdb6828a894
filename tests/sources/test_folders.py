"""Folders of files as Spark, pandas and Delta write them, and files that change under the reader."""

import json
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from loading import events, refusal, subscriptions

from churn_pipeline.errors import TransientError
from churn_pipeline.sources import inputs

ROWS = pd.DataFrame({"customer": ["A", "B"], "time": pd.to_datetime(["2024-03-01 03:00"] * 2), "country": ["DE", None]})


@pytest.mark.parametrize("as_spark", [False, True])
def test_partitions_zones_and_lists(tmp_path, as_spark):
    rows = ROWS.assign(
        time=ROWS.time.dt.tz_localize("UTC").dt.as_unit("ns"), prices=[[1.5], []], days=[[ROWS.time[0]], []]
    )
    pq.write_to_dataset(pa.table(rows), tmp_path / "orders", ["country"], use_deprecated_int96_timestamps=as_spark)
    loaded = events(
        tmp_path,
        {"orders/_SUCCESS": "", "orders/_temporary/x.parquet": "x"},
        path="orders",
        timezone="America/New_York",
    )
    assert loaded["_time"] == [datetime(2024, 2, 29, 22)] * 2
    assert dict(zip(loaded["_customer"], loaded["country"], strict=True)) == {"A": "DE", "B": None}


def test_a_delta_table_is_read_through_its_log(tmp_path):
    log = tmp_path / "orders/_delta_log"
    log.mkdir(parents=True)
    for name in "ABC":
        ROWS.assign(customer=name).to_parquet(log.parent / f"{name} 1.parquet")
    pq.write_table(pa.Table.from_pylist([{"add": {"path": "A%201.parquet"}}]), log / f"{7:020}.checkpoint.parquet")

    def commit(version, *actions):
        (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    commit(8, {"remove": {"path": "A%201.parquet"}}, {"add": {"path": "B%201.parquet"}})
    for path in ("orders", "orders/*.parquet"):
        assert events(tmp_path, {}, path=path)["_customer"] == ["B", "B"]
    commit(10, {"add": {"path": "C%201.parquet", "deletionVector": {"cardinality": 1}}})
    assert "log is not whole" in refusal(events, tmp_path, {}, path="orders")
    commit(9, {"commitInfo": {}})
    assert "deletion vectors" in refusal(events, tmp_path, {}, path="orders")


def test_only_json_files_may_lack_an_end(tmp_path):
    files = {
        "from_json/1.csv": "customer,start,end\nA,2024-01-01,\n",
        "from_json/2.csv": "customer,start\nB,2024-01-01\n",
    }
    assert 'no column "end"' in refusal(subscriptions, tmp_path, files, path="from_json/*.csv")


def test_a_file_that_is_rewritten_while_it_is_read_is_not_cached(tmp_path, monkeypatch):
    whole, stage = ROWS.to_csv(index=False), inputs.stage

    def stage_while_rewritten(reader, file, *rest):
        file.write_text(ROWS[:1].to_csv(index=False))
        stage(reader, file, *rest)
        file.write_text(whole + "\n")

    with monkeypatch.context() as patched, pytest.raises(TransientError, match="changed while it was read"):
        patched.setattr(inputs, "stage", stage_while_rewritten)
        events(tmp_path, whole)
    assert events(tmp_path, whole)["_customer"] == ["A", "B"]


def test_text_files_in_partitions_keep_their_own_folders_value(tmp_path):
    names = ["DE/1", "DE/2", "FR/1"]
    files = {f"orders/country={name}.csv": f"customer,time\n{name},2024-02-14\nTotal,\n" for name in names}
    loaded = events(tmp_path, files, path="orders")
    assert (loaded["_customer"], loaded["country"]) == (names, ["DE", "DE", "FR"])
