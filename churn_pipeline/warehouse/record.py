"""The record as a run sees it: the ledger that it reads at its start, and a stand-in for runs that must leave none."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.campaign.ledger import ASSIGNMENT_TYPES, CallList, Ledger
from churn_pipeline.engine import fetch
from churn_pipeline.history.gate import LastRun
from churn_pipeline.history.opt_outs import BY_RULE
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import is_published, open_warehouse, records, stored

CURRENT = """
    select ledger.run_id, if(beats_chance, auc, null) as auc
    from current_cutoff join models using (cutoff_date) join ledger using (cutoff_date)
    where status in ('new', 'sent', 'replay') order by ledger.run_id desc limit 1
"""
ASSUMED = "select arg_max(coalesce(assumed_save_rate, save_rate), cutoff_date) from cutoffs"
EXCLUDED = f"select customer_id from latest_risk_scores where starts_with(exclusion_reason, '{BY_RULE}')"
LINKED = (layout.WAREHOUSE, layout.SNAPSHOTS, layout.JOURNAL, layout.MODELS, layout.PROFILES)


def read_ledger(folder: Path, now: datetime) -> Ledger:
    if not is_published(folder):
        return Ledger()
    with open_warehouse(folder) as db:
        lists = [CallList(**row) for row in records(db, "from ledger order by run_id")]
        columns = ", ".join(ASSIGNMENT_TYPES)
        assignments = fetch(db, f"select {columns} from (select *, cutoff_date::timestamp as cutoff from assignments)")
        [(run_id, auc)] = db.execute(CURRENT).fetchall() or [(None, None)]
        [(assumed,)] = db.execute(ASSUMED).fetchall()
    ledger = Ledger(tuple(lists), assignments.astype(ASSIGNMENT_TYPES), run_id, auc, assumed)
    sent = journal.sent_lists(folder)
    ledger = replace(
        ledger, lists=tuple(each.sent(*sent[each.run_id]) if each.run_id in sent else each for each in lists)
    )
    return ledger.as_of(journal.utc(now))


def last_run(folder: Path, ledger: Ledger) -> LastRun | None:
    if not (current := ledger.current):
        return None
    return LastRun(
        current.run_id, current.cutoff_date, lambda: [row["customer_id"] for row in stored(folder, EXCLUDED)]
    )


def backfilled_by(folder: Path, run_id: str) -> list[date]:
    """The cutoffs that have this run's scores, with no list that counts."""
    rows = stored(folder, "select cutoff_date from cutoffs where run_id = $1 and backfilled order by 1", [run_id])
    return [row["cutoff_date"] for row in rows]


@contextmanager
def scratch_record(project: Project) -> Iterator[Project]:
    """The project, pointed at a copy of its record that is thrown away. Its files are only ever replaced, never
    written, so links stand in for them."""
    layout.make_private(project.cache)
    (spill := project.cache / "spill").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=spill) as scratch:
        (Path(scratch) / layout.OUTPUT).mkdir()
        for part in LINKED:
            if (original := project.record / part).is_dir():
                shutil.copytree(original, scratch / part, copy_function=os.symlink)
            elif original.exists():
                (scratch / part).symlink_to(original)
        yield project.pointed_at(Path(scratch))
