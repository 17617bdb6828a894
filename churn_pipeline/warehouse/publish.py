"""Publishing: a whole new warehouse is built beside the old one, and then takes its name."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.engine import Connection, connect, fetch, new_database
from churn_pipeline.files import flush_to_disk, remove, replacing
from churn_pipeline.history.history import History
from churn_pipeline.model.store import save_model
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.scoring.month import Month
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.outcomes import OBSERVED, fill_by_cutoff, fill_outcomes, insert
from churn_pipeline.warehouse.own_objects import carry_over
from churn_pipeline.warehouse.read import FORMAT_VERSION, attached, current_cutoff, is_published, open_warehouse
from churn_pipeline.warehouse.schema import create_schema, show_as_current, tables

# DuckDB 1.4 and later can open this. With an older format, a leftover WAL could be replayed into it.
STORAGE_VERSION = "v1.4.0"


@dataclass(frozen=True)
class Staged:
    """One cutoff's rows, as a Parquet file for each table. A backfill resumes from these."""

    cutoff: date
    folder: Path

    @classmethod
    def in_cache(cls, project: Project, cutoff: date, name: str) -> "Staged":
        return cls(cutoff, project.cache / "staged" / f"{cutoff}-{name}")

    def table(self, name: str) -> str:
        file = self.folder / f"{name}.parquet"
        return parquet([file]) if file.exists() else f"published.{name} where false"

    def read(self, project: Project, name: str, columns: list[str]) -> pd.DataFrame:
        with connect(project) as db:
            return fetch(db, f"select {', '.join(columns)} from {self.table(name)}")


def stage(project: Project, month: Month, staged: Staged) -> Staged:
    save_model(project, str(month.shared["model_id"]), month.model)
    remove(staged.folder)
    with connect(project) as db, replacing(staged.folder) as folder:
        folder.mkdir()
        for name, frame in month.tables.items():
            columns = tables()[name].columns
            if unknown := set(frame) - set(columns):
                raise TypeError(f"{name} has no columns {sorted(unknown)}")
            values = {key: value for key, value in month.shared.items() if key in columns and key not in frame}
            selected = ", ".join(
                f"{'$' if column in values else ''}{column}::{columns[column][0]} as {column}"
                for column in [*frame, *values]
            )
            db.register("frame", frame.reset_index(drop=True))
            db.execute(f"copy (select {selected} from frame) to {literal(folder / f'{name}.parquet')}", values)
    return staged


def publish(
    project: Project,
    ledger: Ledger,
    months: list[Staged],
    own_run: Callable[[], dict[str, Any]],
    history: History | None = None,
    executor: Executor = locally,
) -> None:
    """`own_run()` gives the run's row. Outcomes follow `history`, and without it stay as they are."""
    folder = project.record
    with next_warehouse(project) as db:
        insert(db, "ledger", pd.DataFrame(map(asdict, ledger.lists)))
        fresh = {month.cutoff: month for month in months}
        _set_aside(db, folder, ledger, list(fresh))
        fresh = _restored(db, folder, ledger) | fresh
        for name, table in tables().items():
            if table.per_cutoff and name not in OBSERVED:
                fill_by_cutoff(db, name, {cutoff: month.table(name) for cutoff, month in fresh.items()})
        drafts = "select run_id from ledger where status = 'draft'"  # any left were replaced by a later cutoff
        for name in ("risk_scores", "cutoffs"):
            db.execute(f"update {name} set backfilled = true where run_id in ({drafts})")
        for rows in ["published.lists", *(month.table("lists") for month in months)]:
            insert(db, "lists", rows)
        fill_outcomes(db, ledger, history, set(fresh), executor)
        earlier = _fill_runs(db, journal.entries(folder), own_run())
    journal.drop_sent(folder)
    for run_id in earlier:
        journal.drop_run(folder, run_id)
    for month in months:
        remove(month.folder)


def refresh_files(folder: Path) -> bool:
    """Writes the latest scores as Parquet, and removes replaced models. Returns whether there are any scores."""
    with open_warehouse(folder) as db:
        if current := current_cutoff(db):
            with replacing(folder / layout.LATEST_SCORES) as unfinished:
                scores = f"from risk_scores where cutoff_date = {literal(current)}"
                db.execute(f"copy ({scores}) to {literal(unfinished)} (format parquet)")
        published = dict(db.execute("select cutoff_date::varchar, model_id from models").fetchall())
    for file in (folder / layout.MODELS).glob("[0-9]*.skops"):
        if published.get(file.stem.rpartition("-")[0], file.stem) != file.stem:
            file.unlink()
    for path in () if current else (layout.LATEST_SCORES, layout.REPORT):
        remove(folder / path)
    return bool(current)


@contextmanager
def next_warehouse(project: Project, forgotten: Collection[str] = ()) -> Iterator[Connection]:
    """Our tables in it are empty, and the last warehouse's are in `published`. Users' own are there already, less
    the rows of `forgotten` customers."""
    target, has_last = project.record / layout.WAREHOUSE, is_published(project.record)
    with replacing(target) as path:
        with new_database(project) as db, ExitStack() as cleanup:
            if has_last:
                cleanup.enter_context(attached(db, project.record))
            else:
                show_as_current(db, None)
            db.execute(f"attach {literal(path)} as next (storage_version '{STORAGE_VERSION}'); use next")
            if has_last:
                carry_over(db, target, forgotten)
            db.execute("begin")
            create_schema(db)
            db.execute("insert into warehouse_format values (?, ?)", [FORMAT_VERSION, version("churn-pipeline")])
            yield db
            # Closing would checkpoint too, but would not report a full disk.
            db.execute("commit; checkpoint next; use memory; detach next")
        flush_to_disk(path)
        # Without write bits, a client that forgets read-only cannot lock others out.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)
        if has_last and not forgotten:
            _keep_as_previous(project, os.link)
        target.with_name(f"{target.name}.wal").unlink(missing_ok=True)
    if forgotten or not has_last:
        _keep_as_previous(project, shutil.copy2)  # a link to the file in use would share any damage to it


def _keep_as_previous(project: Project, duplicate: Callable[[Path, Path], object]) -> None:
    if project.other_record:
        return
    with replacing(project.record / layout.PREVIOUS) as unfinished:
        try:
            duplicate(project.record / layout.WAREHOUSE, unfinished)
        except OSError:  # not every file system has links
            shutil.copy2(project.record / layout.WAREHOUSE, unfinished)


def _set_aside(db: Connection, folder: Path, ledger: Ledger, replaced: list[date]) -> None:
    """Keeps the scores behind a list that went out, since withdrawing a later one makes it current again."""
    sent = {each.run_id for cutoff in replaced for each in ledger.sent_for(cutoff)}
    for cutoff, run_id in db.execute("select cutoff_date, run_id from published.cutoffs").fetchall():
        if run_id in sent and not (target := folder / layout.REPLACED / run_id).exists():
            with replacing(target) as unfinished:
                unfinished.mkdir()
                for name in (name for name, table in tables().items() if table.per_cutoff):
                    rows = f"from published.{name} where cutoff_date = {literal(cutoff)}"
                    db.execute(f"copy ({rows}) to {literal(unfinished / f'{name}.parquet')}")


def _restored(db: Connection, folder: Path, ledger: Ledger) -> dict[date, Staged]:
    """What takes the place of a withdrawn list's scores: those set aside for the list before it, or nothing."""
    scored_by = dict(db.execute("select cutoff_date, run_id from published.cutoffs").fetchall())
    gone = [each for each in ledger.lists if each.status == "withdrawn" and each.run_id in scored_by.values()]
    standing = [each for each in ledger.lists if each.status in ("new", "sent", "replay")]
    newest = [max(each.cutoff_date for each in standing)] if gone and standing else []
    restored = {}
    for cutoff in [*(each.cutoff_date for each in gone), *newest]:
        run_id = max((each.run_id for each in ledger.sent_for(cutoff)), default="none")
        if (aside := folder / layout.REPLACED / run_id).exists() or cutoff in (each.cutoff_date for each in gone):
            restored[cutoff] = Staged(cutoff, aside)
    return restored


def _fill_runs(db: Connection, entries: list[dict[str, Any]], own: dict[str, Any]) -> list[str]:
    """Returns the other runs that it took from the journal."""
    earlier = [entry for entry in entries if entry["run_id"] != own["run_id"]]
    ended = [*(entry for entry in earlier if entry["status"] != "running"), own]
    insert(db, "runs", f"published.runs where run_id not in ({', '.join(literal(each['run_id']) for each in ended)})")
    # Whoever is still marked as running was killed, unless they had published first.
    killed = [entry | {"status": "interrupted"} for entry in earlier if entry["status"] == "running"]
    db.register("entries", pd.DataFrame([*killed, *ended], columns=list(tables()["runs"].columns)))
    insert(db, "runs", "entries anti join runs using (run_id) order by run_id")
    return [entry["run_id"] for entry in earlier]
