"""Publishing: a whole new warehouse is built beside the old one, and then takes its name."""

import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.engine import Connection, new_database
from churn_pipeline.files import flush_to_disk, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.warehouse.read import FORMAT_VERSION, attached, is_published
from churn_pipeline.warehouse.schema import create_schema, tables

# DuckDB 1.4 and later can open this. With an older format, a leftover WAL could be replayed into it.
STORAGE_VERSION = "v1.4.0"


@dataclass(frozen=True)
class Draft:
    """The next warehouse. Each table is filled once, from new rows and from those already published."""

    db: Connection
    published_tables: frozenset[str]

    def fill_by_cutoff(self, table: str, fresh: dict[object, str]) -> None:
        """`fresh` gives a relation for each cutoff whose rows it replaces. Newest cutoffs go first."""
        sources = dict(fresh)
        if table in self.published_tables:
            for (cutoff,) in self.db.execute(f"select distinct cutoff_date from published.{table}").fetchall():
                sources.setdefault(cutoff, f"published.{table} where cutoff_date = {literal(cutoff)}")
        if sources:
            newest_first = (f"(from {sources[cutoff]})" for cutoff in sorted(sources, key=str, reverse=True))
            self.insert(table, " union all by name ".join(newest_first))

    def carry_over(self, table: str, condition: str = "true") -> None:
        if table in self.published_tables:
            self.insert(table, f"from published.{table} where {condition}")

    def insert(self, table: str, query: str) -> None:
        # By name, so that rows of an older format gain its new columns as NULLs.
        self.db.execute(f"insert into {table} by name ({query})")

    def relation(self, name: str, frame: pd.DataFrame) -> str:
        self.db.register(name, frame)
        return name


@contextmanager
def next_warehouse(project: Project) -> Iterator[Draft]:
    target = project.folder / layout.WAREHOUSE
    with replacing(target) as path:
        with new_database(project) as db, ExitStack() as cleanup:
            if is_published(project.folder):
                cleanup.enter_context(attached(db, project.folder))
            held = db.execute("select table_name from duckdb_tables() where database_name = 'published'").fetchall()
            db.execute(f"attach {literal(path)} as draft (storage_version '{STORAGE_VERSION}'); use draft; begin")
            create_schema(db)
            db.execute("insert into warehouse_format values (?, ?)", [FORMAT_VERSION, version("churn-pipeline")])
            yield Draft(db, frozenset(name for (name,) in held))
            # Closing would checkpoint too, but would not report a full disk.
            db.execute("commit; checkpoint draft; use memory; detach draft")
        flush_to_disk(path)
        # Without write bits, a client that forgets read-only cannot lock others out.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)
        target.with_name(f"{target.name}.wal").unlink(missing_ok=True)


def write_staged(db: Connection, folder: Path, frames: dict[str, pd.DataFrame], shared: dict[str, object]) -> None:
    """One Parquet file per table. Each gets those of the `shared` values that it has columns for."""
    folder.mkdir(exist_ok=True)
    for name, frame in frames.items():
        columns = tables()[name].columns
        values = {key: value for key, value in shared.items() if key in columns and key not in frame}
        selected = ", ".join(
            f"{'$' if column in values else ''}{column}::{kind} as {column}"
            for column, (kind, _) in columns.items()
            if column in values or column in frame
        )
        db.register("frame", frame[[column for column in frame if column in columns]].reset_index(drop=True))
        db.execute(f"copy (select {selected} from frame) to {literal(folder / f'{name}.parquet')}", values)


def staged_table(folder: Path, name: str) -> str:
    return parquet([folder / f"{name}.parquet"])
