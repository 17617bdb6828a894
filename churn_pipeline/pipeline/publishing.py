"""Putting staged months into the warehouse, and refreshing what is made from it."""

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.engine import close_kept_database
from churn_pipeline.files import prune, remove, replacing
from churn_pipeline.history.history import History
from churn_pipeline.pipeline.month import Month
from churn_pipeline.pipeline.outcomes import fill_outcomes
from churn_pipeline.pipeline.run import Run
from churn_pipeline.quoting import literal
from churn_pipeline.report.page import write_report
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.publish import Draft, next_warehouse, staged_table
from churn_pipeline.warehouse.read import CURRENT_CUTOFF, open_warehouse
from churn_pipeline.warehouse.schema import tables

OBSERVED = ("outcomes", "performance")
CACHE_GRACE_SECONDS = 3600  # another command may still be reading what this run did not use


def publish_months(run: Run, history: History, months: list[Month]) -> None:
    folder = run.project.folder
    with next_warehouse(run.project) as draft:
        for name, table in tables().items():
            if table.per_cutoff and name not in OBSERVED:
                draft.fill_by_cutoff(name, {month.cutoff: staged_table(month.folder, name) for month in months})
        draft.carry_over("lists")
        for month in months:
            draft.insert("lists", f"from {staged_table(month.folder, 'lists')}")
        fill_outcomes(draft, history, {month.cutoff for month in months}, run.executor)
        earlier = [entry for entry in journal.entries(folder) if entry["run_id"] != run.id]
        fill_runs(draft, earlier, run.entry("published") | {"is_live": run.is_live})
    run.is_published = True
    for entry in earlier:
        journal.path_of(folder, entry["run_id"]).unlink()
    for month in months:
        remove(month.folder)
    refresh_files(run)
    write_report(folder)
    close_kept_database()  # or it would outlive the folder that it spills into
    prune(run.project.cache, run.now.timestamp() - CACHE_GRACE_SECONDS)


def fill_runs(draft: Draft, earlier: list[dict[str, object]], own: dict[str, object]) -> None:
    ended = [entry for entry in earlier if entry["status"] != "running"]
    draft.carry_over("runs", f"run_id not in ({', '.join(literal(entry['run_id']) for entry in [*ended, own])})")
    # Whoever is still marked as running was killed, unless they had published first.
    killed = [entry | {"status": "interrupted"} for entry in earlier if entry["status"] == "running"]
    entries = pd.DataFrame([*killed, *ended, own], columns=list(tables()["runs"].columns))
    draft.insert("runs", f"from {draft.relation('entries', entries)} anti join runs using (run_id) order by run_id")


def refresh_files(run: Run) -> None:
    folder = run.project.folder
    with open_warehouse(folder) as db, replacing(folder / layout.LATEST_SCORES) as draft:
        [(current,)] = db.execute(CURRENT_CUTOFF).fetchall()
        db.execute(f"copy (from risk_scores where cutoff_date = $1) to {literal(draft)} (format parquet)", [current])
        published = dict(db.execute("select cutoff_date::varchar, model_id from models").fetchall())
    for file in (folder / layout.MODELS).glob("[0-9]*.skops"):
        if published.get(file.stem.rpartition("-")[0], file.stem) != file.stem:
            file.unlink()
