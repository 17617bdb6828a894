"""Effects of offers, against worlds whose truth is known."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from manual import run
from projects import INACTIVITY, SUBSCRIPTION, edit_config, score, write_project

from churn_pipeline import query
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import learn_response
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature
from churn_pipeline.history.history import load_history
from churn_pipeline.scoring.inputs import build_training
from churn_pipeline.training import CONTROL, TrainingSet

MONTHS = pd.date_range("2024-01-01", "2025-01-01", freq="MS")
TESTS = {"kind": "contacts", "path": "tests.csv", "customer": "customer", "time": "time", "offer": "arm"}


def people(random, size):
    features = pd.DataFrame({f"noise_{number}": random.normal(size=size) for number in range(8)})
    features = features.assign(plan=random.choice(["basic", "pro", "bundle"], size), age=random.uniform(18, 80, size))
    return features, random.beta(2, 8, size)


def learned(seed, size, save_rate, is_tested=None, chance=None):
    """The risks that the model is given are noisy, and too low."""
    random = np.random.default_rng(seed)
    features, risk = people(random, size)
    chances = np.full(size, 0.5) if chance is None else chance(features, risk)
    is_called = random.random(size) < chances
    rows = pd.DataFrame(
        {
            "cutoff": 0,
            "stratum": 0,
            "bucket": random.random(size),
            "sample_key": random.random(size),
            "arm": np.where(is_called, "call", CONTROL),
            "chance": np.where(is_called, chances, 1 - chances),
            "risk": (0.8 * risk * random.lognormal(0, 0.2, size)).clip(max=0.9),
            "churned": 1.0 * (random.random(size) < risk * (1 - is_called * save_rate(features))),
        }
    )
    everyone, names = TrainingSet(rows, features, []), {name: Feature(name, "", name, name, "") for name in features}
    experiment = everyone.take(np.flatnonzero(is_tested(features))) if is_tested else everyone
    response, tables = learn_response(experiment, {"call": 0.3}, everyone, names)
    features, risk = people(random, 3000)
    return features.assign(rate=response.reduction(["call"], features, risk)[:, 0] / risk, risk=risk), tables


def test_with_little_evidence_everyone_keeps_about_the_assumed_rate():
    lists = [learned(seed, 600, lambda each: 0.3)[0].eval("reduction = rate * risk") for seed in range(10)]
    chosen = [rows.nlargest(300, "reduction") for rows in lists]
    assert np.mean([each.rate.mean() for each in chosen]) == pytest.approx(0.3, abs=0.04)
    assert (
        np.mean([each.risk.sum() / rows.risk.nlargest(300).sum() for each, rows in zip(chosen, lists, strict=True)])
        > 0.98
    )


def test_a_placebo_finds_no_segments_and_claims_nothing():
    worlds = [learned(seed, 12_000, lambda each: 0) for seed in range(6)]
    assert sum(tables["responses"].segment.notna().any() for _, tables in worlds) == 0
    assert np.mean([rows.rate[rows.risk > 0.1].abs().mean() for rows, _ in worlds]) < 0.03


def by_plan(features):
    return features.plan.map({"basic": 0.5, "pro": 0.2, "bundle": -0.4})


def test_who_responds_is_found_though_chances_follow_the_risk():
    rows, tables = learned(0, 40_000, by_plan, chance=lambda _, risk: np.where(risk > 0.2, 0.8, 0.3))
    rates = (rows.rate * rows.risk).groupby(rows.plan).sum() / rows.risk.groupby(rows.plan).sum()
    assert rates.to_dict() == pytest.approx({"basic": 0.5, "pro": 0.2, "bundle": -0.4}, abs=0.09)
    segments, curve = tables["responses"].set_index("segment"), tables["uplift_curve"].set_index("contact_share")
    assert segments.save_rate_high["plan is bundle"] < 0
    assert curve.saved_by_effect.iloc[12] > 1.5 * curve.saved_by_risk.iloc[12]


def test_nothing_more_is_claimed_for_customers_unlike_the_tested():
    rows, _ = learned(0, 40_000, lambda each: 0.7, lambda each: (each.plan != "pro") & (each.age < 60))
    is_unlike = (rows.plan == "pro") | (rows.age > 61)
    assert rows.rate[is_unlike].max() <= 0.3 + 1e-9 and rows.rate[~is_unlike].median() > 0.6


def logged_business(folder, is_random=True):
    """Draws fall on three days a month. Each offer lowers one plan's hazard for 30 days. `bundle` resents both."""
    random, size = np.random.default_rng(0), 14_000 if is_random else 2500
    rows = pd.DataFrame({"customer": range(size), "plan": random.choice(["basic", "pro", "bundle"], size)})
    rows["manager"] = random.choice(["Ann", "ann", "Bo/b", None], size)
    rows["start"] = MONTHS[0] + pd.to_timedelta(random.integers(-90, 300, size), "D")
    ends, log = np.full(size, np.datetime64("NaT", "us")), []
    factor, until = np.ones(size), np.full(size, np.datetime64("2000-01-01"))
    for day in pd.date_range(rows.start.min(), "2024-12-31").to_numpy():
        active = (rows.start.to_numpy() < day) & np.isnat(ends)
        if pd.Timestamp(day).day in (1, 12, 30):
            drawn = np.flatnonzero(active & (until <= day) & (random.random(size) < 0.4))
            plans, arms = rows.plan[drawn], random.choice(["Discount", "call", "holdout"], len(drawn))
            if not is_random:
                arms[(plans == "pro") & (random.random(len(drawn)) < 0.4)] = "holdout"
            helps = ((plans == "basic") & (arms == "Discount")) | ((plans == "pro") & (arms == "call"))
            factor[drawn] = np.select([helps, (plans == "bundle") & (arms != "holdout")], [0.4, 1.6], 1)
            until[drawn] = day + np.timedelta64(30, "D")
            log.append(pd.DataFrame({"customer": drawn, "time": day, "arm": arms}))
        ends[active & (random.random(size) < 0.004 * np.where(until > day, factor, 1))] = day
    log, known = pd.concat(log), {"complete_through": "2024-12-31"}
    campaign = {
        "customer_value": 600,
        "save_rate": "measured",
        "assumed_save_rate": 0.3,
        "cooldown": "10 days",
        "owner": "subs_manager",
        "max_contacts_per_owner": 40,
        "offers": {"discount": {"offer_cost": "if(subs_plan = 'basic', 8, 10)"}, "call": {"contact_cost": 10}},
    }
    sources = {"subs": known | {"static": ["plan"]}, "tests": TESTS | known | {"control": "Holdout"}}
    files = {"subs.csv": rows.assign(end=ends).to_csv(index=False), "tests.csv": log.to_csv(index=False)}
    project = write_project(folder, SUBSCRIPTION, files, sources=sources, campaign=campaign)
    return project, rows.assign(last_arm=log[log.time == "2024-12-30"].set_index("customer").arm)


def contacts_of(project):
    return build_training(load_history(project, date.max), Ledger(), date(2025, 1, 1)).contacts


def test_a_logged_test_gives_each_owner_the_right_customers_and_offers(tmp_path, monkeypatch):
    _, truth = logged_business(tmp_path)
    score(tmp_path)
    scores = query("select *, customer_id::integer as row from latest_risk_scores", tmp_path)
    scores = scores.join(truth[["plan", "last_arm"]], "row")
    calls = scores[scores.action == "contact"]
    is_suited = scores.offer == scores.plan.map({"basic": "discount", "pro": "call"})
    assert (is_suited == (scores.plan != "bundle")).all() and (is_suited == (scores.churn_reduction > 0)).all()
    assert calls.owner.fillna("").value_counts().to_dict() == {"Ann": 40, "Bo/b": 40, "": 40}
    assert scores.groupby("plan").churn_probability.mean().tolist() == pytest.approx([1 - 0.996**31] * 3, rel=0.15)
    assert calls.churn_reduction.mean() == pytest.approx(0.066, rel=0.3)
    assert calls.offer_reason.str.contains("works better where plan is").all()
    assert ((scores.action == "excluded") == scores.last_arm.isin(["Discount", "call"])).all()
    assert set(query("from offer_scores where offer = 'discount'", tmp_path).offer_cost) == {8, 10}

    monkeypatch.chdir(tmp_path)
    run(["churn export --out calls.csv --split-by owner"])
    files = {file.name: pd.read_csv(file) for file in tmp_path.glob("calls*")}
    assert {name: len(each) for name, each in files.items()} == dict.fromkeys(
        ["calls-Ann.csv", "calls-Bo_b.csv", "calls-no_owner.csv"], 40
    )
    assert {"offer", "offer_reason", "owner", "last_contacted_on"} < set(files["calls-Ann.csv"])


def test_an_offer_that_only_hurries_leavers_into_the_lead_saves_nobody(tmp_path):
    random, size = np.random.default_rng(0), 4000
    starts = MONTHS[0] + pd.to_timedelta(random.integers(0, 150, size), "D")
    ends = pd.Series(starts + pd.to_timedelta(random.geometric(0.008, size), "D"))
    drawn = np.flatnonzero(ends > "2024-07-01")
    log = pd.DataFrame({"customer": drawn, "time": "2024-07-01", "arm": random.choice(["call", "none"], len(drawn))})
    ends[ends.index.isin(log.customer[log.arm == "call"]) & (ends < "2024-08-25")] = pd.Timestamp("2024-07-05")
    rows = pd.DataFrame({"customer": range(size), "start": starts, "end": ends.where(ends < "2024-10-01")})
    files = {"subs.csv": rows.to_csv(index=False), "tests.csv": log.to_csv(index=False)}
    sources = {"subs": {"complete_through": "2024-09-30"}, "tests": TESTS | {"control": "none"}}
    write_project(tmp_path, SUBSCRIPTION, files, sources=sources, churn={"lead": "10 days", "window": "2 months"})
    score(tmp_path)
    result = query("from responses where segment is null", tmp_path).iloc[0]
    assert result.save_rate_low < 0 < result.save_rate_high < 0.4 and result.contact_count == (log.arm == "call").sum()


def test_arms_that_differ_before_the_draw_are_not_taken_as_random(tmp_path):
    contacts = contacts_of(logged_business(tmp_path, is_random=False)[0])
    assert "`tests` is not taken as a random test: its arms differ before the draw, in plan" in contacts.notes[0]
    assert contacts.experiment is None and contacts.made.arm.isna().all()
    with pytest.raises(ChurnError, match="holds only Discount, call, holdout"):
        contacts_of(edit_config(tmp_path, sources={"tests": {"control": "none"}}))


@pytest.mark.parametrize("definition", ["subscription", "inactivity"])
def test_draws_late_in_the_month_give_true_effects_and_risks(tmp_path, definition):
    """Each draw acts until the next. It cuts the daily chance of leaving to 30%, or doubles that of an order."""
    random, size, log, orders = np.random.default_rng(0), 5000, [], []
    starts = (MONTHS[0] + pd.to_timedelta(random.integers(0, 300, size), "D")).to_numpy()
    is_called, ends = np.zeros(size, bool), np.full(size, np.datetime64("NaT", "us"))
    for day in pd.date_range("2024-01-01", "2024-12-31"):
        active = (starts < day) & np.isnat(ends)
        if day.day == 25:
            is_called = active & (random.random(size) < 0.7)
            arms = np.where(is_called, "call", "holdout")[active]
            log.append(pd.DataFrame({"customer": np.flatnonzero(active), "time": day, "arm": arms}))
        if definition == "subscription":
            ends[active & (random.random(size) < 0.004 * np.where(is_called, 0.3, 1))] = day
        else:
            buyers = np.flatnonzero(active & (random.random(size) < 0.03 * (1 + is_called)))
            orders.append(pd.DataFrame({"customer": buyers, "time": day}))
    known = {"complete_through": "2024-12-31"}
    if definition == "subscription":
        rows = pd.DataFrame({"customer": range(size), "start": starts, "end": ends})
        base, name, risk, rate = SUBSCRIPTION, "subs", 1 - 0.996**30.5, 0.69
    else:
        base, name, rows, risk, rate = INACTIVITY, "orders", pd.concat(orders), 0.97**30.5, 0.62
    files = {f"{name}.csv": rows.to_csv(index=False), "tests.csv": pd.concat(log).to_csv(index=False)}
    sources = {name: known, "tests": TESTS | known | {"control": "holdout"}}
    write_project(tmp_path, base, files, sources=sources, churn={"window": "30 days"})
    score(tmp_path)
    assert query("from responses where segment is null", tmp_path).save_rate[0] == pytest.approx(rate, abs=0.05)
    assert query("from risk_scores", tmp_path).churn_probability.mean() == pytest.approx(risk, rel=0.12)
