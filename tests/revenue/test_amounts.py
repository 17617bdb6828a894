"""What `revenue.amount` may be, and what `churn init` proposes for it."""

import tomllib
from datetime import date

import histories
import numpy as np
import pandas as pd
import pytest
import simulations
from projects import INACTIVITY, SUBSCRIPTION, churn, edit_config, score, write_project

from churn_pipeline import query
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.cohort import active_base
from churn_pipeline.history.history import load_history
from churn_pipeline.parallel import locally
from churn_pipeline.revenue.accounts import Accounts, amount_problems
from churn_pipeline.revenue.past import read_past

MARCH = date(2024, 3, 1)


def problems(folder, base, files, amount, **changes):
    texts = {name: rows.to_csv(index=False) for name, rows in files.items()}
    history = load_history(write_project(folder, base, texts, revenue={"amount": amount}, **changes), date.max)
    return " ".join([*amount_problems(history), *mixed_units(history, MARCH, [])])


def test_an_amount_may_read_nothing_that_is_filled_in_later(tmp_path):
    orders, subscriptions = {"orders.csv": histories.orders(1)}, {"subs.csv": histories.subscriptions(1)}
    assert 'reads "shipped"' in problems(tmp_path / "a", INACTIVITY, orders, "if(shipped is null, 0, amount)")
    ending = {"sources": {"subs": {"end_inclusive": False}}}
    assert 'reads "end"' in problems(tmp_path / "b", SUBSCRIPTION, subscriptions, 'if("end" is null, 9, 0)', **ending)
    assert not problems(tmp_path / "c", INACTIVITY, orders, "2 * amount")


def test_an_orders_shipping_cannot_be_added_to_each_line(tmp_path):
    orders = {"orders.csv": histories.orders(1).assign(shipping=4.5, number=lambda rows: rows.index)}
    keys = {"sources": {"orders": {"id": "number", "per_order": ["shipping"]}}}
    assert "per_order" in problems(tmp_path, INACTIVITY, orders, "amount + shipping", **keys)


def test_an_amount_for_a_month_here_and_a_year_there_is_refused_with_a_fix_that_works(tmp_path):
    rows = histories.subscriptions(1)
    rows = rows.assign(interval=np.where(rows.index % 3, "month", "year"), price=np.where(rows.index % 3, 10, 120))
    keys = {"sources": {"subs": {"end_inclusive": False}}}
    said = problems(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, "price", **keys)
    assert 'revenue.amount uses "price"' in said
    assert not problems(tmp_path, SUBSCRIPTION, {}, said.split("'''")[1], **keys)


@pytest.mark.parametrize(("kept", "words"), [(1, "cleared on leaving"), (0, "never above zero")])
def test_an_amount_that_leavers_lack_is_refused(tmp_path, kept, words):
    rows = simulations.subscriptions(600, simulations.churn_levels(24, 0), seed=1, annual_share=0, is_placebo=True)
    write_project(tmp_path, simulations.SUBSCRIPTIONS)
    rows.assign(price=kept * rows.price.where(rows.end.isna())).to_parquet(tmp_path / "subs.parquet")
    with pytest.raises(ChurnError, match=words):
        score(tmp_path, "2019-12-01")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"campaign": {"save_rate": 0.3}}, "needs the key `customer_value`"),
        ({"revenue": {"amount": "1", "horizon": "1 month"}}, "before churn in the window could cost anything"),
        ({"revenue": {"amount": "1", "horizon": "90 days"}}, "whole months"),
    ],
)
def test_a_config_that_gives_no_value_is_refused(tmp_path, changes, words):
    with pytest.raises(ChurnError, match=words):
        write_project(tmp_path, SUBSCRIPTION, **changes)


@pytest.fixture
def billing(tmp_path):
    """Today's seats and term end, at 10 a seat. A's first subscription went from 2 seats to 3, and then to 6."""
    files = {
        "subs.csv": "id,customer,start,end,seats,Term End\n"
        "a1,A,2023-05-10,,6,2024-06-10\na2,A,2023-08-01,,1,2024-08-01\nb1,B,2023-01-05,2024-03-05,4,2024-03-05\n",
        "seats.csv": "id,on,old,new\na1,2024-01-20,2,3\na1,2024-03-01,3,6\nb1,2024-02-10,5,4\n",
    }
    seats = {"kind": "attributes", "path": "seats.csv", "via": {"source": "subs", "on": "id"}, "valid_from": "on"}
    changes = {"source": "seats", "old": "old", "new": "new"}
    revenue = {"amount": "10 * seats", "changes": changes, "renews_on": "Term End"}
    sources = {"subs": {"id": "id", "complete_through": "2024-05-03"}, "seats": seats}
    return load_history(write_project(tmp_path, SUBSCRIPTION, files, sources=sources, revenue=revenue), date.max)


def active(history, cutoff):
    return active_base(history, cutoff, cutoff).rows().sort_values("customer_id", ignore_index=True)


def test_an_overwritten_amount_is_wound_back_through_its_log(billing):
    cutoffs = [date(2024, month, 1) for month in (1, 2, 3, 4)]
    amounts = [Accounts(billing, each, None).at(active(billing, each)).amount.tolist() for each in cutoffs]
    assert amounts == [[30, 50], [40, 50], [40, 40], [70]]
    assert read_past(Accounts(billing, cutoffs[-1], None), 2, locally).revenue.sum(axis=0)[-3:].tolist() == [80, 90, 80]


def test_an_overwritten_renewal_date_serves_only_the_month_of_the_export(billing):
    def renewals(cutoff):
        return Accounts(billing, cutoff, None).stated_renewals(active(billing, cutoff))

    rows = renewals(date(2024, 5, 1)).astype({"renewal_date": "str"})[["renewal_date", "amount", "end_step"]]
    assert rows.to_numpy().tolist() == [["2024-06-10", 60, 1], ["2024-08-01", 10, 3]]
    assert renewals(MARCH) is None


def test_keys_that_name_no_such_column_are_refused(billing):
    project = edit_config(billing.project.folder, revenue={"renews_on": "seats", "changes": {"new": "nwe"}})
    said = " ".join(amount_problems(load_history(project, date.max)))
    assert "must name a column of dates" in said and 'new = "nwe" must name a column of numbers' in said


def test_a_first_list_weighs_value(tmp_path, monkeypatch):
    rows = simulations.subscriptions(1200, simulations.churn_levels(18, 0), seed=1, annual_share=0, is_placebo=True)
    export = {"customer_id": rows.customer, "started_at": rows.start, "ended_at": rows.end, "mrr": rows.price}
    pd.DataFrame(export).to_csv(tmp_path / "subscriptions.csv", index=False)
    monkeypatch.chdir(tmp_path)
    churn("init", "subscriptions.csv")
    assert tomllib.loads((tmp_path / "churn.toml").read_text())["revenue"] == {"amount": '"mrr"'}
    said = str(score(tmp_path, "2019-06-01"))
    assert "most revenue at risk" in said and "no expansion or contraction" in said
    assert rows.price[rows.customer.isin(query("from call_list").customer_id)].mean() > 1.5 * rows.price.mean()


def test_a_labelled_customer_is_worth_their_amount_over_the_horizon(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(400), "fee": random.integers(5, 90, 400), "calls": random.poisson(2, 400)})
    rows["left"] = (random.random(400) < 0.1 + rows.calls / 10).astype(int)
    config = {
        "churn": {"definition": "labelled", "source": "people", "label": "left"},
        "sources": {"people": {"kind": "attributes", "path": "people.csv", "customer": "id"}},
    }
    write_project(tmp_path, config, {"people.csv": rows.to_csv(index=False)})
    edit_config(tmp_path, revenue={"amount": "fee", "margin": 0.5}, campaign={"save_rate": 0.3, "offer_cost": 20})
    assert "revenue is not forecast" in str(score(tmp_path))
    scores = query("from risk_scores", tmp_path)
    assert list(scores.customer_value) == list(6.0 * rows.fee[scores.customer_id.astype(int)])
    assert scores.expected_revenue.isna().all() and (scores.action == "contact").any()
