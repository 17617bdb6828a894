from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churn_pipeline.campaign.allocation import Policy, Predictions, control_draw, make_list
from churn_pipeline.config import Campaign

CUTOFF = date(2025, 1, 1)


def scores(seed, size=300):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "customer_id": [f"c{number}" for number in range(size)],
            "churn_probability": random.beta(1, 4, size).round(2),
            "customer_value": random.choice([100, 400, 2000, np.nan], size),
            "exclusion_reason": pd.array(random.choice(["asked", None], size, p=[0.1, 0.9]), "str"),
        }
    )


def listed(rows, held=None, rate=0.3, assumed=None, **terms):
    rows = rows.sort_values(["churn_probability", "customer_id"], ascending=[False, True], ignore_index=True)
    columns = rows.churn_probability, rows.customer_value, rows.exclusion_reason.notna()
    predictions = Predictions(rows.customer_id, *(each.to_numpy() for each in columns))
    policy = Policy(Campaign(customer_value=1, save_rate=rate, **terms), rate, assumed)
    allocation = make_list(predictions, policy, CUTOFF, pd.Series(held or {}, dtype="str"))
    rows.loc[allocation.contacts, "action"], rows.loc[allocation.controls, "action"] = "contact", "control"
    return rows.iloc[[*allocation.contacts, *allocation.controls]]


@settings(max_examples=40)
@given(
    st.integers(0, 99),
    st.fixed_dictionaries(
        {
            "offer_cost": st.sampled_from([5, 40, 9999]),
            "contact_cost": st.sampled_from([0, 3]),
            "offer_paid": st.sampled_from(["on_contact", "if_stays"]),
            "max_contacts": st.none() | st.integers(0, 80),
            "budget": st.none() | st.integers(0, 2000),
            "control_share": st.sampled_from([0, 0.3]),
        }
    ),
)
def test_the_list_matches_a_walk_down_the_ranking(seed, terms):
    rows, candidates = scores(seed), []
    for row in rows.itertuples():
        risk = row.churn_probability
        accepts = 1 - risk + risk * 0.3 if terms["offer_paid"] == "if_stays" else 1
        cost = terms["contact_cost"] + terms["offer_cost"] * accepts
        if (profit := risk * 0.3 * row.customer_value - cost) > 0 and pd.isna(row.exclusion_reason):
            candidates.append((-profit, -risk, row.customer_id, cost))
    contacts, controls, spent = [], set(), 0
    for *_, customer, cost in sorted(candidates):
        if control_draw(customer, CUTOFF) < terms["control_share"]:
            controls.add(customer)
        elif len(contacts) == terms["max_contacts"] or (
            terms["budget"] is not None and spent + cost > terms["budget"] + 1e-6
        ):
            break
        else:
            contacts.append(customer)
            spent += cost

    result = listed(rows.sample(frac=1, random_state=seed), **terms)
    assert result[result.action == "contact"].customer_id.tolist() == contacts
    assert set(result.customer_id[result.action == "control"]) == (controls if contacts else set())


def test_the_control_draw_never_changes():
    assert control_draw("007", CUTOFF) == pytest.approx(0.06390863287948889, abs=1e-12)


def test_an_open_window_holds_each_side():
    first = listed(scores(0), control_share=0.5)
    sides = first[first.action.isin(["contact", "control"])].set_index("customer_id").action.astype(str)
    swapped = sides.map({"contact": "control", "control": "contact"}).to_dict()
    again = listed(scores(0), held=swapped, control_share=0.5).set_index("customer_id").action
    assert len(swapped) > 100 and again[sides.index].to_dict() == swapped


def test_the_list_earns_nothing_at_its_break_even_save_rate():
    campaign = Campaign(customer_value=1, save_rate=0.3, offer_cost=30, contact_cost=4, offer_paid="if_stays")
    risk, value = np.array([0.2, 0.6]), np.array([900.0, 300.0])
    rate = Policy(campaign, 0.3).break_even_save_rate(risk, value)
    assert Policy(campaign, rate).profit(risk, value).sum() == pytest.approx(0, abs=1e-9)


def test_a_small_test_goes_on_when_the_learned_rate_would_empty_the_list():
    terms = {"rate": 0, "assumed": 0.3, "offer_cost": 5}
    actions = listed(scores(0, 3000), control_share=0.1, **terms).action.value_counts()
    hoped = (listed(scores(0, 3000), offer_cost=5, control_share=0.1).action == "contact").sum()
    assert actions["contact"] == round(hoped / 10) and 0.7 < actions["control"] / actions["contact"] < 1.4
    assert listed(scores(0), **terms).empty
