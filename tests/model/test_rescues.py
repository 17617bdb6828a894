import numpy as np
import pandas as pd
import pytest
from projects import SUBSCRIPTION, score, write_project

from churn_pipeline import query


def business(control_share, seed):
    """Half of new customers have a 40% monthly risk, which contact halves. Calls begin in 2024."""
    random, size = np.random.default_rng(seed), 9000
    months = pd.date_range("2023-07-01", "2025-01-01", freq="MS")
    joins, is_risky = random.integers(0, len(months) - 1, size), random.random(size) < 0.5
    starts = months[joins] + pd.to_timedelta(random.integers(1, 28, size), "D")
    ends, calls = pd.Series(pd.NaT, range(size), "datetime64[s]"), []
    for month in months[:-1]:
        active = (starts < month) & ends.isna()
        called = active & is_risky & (month.year >= 2024) & (random.random(size) >= control_share)
        calls.append(pd.DataFrame({"customer": np.flatnonzero(called), "time": month}))
        leaves = random.random(size) < np.where(is_risky, 0.4, 0.03) * np.where(called, 0.5, 1)
        ends[active & leaves] = month + pd.Timedelta(days=14)
    rows = pd.DataFrame(
        {"customer": range(size), "start": starts, "end": ends, "kind": np.where(is_risky, "shaky", "firm")}
    )
    return rows, pd.concat(calls)


@pytest.mark.parametrize("control_share", [0.1, 0])
def test_a_year_of_rescues_leaves_the_risk_without_contact(tmp_path, control_share):
    rows, calls = business(control_share, seed=0)
    sources = {
        "subs": {"static": ["kind"], "complete_through": "2024-12-31"},
        "calls": {"kind": "contacts", "path": "calls.csv", "customer": "customer", "time": "time"},
    }
    files = {"subs.csv": rows.to_csv(index=False), "calls.csv": calls.to_csv(index=False)}
    campaign = {"customer_value": 500, "offer_cost": 10, "save_rate": 0.2}
    write_project(
        tmp_path, SUBSCRIPTION, files, sources=sources, campaign=campaign, model={"max_training_rows": 16_000}
    )
    score(tmp_path)
    scores = query("from risk_scores", tmp_path)
    by_kind = scores.churn_probability.groupby(rows.kind[scores.customer_id.astype(int)].to_numpy()).mean()
    assert by_kind["shaky"] == pytest.approx(0.4, abs=0.035) and by_kind["firm"] == pytest.approx(0.03, abs=0.01)
