import numpy as np
import pandas as pd
import pytest

from churn_pipeline.campaign.results import campaign_results, measure


def month(random, size, risk=0.4, control_share=0.15, cutoff=1):
    """Contact halves the risk. Also returns the value of each customer whom it saved."""
    is_contact, would_leave = random.random(size) >= control_share, random.random(size) < risk
    is_saved, values = (is_contact & would_leave & (random.random(size) < 0.5), random.choice([200.0, 900.0], size))
    terms = {
        "save_rate": 0.3,
        "offer_cost": 20.0,
        "contact_cost": 2.0,
        "offer_paid": "if_stays",
        "contact_times": 1,
        "control_share": control_share,
    }
    rows = {"action": np.where(is_contact, "contact", "control"), "churned": (would_leave & ~is_saved).astype(float)}
    return pd.DataFrame(
        rows | terms | {"cutoff_date": cutoff, "customer_value": values, "churn_probability": risk}
    ), values[is_saved]


def test_intervals_cover_the_truth_at_their_stated_rate():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        (first, some), (second, more) = month(random, 300), month(random, 200, risk=0.25, control_share=0.3)
        result, saved = measure([first, second]), np.concatenate([some, more])
        truths = {"customers_saved": len(saved), "save_rate": 0.5, "net_earnings": saved.sum() - result["cost"]}
        covered.append([result[f"{name}_low"] <= truth <= result[f"{name}_high"] for name, truth in truths.items()])
    rates = np.mean(covered, axis=0)
    assert (rates >= 0.925).all() and (rates <= 0.99).all()


def test_controls_who_are_riskier_by_luck_do_not_inflate_the_result():
    random, covered, errors = np.random.default_rng(4), [], []
    for _ in range(300):
        rows, saved = month(random, 240, risk=np.where(random.random(240) < 0.2, 0.95, 0.1))
        result = measure([rows])
        truths = {"customers_saved": len(saved), "net_earnings": saved.sum() - result["cost"]}
        covered.append([result[f"{name}_low"] <= truth <= result[f"{name}_high"] for name, truth in truths.items()])
        plain = result["contact_count"] * (result["control_churn_rate"] - result["contact_churn_rate"])
        errors.append([result["customers_saved"] - len(saved), plain - len(saved)])
    adjusted, plain = np.std(errors, axis=0)
    assert adjusted < 0.8 * plain and abs(np.mean(errors, axis=0)[0]) < 2 and (np.mean(covered, axis=0) >= 0.925).all()


def test_a_dozen_controls_prove_nothing_however_they_turn_out():
    rows = month(np.random.default_rng(1), 200, control_share=0.06)[0]
    assert measure([rows.assign(churned=(rows.action == "control") * 1.0)])["is_too_small"]


def test_a_small_test_says_what_size_would_do():
    [pooled, _] = campaign_results(month(np.random.default_rng(1), 40)[0]).to_dict("records")
    assert pooled["is_pooled"] and pooled["is_too_small"] and 100 < pooled["controls_needed"] < 600
    assert f"{pooled['controls_needed']} controls" in pooled["verdict"]


def test_repeat_contacts_cost_money_but_count_once():
    rows = month(np.random.default_rng(2), 1000)[0]
    once, twice = measure([rows]), measure([rows.assign(contact_times=2)])
    contacts = rows[rows.action == "contact"]
    assert once["cost"] == 2 * len(contacts) + 20 * (contacts.churned == 0).sum()
    assert twice["cost"] == 2 * once["cost"] and twice["customers_saved"] == pytest.approx(once["customers_saved"])


def test_without_controls_nothing_is_claimed():
    results = campaign_results(month(np.random.default_rng(3), 100, control_share=0)[0])
    assert len(results) == 1 and "control_share" in results.verdict[0] and "customers_saved" not in results
