"""DuckDB connections, and the SQL files in `sql/`."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import jinja2

import churn_pipeline.sql
from churn_pipeline.layout import make_private
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal

if TYPE_CHECKING:
    import pandas as pd

Connection = duckdb.DuckDBPyConnection
# For rows that are mostly hashes and times, which take longer to compress than that saves.
CACHED_PARQUET = "format parquet, dictionary_size_limit 1000, compression uncompressed"


@dataclass(frozen=True)
class Query:
    """Rows that DuckDB puts together from frames or Arrow tables, since they may be too many for memory."""

    sql: str
    tables: Mapping[str, object]


# Opening a database takes longer than most queries of a small run, so the latest is kept, by its settings.
# All threads share it, and with it one limit on memory.
_kept: dict[object, Connection] = {}
_opening = threading.Lock()


def connect(project: Project, keeps_order: bool = True) -> Connection:
    """A connection in the project's time zone. Whatever it creates must be `temp`, which no other one sees."""
    settings = (project.cache, project.config.timezone, project.config.run.memory_limit)
    with _opening:
        # Once it has spilled, a database needs its folder, and the cache may be deleted between runs.
        if settings not in _kept or not (project.cache / "spill").exists():
            _kept.clear()
            _kept[settings] = new_database(project)
        db = _kept[settings].cursor()
    if not keeps_order:
        db.execute("set session preserve_insertion_order = false")
    return db


@contextmanager
def one_thread_per_query(project: Project) -> Iterator[None]:
    """For queries that run side by side and fill the cores. None then has to merge the groups of several threads."""
    with connect(project) as db:
        db.execute("set threads = 1")
        try:
            yield
        finally:
            db.execute("reset threads")


def close_kept_database() -> None:
    with _opening:
        _kept.clear()


def new_database(project: Project) -> Connection:
    """In memory, and spilling into the cache. It removes its own folder there when it closes."""
    spill = project.cache / "spill" / uuid.uuid4().hex
    make_private(project.cache)
    spill.parent.mkdir(exist_ok=True)
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(spill)})
    db.execute(f"set global TimeZone = {literal(project.config.timezone)}")
    if limit := project.config.run.memory_limit:
        db.execute(f"set memory_limit = '{limit} bytes'")
    return db


def sealed(tables: Mapping[str, object]) -> Connection:
    """A connection for users' SQL that holds these Arrow tables or frames and can reach nothing else."""
    db = _sealed_database().cursor()
    for name, table in tables.items():
        db.register(name, table)
    db.execute("begin transaction read only")  # or one query could leave rows for the next
    return db


@cache
def _sealed_database() -> Connection:
    """One thread keeps sums of doubles the same from run to run."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    db.execute("set global TimeZone = 'UTC'; set enable_external_access = false; set lock_configuration = true")
    return db


def fetch(db: Connection, sql: str, values: object = None) -> "pd.DataFrame":
    """Through Arrow, which keeps text out of Python objects. Numbers with NULLs become floats."""
    return db.sql(sql, params=values).to_arrow_table().to_pandas()


def render(name: str, /, **values: object) -> str:
    """The text of `sql/<name>.sql`. Templates only list columns and relations; dates are parameters."""
    return _templates().get_template(f"{name}.sql").render(values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(churn_pipeline.sql.__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(identifier=identifier, literal=literal)
    return environment
