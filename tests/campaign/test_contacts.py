"""Past contacts, against businesses whose true risks are known. Calls fall on any day, as they do in life."""

import numpy as np
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, score, write_project

from churn_pipeline import query

MONTHS = pd.date_range("2023-07-01", "2025-01-01", freq="MS")
CALLS = {"kind": "contacts", "path": "calls.csv", "customer": "customer", "time": "time"}
CAMPAIGN = {"customer_value": 500, "offer_cost": 10, "save_rate": 0.3}


def days(numbers):
    return pd.to_timedelta(numbers, "D")


def subscribers(folder, save_rate, called_share=0.9, window="1 month"):
    """Shaky customers have a monthly risk of 30%. From 2024 they are called, unless they have left by then."""
    random, size = np.random.default_rng(0), 9000
    is_shaky = random.random(size) < 0.5
    starts = MONTHS[random.integers(0, len(MONTHS) - 1, size)] + days(random.integers(1, 28, size))
    ends, calls = pd.Series(pd.NaT, range(size), "datetime64[s]"), []
    for month in MONTHS[:-1]:
        active, is_later = np.asarray((starts < month) & ends.isna()), month.year == 2024
        leaves = active & (random.random(size) < np.where(is_shaky, 0.3, 0.05))
        leave_day, call_day = random.integers(1, 28, size), random.integers(0, 20, size)
        called = (
            active & is_shaky & is_later & (random.random(size) < called_share) & ~(leaves & (leave_day <= call_day))
        )
        leaves &= ~(called & (random.random(size) < save_rate))
        calls.append(pd.DataFrame({"customer": np.flatnonzero(called), "time": month + days(call_day[called])}))
        ends[leaves] = month + days(leave_day[leaves])
    rows = pd.DataFrame({"customer": range(size), "start": starts, "end": ends, "shaky": is_shaky})
    files = {"subs.csv": rows.to_csv(index=False), "calls.csv": pd.concat(calls).to_csv(index=False)}
    sources = {"subs": {"static": ["shaky"], "complete_through": "2024-12-31"}, "calls": CALLS}
    write_project(folder, SUBSCRIPTION, files, sources=sources, campaign=CAMPAIGN, churn={"window": window})
    score(folder)
    scores = query("from risk_scores", folder)
    return scores.churn_probability.groupby(is_shaky[scores.customer_id.astype(int)]).mean()


def test_useless_calls_teach_nothing(tmp_path):
    assert subscribers(tmp_path, save_rate=0, window="3 months")[True] == pytest.approx(1 - 0.7**3, abs=0.03)
    assert query("from models", tmp_path).contact_save_rate[0] < 0.03


@pytest.mark.parametrize("called_share", [0.9, 1])
def test_calls_that_work_leave_the_risk_without_them_and_validation_as_observed(tmp_path, called_share):
    risks = subscribers(tmp_path, save_rate=0.6, called_share=called_share)
    assert risks[True] == pytest.approx(0.3, abs=0.035) and risks[False] == pytest.approx(0.05, abs=0.012)
    lift, observed = query("from lift", tmp_path), query("from churn_by_month order by month", tmp_path)
    assert lift.churner_count.sum() / lift.customer_count.sum() == pytest.approx(
        observed.churn_rate[-6:].mean(), rel=0.1
    )
    assert query("from leaderboard where is_winner", tmp_path).calibration_error[0] < 0.025


def test_shoppers_are_called_only_until_they_order(tmp_path):
    """Each orders with a chance of 2% a day, or 5% for the rest of a month in which they were called."""
    random, size, orders, calls = np.random.default_rng(1), 2500, [], []
    for month in MONTHS[:-1]:
        call_day = np.where(random.random(size) < 0.8 * (month.year == 2024), random.integers(0, 20, size), 99)
        is_called, has_ordered = np.zeros((2, size), bool)
        for day in range(month.days_in_month):
            buys = random.random(size) < np.where(is_called, 0.05, 0.02)
            has_ordered |= buys
            reached = (call_day == day) & ~has_ordered
            is_called |= reached
            for log, who in ((orders, buys), (calls, reached)):
                log.append(pd.DataFrame({"customer": np.flatnonzero(who), "time": month + days(day)}))
    files = {"orders.csv": pd.concat(orders).to_csv(index=False), "calls.csv": pd.concat(calls).to_csv(index=False)}
    write_project(tmp_path, INACTIVITY, files, sources={"orders": {"complete_through": "2024-12-31"}, "calls": CALLS})
    score(tmp_path)
    assert query("from risk_scores", tmp_path).churn_probability.mean() == pytest.approx(0.98**30.5, abs=0.03)
