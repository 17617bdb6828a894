"""What users have added to the warehouse file, such as tables, views and macros. It moves on into the next one."""

from collections.abc import Collection
from pathlib import Path

import duckdb

from churn_pipeline.engine import Connection, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.warehouse.read import records
from churn_pipeline.warehouse.schema import APPENDED_SCORES, VIEWS, tables


def carry_over(db: Connection, file: Path, forgotten: Collection[str]) -> None:
    """From the attached warehouse into the empty database `next`. What cannot be kept stops the run."""
    is_older = records(db, "from duckdb_databases() where database_name = 'stored'")
    stored = "stored" if is_older else "published"
    objects = records(db, render("warehouse/objects"), {"database": stored})
    names = (*tables(), *VIEWS, APPENDED_SCORES)
    ours = [each for each in objects if each["schema_name"] == "main" and each["name"] in names]
    for each in ours:
        _require_untouched(each, file)
    if len(ours) == len(objects):
        return
    try:
        db.execute(f"copy from database {stored} to next (schema)")
        for each in ours:
            db.execute(f"drop {each['kind']} {each['name']}")
        for each in (each for each in objects if each["kind"] == "table" and each not in ours):
            name = f"{identifier(each['schema_name'])}.{identifier(each['name'])}"
            columns = ", ".join(identifier(column) for column in each["columns"] if column not in each["generated"])
            rows = f"select {columns} from {stored}.{name}"
            if forgotten and "customer_id" in map(str.lower, each["columns"]):
                rows += f" where coalesce(customer_id::varchar, '') not in ({', '.join(map(literal, forgotten))})"
            db.execute(f"insert into next.{name} ({columns}) {rows}")
    except (
        duckdb.ProgrammingError,
        duckdb.IntegrityError,
        duckdb.NotSupportedError,
        duckdb.DependencyException,
    ) as fault:
        theirs = ", ".join(each["name"] for each in objects if each not in ours)
        raise ChurnError(
            f"{file} holds objects of your own ({theirs}) that cannot be carried into the next one: "
            f"{first_line(fault)}. Nothing was published. Move them to a database of their own."
        ) from None


def _require_untouched(found: dict, file: Path) -> None:
    """Each of our tables and views has a comment."""
    name = found["name"]
    known = tables().get("risk_scores" if name == APPENDED_SCORES else name)
    if not found["comment"]:
        raise ChurnError(f"Your {found['kind']} `{name}` in {file} has the name of one that runs write. Rename it.")
    if added := [column for column in found["columns"] or [] if known and column not in known.columns]:
        raise ChurnError(
            f"The table `{name}` in {file} has columns of your own ({', '.join(added)}), which a run would lose. "
            "Move them to a table of their own."
        )
