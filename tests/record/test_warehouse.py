"""What runs leave in the warehouse, and what they must never change."""

import json
import os
import stat
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from manual import commands, run
from projects import SUBSCRIPTION, backfill, churn, edit_config, score, write_business, write_project

from churn_pipeline import query
from churn_pipeline.demo.business import business_until
from churn_pipeline.errors import ChurnError, TooLittleHistory
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.record import read_ledger

WAREHOUSE = "warehouse/churn.duckdb"


def alter(folder, sql):
    (folder / WAREHOUSE).chmod(0o600)
    with duckdb.connect(folder / WAREHOUSE) as db:
        db.execute(sql)


def test_scores_are_stored_newest_first_then_by_rank(live_project):
    scores = query("from risk_scores", live_project)
    ordered = scores.sort_values(["cutoff_date", "churn_probability", "customer_id"], ascending=[False, False, True])
    assert scores.cutoff_date.nunique() == 4 and ordered.index.is_monotonic_increasing
    assert (scores.risk_rank == scores.groupby("cutoff_date").cumcount() + 1).all()
    np.testing.assert_allclose(scores.expected_profit, scores.expected_loss * 0.3 - 30, atol=1e-9)
    is_explained = (scores.risk_decile == 1) | scores.action.isin(["contact", "control"])
    assert (scores.reason_1.notna() == is_explained).all()
    assert scores.reason_1.str.fullmatch(r"no logins for \d+ days; usually every \d+").any()


def test_everything_has_a_comment_and_opens_through_sqlalchemy(live_project):
    objects = "select comment from duckdb_{}() where database_name = 'published' and not internal"
    comments = query(" union all ".join(objects.format(kind) for kind in ("tables", "views", "columns")), live_project)
    assert len(comments) > 200 and comments.comment.notna().all()
    engine = sqlalchemy.create_engine(
        f"duckdb:///{live_project / WAREHOUSE}", connect_args={"read_only": True}, poolclass=sqlalchemy.NullPool
    )
    assert "risk_scores" in sqlalchemy.inspect(engine).get_table_names()
    assert len(pd.read_sql("select * from call_list", engine)) == 125


def test_a_run_records_what_it_ran_on(live_project):
    runs = query("from runs order by run_id", live_project)
    before, after = (json.loads(sources)["logins"] for sources in runs.sources[2:])
    assert list(runs.status) == ["published"] * 4 and after["rows"] > before["rows"]
    assert after["fingerprints"] != before["fingerprints"] and "2025-06.csv" in str(after["fingerprints"])
    assert "scikit-learn" in runs.versions[0] and json.loads(runs.step_seconds[0])["train"] > 0
    rules = query("select distinct candidate from leaderboard where kind = 'rule'", live_project).candidate
    assert set(rules.str.split(":").str[0]) == {
        "random",
        "best column",
        "longest idle",
        "highest value",
        "last month's model",
    }


def test_closed_windows_are_joined_to_what_happened(live_project):
    outcomes = query("from outcomes", live_project)
    ends = pd.read_csv(live_project / "data/subscriptions.csv", index_col=0, parse_dates=["ended_at"]).ended_at
    left = ends[outcomes.customer_id].to_numpy() < outcomes.cutoff_date + pd.DateOffset(months=1)
    assert outcomes.cutoff_date.nunique() == 2 and (outcomes.churned == left).all()
    assert query("from performance", live_project).auc.between(0.65, 0.9).tolist() == [True, True]
    assert query("from campaign_results", live_project).is_pooled.tolist() == [True, False, False]


def test_every_call_is_costed_and_measured_even_in_the_grace(live_project):
    results = query("from campaign_results where not is_pooled", live_project)
    assert results.contact_count.tolist() == [125, 125] and results.cost.tolist() == [125 * 30] * 2


def test_inside_a_window_nobody_changes_side_and_repeat_calls_add_to_its_cost(tmp_path):
    business = business_until(date(2025, 3, 1), 900, seed=0, months=7, months_ahead=4)
    for month in range(5):
        if month in (0, 1, 4):
            business.write(tmp_path)
            edit_config(tmp_path, churn={"window": "2 months"})
            said = str(score(tmp_path)) if month < 2 else churn("measure", "--project", tmp_path)
            assert ("by an earlier list" in said) == (month == 1)
            assert "lists to show a 30% save rate" in said or month
        business.advance()
    assert "Too small to tell" in said
    sides = query("from lists", tmp_path).pivot(index="customer_id", columns="cutoff_date", values="action").dropna()
    assert set(sides.itertuples(index=False, name=None)) == {("contact", "contact"), ("control", "control")}
    lists = query("from lists where action = 'contact'", tmp_path)
    results = query("from campaign_results where is_pooled", tmp_path)
    assert lists.is_carried_over.sum() > 3
    assert results.cost[0] == 30 * len(lists) and results.contact_count[0] == (~lists.is_carried_over).sum()


def test_a_rerun_replaces_scores_and_keeps_every_list_despite_half_written_files(live_copy):
    journal.note_sent(live_copy, "20250101T0-0", "export")
    journal.note_run(live_copy, {"run_id": "20250101T0-1", "status": "running"})
    for file in [*live_copy.glob("warehouse/cache/**/*.*"), *live_copy.glob("warehouse/journal/**/*.json")]:
        os.truncate(file, file.stat().st_size // 2)
    assert list(journal.sent_lists(live_copy)) == ["20250101T0-0"]
    lists, before = query("from lists", live_copy), query("from latest_risk_scores", live_copy)
    edit_config(live_copy, campaign={"control_share": 0.6, "cooldown": "2 months"})
    umask = os.umask(0o077)
    try:
        said = str(score(live_copy, now=datetime.now(UTC) + timedelta(days=2)))
    finally:
        os.umask(umask)
    assert "follows one that has gone out" in said and "The cooldown holds back" in said
    after = query("from latest_risk_scores", live_copy)
    pd.testing.assert_series_equal(after.churn_probability, before.churn_probability)
    pd.testing.assert_frame_equal(query("from lists", live_copy)[: len(lists)], lists)
    assert query("from assignments", live_copy).value_counts(["cutoff_date", "customer_id"]).max() == 1
    assert not {("contact", "control"), ("control", "contact")} & set(zip(before.action, after.action, strict=True))

    called = lists.customer_id[(lists.cutoff_date == "2025-06-01") & (lists.action == "contact")]
    assert set(after.action[after.customer_id.isin(called)]) == {"excluded"}
    reasons = set(after.exclusion_reason.dropna().str.replace(r"-\d\d$", "", regex=True))
    assert reasons == {
        *(f"cooldown: last contact 2025-0{month}" for month in (5, 6)),
        "exclude_when: crm_do_not_contact",
    }
    written = [*(live_copy / "warehouse/cache").rglob("*"), live_copy / WAREHOUSE, live_copy / "warehouse/report.html"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in written)


def test_the_save_rate_is_learned_from_the_lists_that_had_todays_window(live_copy):
    # Most contacts who left become controls, which makes the effect plain.
    alter(live_copy, "update lists set action = 'control' where (cutoff_date, customer_id) in "
          "(select (cutoff_date, customer_id) from outcomes where churned = 1 and customer_id > 'C003')")  # fmt: skip
    edit_config(live_copy, campaign={"save_rate": "measured"})
    assert "a partly measured save rate" in str(score(live_copy))
    assert query("from current_cutoff", live_copy).save_rate[0] > 0.5
    shorter = edit_config(live_copy, churn={"window": "3 weeks"}).config.churn
    assert read_ledger(live_copy, datetime.now(UTC)).randomised(shorter, date.max).empty


def test_a_backfill_never_becomes_the_list_or_a_campaign(live_copy, given_scores):
    current, lists = query("from call_list", live_copy), query("from lists", live_copy)
    [documented] = commands("docs/operations.md", "churn backfill")
    assert "Skipped 2025-04-01. It ran live" in run([f"{documented} --project {live_copy}"])
    assert "unchanged" in str(backfill(live_copy, "2025-03-01", "2025-03-01"))
    backfill(live_copy, "2025-04-01", "2025-04-01", replace=True)
    pd.testing.assert_frame_equal(query("from call_list", live_copy), current)
    pd.testing.assert_frame_equal(query("from lists", live_copy), lists)
    assert query("from cutoffs", live_copy).backfilled.tolist() == [False, False, False, True, True]
    assert query("from campaign_results", live_copy).cutoff_date.min() == pd.Timestamp("2025-04-01")


def test_a_month_scored_again_over_a_longer_window_keeps_no_stale_outcomes(live_copy, given_scores):
    edit_config(live_copy, churn={"window": "3 months"})
    backfill(live_copy, "2025-05-01", "2025-05-01", replace=True)
    assert query("from performance", live_copy).cutoff_date.tolist() == [pd.Timestamp("2025-04-01")]


def test_outcomes_follow_a_correction(live_copy):
    may = "from outcomes where cutoff_date = '2025-05-01'"
    before, file = query(may, live_copy), live_copy / "data/subscriptions.csv"
    who = before.customer_id[(before.churned == 1) & (before.action == "none")].iloc[0]
    rows = pd.read_csv(file)
    rows.assign(ended_at=rows.ended_at.mask(rows.customer_id == who)).to_csv(file, index=False)
    churn("measure", "--project", live_copy)
    assert query(may, live_copy).equals(before.assign(churned=before.churned.mask(before.customer_id == who, 0)))


def test_a_young_feed_and_starts_booked_ahead(tmp_path):
    business = write_business(tmp_path, 1200, seed=0, months=14)
    booked = pd.DataFrame({"started_at": pd.date_range("2025-07-01", "2025-10-01", freq="12h")})
    rows = pd.concat([business.subscriptions(), booked.assign(customer_id=booked.index, plan="team", price=79)])
    rows.to_csv(tmp_path / "data/subscriptions.csv", index=False)
    edit_config(tmp_path, sources={"tickets": {"where": "opened_at >= '2025-02-01'"}})
    score(tmp_path, now=datetime(2025, 7, 2, tzinfo=UTC))
    assert query("from feature_importance", tmp_path).feature.str.startswith("tickets").any()
    assert query("from cutoffs", tmp_path).cutoff_date[0].month == 7 and query("from outcomes", tmp_path).empty


def test_a_newer_format_is_left_alone(live_copy):
    alter(live_copy, "update warehouse_format set format_version = 3")

    def record():
        return {path: path.read_bytes() for path in (live_copy / "warehouse").rglob("[!.]*") if path.is_file()}

    files = record()
    with pytest.raises(ChurnError, match="newer release"):
        score(live_copy)
    assert record() == files


def test_a_model_no_better_than_chance_does_not_replace_a_good_list(live_copy):
    file = live_copy / "data/subscriptions.csv"
    rows, random = pd.read_csv(file, parse_dates=["started_at"]), np.random.default_rng(0)
    ends = rows.started_at + pd.to_timedelta(random.exponential(300, len(rows)).round() + 1, "D")
    rows.assign(ended_at=ends.where(ends < "2025-07-01")).to_csv(file, index=False)
    edit_config(live_copy, sources={"calls": {"where": "customer_id = 'C00001' or called_at > '2025-05-15'"}})
    before = (live_copy / WAREHOUSE).read_bytes()
    with pytest.raises(ChurnError, match=r"no better than chance.*--accept-weak"):
        score(live_copy, accept_changes=True)
    assert (live_copy / WAREHOUSE).read_bytes() == before
    assert "Warning: the model validates no better than chance" in str(
        score(live_copy, accept_weak=True, accept_changes=True)
    )
    assert query("from runs order by run_id", live_copy).status.tolist()[-2:] == ["failed", "published"]


def test_too_little_history_says_how_much_is_needed(tmp_path):
    write_business(tmp_path, 300, seed=0, months=14)
    with pytest.raises(TooLittleHistory, match=r"starts on 2024-05-01, 31 days.*which is 62 days"):
        score(tmp_path, "2024-06-01")
    rows = "customer,start,end\n" + "".join(f"{number},2023-06-01,\n" for number in range(50))
    write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows})
    with pytest.raises(TooLittleHistory, match=r"0 churners and 50 stayers.*at least 20"):
        score(tmp_path)
    assert not (tmp_path / WAREHOUSE).exists()


def test_a_feed_whose_ids_match_nobody_is_refused(tmp_path):
    write_business(tmp_path, 600, seed=0)
    for file in tmp_path.glob("data/logins/*"):
        file.write_text(file.read_text().replace("\nC", "\nuser"))
    with pytest.raises(ChurnError, match="`logins`: its ids, such as user00001, match none"):
        score(tmp_path)
