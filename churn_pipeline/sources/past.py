"""A copy of a source as it would have been at a cutoff, for `churn audit`."""

import glob
from datetime import date
from itertools import count
from pathlib import Path

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import render
from churn_pipeline.parallel import locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.inputs import read_inputs
from churn_pipeline.sources.load import computed_rows, load_lookups
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.schema import Schema, find_schema
from churn_pipeline.sources.source import ROW_BITS
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.typed import typed_rows

# The copy is typed Parquet, so the keys that say where and how to read the original no longer apply.
READING_KEYS = {"url", "table", "query", "date_format", "decimal", "delimiter", "encoding", "sheet"}


def write_past(project: Project, name: str, cutoff: date, folder: Path) -> SourceConfig:
    """Writes the typed rows, before `where` and `derive`, less the future. Returns the copy's config."""
    spec = Spec(project, name)
    inputs = read_inputs(spec, locally)
    schema = find_schema(spec, inputs, load_lookups(spec, inputs))
    reader = Reader(spec)
    # The future is cut by the roles, so those that are looked up or derived are stored as they come out.
    computed_roles = set(schema.roles.values()) - set(schema.readings)
    values = {
        "casts": {column: _cast_of(schema, column) for column in [*schema.readings, *computed_roles]},
        "roles": {role: identifier(column) for role, column in schema.roles.items()},
        "hidden_until": _hidden_until(spec, schema),
        "row_bits": ROW_BITS,
    }
    copies = folder.resolve() / name
    copies.mkdir(parents=True, exist_ok=True)
    # A file for each of the user's, as exports that repeat each other are told apart by their files.
    numbers = count()
    for input in inputs:
        select = render("sources/past", rows=computed_rows(schema, typed_rows(reader, schema, input).sql), **values)
        for place in range(len(input.labels)):
            target = literal(copies / f"{next(numbers)}.parquet")
            reader.db.execute(f"copy ({select}) to {target}", {"cutoff": cutoff, "file": place})

    # Fewer rows must not turn a column of text into one of numbers.
    types = {
        column: reading.kind
        for column, reading in schema.readings.items()
        if reading.kind != "flag" and column not in schema.empty and fold(column) not in spec.expectations
    }
    kept = spec.config.model_dump(exclude_unset=True, exclude=READING_KEYS)
    pattern = f"{glob.escape(str(copies))}/*.parquet"
    kept["derive"] = {name: sql for name, sql in spec.config.derive.items() if name not in computed_roles}
    return SourceConfig.model_validate(kept | {"path": pattern, "types": spec.config.types | types})


def _cast_of(schema: Schema, column: str) -> str:
    if column in schema.empty:
        return "::varchar"
    # These are local by now, and must not be converted twice.
    return "::timestamptz" if column in schema.readings and schema.readings[column].is_utc else ""


def _hidden_until(spec: Spec, schema: Schema) -> dict[str, str]:
    """The columns that are filled in after their row is written, and SQL for when that is."""
    roles = schema.roles
    hidden = {}
    if spec.config.kind == "events":
        hidden = {name: identifier(name) for name, read in schema.readings.items() if read.kind == "time"}
    hidden |= {roles[role]: identifier(roles[role]) for role in ("_paused_at", "_resumed_at") if role in roles}
    if "_end" in roles:
        stops = identifier(roles["_end"])
        if spec.config.end_inclusive:
            stops = f"date_trunc('day', {stops}) + interval 1 day"
        if notice := roles.get("_end_known_at"):
            hidden[notice] = identifier(notice)
            stops = f"coalesce({identifier(notice)}, {stops})"
        hidden[roles["_end"]] = stops
    return hidden
