"""`churn status`: the current list, the sources behind it, and the latest lists and runs. Light to import."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import CURRENT_CUTOFF, current_cutoff, is_published, open_warehouse, records
from churn_pipeline.warehouse.summary import describe_cutoff

SHOWN = 8
SOURCES = "select source, kind, row_count as rows, first_day, last_day from source_health"
RUN_COLUMNS = ("run_id", "kind", "cutoff_date", "status", "seconds")
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Status:
    lines: list[str]
    sources: Rows
    lists: Rows
    runs: Rows
    last_error: str | None


def status_of(folder: Path) -> Status:
    lines, sources, lists, runs = ["Nothing is published here yet. Run `churn score`, or pass --project."], [], [], []
    if is_published(folder):
        with open_warehouse(folder) as db:
            lines = describe_cutoff(db, cutoff) if (cutoff := current_cutoff(db)) else ["No list is current."]
            sources = records(db, f"{SOURCES} where cutoff_date = ({CURRENT_CUTOFF})")
            lists = [_as_it_stands(folder, row) for row in records(db, f"from ledger order by 1 desc limit {SHOWN}")]
            runs = records(db, f"from runs order by run_id desc limit {SHOWN}")
    by_id = {run["run_id"]: run for run in [*runs, *journal.entries(folder)]}
    latest = [by_id[run_id] for run_id in sorted(by_id, reverse=True)[:SHOWN]]
    shown = [{column: run[column] for column in RUN_COLUMNS} for run in latest]
    return Status(lines, sources, lists, shown, latest[0]["error"] if latest else None)


def _as_it_stands(folder: Path, row: dict[str, Any]) -> dict[str, Any]:
    """The ledger hears only at the next publish that a list was exported, or has stood for a day."""
    age = journal.utc(datetime.now(UTC)) - row["made_at"]
    has_gone_out = age.days >= 1 or row["run_id"] in journal.sent_lists(folder)
    status = "sent" if row["status"] == "new" and has_gone_out else row["status"]
    return {"list of run": row["run_id"], "cutoff_date": row["cutoff_date"], "status": status}
