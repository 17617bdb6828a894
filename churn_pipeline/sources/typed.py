"""The typed rows of one input, under the names that users wrote."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from churn_pipeline.engine import render
from churn_pipeline.files import cached, digest
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.inputs import Input
from churn_pipeline.sources.locate import unchanged
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.readings import NO_VALUE, Reading
from churn_pipeline.sources.schema import Schema, finite
from churn_pipeline.sources.source import SQL_TYPES
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.stored import Stored
from churn_pipeline.sources.survey import INT96, MANY_FILES, Surveyed, as_written

# No column of a file has this name, as theirs are trimmed.
POSITION = identifier(" position")


@dataclass(frozen=True)
class TypedRows:
    sql: str
    fingerprint: str


def typed_rows(reader: Reader, schema: Schema, input: Input) -> TypedRows:
    """Straight from the user's few Parquet files if nothing needs parsing, and else from a typed copy."""
    spec = reader.spec
    readings = {fold(name): reading for name, reading in schema.readings.items()}
    values: dict[str, str] = {}
    texts: list[str] = []
    for place, column in enumerate(input.survey.columns):
        if (reading := readings.get(fold(column.name))) and column.forms.keys() - {"blank"}:
            value = _stored_value(f"c{place}", column, reading, spec.project.config.timezone)
            if value is None:
                texts.append(f"tidy({as_written(place, column.type)}) as text{place}")
            values[fold(column.name)] = value or _parsed_value(spec, place, column, reading)
    recipe = (input.content, input.survey.rows, values, spec.macro_values)
    stored = input.stored.select(input.survey.table_rows)
    if texts or (values and len(input.labels) > MANY_FILES):
        columns = [f"c{place}" for place in range(len(values))]
        selected = [f"{value} as {column}" for value, column in zip(values.values(), columns, strict=True)]
        is_bundle = len(input.labels) > 1
        if is_bundle:
            selected.append("position")
        select = f"select {', '.join(selected)} from (select *, {', '.join(texts)} from ({stored}))"
        copy = cached(spec.project.cache / "typed", recipe, ".parquet", partial(_write_copy, reader, input, select))
        values = dict(zip(values, columns, strict=True))
        stored = f"from {parquet([copy])}" if is_bundle else Stored([copy], columns, [input.survey.rows]).select()
    named = {name: _named_value(spec, schema, name, values.get(fold(name))) for name in schema.readings}
    return TypedRows(render("sources/named_rows", values=named, stored=stored), digest(recipe, named))


def _stored_value(value: str, column: Surveyed, reading: Reading, timezone: str) -> str | None:
    """Plain SQL for a column that is stored as it is to be read."""
    is_tidy = all(form.is_tidy for form in column.forms.values()) and "point" not in column.forms
    match reading.kind, column.native:
        case "text", None if column.type == "VARCHAR" and is_tidy and "nullif" not in reading.parse:
            return value
        case "text", "integer":
            return f"{value}::varchar"
        case "number", "integer":
            return f"{value}::double"
        case "number", "number":
            # By way of text, or the FLOAT 9.99 would become 9.989999771118164.
            return finite(f"{value}::varchar::double" if column.type == "FLOAT" else f"{value}::double")
        case "time", "time" if "ZONE" in column.type or "TZ" in column.type:
            instant = f"{value}::timestamptz"
            local = f"make_timestamp(epoch_us({instant}))" if timezone == "UTC" else f"{instant}::timestamp"
            return f"case when isfinite({instant}) then {local} end"
        case "time", "time" if column.type == INT96 or (reading.is_utc and column.type != "DATE"):
            return f"case when isfinite({value}) then timezone('UTC', {value}::timestamp)::timestamp end"
        case "time", "time" if column.is_finite:
            return f"{value}::timestamp"  # which lets DuckDB use the file's statistics
        case "time", "time":
            return f"case when isfinite({value}) then {value}::timestamp end"
        case "flag", "flag":
            return value
    return None


def _parsed_value(spec: Spec, place: int, column: Surveyed, reading: Reading) -> str:
    """SQL that reads a column's text, by a cast if the survey found that enough."""
    text = as_written(place, column.type)
    forms = {name: form for name, form in column.forms.items() if name not in NO_VALUE}
    if all(form.is_plain for form in forms.values()) and not column.native:
        if reading.kind == "number":
            return finite(f"try_cast({text} as double)")
        if reading.kind == "time" and forms.keys() <= {"time"} and not (spec.date_formats or reading.is_utc):
            return finite(f"try_cast({text} as timestamp)")
    return reading.parse.format(f"text{place}")


def _write_copy(reader: Reader, input: Input, select: str, target: Path) -> None:
    with unchanged(input.originals):
        reader.run(f"copy ({select}) to {literal(target)} (format parquet)")


def _named_value(spec: Spec, schema: Schema, name: str, value: str | None) -> str:
    if name in schema.empty:
        return "null"  # with no type, it fits whatever users' SQL compares it with
    if value is None:
        return f"null::{SQL_TYPES[schema.readings[name].kind]}"
    if spec.expectations.get(fold(name)) == "end":
        return render(
            "sources/real_end", value=value, placeholders=spec.no_end_dates, is_utc=schema.readings[name].is_utc
        )
    if spec.config.lowercase_ids and name == schema.roles.get("_customer"):
        return f"lower({value})"
    return value
