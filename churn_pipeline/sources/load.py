"""Loading a source: stage and survey its files, decide how to read its columns, and select typed rows."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import duckdb

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import code_version, digest, remembered
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.inputs import Input, for_each, read_inputs
from churn_pipeline.sources.locate import unchanged
from churn_pipeline.sources.names import fold, unique_keys
from churn_pipeline.sources.readings import NO_VALUE
from churn_pipeline.sources.schema import LookupTable, Schema, find_schema
from churn_pipeline.sources.source import ROW_BITS, Part, Source
from churn_pipeline.sources.spec import CONDITION_ROLES, ROLES, Reader, Spec
from churn_pipeline.sources.typed import POSITION, typed_rows


def load_source(project: Project, name: str, executor: Executor = locally, has_customers: bool = True) -> Source:
    """Raises a ChurnError with every problem in the source's values."""
    spec = Spec(project, name, has_customers)
    inputs = read_inputs(spec, executor)
    schema = find_schema(spec, inputs, load_lookups(spec, inputs))
    places = accumulate(inputs, Place.after, initial=Place())
    built = for_each(spec, partial(_build_part, schema), list(zip(inputs, places, strict=False)), executor)
    return Source(
        name=name,
        key=unique_keys(project.config.sources)[name],
        config=spec.config,
        columns=schema.columns,
        parts=tuple(part for part, _ in built),
        notes=tuple(_notes(name, inputs, schema, without_customer=sum(skipped for _, skipped in built))),
    )


def load_lookups(spec: Spec, inputs: Sequence[Input]) -> list[LookupTable]:
    """A lookup table's column keeps its name, unless the source has one called that."""
    taken = {fold(column.name) for input in inputs for column in input.survey.columns}
    tables = []
    for name, lookup in spec.config.lookups.items():
        keys = lookup.model_dump(exclude={"on", "key"}) | {"kind": "attributes", "customer": lookup.key or lookup.on}
        # The source's ids may have been put in lower case.
        is_by_customer = fold(lookup.on) == fold(spec.config.customer or "")
        keys["lowercase_ids"] = spec.config.lowercase_ids and is_by_customer
        title = f"{spec.name}.lookups.{name}"
        alone = spec.project.config.model_copy(update={"sources": {title: SourceConfig.model_validate(keys)}})
        table = load_source(replace(spec.project, config=alone), title, has_customers=is_by_customer)
        rows = f"select distinct * exclude (_row) from ({table.sql})"
        with connect(spec.project) as db:
            repeated = db.execute(
                f"select min(_customer) from (select _customer from ({rows}) group by 1 having count(*) > 1)"
            )
            if example := repeated.fetchall()[0][0]:
                raise ChurnError(
                    f'{table.parts[0].label} has several rows for "{example}" in {keys["customer"]}, so '
                    f"sources.{title} cannot look it up. Keep one row for each."
                )
        columns = {f"{name}_{each.key}" if fold(each.name) in taken else each.name: each for each in table.columns}
        taken |= set(map(fold, columns))
        tables.append(LookupTable(lookup.on, rows, digest([part.fingerprint for part in table.parts]), columns))
    return tables


def _notes(name: str, inputs: Sequence[Input], schema: Schema, without_customer: int) -> Iterator[str]:
    if without_customer:
        yield f"{name}: skipped {without_customer:,} row(s) with no customer."
    if footers := [row for input in inputs for row in input.survey.footer]:
        yield f"{name}: skipped {len(footers):,} row(s) of totals or remarks, such as {footers[0]!r}."
    yield from (reading.note for reading in schema.readings.values() if reading.note)


@dataclass(frozen=True)
class Place:
    """How much of its source comes before an input."""

    files: int = 0
    rows: int = 0

    def after(self, input: Input) -> "Place":
        return Place(self.files + len(input.labels), self.rows + input.survey.rows)


class Tally(NamedTuple):
    """A row of `sql/sources/tally.sql`."""

    file: int
    rows: int
    without_customer: int
    first_without_customer: int | None
    without_time: int
    customer_without_time: str | None


def _build_part(schema: Schema, reader: Reader, placed: tuple[Input, Place]) -> tuple[Part, int]:
    """The part for an input, and how many of its rows had no customer."""
    spec, (input, place) = reader.spec, placed
    typed = typed_rows(reader, schema, input)
    derived = {name: expression.sql for name, expression in schema.derived.items()}
    conditions = [schema.conditions["where"].sql] if "where" in schema.conditions else []
    lookups = [each.fingerprint for each in schema.lookups]
    recipe = (typed.fingerprint, lookups, derived, conditions, _outputs(schema, input, Place()))

    def select(rows: str, place: Place, *more: str) -> str:
        values = {"outputs": _outputs(schema, input, place), "conditions": [*conditions, *more]}
        return render("sources/part", rows=computed_rows(schema, rows), **values)

    def first_files(count: int) -> str:
        # The offset keeps users' SQL from running before the filter.
        some = f"from ({typed.sql}) where {POSITION} >> {ROW_BITS} < {count} offset 0"
        return select(some if count < len(input.labels) else typed.sql, Place())

    rows, without_customer = input.survey.rows, 0
    if derived or schema.lookups or schema.conditions or _may_lack_roles(schema, input):
        tallies = _count_rows(reader, schema, input, first_files, recipe)
        if problems := [each for tally in tallies for each in _lacking_roles(spec, schema, input, tally)]:
            raise ChurnError(*problems)
        rows, without_customer = sum(each.rows for each in tallies), sum(each.without_customer for each in tallies)
    has_customer = [f"{identifier(schema.roles['_customer'])} is not null"] if without_customer else []
    # The order of events carries no meaning, so a file that lands before theirs leaves them as they are.
    # Following a `via` stores each part with its `_row`, though.
    is_unordered = spec.config.kind in ("events", "contacts") and not spec.config.via
    fingerprint = digest(code_version(), recipe, None if is_unordered else place)
    files = range(place.files, place.after(input).files)
    return Part(input.label, fingerprint, select(typed.sql, place, *has_customer), rows, files), without_customer


def computed_rows(schema: Schema, typed: str) -> str:
    if not schema.lookups and not schema.derived:
        return typed
    return render("sources/computed_rows", named=typed, lookups=schema.lookups, derived=schema.derived)


def _outputs(schema: Schema, input: Input, place: Place) -> dict[str, str]:
    roles = {"_customer": "", "_row": f"({POSITION} + {(place.files << ROW_BITS) + 1})"}
    if "_customer" not in schema.roles:
        firsts = list(accumulate(input.survey.table_rows[:-1], initial=place.rows + 1))
        roles["_customer"] = f"({firsts}[({POSITION} >> {ROW_BITS}) + 1] + {POSITION} % {2**ROW_BITS})::varchar"
    for role, name in reversed(schema.roles.items()):
        is_computed_text = name not in schema.readings and role in ("_customer", "_id", "_user", "_label")
        roles[role] = _as_id(identifier(name)) if is_computed_text else identifier(name)
    roles |= {role: schema.conditions[key].sql for key, role in CONDITION_ROLES.items() if key in schema.conditions}
    return roles | {
        column.key: identifier(column.name) + ("::varchar" if column.name in schema.empty else "")
        for column in schema.columns
    }


def _as_id(value: str) -> str:
    return rf"regexp_replace({value}::varchar, '\.0$', '')"


def _may_lack_roles(schema: Schema, input: Input) -> bool:
    needed = {fold(schema.roles[role]) for role in ("_customer", "_time") if role in schema.roles}
    return any(column.forms.keys() & NO_VALUE for column in input.survey.columns if fold(column.name) in needed)


def _count_rows(
    reader: Reader, schema: Schema, input: Input, first_files: Callable[[int], str], recipe: object
) -> list[Tally]:
    """`first_files` gives SQL for the rows of so many of the input's files."""
    computed = [column.key for column in schema.columns if column.name in schema.derived]
    computed += [role for key, role in CONDITION_ROLES.items() if key in schema.conditions]
    values = {"has_time": "_time" in schema.roles, "computed": computed, "row_bits": ROW_BITS}

    def count(files: int) -> list[tuple] | duckdb.Error:
        try:
            return reader.db.execute(render("sources/tally", rows=first_files(files), **values)).fetchall()
        except (duckdb.DataError, duckdb.ProgrammingError) as fault:
            return fault

    def count_all() -> list[tuple]:
        with unchanged(input.originals):
            counted = count(len(input.labels))
        if isinstance(counted, duckdb.Error):
            place = bisect_left(range(1, len(input.labels)), True, key=lambda n: isinstance(count(n), duckdb.Error))
            keys = map(reader.spec.key, [*(["derive"] if schema.derived else []), *schema.conditions])
            said = first_line(fault if isinstance(fault := count(place + 1), duckdb.Error) else counted)
            raise ChurnError(f"{input.labels[place]}: the SQL in {' or '.join(keys)} fails on a row: {said}")
        return [row[: len(Tally._fields)] for row in counted]

    return [Tally(*row) for row in remembered(reader.spec.project.cache / "tallies", recipe, count_all)]


def _lacking_roles(spec: Spec, schema: Schema, input: Input, tally: Tally) -> Iterator[str]:
    def problem(role: str, rows: int, example: str) -> str:
        key = next(key for key in spec.role_columns if ROLES[key][0] == role)
        return (
            f'{input.labels[tally.file]}, column "{schema.roles[role]}": {rows:,} row(s) have no {key}, such as '
            f"{example}. Fill them in, or leave them out with {spec.key('where')} = "
            f"'{identifier(schema.roles[role])} is not null'."
        )

    # Dropping these rows would change who is in the base.
    is_base = spec.defines_churn or spec.name == spec.project.config.churn.score
    if tally.first_without_customer and is_base and spec.config.kind != "events":
        row = tally.first_without_customer % 2**ROW_BITS
        yield problem("_customer", tally.without_customer, f"row {row:,} below the header")
    if tally.without_time:
        yield problem("_time", tally.without_time, f"one of customer {tally.customer_without_time!r}")
