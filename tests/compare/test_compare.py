"""`churn compare` and the yardsticks, against businesses whose truth is known."""

import shutil
import tomllib
from datetime import date

import numpy as np
import pandas as pd
import pytest
import tomli_w
from projects import SUBSCRIPTION, churn, edit_config, overlay, score, write_project
from sklearn.metrics import roc_auc_score

from churn_pipeline import compare, layout, query
from churn_pipeline.config import Campaign
from churn_pipeline.errors import ChurnError
from churn_pipeline.scoring.replay import Contender, auc_difference, difference

MONTHS = ["2024-01-01", "2024-02-01"]
CAMPAIGN = {"customer_value": 1000, "contact_cost": 50, "save_rate": 0.4}
RULES = {"flagged": "crm_flag = 'yes'", "everyone": "true", "flat": "1", "useless": "crm_noise"}


def customers(size=2000, seed=0):
    """Each month, 20% of those with a flag leave, and 1% of the others. Nothing else matters."""
    random = np.random.default_rng(seed)
    is_flagged, start = random.random(size) < 0.3, pd.Timestamp("2023-06-01")
    starts = start + pd.to_timedelta(random.integers(0, 200, size), "D")
    days = random.exponential(30.4 / -np.log(np.where(is_flagged, 0.8, 0.99))).round() + 1
    ends = pd.Series(starts + pd.to_timedelta(days, "D"))
    rows = {"customer": [f"c{each}" for each in range(size)], "start": starts, "end": ends.where(ends < "2024-06-01")}
    return pd.DataFrame(rows).assign(flag=np.where(is_flagged, "yes", "no"), noise=random.random(size).round(3))


@pytest.fixture(scope="module")
def business(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("compare"), customers()
    files = {"subs.csv": rows[["customer", "start", "end"]], "crm.csv": rows[["customer", "flag", "noise"]]}
    crm = {"kind": "attributes", "path": "crm.csv", "customer": "customer", "static": ["flag", "noise"]}
    write_project(
        folder,
        SUBSCRIPTION,
        {name: each.to_csv(index=False) for name, each in files.items()},
        churn={"window": "2 months"},
        sources={"crm": crm},
        campaign=CAMPAIGN,
        model={"rules": RULES},
    )
    return folder


def against(folder, **changes):
    config = overlay(tomllib.loads((folder / layout.CONFIG).read_text("utf-8")), changes)
    (folder / "other.toml").write_text(tomli_w.dumps(config), "utf-8")
    result = compare("other.toml", *MONTHS, project=folder)
    return result.table.set_index("contender"), str(result)


def naive_profit(rows, has_cooldown=False):
    """Of calling all of these who are active, month by month."""
    called, saved, profit = set(), set(), 0
    for cutoff in map(pd.Timestamp, MONTHS):
        for row in rows[(rows.start < cutoff) & ~(rows.end < cutoff)].itertuples():
            if not (has_cooldown and row.customer in called):
                leaves = row.end < cutoff + pd.DateOffset(months=2) and row.customer not in saved
                profit += 400 * leaves - 50
                called.add(row.customer)
                saved |= {row.customer} if leaves else set()
    return profit


def test_rules_earn_what_a_naive_count_gives_and_equal_configs_tie(business):
    (table, said), rows = against(business), customers()

    assert table.profit["rule: flagged"] == pytest.approx(naive_profit(rows[rows.flag == "yes"]))
    assert table.profit["rule: everyone"] == pytest.approx(naive_profit(rows))
    assert table.profit["rule: best column"] == table.profit["rule: flagged"] and "flag is yes" in said
    assert table.difference_low["rule: flagged"] <= 0 <= table.difference_high["rule: flagged"]
    assert table.difference_high["rule: useless"] < 0
    assert table.contact_count["rule: useless"] == table.contact_count["churn.toml"]
    assert not {"rule: flat", "rule: highest value"} & set(table.index) and "“flat” of churn.toml ranks nobody" in said
    assert table.loc["other.toml"].equals(table.loc["churn.toml"]) and "same settings and features" in said
    assert [path.name for path in (business / layout.OUTPUT).iterdir()] == ["cache"]


def test_a_second_comparison_trains_nothing(business):
    arguments = "compare", "--project", business, "--from", MONTHS[0], "--to", MONTHS[-1]
    churn(*arguments)
    said = churn(*arguments)
    assert "Replayed 2 months" in said and "training and scoring" not in said


def test_losing_a_true_feature_shows_and_assuming_more_does_not_hide_it(business):
    sources, assumed = {"crm": {"static": ["noise"], "ignore": ["flag"]}}, {"save_rate": 0.5, "customer_value": 1100}
    table, said = against(business, model={"rules": dict.fromkeys(RULES)}, sources=sources, campaign=assumed)
    assert table.difference_high["other.toml"] < 0 and "other.toml earns about" in said
    assert table.auc_difference_high["other.toml"] < -0.1 and "Its AUC differs by -0." in said
    assert "judged by the values of churn.toml" in said and "judged by that of churn.toml" in said
    assert table.profit["other.toml"] == pytest.approx(
        400 * table.leavers_reached["other.toml"] - table.cost["other.toml"]
    )


def test_a_useless_feature_changes_nothing(business):
    sources = {"crm": {"static": ["flag"], "ignore": ["noise"]}}
    table, _ = against(business, model={"rules": dict.fromkeys(RULES)}, sources=sources)
    assert table.difference_low["other.toml"] <= 0 <= table.difference_high["other.toml"]


def test_another_folders_features_are_not_silently_left_out(business, tmp_path):
    write_project(tmp_path, SUBSCRIPTION, {"features/new.sql": "select 1"})
    with pytest.raises(ChurnError, match="not the one beside it"):
        compare(tmp_path / layout.CONFIG, project=business)


def played(campaign, rule=None, seed=0):
    """Two months in which the same 400 customers have the same scores, and the same ones are about to leave."""
    risk = np.linspace(0.6, 0.01, 400)
    rows = pd.DataFrame({"risk": risk, "value": 1000.0, "owner": None, "is_excluded": np.arange(400) % 10 == 7})
    rows = rows.assign(reduction_0=0.4 * risk, contact_cost_0=50.0, offer_cost_0=0.0, is_eligible_0=True)
    rows = rows.assign(everyone=1.0, noisy=risk + np.random.default_rng(0).normal(0, 0.2, 400)).rename("c{}".format)
    rows.attrs = {"conditions": ["everyone"]}
    truth = rows[["risk", "value"]].assign(churned=np.random.default_rng(seed).binomial(1, risk), save_rate_0=0.4)
    contender = Contender(campaign and Campaign(**campaign), pd.Series(dtype="datetime64[us]"), rule)
    for month in MONTHS:
        contender.play(date.fromisoformat(month), rows, truth)
    return contender, contender.by_customer(rows.index), truth


@pytest.mark.parametrize("rule", [None, "everyone"])
def test_cooldowns_exclusions_and_limits_hold_for_rules_too(rule):
    repeated, cooled = (played(CAMPAIGN | terms, rule)[1] for terms in ({}, {"cooldown": "3 months"}))
    assert (repeated.contacts.max(), cooled.contacts.max()) == (2, 1) and not repeated.contacts.iloc[7::10].any()
    assert repeated.profit.sum() == pytest.approx(cooled.profit.sum() - 50 * cooled.contacts.sum())
    assert played(CAMPAIGN | {"budget": 1000}, rule)[1].contacts.sum() == 2 * 20


def test_with_no_campaign_a_leaver_counts_on_each_list():
    contender, result, truth = played(None)
    assert result.is_leaver.sum() == result.contacts @ truth.churned > 0
    assert contender.auc()[0] == pytest.approx(roc_auc_score(truth.churned, truth.risk))


def test_the_error_of_a_difference_in_auc_allows_for_customers_who_recur():
    gaps, errors = np.transpose(
        [auc_difference(*(played(None, rule, seed)[0] for rule in (None, "noisy"))) for seed in range(20)]
    )
    assert errors.mean() == pytest.approx(gaps.std(ddof=1), rel=0.3)


def test_a_free_offer_and_one_that_takes_the_campaigns_cost_share_no_cache_key():
    free, shared = (Campaign(**CAMPAIGN, offers={"call": own}).model_dump() for own in ({"contact_cost": 0}, {}))
    assert [each["offers"]["call"]["contact_cost"] for each in (free, shared)] == [0, 50]


def test_the_interval_covers_the_true_difference():
    random, covered = np.random.default_rng(0), []
    for differing in [6, 40, 400] * 150:
        risk, stake = random.beta(2, 10, 800), random.lognormal(5, 1, 800)
        left, ranks = random.random(800) < risk, np.arange(800)
        lists = [
            pd.DataFrame({"stake": stake * called, "risk": risk * called, "profit": (stake * left - 20) * called})
            for called in (ranks < 400, (ranks >= differing / 2) & (ranks < 400 + differing / 2))
        ]
        gap, error = difference(*lists)
        truth = ((lists[0].stake - lists[1].stake) * risk).sum()
        covered.append(abs(gap - truth) <= 1.96 * error)
    assert (np.mean(np.reshape(covered, (-1, 3)), axis=0) > 0.92).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"churn": {"window": "1 month"}}, "defines churn differently"),
        ({"campaign": None}, "Give both a .campaign."),
        ({"campaign": {"budgte": 1}}, "other.toml: campaign.budgte"),
        ({"model": {"rules": {"typo": "crm_flga"}}}, "model.rules.typo fails.*Did you mean crm_flag"),
    ],
)
def test_what_cannot_be_compared_is_refused(business, changes, message):
    with pytest.raises(ChurnError, match=message):
        against(business, **changes)


def test_check_names_a_rule_that_fails(business, tmp_path):
    shutil.copytree(business, tmp_path / "copy")
    edit_config(tmp_path / "copy", model={"rules": {"typo": "crm_flga"}})
    said = churn("check", "--project", tmp_path / "copy", exits=2)
    assert "model.rules.typo fails" in said and "model.rules.flagged" not in said


def test_months_whose_outcome_is_unknown_are_refused(business):
    with pytest.raises(ChurnError, match="newest month whose outcome the data hold is 2024-03-01"):
        compare(start="2024-04-01", project=business)


def labelled_table(tmp_path, is_placebo):
    random = np.random.default_rng(1)
    rows = (
        pd.DataFrame(random.random((1200, 25 if is_placebo else 4)).round(3))
        .add_prefix("x")
        .assign(plan=random.choice(["a", "b"], 1200))
    )
    rows["left"] = random.random(1200) < (0.125 if is_placebo else np.where(rows.plan == "a", 0.4, 0.02))
    config = {
        "churn": {"definition": "labelled", "source": "crm", "label": "left"},
        "sources": {"crm": {"kind": "attributes", "path": "crm.csv", "customer": "id"}},
        "campaign": CAMPAIGN,
        "model": {"rules": {"plan a": "crm_plan = 'a'"}},
    }
    write_project(tmp_path, config, {"crm.csv": rows.to_csv(index_label="id")})
    return rows


def test_a_labelled_table_is_compared_on_held_out_customers(tmp_path):
    rows = labelled_table(tmp_path, is_placebo=True)
    table = compare(project=tmp_path).table.set_index("contender")

    assert table.profit["rule: plan a"] == pytest.approx((400 * rows.left - 50)[rows.plan == "a"].sum())
    # Every contact just breaks even, so any gain beyond chance was learned from the outcomes.
    assert (table.profit < 2 * 400 * np.sqrt(table.contact_count * 0.125 * 0.875) + 1).all()


def test_the_leaderboard_finds_the_best_column(tmp_path):
    labelled_table(tmp_path, is_placebo=False)
    score(tmp_path)
    board = query("from leaderboard where kind = 'rule'", tmp_path).set_index("candidate")
    assert set(board.index) == {"random", "plan a", "best column: plan is a"}
    assert board.profit["plan a"] == board.profit["best column: plan is a"] > board.profit["random"]


def test_the_record_and_the_companys_database_are_left_alone(live_copy):
    def record():
        files = (path for path in live_copy.rglob("*") if path.is_file() and "cache" not in path.parts)
        return {path: path.read_bytes() for path in files}

    edit_config(live_copy, publish={"url": f"sqlite:///{live_copy / 'company.db'}"}, currency="EUR")
    before, said = record(), str(compare(start="2025-05-01", project=live_copy))
    assert record() == before
    assert "EUR" in said and "real contacts kept count as stayers" in said
