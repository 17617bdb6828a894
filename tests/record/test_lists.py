"""The life of a list, through real runs: drafts, lists that went out, and the slips that must not change them."""

import tarfile
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from projects import backfill, churn, edit_config, score

import churn_pipeline
from churn_pipeline import query
from churn_pipeline.demo.business import business_until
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


def test_withdrawing_brings_back_the_month_before_even_after_a_backfill_over_it(live_copy):
    june = query("from risk_scores where cutoff_date = '2025-06-01'", live_copy)
    lists, run_id = query("from lists", live_copy), export(live_copy).run_id[0]
    backfill(live_copy, "2025-06-01", "2025-06-01", replace=True)
    (live_copy / "data/subscriptions.csv").unlink()
    assert "that of 2025-06-01" in churn("withdraw", run_id, "--project", live_copy)
    same(live_copy, "from latest_risk_scores", june)
    same(live_copy, "from lists", lists)
    assert run_id not in set(query("from assignments", live_copy).run_id)
    assert "withdrawn" in churn("status", "--project", live_copy)


def test_the_only_list_can_be_withdrawn_and_made_again(tmp_path):
    business_until(date(2025, 7, 1), 600, seed=0, months=7).write(tmp_path)
    churn_pipeline.score(tmp_path)
    assert "No list is current" in churn("withdraw", export(tmp_path).run_id[0], "--project", tmp_path)
    assert query("from call_list", tmp_path).empty and "No list" in churn("status", "--project", tmp_path)
    assert "churn score" in churn("report", "--project", tmp_path, exits=2)
    assert len(churn_pipeline.score(tmp_path).lines) > 3 and len(query("from call_list", tmp_path)) == 30


def test_no_rerun_backfill_or_change_of_config_alters_what_a_list_earned(live_copy):
    results, calls = query("from campaign_results", live_copy), query("from call_list", live_copy)
    edit_config(live_copy, campaign={"max_contacts": 1000, "offer_cost": 1})
    with pytest.raises(ChurnError, match="went out, and its month is over"):
        score(live_copy, "2025-05-01")
    edit_config(live_copy, churn={"window": "2 weeks", "counts_when": "plan <> 'team'"})
    assert "Skipped 2025-07-01. It holds the current" in str(backfill(live_copy, "2025-05-01", "2025-07-01", True))
    same(live_copy, "from campaign_results", results)
    same(live_copy, "from call_list", calls)


def test_a_dry_run_says_what_would_change_and_changes_nothing(live_copy):
    def record():
        files = (live_copy / "warehouse").rglob("[!.]*.*")
        return {path: path.read_bytes() for path in files if path.is_file() and "cache" not in path.parts}

    edit_config(live_copy, campaign={"max_contacts": 100}, publish={"url": "sqlite:///company.db"})
    before = record()
    assert "would gain 0 customers, lose 25 and keep 100" in churn("score", "--dry-run", "--project", live_copy)
    assert record() == before and not (live_copy / "company.db").exists()


def test_a_mistyped_cutoff_needs_force(live_copy):
    with pytest.raises(ChurnError, match=r"not the 1st.*--force"):
        score(live_copy, "2025-07-02")
    with pytest.raises(ChurnError, match=r"in the future.*--force"):
        score(live_copy, "2025-08-01", now=datetime(2025, 7, 30, tzinfo=UTC))
    assert score(live_copy, "2025-07-02", force=True).cutoff == date(2025, 7, 2)


def test_a_list_whose_window_the_data_cover_can_be_called_but_is_no_campaign(tmp_path):
    business_until(date(2025, 7, 1), 600, seed=0, months=8).write(tmp_path)
    assert "replay" in str(score(tmp_path, "2025-05-01"))
    assert len(export(tmp_path)) == 30
    churn("measure", "--project", tmp_path)
    assert query("from assignments", tmp_path).empty and query("from campaign_results", tmp_path).empty


def test_assigned_customers_who_vanish_are_counted(live_copy):
    file = live_copy / "data/subscriptions.csv"
    gone = query("from assignments where cutoff_date = '2025-06-01' order by customer_id", live_copy).customer_id[:3]
    pd.read_csv(file).query("customer_id not in @gone").to_csv(file, index=False)
    edit_config(live_copy, sources=CLOSES_JUNE)
    assert "3 assigned customers have vanished" in churn("measure", "--project", live_copy)
    assert query("from campaign_results", live_copy).missing_count.tolist() == [3, len(gone), 0, 0]


def test_a_record_of_format_1_is_whole_after_the_next_run(tmp_path):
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
