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
from churn_pipeline.history.history import load_history
from churn_pipeline.revenue.past import amount_problems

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


def test_a_first_list_weighs_value(tmp_path, monkeypatch):
    rows = simulations.subscriptions(1200, simulations.churn_levels(18, 0), seed=1, annual_share=0, is_placebo=True)
    export = {"customer_id": rows.customer, "started_at": rows.start, "ended_at": rows.end, "mrr": rows.price}
    pd.DataFrame(export).to_csv(tmp_path / "subscriptions.csv", index=False)
    monkeypatch.chdir(tmp_path)
    churn("init", "subscriptions.csv")
    assert tomllib.loads((tmp_path / "churn.toml").read_text())["revenue"] == {"amount": '"mrr"'}
    assert "most revenue at risk" in str(score(tmp_path, "2019-06-01"))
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
