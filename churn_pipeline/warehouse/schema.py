"""The warehouse's tables, views and comments, and how an older format is read as the current one."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from churn_pipeline.engine import Connection, render
from churn_pipeline.quoting import identifier, literal

# Each view's comment, and the table whose column comments it shares.
VIEWS = {
    "current_cutoff": ("The row of cutoffs that is current: the newest live one, else the newest.", "cutoffs"),
    "latest_risk_scores": ("The current cutoff's scores, riskiest first.", "risk_scores"),
    "call_list": (
        "Whom to contact now, in calling order. Controls and backfilled rows are never in it.",
        "risk_scores",
    ),
    "assignments": ("One row per cutoff and customer on a list that counts as a campaign.", "lists"),
}
APPENDED_SCORES = "risk_scores_appended"  # holds the rows of a large `risk_scores`, which is then a view


@dataclass(frozen=True)
class Table:
    about: str
    columns: dict[str, list[str]]  # type and comment
    per_cutoff: bool = False


@cache
def tables() -> dict[str, Table]:
    text = Path(__file__).with_name("tables.toml").read_text("utf-8")
    return {name: Table(**table) for name, table in tomllib.loads(text).items()}


def create_schema(db: Connection) -> None:
    statements = []
    for name, table in tables().items():
        columns = ", ".join(f"{identifier(column)} {kind}" for column, (kind, _) in table.columns.items())
        statements += [f"create table {name} ({columns})", f"comment on table {name} is {literal(table.about)}"]
        statements += _column_comments(name, list(table.columns), table)
    db.execute(";".join([*statements, render("warehouse/views")]))
    for name, (about, table_name) in VIEWS.items():
        _describe_view(db, name, about, tables()[table_name])


def show_scores_newest_first(db: Connection) -> None:
    """A union keeps its order, so unlike `order by` it costs a reader nothing."""
    cutoffs = db.execute(f"select distinct cutoff_date from {APPENDED_SCORES} order by cutoff_date desc").fetchall()
    months = " union all ".join(f"from {APPENDED_SCORES} where cutoff_date = '{cutoff}'" for (cutoff,) in cutoffs)
    db.execute(f"create or replace view risk_scores as {months or f'from {APPENDED_SCORES}'}")
    db.execute(f"comment on table {APPENDED_SCORES} is 'The rows of risk_scores, in the order of their runs.'")
    _describe_view(db, "risk_scores", tables()["risk_scores"].about, tables()["risk_scores"])


def show_as_current(db: Connection, format_version: int) -> None:
    """Makes `published` show the database `stored` in the current schema. New columns are NULL."""
    db.execute("attach ':memory:' as published; use published; create schema converted")
    if format_version == 1:
        db.execute(render("warehouse/format_1"))
    own = "table_catalog = 'stored' and table_schema = 'main'"
    stored = db.execute(f"select table_name, 'stored' from information_schema.tables where {own}").fetchall()
    converted = db.execute("select view_name, 'converted' from duckdb_views() where schema_name = 'converted'")
    origins, views = dict(stored + converted.fetchall()), []
    for name, table in tables().items():
        typed = ", ".join(f"null::{kind} as {identifier(column)}" for column, (kind, _) in table.columns.items())
        rows = f"(select {typed} limit 0)" + (
            f" union all by name from {origins[name]}.{name}" if name in origins else ""
        )
        views.append(f"create view {name} as select {', '.join(map(identifier, table.columns))} from ({rows})")
    db.execute(";".join([*views, render("warehouse/views"), "use memory"]))


def _describe_view(db: Connection, name: str, about: str, table: Table) -> None:
    comments = _column_comments(name, db.sql(f"from {name}").columns, table)
    db.execute(";".join([f"comment on view {name} is {literal(about)}", *comments]))


def _column_comments(name: str, columns: list[str], table: Table) -> list[str]:
    return [f"comment on column {name}.{identifier(each)} is {literal(table.columns[each][1])}" for each in columns]
