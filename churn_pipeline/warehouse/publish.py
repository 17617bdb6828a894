"""Publishing: scored months, the ledger and what has been measured go into the next warehouse."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.engine import Connection, Query, connect
from churn_pipeline.files import flush_to_disk, remove, replacing
from churn_pipeline.history.history import History
from churn_pipeline.model.store import save_model
from churn_pipeline.parallel import Executor, locally, meanwhile
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.scoring.month import Month
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.outcomes import OBSERVED, fill_outcomes
from churn_pipeline.warehouse.read import current_cutoff, open_warehouse
from churn_pipeline.warehouse.schema import tables
from churn_pipeline.warehouse.writer import Writer, next_warehouse

CURRENT_ONLY = "revenue_curves"  # too large to keep for earlier cutoffs


@dataclass(frozen=True)
class Staged:
    """One cutoff's rows, as a Parquet file for each table. A backfill resumes from these."""

    cutoff: date
    folder: Path

    @classmethod
    def in_cache(cls, project: Project, cutoff: date, name: str) -> "Staged":
        return cls(cutoff, project.cache / "staged" / f"{cutoff}-{name}")

    def table(self, name: str) -> str | None:
        file = self.folder / f"{name}.parquet"
        return parquet([file]) if file.exists() else None


def stage(project: Project, month: Month, staged: Staged) -> Staged:
    remove(staged.folder)
    saving = meanwhile(lambda: save_model(project, str(month.shared["model_id"]), month.model))
    with connect(project) as db, replacing(staged.folder) as folder, saving as saved:
        folder.mkdir()
        for name, rows in month.tables.items():
            query = rows if isinstance(rows, Query) else Query("from frame", {"frame": rows})
            for view, table in query.tables.items():
                db.register(view, table)
            columns, given = tables()[name].columns, db.sql(query.sql).columns
            if unknown := set(given) - set(columns):
                raise TypeError(f"{name} has no columns {sorted(unknown)}")
            values = {key: value for key, value in month.shared.items() if key in columns and key not in given}
            selected = ", ".join(
                f"{'$' if column in values else ''}{column}::{columns[column][0]} as {column}"
                for column in [*given, *values]
            )
            db.execute(f"copy (select {selected} from ({query.sql})) to {literal(folder / f'{name}.parquet')}", values)
        saved()
    return staged


def publish(
    project: Project,
    ledger: Ledger,
    months: list[Staged],
    own_run: Callable[[], dict[str, Any]],
    history: History | None = None,
    executor: Executor = locally,
    withdrawn: str | None = None,
) -> None:
    """`own_run()` gives the run's row. Outcomes follow `history`, and without it stay as they are.

    The scores of the run `withdrawn` are removed.
    """
    folder = project.record
    with next_warehouse(project) as writer:
        db = writer.db
        scored_by = dict(db.execute("select cutoff_date, run_id from cutoffs").fetchall())
        fresh = {month.cutoff: month for month in months}
        _set_aside(db, folder, ledger, {cutoff: scored_by[cutoff] for cutoff in fresh.keys() & scored_by.keys()})
        fresh = _restored(folder, ledger, scored_by, withdrawn) | fresh
        writer.replace("ledger", pd.DataFrame(map(asdict, ledger.lists)))
        _fill_scores(writer, fresh)
        for rows in filter(None, (month.table("lists") for month in months)):
            writer.insert("lists", rows)
        fill_outcomes(writer, ledger, history, set(fresh), executor)
        earlier = _fill_runs(writer, journal.entries(folder), own_run())
    journal.drop_sent(folder)
    for run_id in earlier:
        journal.drop_run(folder, run_id)
    for month in months:
        remove(month.folder)


def refresh_files(folder: Path) -> None:
    """Writes the latest scores as Parquet, and removes replaced models."""
    with open_warehouse(folder) as db:
        if current := current_cutoff(db):
            with replacing(folder / layout.LATEST_SCORES) as unfinished:
                scores = f"from risk_scores where cutoff_date = {literal(current)}"
                db.execute(f"copy ({scores}) to {literal(unfinished)} (format parquet)")
        published = dict(db.execute("select cutoff_date::varchar, model_id from models").fetchall())
    for file in (folder / layout.MODELS).glob("[0-9]*"):
        if published.get(file.stem.rpartition("-")[0], file.stem) != file.stem:
            file.unlink()
    for path in () if current else (layout.LATEST_SCORES, layout.REPORT):
        remove(folder / path)


def _scored_tables() -> list[str]:
    return [name for name, table in tables().items() if table.per_cutoff and name not in OBSERVED]


def _fill_scores(writer: Writer, fresh: dict[date, Staged]) -> None:
    # A draft that a later cutoff replaced keeps its scores, which nobody acted on.
    drafts = "select cutoff_date from cutoffs join ledger using (cutoff_date, run_id) where status = 'draft'"
    demoted = [cutoff for (cutoff,) in writer.db.execute(f"{drafts} and not backfilled").fetchall()]
    for name in _scored_tables():
        rows: dict[date, str | None] = {
            cutoff: f"(select * replace (true as backfilled) from published.{name} where cutoff_date = '{cutoff}')"
            for cutoff in demoted
            if "backfilled" in tables()[name].columns
        }
        rows |= {cutoff: month.table(name) for cutoff, month in fresh.items()}
        if name == CURRENT_ONLY and fresh and (current := current_cutoff(writer.db)):
            writer.replace_cutoffs(name, {cutoff: each for cutoff, each in rows.items() if cutoff >= current})
            writer.db.execute(f"delete from {name} where cutoff_date < {literal(current)}")
        else:
            writer.replace_cutoffs(name, rows)


def _set_aside(db: Connection, folder: Path, ledger: Ledger, replaced: dict[date, str]) -> None:
    """Keeps the scores behind a list that went out, since withdrawing a later one makes it current again."""
    for cutoff, run_id in replaced.items():
        target = folder / layout.REPLACED / run_id
        if run_id in (each.run_id for each in ledger.sent_for(cutoff)) and not target.exists():
            with replacing(target) as unfinished:
                unfinished.mkdir()
                for name in _scored_tables():
                    file = unfinished / f"{name}.parquet"
                    db.execute(f"copy (from {name} where cutoff_date = {literal(cutoff)}) to {literal(file)}")
                    flush_to_disk(file)


def _restored(folder: Path, ledger: Ledger, scored_by: dict[date, str], withdrawn: str | None) -> dict[date, Staged]:
    """What takes the place of a withdrawn run's scores: those set aside for the list before it, or nothing."""
    gone = [cutoff for cutoff, run_id in scored_by.items() if run_id == withdrawn]
    latest = {each.cutoff_date: each.run_id for each in ledger.lists if each.status in ("new", "sent", "replay")}
    restored = {cutoff: Staged(cutoff, folder / layout.REPLACED / latest.get(cutoff, "none")) for cutoff in gone}
    # The list that is now current may have had its scores overwritten by a backfill.
    if gone and latest and latest[newest := max(latest)] != scored_by.get(newest):
        aside = Staged(newest, folder / layout.REPLACED / latest[newest])
        restored |= {newest: aside} if aside.folder.exists() else {}
    return restored


def _fill_runs(writer: Writer, entries: list[dict[str, Any]], own: dict[str, Any]) -> list[str]:
    """Returns the other runs that it took from the journal."""
    earlier = [entry for entry in entries if entry["run_id"] != own["run_id"]]
    ended = [*(entry for entry in earlier if entry["status"] != "running"), own]
    # Whoever is still marked as running was killed, unless they had published first.
    killed = [entry | {"status": "interrupted"} for entry in earlier if entry["status"] == "running"]
    writer.db.register("entries", pd.DataFrame([*killed, *ended], columns=list(tables()["runs"].columns)))
    superseded = f"run_id in ({', '.join(literal(each['run_id']) for each in ended)})"
    writer.replace("runs", "entries anti join runs using (run_id) order by run_id", superseded)
    return [entry["run_id"] for entry in earlier]
