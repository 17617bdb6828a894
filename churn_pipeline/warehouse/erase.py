"""Erasing customers from the record. Where totals are summed from their rows, a random name takes the id's place."""

import re
import secrets
from pathlib import Path

import pyarrow as pa

from churn_pipeline import layout
from churn_pipeline.engine import Connection, close_kept_database, connect
from churn_pipeline.files import flush_to_disk, is_whole, remove, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources import forgotten
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import PSEUDONYM, is_published
from churn_pipeline.warehouse.writer import Erasure, next_warehouse

PSEUDONYMISED = ("lists", "list_outcomes", "outcomes")
ID_COLUMNS = ("customer_id", "_customer")
QUOTED = r"\1(forgotten)\3"  # in place of an id that a note or an error gave as an example


def erase(project: Project, customer_ids: list[str]) -> set[str]:
    """Returns the ids that a table held. It can be repeated, should it be cut short."""
    folder, example = project.record, _as_example(customer_ids)
    forgotten.add(project, customer_ids)
    names = pa.table({"id": customer_ids, "pseudonym": [PSEUDONYM + secrets.token_hex(8) for _ in customer_ids]})
    close_kept_database()
    for path in project.cache.glob("*"):
        remove(path)
    for entry in journal.entries(folder):
        journal.note_run(folder, entry | {"error": entry["error"] and re.sub(example, QUOTED, entry["error"])})
    known: set[str] = set()

    def rows_left(db: Connection, table: str) -> str:
        db.register("erased", names)
        known.update(_held(db, f"published.{table}"))
        return f"({_without(db, table, f'published.{table}', example)})"

    if is_published(folder):
        with next_warehouse(project, Erasure(customer_ids, rows_left)):
            pass
    with connect(project) as db:
        db.register("erased", names)
        for place in (layout.SNAPSHOTS, layout.REPLACED, layout.PROFILES):
            for file in sorted((folder / place).rglob("*.parquet")):
                _rewrite(db, file, example)
    return known


def _as_example(customer_ids: list[str]) -> str:
    """An id such as 7 must not be taken out of every figure."""
    return rf"""((?:such as|customer|rows for) ["'`]?)({"|".join(map(re.escape, customer_ids))})([^\w]|$)"""


def _id_column(db: Connection, rows: str) -> str | None:
    return next((column for column in db.sql(f"from {rows}").columns if column in ID_COLUMNS), None)


def _held(db: Connection, rows: str) -> set[str]:
    if not (column := _id_column(db, rows)):
        return set()
    return {each for (each,) in db.execute(f"select id from erased semi join {rows} on id = {column}").fetchall()}


def _without(db: Connection, table: str, rows: str, example: str) -> str:
    """The rows in their stored order, which a join would not keep."""
    names = dict(db.execute("from erased").fetchall())
    scrubbed = f"regexp_replace({{}}, {literal(example.replace('{', '{{').replace('}', '}}'))}, {literal(QUOTED)}, 'g')"
    values = {column: identifier(column) for column in db.sql(f"from {rows}").columns}
    if table == "runs":
        values["error"] = scrubbed.format("error")
    if table == "cutoffs":
        values["notes"] = f"list_transform(notes, lambda note: {scrubbed.format('note')})"
    condition = "true"
    if (column := _id_column(db, rows)) and table in PSEUDONYMISED:
        cases = " ".join(f"when {literal(old)} then {literal(new)}" for old, new in names.items())
        values[column] = f"case {column} {cases} else {column} end"
    elif column:
        condition = f"not list_contains([{', '.join(map(literal, names))}], {column})"
    selected = ", ".join(f"{value} as {identifier(name)}" for name, value in values.items())
    return f"select {selected} from {rows} where {condition}"


def _rewrite(db: Connection, file: Path, example: str) -> None:
    rows, table = parquet([file]), file.stem
    if not is_whole(file):
        remove(file)  # nothing can read it, but its bytes may hold them
    elif table == "cutoffs" or _held(db, rows):
        with replacing(file) as unfinished:
            db.execute(f"copy ({_without(db, table, rows, example)}) to {literal(unfinished)} (compression zstd)")
            flush_to_disk(unfinished)
