"""The estimator, against campaigns whose true effect is known. The predicted risks are off on purpose."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from churn_pipeline.campaign.effect import Contrast, SaveRate
from churn_pipeline.campaign.experiment import as_experiment
from churn_pipeline.campaign.results import campaign_results, measure
from churn_pipeline.engine import render
from churn_pipeline.training import CONTROL


def month(random, size, risk=0.4, control_share=0.15, cutoff=1, save_rate=0.5):
    """Its rows, and the value of each customer whom contact saved."""
    is_contact, would_leave = random.random(size) >= control_share, random.random(size) < risk
    is_saved = is_contact & would_leave & (random.random(size) < save_rate)
    rows = pd.DataFrame(
        {
            "action": np.where(is_contact, "contact", "control"),
            "churned": (would_leave & ~is_saved).astype(float),
            "value": random.lognormal(6, 0.7, size),
            "churn_probability": risk * random.uniform(0.7, 1, size),
            "offer": pd.Series(None, range(size), "str"),
        }
    )
    terms = {"save_rate": 0.3, "cost": 2.0, "cost_if_stays": 20.0, "control_share": control_share, "is_missing": False}
    terms["left_early"] = False
    return as_experiment(rows.assign(**terms, cutoff_date=cutoff, run_id=str(cutoff))), rows.value[is_saved].to_numpy()


def pooled(*months):
    return pd.concat([rows for rows, _ in months], ignore_index=True)


def test_one_lists_intervals_cover_the_truth_at_their_stated_rate():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        months = month(random, 300), month(random, 200, risk=0.25, control_share=0.3, cutoff=2)
        result, saved = measure(pooled(*months), is_pooled=False), np.concatenate([saved for _, saved in months])
        truths = {"customers_saved": len(saved), "save_rate": 0.5, "net_earnings": saved.sum() - result["cost"]}
        covered.append([result[f"{name}_low"] <= truth <= result[f"{name}_high"] for name, truth in truths.items()])
    rates = np.mean(covered, axis=0)
    assert (rates >= 0.925).all() and rates[0] <= 0.99


def test_twelve_looks_at_no_effect_rarely_give_a_verdict():
    random, verdicts = np.random.default_rng(1), []
    for _ in range(20):
        rows = pooled(*(month(random, 250, 0.25, 0.2, cutoff, save_rate=0) for cutoff in range(12)))
        looks = [measure(rows[rows.cutoff_date <= cutoff]) for cutoff in range(12)]
        verdicts.append(any(look["verdict"].startswith("Contact") for look in looks))
    assert np.mean(verdicts) <= 0.05


@pytest.mark.parametrize("truth", [0.15, 0.45])
def test_the_first_rate_to_be_adopted_is_right_on_average(truth):
    random, adopted = np.random.default_rng(2), []
    for _ in range(30):
        rows = pooled(*(month(random, 2200, 0.3, 0.25, cutoff, truth) for cutoff in range(5)))
        looks = (SaveRate.of(Contrast.of(rows[rows.cutoff_date <= cutoff]), 0.3) for cutoff in range(5))
        adopted.append(next(rate.value for rate in looks if rate.is_measured))
    assert np.mean(adopted) == pytest.approx(truth, abs=0.03)


def test_a_little_evidence_hardly_moves_the_assumed_rate():
    rows = month(np.random.default_rng(3), 150, save_rate=0)[0]
    rate = SaveRate.of(Contrast.of(rows), 0.3)
    assert not rate.is_measured and 0.15 < rate.value < 0.3


def test_controls_who_are_riskier_by_luck_do_not_inflate_the_result():
    random, errors = np.random.default_rng(4), []
    for _ in range(150):
        rows, saved = month(random, 240, risk=np.where(random.random(240) < 0.2, 0.95, 0.1))
        rates = rows.churned.groupby(rows.action).mean()
        plain = (rows.action == "contact").sum() * (rates["control"] - rates["contact"])
        errors.append([Contrast.of(rows).saved().value - len(saved), plain - len(saved)])
    adjusted, plain = np.std(errors, axis=0)
    assert adjusted < 0.8 * plain and abs(np.mean(errors, axis=0)[0]) < 2


def test_each_arm_is_compared_with_the_controls_at_its_own_rows_chances():
    random, size = np.random.default_rng(5), 60_000
    is_risky = random.random(size) < 0.5
    chances = np.where(is_risky[:, None], [0.1, 0.7, 0.2], [0.6, 0.1, 0.3])
    arm = (random.random(size)[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    churned = random.random(size) < np.where(is_risky, 0.5, 0.1) * np.array([1, 0.6, 1])[arm]
    rows = pd.DataFrame({"arm": np.array([CONTROL, "call", "mail"])[arm], "chance": chances[range(size), arm]})
    rows = rows.assign(churned=churned * 1.0, risk=0.3, stratum="one", left_early=False)
    rates = [Contrast.of(rows, [offer]).save_rate().value for offer in ("call", "mail")]
    assert rates == pytest.approx([0.4, 0], abs=0.04)


def test_the_pool_is_the_sum_of_its_lists():
    random = np.random.default_rng(6)
    results = campaign_results(pooled(month(random, 900), month(random, 300, 0.2, 0.4, cutoff=2)))
    for name in ("customers_saved", "net_earnings", "cost"):
        assert results[name][0] == pytest.approx(results[name][1:].sum())
    assert [verdict.startswith("Contact saved") for verdict in results.verdict] == [True, False, False]


def test_leavers_who_vanish_from_the_source_are_named_and_widen_the_intervals():
    rows, saved = month(np.random.default_rng(7), 2000, control_share=0.3)
    is_purged = (rows.churned == 1) & (rows.index % 4 > 0)
    result = measure(rows.assign(churned=rows.churned.mask(is_purged), is_missing=is_purged))
    assert result["missing_count"] == is_purged.sum() and f"{is_purged.sum()} assigned customers" in result["verdict"]
    assert result["customers_saved_low"] < result["customers_saved"] < 0.7 * len(saved) < result["customers_saved_high"]


def test_those_who_leave_during_the_lead_neither_pass_for_saved_nor_dilute_the_rate():
    random = np.random.default_rng(8)
    rows, _ = month(random, 4000, control_share=0.3, save_rate=0)
    is_hurried = (rows.action == "contact") & (rows.churned == 1) & (random.random(4000) < 0.4)
    result = measure(rows.assign(left_early=is_hurried))
    assert result["customers_saved_low"] < 0 < result["customers_saved_high"] and "the lead" in result["verdict"]

    rows, is_early = month(random, 20_000, control_share=0.3)[0], random.random(20_000) < 0.3
    result = measure(rows.assign(churned=rows.churned.mask(is_early, 1), left_early=is_early))
    assert result["save_rate"] == pytest.approx(0.5, abs=0.05)


def test_only_a_list_with_a_lead_has_customers_who_left_early():
    db = duckdb.connect()
    db.execute("""
        create table ledger as
        from (values ('lead', 1, 11), ('none', 1, 1)) as rows(run_id, cutoff_date, window_starts);
        create table list_outcomes as from (values ('a', null, false), ('b', null, true), ('c', 0, false))
            as rows(customer_id, churned, is_missing), (select run_id from ledger);
        create table assignments as
        select run_id, customer_id, run_id as drawn_by, 1 as cutoff_date, 'contact' as action, 'call' as offer,
            0.2 as control_share, 0.5 as churn_probability, 9 as customer_value, 0.3 as save_rate, 1 as contact_cost,
            0 as offer_cost, 'on_contact' as offer_paid, false as is_carried_over, 1 as contact_rank
        from list_outcomes
    """)
    rows = db.sql(f"select left_early, churned from ({render('warehouse/assigned')})").fetchall()
    assert rows == [(True, 1), (False, None), (False, 0), (False, None), (False, None), (False, 0)]


def test_a_dozen_controls_prove_nothing_however_they_turn_out():
    rows = month(np.random.default_rng(1), 200, control_share=0.06)[0]
    assert measure(rows.assign(churned=(rows.action == "control") * 1.0))["is_too_small"]


def test_a_small_test_says_what_size_would_do():
    [result, _] = campaign_results(month(np.random.default_rng(1), 40)[0]).to_dict("records")
    assert result["is_pooled"] and result["is_too_small"] and 100 < result["controls_needed"] < 900
    assert f"{result['controls_needed']} controls" in result["verdict"]


def test_without_controls_nothing_is_claimed():
    results = campaign_results(month(np.random.default_rng(3), 100, control_share=0)[0])
    assert len(results) == 1 and "control_share" in results.verdict[0] and "customers_saved" not in results
