"""Shoppers' spend, against simulated shops whose future is known."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
import simulations
from forecasts import outlook
from projects import score, write_project

from churn_pipeline import query


def scored(folder, rows, cutoff, **changes):
    write_project(folder, simulations.SHOP, **changes)
    rows.to_parquet(folder / "orders.parquet")
    score(folder, cutoff)
    return query("from risk_scores", folder).set_index("customer_id")


def spend_by_customer(rows, customers, start, end):
    return rows[(rows.time >= start) & (rows.time < end)].groupby("customer").amount.sum().reindex(customers).fillna(0)


def test_a_placebo_gives_everyone_the_true_spend_and_value(tmp_path):
    simulations.shop(2000, 2.1, seed=1, is_placebo=True).to_parquet(tmp_path / "orders.parquet")
    scores = outlook(write_project(tmp_path, simulations.SHOP), date(2020, 1, 1))
    orders = 0.05 * 13.04  # in the window; whether they come says nothing about later months
    assert scores.expected_revenue.mean() == pytest.approx(0.05 * 52.18 * 40, rel=0.08)
    assert scores.expected_revenue.std() < 0.2 * scores.expected_revenue.mean()
    assert scores.customer_value.mean() == pytest.approx(40 * orders / -np.expm1(-orders), rel=0.1)


def test_the_first_christmas_is_not_taken_for_growth(tmp_path):
    rows = simulations.shop(5000, 1.4, seed=3, yearly_share=0)
    rows = rows[np.random.default_rng(0).random(len(rows)) < rows.time.dt.month.map({11: 0.6, 12: 1}).fillna(0.5)]
    rows.to_parquet(tmp_path / "orders.parquet")
    scores = outlook(write_project(tmp_path, simulations.SHOP, revenue={"horizon": "4 months"}), date(2019, 1, 1))
    spent = spend_by_customer(rows, scores.index, "2019-01-01", "2019-05-01")
    assert scores.expected_revenue.sum() == pytest.approx(spent.sum(), rel=0.3)


def test_a_history_shorter_than_two_horizons_is_enough(tmp_path):
    rows = simulations.shop(7000, 1.6, seed=2, yearly_share=0)
    scores = scored(tmp_path, rows, "2018-11-01", revenue={"horizon": "6 months"})
    spent = spend_by_customer(rows, scores.index, "2018-11-01", "2019-05-01")
    fifths = pd.qcut(scores.expected_revenue, 5, labels=False)
    assert scores.expected_revenue.sum() == pytest.approx(spent.sum(), rel=0.15)
    assert spent.groupby(fifths).mean().is_monotonic_increasing
    assert scores.retention_probability.isna().all()
    assert "cannot tell a season from growth" in " ".join(query("from cutoffs", tmp_path).notes[0])
    forecast = query("from revenue_forecast order by month", tmp_path)
    assert forecast.actual_revenue.to_numpy() == pytest.approx(simulations.spend(rows, scores.index, forecast.month))
    assert forecast.actual_revenue.between(forecast.revenue_low, forecast.revenue_high).sum() >= 5

    # Among customers of like value, those who did stay brought in that much more.
    stayed = spend_by_customer(rows, scores.index, "2018-11-01", "2019-02-01") > 0
    means = spent.groupby([pd.qcut(scores.customer_value, 5, labels=False), stayed]).mean().unstack()
    assert scores.customer_value.mean() == pytest.approx((means[True] - means[False]).mean(), rel=0.2)
