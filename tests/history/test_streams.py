import histories
import pandas as pd
from projects import INACTIVITY, table_of

from churn_pipeline.history import streams


def test_a_growing_file_is_rolled_up_again_only_for_months_that_changed(tmp_path, monkeypatch):
    orders = histories.orders(0)[["customer", "time"]].assign(amount=2.5).sort_values("time", ignore_index=True)
    before = orders[orders.time < "2024-02-01"]
    after = orders[orders.time < "2024-03-01"].assign(amount=orders.amount.mask(orders.index == 0, 7))
    keys = {"run": {"shards": 2}, "cutoff": "2024-03-10"}
    whole = table_of(tmp_path / "whole", INACTIVITY, {"orders.csv": after}, **keys)

    monkeypatch.setattr(streams, "BY_MONTH_ROWS", 1)
    table_of(tmp_path, INACTIVITY, {"orders.csv": before}, **keys)
    written, write = set(), streams._write_rollup
    monkeypatch.setattr(streams, "_write_rollup", lambda *given: written.update(given[5]) or write(*given))
    pd.testing.assert_frame_equal(table_of(tmp_path, INACTIVITY, {"orders.csv": after}, **keys), whole)
    first = orders.time[0] - pd.Timedelta(days=9)
    assert written == {first.year * 12 + first.month, 2024 * 12 + 1, 2024 * 12 + 2}
