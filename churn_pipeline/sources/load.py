"""Loading a source: stage and survey its files, decide how to read its columns, and select typed rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import duckdb

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import cached, code_version, digest
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.inputs import Input, for_each, read_inputs
from churn_pipeline.sources.names import fold, unique_keys
from churn_pipeline.sources.readings import NO_VALUE
from churn_pipeline.sources.schema import LookupTable, Schema, find_schema
from churn_pipeline.sources.source import Part, Source
from churn_pipeline.sources.spec import CONDITION_ROLES, ROLES, Reader, Spec
from churn_pipeline.sources.typed import POSITION, typed_rows


def load_source(project: Project, name: str, executor: Executor = locally, has_customers: bool = True) -> Source:
    """Raises a ChurnError with every problem in the source's values."""
    spec = Spec(project, name, has_customers)
    inputs = read_inputs(spec, executor)
    schema = find_schema(spec, inputs, load_lookups(spec, inputs))
    rows_before = accumulate((input.survey.rows for input in inputs), initial=0)
    built = for_each(spec, partial(build_part, schema), list(zip(inputs, rows_before, strict=False)), executor)
    return Source(
        name=name,
        key=unique_keys(project.config.sources)[name],
        config=spec.config,
        columns=schema.columns,
        parts=tuple(part for part, _ in built),
        notes=tuple(notes(name, inputs, schema, without_customer=sum(skipped for _, skipped in built))),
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


def notes(name: str, inputs: Sequence[Input], schema: Schema, without_customer: int) -> Iterator[str]:
    if without_customer:
        yield f"{name}: skipped {without_customer:,} row(s) with no customer."
    if footers := [row for input in inputs for row in input.survey.footer]:
        yield f"{name}: skipped {len(footers):,} row(s) of totals or remarks, such as {footers[0]!r}."
    yield from (reading.note for reading in schema.readings.values() if reading.note)


@dataclass(frozen=True)
class Tally:
    rows: int
    without_customer: int = 0
    first_without_customer: int | None = None
    without_time: int = 0
    customer_without_time: str | None = None


def build_part(schema: Schema, reader: Reader, placed: tuple[Input, int]) -> tuple[Part, int]:
    """The part for an input and the number of rows before it, and how many rows had no customer."""
    spec, (input, rows_before) = reader.spec, placed
    typed = typed_rows(reader, schema, input)
    derived = {name: expression.sql for name, expression in schema.derived.items()}
    conditions = [schema.conditions["where"].sql] if "where" in schema.conditions else []
    recipe = (typed.fingerprint, [each.fingerprint for each in schema.lookups], derived, conditions, outputs(schema, 0))

    def select(rows_before: int, *more: str) -> str:
        rows = computed_rows(schema, typed.sql)
        return render("sources/part", rows=rows, outputs=outputs(schema, rows_before), conditions=[*conditions, *more])

    tally = Tally(input.survey.rows)
    if derived or schema.lookups or schema.conditions or may_lack_roles(schema, input):
        tally = count_rows(reader, schema, input.label, select(0), recipe)
    check_roles(spec, schema, input.label, tally)
    has_customer = [f"{identifier(schema.roles['_customer'])} is not null"] if tally.without_customer else []
    # The order of events carries no meaning, so a file that lands before theirs leaves them as they are.
    place = None if spec.config.kind in ("events", "contacts") else rows_before
    fingerprint = digest(code_version(), recipe, place)
    return Part(input.label, fingerprint, select(rows_before, *has_customer), tally.rows), tally.without_customer


def computed_rows(schema: Schema, typed: str) -> str:
    if not schema.lookups and not schema.derived:
        return typed
    return render("sources/computed_rows", named=typed, lookups=schema.lookups, derived=schema.derived)


def outputs(schema: Schema, rows_before: int) -> dict[str, str]:
    row = f"({POSITION} + {rows_before + 1})"
    roles = {"_customer": f"{row}::varchar", "_row": row}
    for role, name in reversed(schema.roles.items()):
        is_computed_text = name not in schema.readings and role in ("_customer", "_id", "_user", "_label")
        roles[role] = as_id(identifier(name)) if is_computed_text else identifier(name)
    roles |= {role: schema.conditions[key].sql for key, role in CONDITION_ROLES.items() if key in schema.conditions}
    return roles | {
        column.key: identifier(column.name) + ("::varchar" if column.name in schema.empty else "")
        for column in schema.columns
    }


def as_id(value: str) -> str:
    return rf"regexp_replace({value}::varchar, '\.0$', '')"


def may_lack_roles(schema: Schema, input: Input) -> bool:
    needed = {schema.roles[role].casefold() for role in ("_customer", "_time") if role in schema.roles}
    return any(column.forms.keys() & NO_VALUE for column in input.survey.columns if column.name.casefold() in needed)


def count_rows(reader: Reader, schema: Schema, label: str, rows: str, recipe: object) -> Tally:
    computed = [column.key for column in schema.columns if column.name in schema.derived]
    computed += [role for key, role in CONDITION_ROLES.items() if key in schema.conditions]

    def write(target: Path) -> None:
        query = render("sources/tally", rows=rows, has_time="_time" in schema.roles, computed=computed)
        try:
            target.write_text(json.dumps(reader.db.execute(query).fetchall()[0][:5]))
        except (duckdb.DataError, duckdb.ProgrammingError) as fault:
            keys = [*(["derive"] if schema.derived else []), *schema.conditions]
            raise ChurnError(
                f"{label}: the SQL in {' or '.join(map(reader.spec.key, keys))} fails on a row: {first_line(fault)}"
            ) from None

    return Tally(*json.loads(cached(reader.spec.project.cache / "tallies", recipe, ".json", write).read_text()))


def check_roles(spec: Spec, schema: Schema, label: str, tally: Tally) -> None:
    problems = []

    def refuse(role: str, rows: int, example: str) -> None:
        key = next(key for key in spec.role_columns if ROLES[key][0] == role)
        problems.append(
            f'{label}, column "{schema.roles[role]}": {rows:,} row(s) have no {key}, such as {example}. '
            f"Fill them in, or leave them out with {spec.key('where')} = "
            f"'{identifier(schema.roles[role])} is not null'."
        )

    # Dropping these rows would change who is in the base.
    is_base = spec.defines_churn or spec.name == spec.project.config.churn.score
    if tally.without_customer and is_base and spec.config.kind != "events":
        refuse("_customer", tally.without_customer, f"row {tally.first_without_customer:,} below the header")
    if tally.without_time:
        refuse("_time", tally.without_time, f"one of customer {tally.customer_without_time!r}")
    if problems:
        raise ChurnError(*problems)
