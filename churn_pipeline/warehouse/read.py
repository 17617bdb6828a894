"""Reading the published warehouse. Light to import, for commands that must answer at once."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.quoting import literal

FORMAT_VERSION = 1
CURRENT_CUTOFF = "select cutoff_date from current_cutoff"


def is_published(folder: Path) -> bool:
    return (folder / layout.WAREHOUSE).exists()


def require_published(folder: Path) -> None:
    if not is_published(folder):
        raise ChurnError(f"There is no {folder / layout.WAREHOUSE} yet. Run `churn score` first, or pass --project.")


@contextmanager
def attached(db: duckdb.DuckDBPyConnection, folder: Path) -> Iterator[None]:
    """Attaches the warehouse read-only, as `published`."""
    require_published(folder)
    path = folder / layout.WAREHOUSE
    with ExitStack() as cleanup:
        try:
            try:
                db.execute(f"attach {literal(path)} as published (read_only)")
            except duckdb.IOException as fault:
                if "lock" not in str(fault):
                    raise
                # Someone opened it for writing, which must not hold up a run.
                scratch = cleanup.enter_context(tempfile.TemporaryDirectory(dir=path.parent, prefix=layout.PARTIAL))
                db.execute(f"attach {literal(shutil.copy(path, scratch))} as published (read_only)")
            [(version,)] = db.execute("select format_version from published.warehouse_format").fetchall()
        except duckdb.Error as fault:
            raise ChurnError(f"{path} cannot be read, and was left as it is: {fault}") from None
        if version > FORMAT_VERSION:
            raise ChurnError(
                f"{path} has format {version}, from a newer release; this one reads up to {FORMAT_VERSION}. "
                "It was left as it is. Upgrade churn-pipeline."
            )
        yield


@contextmanager
def open_warehouse(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db, attached(db, folder):
        db.execute("use published")
        yield db


def records(db: duckdb.DuckDBPyConnection, sql: str, values: object = None) -> list[dict[str, Any]]:
    rows = db.execute(sql, values).fetchall()
    return [dict(zip((column[0] for column in db.description), row, strict=True)) for row in rows]


def stored(folder: Path, sql: str, values: object = None) -> list[dict[str, Any]]:
    """No rows where nothing is published yet."""
    if not is_published(folder):
        return []
    with open_warehouse(folder) as db:
        return records(db, sql, values)


def latest_live_cutoff(folder: Path) -> date | None:
    rows = stored(
        folder,
        "select cutoff_date as latest from current_cutoff semi join (from runs where is_live) using (cutoff_date)",
    )
    return rows[0]["latest"] if rows else None


@contextmanager
def answering(folder: Path, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Runs a user's query, whose faults are theirs to fix."""
    with open_warehouse(folder) as db:
        try:
            yield db.execute(sql)
        except duckdb.Error as fault:
            raise ChurnError(f"The query failed. `show tables` lists what there is.\n{fault}") from None
