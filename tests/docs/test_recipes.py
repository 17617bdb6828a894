"""Runs each recipe as docs/recipes.md gives it, and checks its answer another way."""

import re
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

from churn_pipeline import query

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^### ([^\n]+).*?^```sql\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


@pytest.fixture
def answer(request, live_project):
    """The result of the recipe whose heading is the test's name."""
    [sql] = [sql for heading, sql in RECIPES.items() if name_for(heading) == request.node.originalname]
    with chdir(live_project):
        rows = query(sql)
    assert len(rows)
    return rows


@pytest.fixture(scope="module")
def scores(live_project):
    return query("from risk_scores", live_project).set_index("customer_id")


@pytest.fixture(scope="module")
def latest(scores):
    return scores[scores.cutoff_date == scores.cutoff_date.max()]


@pytest.fixture(scope="module")
def outcomes(live_project):
    return query("from outcomes", live_project).set_index("customer_id")


def name_for(heading):
    return "test_" + heading.lower().replace(" ", "_")


def test_every_recipe_has_a_test():
    assert len(RECIPES) == PAGE.count("```sql")
    assert set(map(name_for, RECIPES)) <= set(globals())


def test_where_the_value_at_risk_sits(answer, latest):
    assert list(answer.risk_decile) == list(range(1, 11))
    assert answer.customers.sum() == len(latest)
    assert answer.expected_leavers.is_monotonic_decreasing
    at_risk = (latest.churn_probability * latest.customer_value).sum()
    assert answer.value_at_risk.sum() == pytest.approx(at_risk, abs=5)


def test_what_a_shorter_list_would_earn(answer, latest):
    profits = latest[latest.action == "contact"].expected_profit
    assert (answer.calls.iloc[0], answer.calls.iloc[-1]) == (50, len(profits))
    expected = [profits.nlargest(calls).sum() for calls in answer.calls]
    assert list(answer.profit_so_far) == pytest.approx(expected, abs=0.51)


def test_who_is_worth_a_call_but_not_on_the_list(answer, latest):
    left_off = latest[~latest.action.isin(["contact", "control"]) & (latest.expected_profit > 0)]
    assert set(answer.customer_id) <= set(left_off.index)
    assert answer.forecast_profit[0] == round(left_off.expected_profit.max())
    is_excluded = latest.action[answer.customer_id] == "excluded"
    assert list(answer.why_not != "beyond max_contacts or budget") == list(is_excluded)


def test_whose_risk_jumped_since_the_cutoff_before(answer, scores, latest):
    earlier = scores[scores.cutoff_date == sorted(scores.cutoff_date.unique())[-2]]
    jumps = latest[latest.action != "control"].churn_probability - earlier.churn_probability
    assert list(jumps[answer.customer_id]) == list(jumps.nlargest(20))


def test_risk_by_a_column_of_your_own(answer, latest, live_project):
    regions = pd.read_csv(live_project / "data" / "crm.csv", index_col="customer_id").region
    expected = latest.churn_probability.groupby(regions).mean().to_dict()
    assert answer.set_index("region").average_risk.to_dict() == pytest.approx(expected, abs=0.001)
    assert answer.customers.sum() == len(latest)


def test_who_keeps_landing_on_the_list(answer, scores, latest):
    times = scores[scores.action == "contact"].index.value_counts()[latest.index[latest.action == "contact"]]
    assert answer.set_index("customer_id").times_listed.to_dict() == times[times > 1].to_dict()


def test_whether_the_campaign_paid(answer, outcomes):
    closed = sorted(outcomes.cutoff_date.dt.strftime("%Y-%m-%d").unique(), reverse=True)
    assert list(answer["list"]) == ["all", *closed]
    assert answer.saved[0] == pytest.approx(answer.saved[1:].sum(), abs=len(closed))
    assert answer.earned.between(answer.earned_low, answer.earned_high).all()


def test_whether_the_risks_came_true(answer, outcomes):
    left_alone = outcomes[outcomes.action != "contact"].dropna(subset="churned")
    assert answer.customers.sum() == len(left_alone)
    assert answer.actual @ answer.customers / len(left_alone) == pytest.approx(left_alone.churned.mean(), abs=0.001)
    assert answer.actual.iloc[0] > answer.actual.iloc[-1]


def test_which_leavers_the_last_closed_list_missed(answer, outcomes):
    last = outcomes[outcomes.cutoff_date == outcomes.cutoff_date.max()].loc[answer.customer_id]
    assert set(zip(last.action, last.churned, strict=True)) == {("none", 1)}
    assert answer.value_lost.is_monotonic_decreasing


def test_what_a_column_means(answer, live_project):
    assert list(answer.column_name) == list(query("from campaign_results", live_project).columns)
    assert (answer.comment.str.len() > 0).all()
