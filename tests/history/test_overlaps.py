from datetime import date

import histories
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, table_of

from churn_pipeline.commands.audit import audit_features
from churn_pipeline.history.history import load_history
from churn_pipeline.project import Project

IN_PARTS = {"orders": {"path": "part*.csv"}}


def test_rolling_exports_count_each_event_once(tmp_path):
    orders = histories.orders(0, rows=3000)[["customer", "time"]].assign(amount=2.5)
    ends = pd.date_range(orders.time.min(), orders.time.max() + pd.Timedelta(days=70), freq="1645h")[1:]
    starts = ends - pd.Timedelta(days=100)
    exports = {
        f"part{n}.csv": orders[orders.time.between(*span)] for n, span in enumerate(zip(starts, ends, strict=True))
    }
    whole = table_of(tmp_path / "whole", INACTIVITY, {"orders.csv": orders})
    pd.testing.assert_frame_equal(table_of(tmp_path, INACTIVITY, exports, sources=IN_PARTS), whole)
    history = load_history(Project.open(tmp_path), date.max)
    assert "in several files" in history.notes[0] and audit_features(history, date(2024, 3, 1))[0] == []


def test_real_repeats_in_different_files_all_count(tmp_path):
    days = pd.date_range("2023-10-01", "2024-05-31").repeat(30)
    orders = pd.DataFrame({"customer": list("ABC") * (len(days) // 3), "time": days}).sample(frac=1, random_state=0)
    halves = {"part1.csv": orders[::2], "part2.csv": orders[1::2]}
    assert set(table_of(tmp_path, INACTIVITY, halves, sources=IN_PARTS).orders_count_all) == {10 * 152}


@pytest.mark.parametrize("id", [None, "id"])
def test_an_old_export_keeps_nobody_subscribed(tmp_path, id):
    rows = histories.subscriptions(0)[["customer", "start", "end"]].reset_index(names="id")

    def as_exported(day):
        return rows[rows.start < day].assign(end=rows.end.where(rows.end < day))

    days = {"dec": "2023-12-01", "jan": "2024-01-01", "after": "2024-06-01"}
    exports = {f"part_{month}.csv": as_exported(day) for month, day in days.items()}
    newest = table_of(
        tmp_path / "newest", SUBSCRIPTION, {"subs.csv": as_exported("2024-06-01")}, sources={"subs": {"id": id}}
    )
    table = table_of(tmp_path, SUBSCRIPTION, exports, sources={"subs": {"path": "part*.csv", "id": id}})
    pd.testing.assert_frame_equal(table, newest)


def test_items_in_files_of_their_own_all_count(tmp_path):
    files = {
        "part1.csv": "customer,start,end,price\nA,2024-01-01,,100\nB,2024-01-01,,100\n",
        "part2.csv": "customer,start,end,price\nA,2024-01-01,,20\nB,2024-01-01,2024-02-01,20\n",
    }
    table = table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": {"path": "part*.csv", "static": ["price"]}})
    assert table.subs_price_sum_live.to_dict() == {"A": 120, "B": 100}


def test_a_row_is_known_from_its_first_export(tmp_path):
    rows = pd.DataFrame({"customer": "A", "time": pd.date_range("2024-01-01", "2024-02-27")})
    files = {"part1.csv": rows.assign(seen="2024-02-28"), "part2.csv": rows.assign(seen="2024-05-01")}
    source = {"orders": {"path": "part*.csv", "known_at": "seen"}}
    for cutoff in ("2024-03-01", "2024-04-01"):
        assert table_of(tmp_path, INACTIVITY, files, cutoff, sources=source).orders_count_all["A"] == 58
    assert load_history(Project.open(tmp_path), date.max).defining.rows == 58
