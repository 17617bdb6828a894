"""A source's schema: how each column is read, which role it fills, and the SQL that users add."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb

from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError, collecting, first_line
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources import names
from churn_pipeline.sources.inputs import Input
from churn_pipeline.sources.names import fold, suggestion
from churn_pipeline.sources.readings import ColumnReader, Evidence, Reading, gather_evidence
from churn_pipeline.sources.source import AMOUNT, SQL_TYPES, Column, Kind
from churn_pipeline.sources.spec import ROLES, Reader, Spec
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


def _compile_expression(db: Connection, key: str, written: str, columns: dict[str, Kind | None]) -> Expression:
    """`columns` go by their written names. One with no values has no kind, and fits any use."""
    fault = f"{key} = {json.dumps(written, ensure_ascii=False)}"
    nodes = list(_walk(_parse(db, written, fault)))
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


def _parse(db: Connection, written: str, fault: str) -> object:
    try:
        duckdb.SQLExpression(written)
    except duckdb.Error as said:
        raise ChurnError(f"{fault} is not one SQL expression: {first_line(said)}") from None
    select = literal(f"select ({written}\n)")
    tree = json.loads(db.execute(f"select json_serialize_sql({select})").fetchall()[0][0])
    if tree["error"]:
        raise ChurnError(f"{fault} is not one SQL expression: {tree['error_message']}")
    return tree["statements"]


def _walk(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _walk(branch)


@dataclass(frozen=True)
class LookupTable:
    on: str
    rows: str  # SQL for one row per value of `on`, which is its `_customer`
    fingerprint: str
    columns: dict[str, Column]  # by the names that they take in the source


@dataclass
class Schema:
    """Columns go by their written names."""

    readings: dict[str, Reading] = field(default_factory=dict)
    empty: set[str] = field(default_factory=set)  # with no value, and so of no certain kind
    roles: dict[str, str] = field(default_factory=dict)  # such as `_end`, and the column that fills it
    lookups: Sequence[LookupTable] = ()
    derived: dict[str, Expression] = field(default_factory=dict)
    conditions: dict[str, Expression] = field(default_factory=dict)  # `where`, `counts_when` and the like
    columns: tuple[Column, ...] = ()

    @property
    def kinds(self) -> dict[str, Kind]:
        """Of the stored, looked-up and derived columns."""
        looked_up = {name: column.kind for lookup in self.lookups for name, column in lookup.columns.items()}
        stored = {name: reading.kind for name, reading in self.readings.items()}
        return stored | looked_up | {name: expression.kind for name, expression in self.derived.items()}

    def reads(self, name: str) -> set[str]:
        """The folded names of the columns that a looked-up or derived one is made from."""
        if name not in self.derived:
            return {fold(lookup.on) for lookup in self.lookups if name in lookup.columns}
        by_fold, direct = {fold(each): each for each in self.kinds}, self.derived[name].reads
        return {source for folded in direct for source in self.reads(by_fold[folded]) or [folded]}


def find_schema(spec: Spec, inputs: Sequence[Input], lookups: Sequence[LookupTable]) -> Schema:
    """Raises all the problems that it finds together."""
    evidence = {
        folded: column
        for folded, column in gather_evidence(inputs).items()
        if column.forms or not names.is_unnamed(column.name)
    }
    added = [*(name for lookup in lookups for name in lookup.columns), *spec.config.derive]
    problems = [*_missing_roles(spec, inputs, added), *_unknown_names(spec, evidence, added)]
    schema = Schema(lookups=lookups)
    columns_reader = ColumnReader(spec, evidence, {input.survey.delimiter for input in inputs})
    for folded, column in evidence.items():
        with collecting(problems):
            schema.readings[column.name] = columns_reader.reading(column)
        if not column.forms and folded not in spec.expectations:
            schema.empty.add(column.name)
    unread = {column.name for column in evidence.values()} - set(schema.readings)
    _add_user_sql(spec, schema, unread, problems)
    if problems:
        raise ChurnError(*problems)
    written = {fold(name): name for name in schema.kinds}
    for key, name in spec.role_columns.items():
        if ROLES[key][1] in ("time", "end") and schema.kinds[written[fold(name)]] != "time":
            raise ChurnError(f'{spec.key(key)} names "{name}", which holds no dates.')
        schema.roles[ROLES[key][0]] = written[fold(name)]
    schema.columns = _describe_columns(spec, schema)
    return schema


def _missing_roles(spec: Spec, inputs: Sequence[Input], added: list[str]) -> Iterator[str]:
    if all(_is_blank_file(input) for input in inputs):
        yield f"{inputs[0].labels[0]} is empty. Export it again."
        return
    headers = {
        label: header
        for input in inputs
        if not _is_blank_file(input)
        for header in [{fold(column.name): column.name for column in input.survey.columns}]
        for label in input.labels
    }
    json_files = {label for input in inputs if input.is_json for label in input.labels}
    joins = {f"lookups.{name}.on": lookup.on for name, lookup in spec.config.lookups.items()}
    for key, name in (spec.role_columns | joins).items():
        if fold(name) in map(fold, added):
            continue
        lacking = [label for label, header in headers.items() if fold(name) not in header]
        # JSON leaves out a key that has no value, so a file of live subscriptions may lack its end.
        may_lack = key in ROLES and ROLES[key][1] == "end" and len(lacking) < len(headers)
        lacking = [label for label in lacking if not (may_lack and label in json_files)]
        if lacking:
            yield (
                f'{names.first_of(lacking)}: there is no column "{name}", which {spec.key(key)} names. '
                + names.suggestion(name, headers[lacking[0]].values())
            )
        if doubled := [label for label, header in headers.items() if f"{fold(name)} (2)" in header]:
            yield f'{doubled[0]} has two columns called "{name}", which {spec.key(key)} names. Rename one.'


def _is_blank_file(input: Input) -> bool:
    return not input.survey.rows and all(names.is_unnamed(column.name) for column in input.survey.columns)


def _unknown_names(spec: Spec, evidence: dict[str, Evidence], added: list[str]) -> Iterator[str]:
    config = spec.config
    stored = [column.name for column in evidence.values()]
    by_column = ["types", "date_format"] if isinstance(config.date_format, dict) else ["types"]
    for key in ("static", "ignore", "trust", "per_order", *by_column):
        known = stored if key in by_column else [*stored, *added]
        for name in getattr(config, key):
            if known and fold(name) not in map(fold, known):
                yield f'{spec.key(key)} lists "{name}", which is no column. {names.suggestion(name, known)}'
    taken = set(evidence)
    for name in config.derive:
        if fold(name) in taken:
            yield f'{spec.key("derive")} makes "{name}", which is a column already. Rename it.'
        taken.add(fold(name))


def _add_user_sql(spec: Spec, schema: Schema, unread: set[str], problems: list[str]) -> None:
    reader = Reader(spec)
    kinds: dict[str, Kind | None] = {**schema.kinds, **dict.fromkeys(sorted(schema.empty | unread))}
    if not kinds:
        return
    for name, written in spec.config.derive.items():
        with collecting(problems):
            schema.derived[name] = _compile_expression(reader.db, spec.key(f"derive.{name}"), written, kinds)
    kinds |= dict.fromkeys(spec.config.derive) | {name: value.kind for name, value in schema.derived.items()}
    config = spec.project.config
    if config.revenue and spec.name in (config.churn.source, config.churn.score):
        with collecting(problems):
            schema.derived[AMOUNT] = _compile_expression(reader.db, AMOUNT, config.revenue.amount, kinds)
            if schema.derived[AMOUNT].kind != "number":
                raise ChurnError(f'{AMOUNT} must be a number for each row, as "quantity * price" is.')
    for key, condition in spec.conditions.items():
        with collecting(problems):
            schema.conditions[key] = _compile_expression(reader.db, spec.key(key), condition, kinds)
            if schema.conditions[key].kind != "flag":
                raise ChurnError(f'{spec.key(key)} must be true or false for each row, as "amount > 0" is.')


def _describe_columns(spec: Spec, schema: Schema) -> tuple[Column, ...]:
    config, churn = spec.config, spec.project.config.churn
    kinds = schema.kinds
    hidden = {fold(name) for name in schema.roles.values()}
    if spec.name == churn.score:
        hidden.add(fold(churn.label or ""))
    keys = names.unique_keys(name for name in kinds if fold(name) not in hidden)
    places = [(fold(name), place) for name, place in keys.items()]
    places += [(fold(name), role) for role, name in schema.roles.items()]
    static, trusted, ignored = (set(map(fold, listed)) for listed in (config.static, config.trust, config.ignore))
    ignored.add(AMOUNT)
    links = set(map(fold, spec.link_columns))
    if label := schema.roles.get("_label"):
        ignored |= schema.reads(label)
    looked_up = [name for lookup in schema.lookups for name in lookup.columns]
    own_ids = {fold(name) for role, name in schema.roles.items() if role in ("_customer", "_id")}

    def direct(name: str) -> tuple[str, ...]:
        return schema.derived[name].reads if name in schema.derived else ()

    def describe(name: str) -> Column:
        # What is looked up by customer is that customer's value today, however fixed their id is.
        is_current = any(
            schema.reads(each) & own_ids for each in looked_up if fold(each) in {fold(name), *direct(name)}
        )
        reads = set() if is_current else schema.reads(name)
        return Column(
            name=name,
            key=keys[name],
            kind=kinds[name],
            is_identifier=kinds[name] == "text" and (names.is_identifier(name) or fold(name) in links),
            is_static=fold(name) in static,
            is_trusted=fold(name) in trusted,
            is_ignored=fold(name) in ignored
            or names.is_unnamed(name)
            or (is_current and config.kind in ("events", "states") and fold(name) not in trusted),
            uses=tuple(sorted(place for folded, place in places if folded in reads)),
            currency_signs=schema.readings[name].currency_signs if name in schema.readings else (),
        )

    return tuple(map(describe, sorted(keys, key=keys.__getitem__)))
