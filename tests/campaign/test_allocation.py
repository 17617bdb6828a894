"""The allocation, on given rows."""

import itertools
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp

from churn_pipeline.campaign.allocation import Options, Policy, Predictions, control_draws, is_contender, make_list
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.config import Campaign
from churn_pipeline.scoring.offers import ListedOffers

CUTOFF = date(2025, 1, 1)
NOBODY = pd.DataFrame({"action": [], "offer": []})


def case(seed, size=300, rate=0.3, assumed=None, varies=False, **terms):
    random = np.random.default_rng(seed)
    campaign = Campaign(customer_value=1, save_rate=rate if assumed is None else "measured", **terms)
    offers, risk = campaign.all_offers.values(), np.sort(random.beta(1, 4, size).round(2))[::-1]
    shape = size, len(offers)
    options = Options(
        risk[:, None] * (random.uniform(-0.1, 0.6, shape) if varies else np.full(shape, rate)),
        np.full(shape, [each.contact_cost for each in offers]),
        [each.offer_cost for each in offers] * (random.uniform(0.2, 2, shape) if varies else np.ones(shape)),
        random.random(shape) < (0.9 if varies else 1),
    )
    ids, value = pd.Series([f"c{number}" for number in range(size)]), random.choice([100, 400, 2000, np.nan], size)
    owners = pd.Series(random.choice(list("ABCDEFGH"), size, p=[0.3, 0.2, *[1 / 12] * 6]))
    rates = [SaveRate(rate, rate) if assumed is None else SaveRate(rate, assumed, 0.2) for _ in offers]
    return Predictions(ids, risk, value, random.random(size) < 0.1, options, owners), Policy(campaign, rates)


def listed(predictions, policy, held=NOBODY):
    allocation = make_list(predictions, policy, CUTOFF, held)
    offers, rows = ListedOffers.of(predictions, policy, allocation), [*allocation.contacts, *allocation.controls]
    table = pd.DataFrame(offers.columns()).assign(
        customer_id=predictions.customer_id,
        owner=predictions.owner,
        chance=allocation.offer_chance,
        cost=policy.cost(predictions.risk, predictions.options)[np.arange(len(offers.chosen)), offers.chosen],
    )
    return table.loc[rows].assign(
        action=np.where(np.arange(len(rows)) < len(allocation.contacts), "contact", "control")
    )


def contacts(rows):
    return rows[rows.action == "contact"]


@settings(max_examples=40, derandomize=True)
@given(
    st.integers(0, 99),
    st.fixed_dictionaries(
        {
            "offer_cost": st.sampled_from([5, 40, 9999]),
            "contact_cost": st.sampled_from([0, 3]),
            "max_contacts": st.none() | st.integers(0, 80),
            "budget": st.none() | st.integers(0, 2000),
            "control_share": st.sampled_from([0, 0.3]),
        }
    ),
)
def test_one_offer_at_one_cost_is_a_walk_down_the_ranking(seed, terms):
    (rows, policy), cost = case(seed, **terms), terms["contact_cost"] + terms["offer_cost"]
    profits = rows.risk * 0.3 * rows.value - cost
    room = min(
        len(profits) if terms["budget"] is None else terms["budget"] // cost, terms["max_contacts"] or len(profits)
    )
    called, controls = [], set()
    for row in sorted(np.flatnonzero((profits > 0) & ~rows.is_excluded), key=lambda row: -profits[row]):
        if len(called) in (room, terms["max_contacts"]):
            break
        customer = rows.customer_id[row]
        (controls.add if control_draws(pd.Series([customer]), CUTOFF)[0] < terms["control_share"] else called.append)(
            customer
        )

    result = listed(rows, policy)
    assert contacts(result).customer_id.tolist() == called
    assert set(result.customer_id[result.action == "control"]) == (controls if called else set())


def limited(size):
    offers = {
        "discount": {"offer_cost": 30, "offer_paid": "if_stays", "budget": size * 1.5},
        "call": {"contact_cost": 8, "max_contacts": size // 12},
        "gift": {"offer_cost": 15},
    }
    return {"offers": offers, "budget": size * 3, "owner": "x", "max_contacts_per_owner": size // 25 + 1}


def assert_within_limits(rows, campaign):
    assert rows.cost.sum() <= campaign.budget + 1e-5 and rows.customer_id.is_unique
    assert rows.cost[rows.offer == "discount"].sum() <= campaign.offers["discount"].budget + 1e-5
    assert (rows.offer == "call").sum() <= campaign.offers["call"].max_contacts
    assert rows.owner.value_counts().max() <= campaign.max_contacts_per_owner and (rows.churn_reduction > 0).all()


@pytest.mark.parametrize(("seed", "size"), [*itertools.product(range(4), (24, 120)), (0, 4000)])
def test_many_limits_hold_and_the_list_is_within_a_percent_of_the_best(seed, size):
    predictions, policy = case(seed, size, varies=True, **limited(size))
    rows, campaign = listed(predictions, policy), policy.campaign
    assert_within_limits(rows, campaign)

    profit, cost = (
        policy.profit(predictions.risk, predictions.value, predictions.options),
        policy.cost(predictions.risk, predictions.options),
    )
    who, what = np.nonzero((profit > 0) & predictions.options.is_eligible & ~predictions.is_excluded[:, None])
    owners = predictions.owner.to_numpy()[who]
    limits = [(cost[who, what], campaign.budget), (cost[who, what] * (what == 0), size * 1.5), (what == 1, size // 12)]
    limits += [(owners == each, campaign.max_contacts_per_owner) for each in set(owners)]
    limits += [(who == each, 1) for each in set(who)]
    uses, sizes = map(np.array, zip(*limits, strict=True))
    # For the large case, the linear relaxation is a bound on the best.
    best = milp(-profit[who, what], integrality=size < 1000, constraints=LinearConstraint(uses, ub=sizes))
    assert rows.expected_profit.sum() >= 0.99 * -best.fun > 0


@pytest.mark.parametrize("control_share", [0, 0.3])
def test_each_owner_gets_a_full_list(control_share):
    rows = listed(*case(0, 2500, offer_cost=5, owner="x", max_contacts_per_owner=15, control_share=control_share))
    assert contacts(rows).owner.value_counts().tolist() == [15] * 8


def test_unsure_offers_are_drawn_at_their_recorded_chances_and_within_the_limits():
    offers = {"cheap": {"offer_cost": 5}, "dear": {"offer_cost": 9}}
    rows = listed(*case(0, 20_000, assumed=0.3, offers=offers, control_share=0.2))
    is_dear = rows.offer == "dear"
    assert is_dear.mean() == pytest.approx(rows.chance.where(is_dear, 1 - rows.chance).mean(), abs=0.015)
    assert 0.2 < is_dear.mean() < 0.45
    assert (rows.action == "control").groupby(is_dear).mean().between(0.18, 0.22).all()
    assert (listed(*case(0, assumed=0.3, offers=offers)).offer == "cheap").all()

    predictions, policy = case(0, 2000, assumed=0.3, varies=True, control_share=0.2, **limited(2000))
    assert_within_limits(contacts(listed(predictions, policy)), policy.campaign)


def test_the_control_draw_never_changes():
    assert control_draws(pd.Series(["007"]), CUTOFF)[0] == pytest.approx(0.06390863287948889, abs=1e-12)


def test_an_open_window_holds_each_side_and_offer():
    predictions, policy = case(0, control_share=0.5, offers={"a": {}, "b": {}})
    first = listed(predictions, policy).set_index("customer_id")
    held = pd.DataFrame({"action": first.action.map({"contact": "control", "control": "contact"}), "offer": "b"})
    again = listed(predictions, policy, held).set_index("customer_id").loc[held.index]
    assert len(held) > 100 and again.action.tolist() == held.action.tolist() and set(again.offer) == {"b"}


def test_the_list_earns_nothing_at_its_break_even_save_rate():
    terms = {"offer_cost": 30, "contact_cost": 4, "offer_paid": "if_stays"}
    predictions, policy = case(0, **terms)
    allocation = make_list(predictions, policy, CUTOFF, NOBODY)
    rate = ListedOffers.of(predictions, policy, allocation).totals()["break_even_save_rate"]
    risk, value = predictions.risk[allocation.contacts], predictions.value[allocation.contacts]
    assert (risk * rate * value - 4 - 30 * (1 - risk + risk * rate)).sum() == pytest.approx(0, abs=1e-6)


def test_rates_that_differ_break_even_when_all_fall_in_proportion():
    predictions, policy = case(0, offer_cost=30, varies=True)
    totals = ListedOffers.of(predictions, policy, make_list(predictions, policy, CUTOFF, NOBODY)).totals()
    gain = totals["expected_profit"] + totals["expected_cost"]
    assert gain * totals["break_even_save_rate"] / totals["save_rate"] == pytest.approx(totals["expected_cost"])


def test_a_small_test_goes_on_when_the_learned_rate_would_empty_the_list():
    terms = {"rate": 0, "assumed": 0.3, "offer_cost": 5}
    actions = listed(*case(0, 3000, control_share=0.1, **terms)).action.value_counts()
    hoped = len(contacts(listed(*case(0, 3000, offer_cost=5, control_share=0.1))))
    assert actions.sum() == 2 * round(hoped / 10) and 0.7 < actions["control"] / actions["contact"] < 1.4
    assert listed(*case(0, **terms)).empty


def test_the_test_only_tops_up_a_list_that_pays():
    predictions, policy = case(0, 3000, rate=0, assumed=0.3, offer_cost=5, control_share=0.1)
    predictions.options.reduction[::40] = 0.5 * predictions.risk[::40, None]
    paying = listed(predictions, Policy(policy.campaign.model_copy(update={"save_rate": 0.5}), policy.rates))
    topped = listed(predictions, policy)
    assert len(topped) > len(paying) > 30 and topped.action[paying.index].equals(paying.action)


def test_one_customer_who_costs_more_than_the_budget_does_not_end_the_list():
    predictions, policy = case(0, offer_cost=10, budget=500, control_share=0.2)
    predictions.options.offer_cost[:3], predictions.value[:3] = 600, 1e6
    assert len(contacts(listed(predictions, policy))) == 50


def test_offers_that_tie_leave_the_scarce_one_to_those_who_can_have_no_other():
    offers = {"scarce": {"offer_cost": 5, "max_contacts": 600}, "plenty": {"offer_cost": 25}}
    predictions, policy = case(0, 4000, offers=offers)
    predictions.options.is_eligible[::4, 1] = False
    rows = listed(replace(predictions, is_excluded=np.zeros(4000, bool)), policy)
    gains = np.nan_to_num(predictions.risk * 0.3 * predictions.value)
    otherwise = (gains - 25).clip(0) * predictions.options.is_eligible[:, 1]
    best = otherwise.sum() + np.sort((gains - 5).clip(0) - otherwise)[-600:].sum()
    assert 0.998 * best < rows.expected_profit.sum() <= best + 1e-6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_hopeless", [False, True])
def test_the_contenders_alone_give_the_same_list_and_totals(seed, is_hopeless):
    offers = {"call": {"contact_cost": 30}, "gift": {"offer_cost": 60, "offer_paid": "if_stays"}}
    rows, policy = case(seed, 600, 0.1, 0.3, True, offers=offers, control_share=0.2 * (seed % 2), budget=3000)
    if is_hopeless:
        rows = replace(rows, options=replace(rows.options, reduction=rows.options.reduction / 100))
    kept = np.flatnonzero(is_contender(rows, policy))
    some = Predictions(
        rows.customer_id[kept].reset_index(drop=True),
        *(each[kept] for each in (rows.risk, rows.value, rows.is_excluded)),
        rows.options.take(kept),
        rows.owner[kept].reset_index(drop=True),
    )
    assert len(kept) < 450
    pd.testing.assert_frame_equal(*(listed(each, policy).reset_index(drop=True) for each in (rows, some)))
    full, short = (ListedOffers.of(each, policy, make_list(each, policy, CUTOFF, NOBODY)) for each in (rows, some))
    assert (full.totals(), list(full.notes(None))) == (short.totals(), list(short.notes(None)))
