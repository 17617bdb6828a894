"""Subscription revenue, against simulated businesses whose future is known."""

import numpy as np
import pandas as pd
import pytest
import simulations
from forecasts import outlook
from projects import churn, edit_config, score, write_project

from churn_pipeline import explain, query, run
from churn_pipeline.project import Project
from churn_pipeline.runtime import Runtime

CUTOFF, HORIZON = pd.Timestamp("2020-07-01"), pd.Timestamp("2021-07-01")
STEADY = simulations.churn_levels(44, seed=0)


def scored(folder, rows, **changes):
    write_project(folder, simulations.SUBSCRIPTIONS, **changes)
    rows.to_parquet(folder / "subs.parquet")
    score(folder, CUTOFF.date())
    return query("from risk_scores", folder).set_index("customer_id")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Monthly and annual plans whose prices grow. Larger customers stay longer, which no feature shows."""
    folder = tmp_path_factory.mktemp("mixed")
    rows = simulations.subscriptions(6000, STEADY, seed=1, annual_share=0.4, growth=0.01, loyal_size=0.8)
    return folder, rows, scored(folder, rows, churn={"window": "2 months"}, revenue={"margin": 0.5})


def test_the_forecast_holds_and_stands_beside_what_happened(mixed):
    folder, rows, scores = mixed
    forecast = query("from revenue_forecast order by month", folder)
    true = simulations.recurring_revenue(rows, scores.index, forecast.month)
    assert list(forecast.month) == list(pd.date_range(CUTOFF, periods=12, freq="MS"))
    assert forecast.actual_revenue.to_numpy() == pytest.approx(true)
    assert forecast.revenue.to_numpy() == pytest.approx(true, rel=0.03)
    assert forecast.revenue_low.iloc[-1] < true[-1] < forecast.revenue_high.iloc[-1] < 1.1 * true[-1]
    assert forecast.revenue.sum() == pytest.approx(scores.expected_revenue.sum())
    at_risk = query("select sum(revenue_at_risk) as total from revenue_segments group by label", folder).total
    assert at_risk.to_numpy() == pytest.approx([scores.expected_loss.sum() / 0.5] * 3)


def test_each_curve_agrees_with_the_risk_over_the_window(mixed):
    folder, _, scores = mixed
    curves = query("select customer_id, retention[2] as staying from revenue_curves", folder).set_index("customer_id")
    # A few ends are backdated to before the cutoff, which is no churn in the window.
    assert (1 - curves.staying[scores.index]).to_numpy() == pytest.approx(scores.churn_probability, abs=0.002)


def test_renewals_beyond_the_window_carry_their_risk(mixed):
    folder, rows, scores = mixed
    renewals = query("from renewals where not has_notice", folder).set_index("customer_id")
    due = rows[(rows.term == "year") & (rows.start < CUTOFF) & (rows.end >= CUTOFF) & (rows.end < HORIZON)]
    due = due.set_index("customer")
    assert renewals.renewal_date.to_dict() == due.end.dt.floor("D").to_dict()
    assert renewals.amount.to_dict() == pytest.approx(due.price.to_dict())
    later = due.index[due.end > "2020-10-01"]
    was_last = rows.groupby("customer").end.max()[later] == due.end[later]
    assert scores.churn_probability[later].mean() < 0.02
    assert renewals.ending_probability[later].mean() == pytest.approx(was_last.mean(), abs=0.035)
    assert query("select min(ending_probability) as least from renewals where has_notice", folder).least[0] > 0.6


def test_without_a_campaign_the_list_is_the_tenth_with_most_at_risk(mixed):
    folder, _, scores = mixed
    calls = query("from call_list", folder).customer_id
    assert list(calls) == list(scores.expected_loss.nlargest((len(scores) + 9) // 10).index)
    assert list(scores.risk_rank) == list(range(1, len(scores) + 1)) and set(calls) != set(scores.index[: len(calls)])


def test_the_backtest_of_that_list_weighs_value_too(mixed):
    board = query("from leaderboard", mixed[0]).set_index("candidate")
    [winner] = board[board.is_winner].itertuples()
    value = winner.gain_on_churners / (winner.gain_on_churners + winner.value_missed)
    assert value > 1.3 * winner.contacted_churners / (winner.contacted_churners + winner.missed_churners)
    assert winner.gain_on_churners > board.gain_on_churners["highest value"] > 0
    assert f"{value:.0%} of their value" in (mixed[0] / "warehouse/report.html").read_text("utf-8")


def test_cohorts_match_a_count_from_the_rows(mixed):
    folder, rows, _ = mixed
    first = rows.groupby("customer").start.min()
    joined = first[(first >= "2019-01-01") & (first < "2019-07-01")].dt.to_period("M")
    own = rows.join(joined.rename("joined"), "customer", "inner")

    def active(age):
        day = (own.joined + 1 + age).dt.start_time
        return set(own.customer[(own.start < day) & ~((own.end < day) & (own.known < day))])

    table = query("from cohort_retention where cohort = '2019-01-01' and age_months = 9", folder)
    assert table.active_share[0] == pytest.approx(len(active(9) & active(0)) / len(active(0)), abs=0.005)


def test_explain_and_the_report_show_it(mixed):
    folder, _, scores = mixed
    customer = scores.index[100]
    curve = pd.DataFrame(explain(customer, folder).curve)
    assert curve["expected revenue"].astype(float).sum() == pytest.approx(scores.expected_revenue[customer], abs=0.1)
    assert f"{scores.retention_probability[customer]:.0%}" in churn("explain", customer, "--project", folder)
    page = (folder / "warehouse/report.html").read_text("utf-8")
    titles = ["at risk by month", "at risk by plan", "Coming renewals", "Retention by cohort", "against what happened"]
    assert [title for title in titles if title not in page] == []
    assert f"bring in {scores.expected_revenue.sum():,.0f}" in page


def test_a_placebo_gives_everyone_the_true_curve_and_months_fill_in_as_they_pass(tmp_path):
    rows = simulations.subscriptions(5000, STEADY, seed=2, annual_share=0, is_placebo=True)
    rows["reason"] = np.where(rows.index % 3, "price", "moved")
    changes = {"churn": {"counts_when": "reason = 'price'"}, "sources": {"subs": {"complete_through": "2020-06-30"}}}
    scores = scored(tmp_path, rows, campaign={"save_rate": 0.3, "offer_cost": 5}, **changes)
    assert scores.churn_probability.mean() == pytest.approx(0.02, abs=0.004)  # any ending stops the revenue
    assert scores.retention_probability.mean() == pytest.approx(np.exp(-0.03 * 12), abs=0.03)
    assert scores.retention_probability.std() < 0.04
    months_paid = scores.customer_value / rows.set_index("customer").price[scores.index]
    assert months_paid.mean() == pytest.approx(np.exp(-0.03 * np.arange(11)).sum(), rel=0.03)
    assert scores.expected_profit.to_numpy() == pytest.approx(0.3 * scores.expected_loss - 5)

    before = query("from revenue_forecast order by month", tmp_path)
    edit_config(tmp_path, sources={"subs": {"complete_through": "2020-09-15"}})
    run.measure(Project.open(tmp_path), Runtime(lambda line: None))
    after = query("from revenue_forecast order by month", tmp_path)
    assert before.actual_revenue.isna().all() and after.actual_revenue.count() == 3
    assert after.revenue.equals(before.revenue)

    churn("forget", scores.index[0], "--project", tmp_path)
    score(tmp_path, "2020-09-01")
    assert query(f"from revenue_forecast where cutoff_date = '{CUTOFF}' order by month", tmp_path).equals(after)
    assert list(query("select distinct cutoff_date from revenue_curves", tmp_path).cutoff_date) == [after.month[2]]


def test_a_minimum_term_that_always_held_is_expected_to_end(tmp_path):
    rows = simulations.subscriptions(5000, STEADY, seed=3, annual_share=0, lock_in=15)
    rows.to_parquet(tmp_path / "subs.parquet")
    scores = outlook(write_project(tmp_path, simulations.SUBSCRIPTIONS), CUTOFF.date())
    spells = rows[rows.start < CUTOFF].groupby("customer").nth(-1).set_index("customer").loc[scores.index]
    bands = pd.cut((CUTOFF - spells.start).dt.days, [0, 90, 270, 450])
    expected, lasted = (each.groupby(bands).mean() for each in (scores.retention_probability, ~(spells.end < HORIZON)))
    assert expected.to_numpy() == pytest.approx(lasted.to_numpy(), abs=0.05)
