"""Small files are read together, and must give what they give one by one."""

import pandas as pd
import pytest
from loading import Loaded, events, refusal, subscriptions
from projects import write_project

from churn_pipeline.sources import inputs

DAYS = {
    f"day{day}.csv": f"customer,time,amount\nA{day},2024-02-{day},{day}\n\nB,2024-02-{day},\n" for day in (12, 13, 14)
}
HEADER = "customer,time,amount\n"


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"day13.csv": DAYS["day13.csv"] + "Total,,13\n", "day15.csv": HEADER, "day16.csv": HEADER + ",2024-02-16,1"},
        {name: f"Daily export\n{text}{HEADER}Total\n" for name, text in DAYS.items()},
        {"day13.csv": DAYS["day13.csv"].replace("B", "Ä").encode("cp1252")},
    ],
)
def test_a_bundle_of_text_files_gives_the_rows_of_each(tmp_path, monkeypatch, changed):
    together = events(tmp_path, DAYS | changed, path="day*.csv")
    monkeypatch.setattr(inputs, "BUNDLE_FILES", 1)
    apart = Loaded(together.project, "orders")
    assert (together.values, together.source.notes) == (apart.values, apart.source.notes)
    assert len(together.source.parts) == 1 < len(apart.source.parts)


@pytest.mark.parametrize("files", [3, 41])
def test_rows_are_numbered_through_a_bundle_of_parquet_files(tmp_path, files):
    config = {
        "churn": {"definition": "labelled", "source": "old", "label": "churn", "score": "new"},
        "sources": {name: {"kind": "attributes", "path": "*.parquet"} for name in ("old", "new")},
    }
    for place in range(files):
        rows = pd.DataFrame({"age": [2 * place + 1, 2 * place + 2], "churn": "no"})
        rows.astype({"age": float if place == 0 else int}).to_parquet(tmp_path / f"{place}.parquet")
    rows[:0].to_parquet(tmp_path / "1-empty.parquet")
    loaded = Loaded(write_project(tmp_path, config, {}), "old")
    assert list(map(int, loaded["_customer"])) == loaded["age"] == list(range(1, 2 * files + 1))
    assert len(loaded.source.parts) == 2


@pytest.mark.parametrize(
    ("row", "keys", "said"),
    [
        ("C,soon,1", {}, "day13.csv, column \"time\": 1 row(s) are not dates, such as 'soon'"),
        ("C,,1", {}, "day13.csv, column \"time\": 1 row(s) have no time, such as one of customer 'C'"),
        ("C,2024-02-13,1,2", {}, "day13.csv: 1 row(s) have more values"),
        ('C,2024-02-13,"1', {}, "day13.csv, line 5: a quotation mark"),
        ("7,2024-02-13,1", {"where": "if(customer = '7', error('no'), true)"}, "day13.csv: the SQL in"),
    ],
)
def test_a_fault_names_its_own_file(tmp_path, row, keys, said):
    files = DAYS | {"day13.csv": f"{DAYS['day13.csv']}{row}\n"}
    assert refusal(events, tmp_path, files, path="day*.csv", **keys).startswith(said)


def test_a_row_is_counted_from_its_own_header(tmp_path):
    files = {f"{name}.csv": f"customer,start,end\nA,2024-01-01,\n{name[1:]},2024-01-01,\n" for name in ("aa", "b")}
    said = refusal(subscriptions, tmp_path, files, path="*.csv")
    assert said.startswith('b.csv, column "customer": 1 row(s) have no customer, such as row 2 ')


def test_a_damaged_parquet_file_is_named(tmp_path):
    for name in "abc":
        pd.DataFrame({"customer": ["A"], "time": pd.Timestamp(2024, 1, 1)}).to_parquet(tmp_path / f"{name}.parquet")
    whole = (tmp_path / "b.parquet").read_bytes()
    for damaged in (whole[:-9], whole[:4] + b"\xff" * 30 + whole[34:]):
        assert refusal(events, tmp_path, {"b.parquet": damaged}, path="*.parquet").startswith("b.parquet cannot be")


def test_daily_files_may_start_with_the_year(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "BUNDLE_FILES", 1)
    files = {f"day{day}.csv": f"customer,time\nA,24/02/{day}\n" for day in (13, 14, 15)}
    assert "could start or end with the year" in refusal(events, tmp_path, files, path="day*.csv")


def test_ids_are_found_after_an_empty_file_and_many_blanks(tmp_path):
    files = {"day1.csv": HEADER, "day2.csv": HEADER + ",2024-02-14,1\n" * 30 + "customer7,2024-02-14,1\n"}
    assert events(tmp_path, files, path="day*.csv")["_customer"] == ["customer7"]
