"""The next warehouse: it starts as a copy of the last one, is changed beside it, and then takes its name."""

import os
import shutil
import stat
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.engine import Connection, new_database
from churn_pipeline.files import cached, flush_to_disk, is_cached, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.warehouse.own_objects import carry_over
from churn_pipeline.warehouse.read import FORMAT_VERSION, attached, is_published
from churn_pipeline.warehouse.schema import APPENDED_SCORES, create_schema, show_scores_newest_first, tables

# DuckDB 1.4 and later can open this. With an older format, a leftover WAL could be replayed into it.
STORAGE_VERSION = "v1.4.0"
# Rows can only be appended, so keeping the newest cutoff first means writing a table again. Larger ones are not.
REWRITTEN_ROWS = 250_000


@dataclass(frozen=True)
class Writer:
    """`db` uses the next warehouse, and shows the last one as `published`. Rows are given as what follows `from`."""

    db: Connection

    def insert(self, table: str, rows: str | pd.DataFrame) -> None:
        if isinstance(rows, pd.DataFrame):
            if rows.empty:
                return
            self.db.register("inserted", rows)
        self.db.execute(f"insert into {table} by name (from {rows if isinstance(rows, str) else 'inserted'})")

    def replace(self, table: str, rows: str | pd.DataFrame, where: str = "true") -> None:
        self.db.execute(f"delete from {table} where {where}")
        self.insert(table, rows)

    def replace_cutoffs(self, table: str, fresh: Mapping[date, str | None]) -> None:
        """None leaves a cutoff with no rows. Call it once for a table, before any other change to that."""
        if not fresh:
            return
        held, cutoffs = self._row_counts[table], sorted(fresh, reverse=True)
        selects = [fresh[cutoff] for cutoff in cutoffs]
        if table == "risk_scores" and (held > REWRITTEN_ROWS or self._are_scores_appended):
            if not self._are_scores_appended:
                self.db.execute(f"alter table risk_scores rename to {APPENDED_SCORES}")
            self._append(APPENDED_SCORES, cutoffs, selects)
            show_scores_newest_first(self.db)
        elif held > REWRITTEN_ROWS:
            self._append(table, cutoffs, selects)
        elif held:
            kept = [
                f"published.{table} where cutoff_date < {literal(later)} and cutoff_date > {literal(earlier)}"
                for later, earlier in pairwise(["infinity", *cutoffs, "-infinity"])
            ]
            self.db.execute(f"delete from {table}")
            self._insert_in_order(table, [rows for pair in zip(kept, [*selects, None], strict=True) for rows in pair])
        else:
            self._insert_in_order(table, selects)

    def _append(self, table: str, cutoffs: list[date], selects: list[str | None]) -> None:
        self.db.execute(f"delete from {table} where cutoff_date in ({', '.join(map(literal, cutoffs))})")
        self._insert_in_order(table, selects)

    def _insert_in_order(self, table: str, selects: list[str | None]) -> None:
        if any(selects):
            self.insert(table, f"({' union all by name '.join(f'(from {rows})' for rows in selects if rows)})")

    @cached_property
    def _row_counts(self) -> dict[str, int]:
        names = [name for name, table in tables().items() if table.per_cutoff]
        counts = " union all ".join(f"select '{name}', count(*) from {name}" for name in names)
        return dict(self.db.execute(counts).fetchall())

    @property
    def _are_scores_appended(self) -> bool:
        own = f"database_name = 'next' and schema_name = 'main' and table_name = '{APPENDED_SCORES}'"
        return bool(self.db.execute(f"select 1 from duckdb_tables() where {own}").fetchall())


@dataclass(frozen=True)
class Erasure:
    customer_ids: Collection[str]
    rows_left: Callable[[Connection, str], str]  # of a table in `published`


@contextmanager
def next_warehouse(project: Project, erasure: Erasure | None = None) -> Iterator[Writer]:
    target, has_last = project.record / layout.WAREHOUSE, is_published(project.record)
    wal = target.with_name(f"{target.name}.wal")
    stamp = f"{FORMAT_VERSION} as format_version, {literal(version('churn-pipeline'))} as written_by"
    with replacing(target) as path:
        # A deleted row's bytes stay in the file, so an erasure needs a new one.
        is_copy = has_last and not erasure and not wal.exists() and _copy_if_untouched(project, target, path)
        with new_database(project) as db, ExitStack() as cleanup:
            if has_last:
                cleanup.enter_context(attached(db, project.record))
            db.execute(f"attach {literal(path)} as next (storage_version '{STORAGE_VERSION}'); use next")
            if has_last and not is_copy:
                carry_over(db, target, erasure.customer_ids if erasure else ())
            db.execute("begin")
            if not is_copy:
                create_schema(db)
            for name in tables() if has_last and not is_copy else ():
                Writer(db).insert(name, erasure.rows_left(db, name) if erasure else f"published.{name}")
            Writer(db).replace("warehouse_format", f"(select {stamp})")
            yield Writer(db)
            # Closing would checkpoint too, but would not report a full disk.
            db.execute("commit; checkpoint next; use memory; detach next")
        flush_to_disk(path)
        cached(project.cache / "published", _checksum(path), ".json", lambda note: note.write_text("true"))
        # Without write bits, a client that forgets read-only cannot lock others out.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)
        if has_last and not erasure:
            _keep_as_previous(project, os.link)
        wal.unlink(missing_ok=True)
    if erasure or not has_last:
        _keep_as_previous(project, shutil.copy2)  # a link to the file in use would share any damage to it


def _copy_if_untouched(project: Project, last: Path, copy: Path) -> bool:
    """Only a file that is exactly as this release wrote it. Any other is rebuilt row by row, which converts an
    older format, checks what users have added, and notices damage before it can reach the spare."""
    shutil.copyfile(last, copy)
    if not (is_untouched := is_cached(project.cache / "published", _checksum(copy), ".json")):
        copy.unlink()
    return is_untouched


def _checksum(path: Path) -> tuple[int, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return file.tell(), crc


def _keep_as_previous(project: Project, duplicate: Callable[[Path, Path], object]) -> None:
    if project.other_record:
        return
    with replacing(project.record / layout.PREVIOUS) as unfinished:
        try:
            duplicate(project.record / layout.WAREHOUSE, unfinished)
        except OSError:  # not every file system has links
            shutil.copy2(project.record / layout.WAREHOUSE, unfinished)
