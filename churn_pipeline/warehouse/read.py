"""Reading the published warehouse. Light to import, for commands that must answer at once."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.quoting import identifier, literal

FORMAT_VERSION = 2
CURRENT_CUTOFF = "select cutoff_date from current_cutoff"
PSEUDONYM = "forgotten-"  # starts the name that takes the place of a forgotten id
OWN_SCHEMA = "database_name = 'published' and schema_name = 'main'"
# A DuckDB file has three headers of 4 kB, and then its blocks.
SIZE = "select 3 * 4096 + used_blocks * block_size from pragma_database_size() where database_name = 'published'"

_idle: list[duckdb.DuckDBPyConnection] = []


def is_published(folder: Path) -> bool:
    """Refuses a record that has lost its warehouse, since a new one would know of no list, cooldown or control."""
    has_published = any((folder / path).exists() for path in (layout.PREVIOUS, layout.LATEST_SCORES))
    if not (exists := (folder / layout.WAREHOUSE).exists()) and has_published:
        raise _lost(folder, "is missing, though lists have been published here")
    return exists


def require_published(folder: Path) -> None:
    if not is_published(folder):
        raise ChurnError(f"There is no {folder / layout.WAREHOUSE} yet. Run `churn score` first, or pass --project.")


@contextmanager
def attached(db: duckdb.DuckDBPyConnection, folder: Path, as_stored: bool = False) -> Iterator[None]:
    """Attaches the warehouse read-only, as `published`. An older format shows as the current one."""
    require_published(folder)
    path = folder / layout.WAREHOUSE
    with ExitStack() as cleanup:
        try:
            try:
                db.execute(f"attach {literal(readable := path)} as published (read_only)")
            except duckdb.IOException as fault:
                if "lock" not in str(fault):
                    raise
                # Someone opened it for writing, which must not hold up a run.
                scratch = cleanup.enter_context(tempfile.TemporaryDirectory(dir=path.parent, prefix=layout.PARTIAL))
                readable = Path(shutil.copy(path, scratch))
                with suppress(FileNotFoundError):  # it holds whatever they have added
                    shutil.copy(f"{path}.wal", scratch)
                db.execute(f"attach {literal(readable)} as published (read_only)")
            [(size,)] = db.execute(SIZE).fetchall()
            if readable.stat().st_size < size:
                raise _lost(folder, "has been cut short, and was left as it is")
            [(version,)] = db.execute("select format_version from published.warehouse_format").fetchall()
            if version < FORMAT_VERSION and not as_stored:
                from churn_pipeline.warehouse.schema import show_as_current

                db.execute(f"detach published; attach {literal(readable)} as stored (read_only)")
                show_as_current(db, version)
        except duckdb.Error as fault:
            raise _lost(folder, f"cannot be read, and was left as it is: {first_line(fault)}") from None
        if version > FORMAT_VERSION:
            raise ChurnError(
                f"{path} has format {version}, from a newer release; this one reads up to {FORMAT_VERSION}. "
                "It was left as it is. Upgrade churn-pipeline."
            )
        try:
            yield
        except duckdb.Error as fault:
            is_short = "read enough bytes" in str(fault) and readable.name in str(fault)
            if "Corrupt database file" not in str(fault) and not is_short:
                raise
            raise _lost(folder, f"is damaged, and was left as it is: {first_line(fault)}") from None


@contextmanager
def open_warehouse(folder: Path, as_stored: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
    """Starting a database takes longer than most reads, so one that has let go of the file is used again."""
    try:
        database = _idle.pop()
    except IndexError:
        database = _new_database()
    try:
        with database.cursor() as db, attached(db, folder, as_stored):
            db.execute("use published")
            yield db
        database.execute("detach published; detach database if exists stored")
    except BaseException:
        database.close()
        raise
    _idle.append(database)


def _new_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def records(db: duckdb.DuckDBPyConnection, sql: str, values: object = None) -> list[dict[str, Any]]:
    rows = db.execute(sql, values).fetchall()
    return [dict(zip((column[0] for column in db.description), row, strict=True)) for row in rows]


def stored(folder: Path, sql: str, values: object = None) -> list[dict[str, Any]]:
    """No rows where nothing is published yet."""
    if not is_published(folder):
        return []
    with open_warehouse(folder) as db:
        return records(db, sql, values)


def current_cutoff(db: duckdb.DuckDBPyConnection) -> date | None:
    """None once the only list has been withdrawn."""
    return next((cutoff for (cutoff,) in db.execute(CURRENT_CUTOFF).fetchall()), None)


def require_whole(folder: Path) -> None:
    """Reads every value, which checks every block's checksum."""
    if is_published(folder):
        with open_warehouse(folder, as_stored=True) as db:
            for (name,) in db.execute(f"select table_name from duckdb_tables() where {OWN_SCHEMA}").fetchall():
                db.execute(f"select max(hash(columns(*))) from {identifier(name)}").fetchall()


def require_scores(folder: Path) -> None:
    with open_warehouse(folder) as db:
        if not current_cutoff(db):
            raise ChurnError("The only list was withdrawn, so there are no scores. Run `churn score`.")


@contextmanager
def answering(folder: Path, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Runs a user's query, whose faults are theirs to fix. It may change settings, so its database is its own."""
    with _new_database() as db, attached(db, folder, as_stored=True):
        try:
            yield db.execute("use published").execute(sql)
        except duckdb.Error as fault:
            raise ChurnError(f"The query failed. `show tables` lists what there is.\n{fault}") from None


def _lost(folder: Path, how: str) -> ChurnError:
    spare = folder / layout.PREVIOUS
    previous = f", or {spare}, which lacks only the last run," if spare.exists() else ""
    return ChurnError(
        f"{folder / layout.WAREHOUSE} {how.rstrip('.')}.\nCopy a backup{previous} to that name. "
        f"To start a new record instead, with no past lists, move all of {folder / layout.OUTPUT} away."
    )
