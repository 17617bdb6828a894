"""The life of a list: drafts, lists that went out, and the slips that must not change them."""

import tarfile
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from projects import backfill, churn, edit_config, score

from churn_pipeline import query
from churn_pipeline.errors import ChurnError

CLOSES_JUNE = {"subscriptions": {"complete_through": date(2025, 7, 7)}}


def export(folder):
    churn("export", "--out", folder / "calls.csv", "--project", folder)
    return query("from call_list", folder)


def same(folder, sql, before):
    pd.testing.assert_frame_equal(query(sql, folder), before)


def test_a_draft_leaves_no_trace_and_an_exported_list_stands(live_copy):
    july = "from assignments where cutoff_date = '2025-07-01'"
    edit_config(live_copy, campaign={"control_share": 0, "max_contacts": 30})
    assert "follows one" not in str(score(live_copy))
    assert query(july, live_copy).action.tolist() == ["contact"] * 30

    sent = export(live_copy)
    edit_config(live_copy, campaign={"control_share": 0.5, "max_contacts": 10, "offer_cost": 1})
    assert "follows one that has gone out" in str(score(live_copy))
    kept = query(july, live_copy).set_index("customer_id").loc[sent.customer_id]
    assert set(zip(kept.action, kept.offer_cost, strict=True)) == {("contact", 25)}
    ledger = query("from ledger where cutoff_date = '2025-07-01' order by run_id", live_copy)
    assert list(ledger.status) == ["draft", "sent", "new"] and ledger.went_out_by[1] == "export"

    churn("withdraw", ledger.run_id[2], "--project", live_copy)
    same(live_copy, "from call_list", sent)


def test_withdrawing_brings_back_the_month_before_even_after_a_backfill_over_it(live_copy, given_scores):
    june = query("from risk_scores where cutoff_date = '2025-06-01'", live_copy)
    lists, run_id = query("from lists", live_copy), export(live_copy).run_id[0]
    backfill(live_copy, "2025-06-01", "2025-06-01", replace=True)
    (live_copy / "data/subscriptions.csv").unlink()
    said = churn("withdraw", run_id, "--project", live_copy)
    assert "that of 2025-06-01" in said and "may have been called already" in said
    same(live_copy, "from latest_risk_scores", june)
    same(live_copy, "from lists", lists)
    assert run_id not in set(query("from assignments", live_copy).run_id)
    assert "withdrawn" in churn("status", "--project", live_copy)


def test_withdrawing_an_earlier_list_leaves_the_current_one(live_copy, given_scores):
    export(live_copy)
    edit_config(live_copy, campaign={"max_contacts": 10})
    score(live_copy)
    calls, june = query("from call_list", live_copy), query("from ledger order by run_id", live_copy).run_id[2]
    churn("withdraw", june, "--project", live_copy)
    same(live_copy, "from call_list", calls)


def test_a_backfill_can_be_taken_back_and_assigns_nobody(live_copy, given_scores):
    scores, actions = (
        query("from risk_scores", live_copy),
        "select action, count(*) from outcomes group by 1 order by 1",
    )
    assigned = query(actions, live_copy).set_index("action").loc[["contact", "control"]]
    said = backfill(live_copy, "2025-03-01", "2025-04-01", replace=True)
    assert query(actions, live_copy).set_index("action").loc[assigned.index].equals(assigned)
    command = str(said).split("`churn withdraw ")[1].partition("`")[0]
    assert "2025-03-01, 2025-04-01 are removed" in churn("withdraw", command, "--project", live_copy)
    same(live_copy, "from risk_scores", scores)


def test_with_every_list_withdrawn_one_for_an_old_month_can_be_called_but_is_no_campaign(live_copy, given_scores):
    for run_id in query("from ledger", live_copy).run_id:
        said = churn("withdraw", run_id, "--project", live_copy)
    assert "No list is current" in said and "No list" in churn("status", "--project", live_copy)
    assert query("from call_list", live_copy).empty and "churn score" in churn(
        "report", "--project", live_copy, exits=2
    )

    assert "replay" in str(score(live_copy, "2025-05-01"))
    assert len(export(live_copy)) == 125
    churn("measure", "--project", live_copy)
    assert query("from assignments", live_copy).empty and query("from campaign_results", live_copy).empty


def test_an_export_that_fails_halfway_has_still_gone_out(live_copy):
    (live_copy / "calls/last_year.csv").parent.mkdir()
    (live_copy / "calls/last_year.csv").touch()
    last = max(pd.read_csv(live_copy / "data/crm.csv").region)
    (live_copy / f"calls/{last}.csv").mkdir()
    command = ["export", "--out", live_copy / "calls", "--columns", "region", "--split-by", "region"]
    churn(*command, "--project", live_copy, exits=2)
    assert "new" not in churn("status", "--project", live_copy).split()
    (live_copy / f"calls/{last}.csv").rmdir()
    assert "last_year.csv is not from this export" in churn(*command, "--project", live_copy)


def test_no_rerun_backfill_or_change_of_config_alters_what_a_list_earned(live_copy, given_scores):
    results, calls = query("from campaign_results", live_copy), query("from call_list", live_copy)
    edit_config(live_copy, campaign={"max_contacts": 1000, "offer_cost": 1})
    with pytest.raises(ChurnError, match="went out, and its month is over"):
        score(live_copy, "2025-05-01")
    edit_config(live_copy, churn={"window": "2 weeks", "counts_when": "plan <> 'team'"})
    assert "Skipped 2025-07-01. It holds the current" in str(backfill(live_copy, "2025-05-01", "2025-07-01", True))
    same(live_copy, "from campaign_results", results)
    same(live_copy, "from call_list", calls)


def test_a_dry_run_says_what_would_change_and_changes_nothing(live_copy, given_scores):
    def record():
        files = (live_copy / "warehouse").rglob("[!.]*.*")
        return {path: path.read_bytes() for path in files if path.is_file() and "cache" not in path.parts}

    edit_config(live_copy, campaign={"max_contacts": 100}, publish={"url": "sqlite:///company.db"})
    before = record()
    said = churn("score", "--dry-run", "--project", live_copy)
    assert "would gain 0 customers, lose 25 and keep 100" in said and "Publishing" not in said
    assert record() == before and not (live_copy / "company.db").exists()


def test_a_mistyped_cutoff_needs_force(live_copy, given_scores):
    for day in ("2025-07-02", "2025-01-07"):
        with pytest.raises(ChurnError, match=r"not the 1st.*--force"):
            score(live_copy, day)
    with pytest.raises(ChurnError, match=r"in the future.*--force"):
        score(live_copy, "2025-08-01", now=datetime(2025, 7, 30, tzinfo=UTC))
    assert score(live_copy, "2025-07-02", force=True).cutoff == date(2025, 7, 2)
    slip = query("from current_cutoff", live_copy).run_id[0]
    churn("withdraw", slip, "--project", live_copy)
    assert query("from cutoffs", live_copy).cutoff_date.dt.day.tolist() == [1] * 4


def test_assigned_customers_who_vanish_are_counted(live_copy):
    file = live_copy / "data/subscriptions.csv"
    gone = query("from assignments where cutoff_date = '2025-06-01' order by customer_id", live_copy).customer_id[:3]
    pd.read_csv(file).query("customer_id not in @gone").to_csv(file, index=False)
    edit_config(live_copy, sources=CLOSES_JUNE)
    assert "3 assigned customers have vanished" in churn("measure", "--project", live_copy)
    assert query("from campaign_results", live_copy).missing_count.tolist() == [3, len(gone), 0, 0]


def test_a_record_of_format_1_is_whole_after_the_next_run(tmp_path, given_scores):
    """Release 0.2.0 wrote the archive: four live months, a draft in May, snapshots and a failed run."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with duckdb.connect(tmp_path / "warehouse/churn.duckdb", read_only=True) as db:
        names = [name for (name,) in db.sql("show tables").fetchall()]
        before = {name: db.sql(f"from {name} order by all").df() for name in names}
    snapshots = {path: path.read_bytes() for path in tmp_path.glob("warehouse/snapshots/*/*")}
    assert "35 to contact" in churn("status", "--project", tmp_path) and len(export(tmp_path)) == 35
    churn("report", "--project", tmp_path)

    edit_config(tmp_path, sources=CLOSES_JUNE)
    backfill(tmp_path, "2025-03-01", "2025-03-01")
    for name in set(names) - {"warehouse_format", "campaign_results"}:
        after = query(f"select {', '.join(before[name])} from {name}", tmp_path)
        old, new = (
            set(rows.to_json(orient="records", lines=True, date_format="iso").splitlines())
            for rows in (before[name], after)
        )
        assert len(before[name]) and old <= new, name
    assert len(snapshots) == 4 and all(path.read_bytes() == content for path, content in snapshots.items())
    assert query("from ledger order by run_id", tmp_path).status.tolist() == ["sent", "draft", "sent", "sent", "sent"]
    assert query("from runs order by run_id", tmp_path).status.tolist()[-2:] == ["failed", "published"]
    counts = ["cutoff_date", "contact_count", "control_count", "contact_churn_rate", "cost"]
    results = query("from campaign_results where not is_pooled order by cutoff_date", tmp_path)[counts]
    pd.testing.assert_frame_equal(results[:2], before["campaign_results"][counts][:2])
    assert len(results) == 3
