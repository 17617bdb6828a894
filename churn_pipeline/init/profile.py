"""A table as `churn init` sees it: a sample of its rows, and its section of the config so far."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline.config import Churn, Config, SourceConfig, TableConfig
from churn_pipeline.engine import connect, fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import MAX_STATUSES, Remedy
from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.proposal import Asker, Section
from churn_pipeline.init.tables import Table
from churn_pipeline.parallel import locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, inline_toml
from churn_pipeline.sources.inputs import Input, read_inputs
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.locate import partition_values
from churn_pipeline.sources.names import is_identifier, is_unnamed
from churn_pipeline.sources.readings import TIMES, ColumnReader, Evidence, Undecided, gather_evidence
from churn_pipeline.sources.source import Source
from churn_pipeline.sources.spec import ROLES, Spec

SAMPLE_ROWS = 50_000
# Only a time's name or role has the loader read these as dates: 2024-02, 202402, Feb 2024, 20240214, epoch seconds.
UNREAD_DATE = r"(19|20)\d\d[-/]?(0\d|1[0-2])|[A-Za-z]{3,9}[ -]20\d\d|\d\d?/20\d\d|(19|20|99)\d\d[01]\d[0-3]\d|0|0{8}"
COUNTED_TIME = r"[34]\d{4}(\.\d+)?|1\d{9}(\d{3})?|0"


@dataclass(frozen=True)
class _ScratchProject(Project):
    """It leaves nothing in its folder."""

    scratch: Path

    @property
    def cache(self) -> Path:
        return self.scratch


@dataclass(frozen=True)
class Workspace:
    folder: Path
    scratch: Path
    asker: Asker

    def project(self, sources: dict[str, dict[str, Any]], churn: dict[str, Any] | None = None) -> Project:
        """With no `churn`, nothing defines churn in it."""
        defined = Churn.model_validate(churn) if churn else Churn.model_construct(definition="labelled", source="")
        configs = {name: SourceConfig.model_validate(keys) for name, keys in sources.items()}
        return _ScratchProject(self.folder, Config.model_construct(churn=defined, sources=configs), self.scratch)


@dataclass(eq=False)
class Profile:
    table: Table
    workspace: Workspace
    section: Section
    joined: dict[str, dict[str, Any]] = field(default_factory=dict)  # its lookups, as they can be read now
    unreadable: dict[str, str] = field(default_factory=dict)  # columns, and what is wrong with them
    evidence: dict[str, Evidence] = field(default_factory=dict)  # the forms of the values in its own columns
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    columns: dict[str, Column] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    plain: Source = field(init=False)  # all its rows, with no roles

    @property
    def name(self) -> str:
        return self.table.name

    # Reading

    @property
    def keys(self) -> dict[str, Any]:
        """Its config so far, for trial loads."""
        return {"ignore": list(self.unreadable)} | self.section.trial | self.table.readable | {"lookups": self.joined}

    @property
    def reading_keys(self) -> dict[str, Any]:
        return {key: value for key, value in self.keys.items() if key in TableConfig.model_fields}

    def load(self) -> Source:
        """As the section so far would read it, with no `via` followed and no shape changed."""
        return load_source(self.workspace.project({self.name: self.keys}), self.name)

    def query(self, sql: str, values: object = None) -> pd.DataFrame:
        with connect(self.workspace.project({})) as db:
            return fetch(db, sql, values)

    def passes(self, condition: str) -> pd.Series:
        """For each row of the sample, whether the SQL is true."""
        with connect(self.workspace.project({})) as db:
            db.register("sampled", self.sample)
            return fetch(db, f"select coalesce({condition}, false) as passes from sampled").passes

    def read(self) -> None:
        """Asks about any values that can be read in several ways, and takes the sample."""

        def spec() -> Spec:
            return Spec(self.workspace.project({self.name: self.keys}), self.name)

        self.inputs = read_inputs(spec(), locally)
        evidence, delimiters = gather_evidence(self.inputs), {input.survey.delimiter for input in self.inputs}
        self.evidence = {column.name: column for column in evidence.values()}
        for column in evidence.values():
            try:
                ColumnReader(spec(), evidence, delimiters).reading(column)
            except Undecided as doubt:
                answers = [Remedy(f"it is {inline_toml(each)}", {doubt.key: each}) for each in doubt.answers]
                if not self.section.ask(str(doubt), answers):
                    self.section.assume(doubt.key, doubt.answers[0])
            except ChurnError as fault:
                self.unreadable[column.name] = str(fault)
        self.take_sample()

    def take_sample(self) -> None:
        keys = self.reading_keys | {"kind": "attributes", "ignore": list(self.unreadable), "lookups": self.joined}
        keys["derive"] = self.section.values.get("derive", {})
        self.plain = load_source(self.workspace.project({self.name: keys}), self.name)
        order = {column.name: place for input in self.inputs for place, column in enumerate(input.survey.columns)}
        columns = sorted(self.plain.columns, key=lambda column: order.get(column.name, len(order)))
        listed = [f"{identifier(each.key)} as {identifier(each.name)}" for each in columns if not is_unnamed(each.name)]
        if not self.plain.rows or not listed:
            raise ChurnError(f"{self.plain.parts[0].label} has no table: it needs a header with rows below it.")
        rows = f"select {', '.join(listed)} from ({self.plain.sql})"
        self._fetch_sample(f"{rows} limit {SAMPLE_ROWS}")
        # The first rows may be the oldest, or all active. Whole histories of some customers show more.
        ids = self.customers or sorted(self.ids, key=lambda column: not column.repeats)
        if ids and self.plain.rows > SAMPLE_ROWS:
            some = f"hash({ids[0].sql}) % {self.plain.rows // SAMPLE_ROWS + 1} = 1"
            self._fetch_sample(f"from ({rows}) where {some} limit {2 * SAMPLE_ROWS}")

    def _fetch_sample(self, sql: str) -> None:
        self.sample = self.query(sql)
        dated = {name for name, each in self.evidence.items() if each.rows(TIMES) > 0.02 * each.rows(each.forms)}
        dated |= set(self.sample.select_dtypes("datetime"))
        self.columns = {name: Column(name, self.name, self.sample[name], name in dated) for name in self.sample}
        for cached in ("vendor", "customers", "event_time"):
            vars(self).pop(cached, None)

    # What names propose

    def is_named(self, *roles: str) -> bool:
        return any(names.fits(self.name, role) for role in roles)

    @cached_property
    def vendor(self) -> str | None:
        return names.vendor_of(self.columns)

    @property
    def origin(self) -> str:
        return f"It looks like an export from {self.vendor}." if self.vendor else ""

    def candidates(self, role: str, among: Iterable[Column] | None = None) -> list[Column]:
        """The likeliest first. By default, among the unused columns."""
        by_name = {column.name: column for column in (self.unused if among is None else among)}
        return [by_name[name] for name in names.candidates(by_name, role, self.vendor)]

    def best(self, role: str, among: Iterable[Column] | None = None) -> Column | None:
        return next(iter(self.candidates(role, among)), None)

    # Kinds of column

    @property
    def owner(self) -> Column:
        """The column that names the customer or leads to them, once that is settled."""
        keys = self.section.trial
        return self.columns[keys.get("customer") or keys["via"]["on"]]

    @property
    def unused(self) -> list[Column]:
        """Those that fill no role yet."""
        keys = self.section.trial
        taken = {keys.get(key) for key in ROLES} | {keys.get("via", {}).get("on")}
        return [column for name, column in self.columns.items() if name not in taken]

    @property
    def unused_dates(self) -> list[Column]:
        return [column for column in self.unused if column.is_time]

    @property
    def numbers(self) -> list[Column]:
        return [column for column in self.unused if column.is_number]

    @property
    def categories(self) -> list[Column]:
        return [column for column in self.unused if not column.is_time and 0 < column.cardinality <= MAX_STATUSES]

    @property
    def times(self) -> list[Column]:
        return [column for column in self.columns.values() if column.has_dates]

    @property
    def service_dates(self) -> list[Column]:
        """The times that could start or end a service, unlike a birthday or a last login."""
        return [column for column in self.times if not column.fits("not_service") and column.dates.count()]

    @property
    def partitions(self) -> list[Column]:
        """Those that come from folders such as `year=2024`."""
        return [self.columns[name] for name in partition_values(self.inputs[0].labels[0]) if name in self.columns]

    @property
    def ids(self) -> list[Column]:
        return [column for column in self.columns.values() if column.could_be_ids]

    @cached_property
    def customers(self) -> list[Column]:
        """The columns that are named like a customer's id, the likeliest first."""
        filled = [column for column in self.columns.values() if column.filled and not column.has_dates]
        named = self.candidates("customer", filled)
        # Not `customer_group_id`, beside a column that tells far more customers apart.
        most = max((column.cardinality for column in named), default=0)
        named = [column for column in named if column.cardinality > min(MAX_STATUSES, most / 50)]
        # In a table of users, their own id comes before that of their organisation.
        own = [each for each in filled if self.is_named("party_table") and each.entity == names.entity("", self.name)]
        likeliest = list(dict.fromkeys([*(column for column in named if column.fits("buyer_id")), *own, *named]))
        # A natural key, which repeats, comes before the surrogate key of each version.
        alike = [column for column in likeliest if column.entity == likeliest[0].entity]
        if alike[1:] and not alike[0].repeats:
            likeliest.sort(key=lambda column: not (column in alike and column.repeats))
        return sorted(likeliest, key=lambda column: column.is_wording)

    # If its rows are events

    @cached_property
    def event_time(self) -> Column | None:
        filled = [column for column in self.times if column.filled > 0.9]
        likeliest = list(dict.fromkeys([*self.candidates("time", filled), *filled]))
        if self.customers and likeliest[1:]:
            # A date that is the same in all of a customer's rows, such as their sign-up, is not the event's.
            customer = self.customers[0]
            pairs = {each: len(self.sample.drop_duplicates([customer.name, each.name])) for each in likeliest}
            most, once_each = max(pairs.values()), customer.cardinality
            likeliest = [each for each in likeliest if pairs[each] >= 0.9 * most or pairs[each] > 1.5 * once_each]
        # A partition's day, or a month, is coarser than the time that it was taken from.
        return min(
            likeliest, key=lambda each: (each in self.partitions, each.dates.dt.is_month_start.all()), default=None
        )

    @property
    def amount(self) -> Column | None:
        return self.best("amount", self.numbers)

    @property
    def is_of_sales(self) -> bool:
        return bool(self.amount) or self.is_named("sales_table")

    @property
    def is_of_usage(self) -> bool:
        return self.is_named("usage_table") and not self.is_named("sales_table")


def profile_table(table: Table, workspace: Workspace) -> Profile:
    profile = Profile(table, workspace, Section(f"sources.{table.name}", workspace.asker))
    profile.section.set("kind", "attributes")
    for key, value in table.written.items():
        profile.section.set(key, value, table.advice if key == "url" else "")
    profile.read()
    if unread := [name for name, column in profile.columns.items() if _holds_unread_dates(column)]:
        profile.section.set("types", dict.fromkeys(unread, "time"), "Their values are dates.")
        profile.read()
    if not profile.times:
        _join_date_parts(profile)
    if sum(bool(re.fullmatch(r"[\d.,:/ -]+", name)) for name in profile.columns) > len(profile.columns) / 2:
        raise ChurnError(
            f"{profile.plain.parts[0].label} has no names for its columns, but {names.listing(profile.columns, 4)}. "
            "Add a header. If these are months, export a row for each customer and month instead."
        )
    return profile


def _holds_unread_dates(column: Column) -> bool:
    if column.is_time or is_identifier(column.name):
        return False
    values = column.values.dropna().head(500).astype("str").str.removesuffix(".0").drop_duplicates()
    is_counted = column.fits("any_time") and not column.fits("amount") and values.str.fullmatch(COUNTED_TIME).all()
    return len(values) > 2 and bool(is_counted or values.str.fullmatch(UNREAD_DATE).all())


def _join_date_parts(profile: Profile) -> None:
    """A year and a month, by their names, or else by their values beside an id that repeats."""
    customer = (profile.customers or profile.unused)[0]

    def part(role: str, least: int, most: int, fewest_unnamed: int) -> Column | None:
        unnamed = [
            each for each in profile.unused if fewest_unnamed <= each.cardinality <= 31 and customer.could_be_ids
        ]
        options = [*profile.candidates(role), *unnamed]
        return next((each for each in options if pd.to_numeric(each.text, "coerce").between(least, most).all()), None)

    if not customer.repeats:
        return
    year, month, day = part("year", 1900, 2100, 1), part("month", 1, 12, 12), part("day", 1, 31, 31)
    if not (year and month):
        return
    date = f"make_date({year.sql}::integer, {month.sql}::integer, {f'{day.sql}::integer' if day else 1})"
    profile.section.set("derive", {"dated": date}, "The date is in several columns.")
    profile.section.set("ignore", [each for each in (year, month, day) if each])
    if year.fits("fiscal") or not (year.fits("year") and month.fits("month")):
        question = f"Are {year} and {month} the year and month of the calendar? If not, shift the date under `derive`."
        profile.section.ask_for("time", question, {"they are": "dated"})
    profile.take_sample()
