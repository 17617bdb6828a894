"""Users' SQL in `derive`, `where` and `counts_when`: checked, typed, and traced to its columns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.names import fold, suggestion
from churn_pipeline.sources.source import SQL_TYPES, Kind
from churn_pipeline.sources.survey import native_kind

UNREPEATABLE = {
    *("now", "today", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("get_current_time", "get_current_timestamp", "transaction_timestamp", "current_localtimestamp"),
    *("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"),
}


@dataclass(frozen=True)
class Expression:
    sql: str  # gives the type of its kind
    kind: Kind
    reads: tuple[str, ...]  # folded names


def compile_expression(db: Connection, key: str, written: str, columns: dict[str, Kind | None]) -> Expression:
    """`columns` go by their written names. One with no values has no kind, and fits any use."""
    fault = f"{key} = {json.dumps(written, ensure_ascii=False)}"
    nodes = list(walk(parse(db, written, fault)))
    if any(node.get("class") in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER") for node in nodes):
        raise ChurnError(f"{fault} may read only the columns of its own row.")
    known = {fold(name) for name in columns}
    mentioned = [".".join(node["column_names"]) for node in nodes if node.get("class") == "COLUMN_REF"]
    called = {node.get("function_name", "").lower() for node in nodes} | (set(map(fold, mentioned)) - known)
    if unrepeatable := called & UNREPEATABLE:
        raise ChurnError(f"{fault} uses {min(unrepeatable)}, so no run could be repeated. Write a fixed value.")

    nulls = [f"null{f'::{SQL_TYPES[kind]}' if kind else ''} as {identifier(name)}" for name, kind in columns.items()]
    value = f"({written}\n)"
    try:
        # The filter is there to refuse aggregates.
        type = str(db.sql(f"select {value} from (select {', '.join(nulls)}) where {value} is null").types[0])
    except duckdb.Error as said:
        if unknown := [name for name in mentioned if fold(name) not in known]:
            raise ChurnError(
                f'{fault} reads "{unknown[0]}", which is no column. {suggestion(unknown[0], columns)} '
                """Write "double quotes" around names and 'single quotes' around text."""
            ) from None
        raise ChurnError(f"{fault} does not fit its columns: {first_line(said)}") from None

    reads = tuple(sorted(set(map(fold, mentioned)) & known))
    if type == "INTERVAL":
        return Expression(f"epoch({value}) / 86400", "number", reads)
    native = "integer" if "HUGEINT" in type else native_kind(type, "any")
    kind: Kind = "number" if native == "integer" else native or "text"
    typed = f"{value}::{SQL_TYPES[kind]}"
    return Expression(finite(typed) if kind in ("number", "time") else typed, kind, reads)


def finite(value: str) -> str:
    return f"case when isfinite({value}) then {value} end"


def parse(db: Connection, written: str, fault: str) -> object:
    try:
        duckdb.SQLExpression(written)
    except duckdb.Error as said:
        raise ChurnError(f"{fault} is not one SQL expression: {first_line(said)}") from None
    select = literal(f"select ({written}\n)")
    tree = json.loads(db.execute(f"select json_serialize_sql({select})").fetchall()[0][0])
    if tree["error"]:
        raise ChurnError(f"{fault} is not one SQL expression: {tree['error_message']}")
    return tree["statements"]


def walk(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from walk(branch)
