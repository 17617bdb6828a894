"""A first look at a table: a sample of its rows, and what its columns could be."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pandas as pd

from churn_pipeline.config import Churn, Config, SourceConfig, TableConfig
from churn_pipeline.engine import connect, fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import MAX_STATUSES, Remedy
from churn_pipeline.init import names
from churn_pipeline.init.proposal import Asker, Section
from churn_pipeline.init.tables import Table
from churn_pipeline.parallel import locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, inline_toml, is_among
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.inputs import Input, read_inputs
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.names import is_identifier, is_unnamed
from churn_pipeline.sources.readings import TIMES, ColumnReader, Evidence, Undecided, gather_evidence
from churn_pipeline.sources.source import Source
from churn_pipeline.sources.spec import ROLES, Spec

SAMPLE_ROWS = 50_000
FEWEST_IDS = 100
REPEATED = 1.02  # rows for each value; up to this many are stray duplicates
# Only a time's name or role has the loader read these as dates: 2024-02, 202402, Feb 2024, 20240214, epoch seconds.
UNREAD_DATE = re.compile(
    r"(19|20)\d\d[-/]?(0\d|1[0-2])|[A-Za-z]{3,9}[ -]20\d\d|\d\d?/20\d\d|(19|20|99)\d\d[01]\d[0-3]\d"
)
MONTH_HEADER = re.compile(r"[^\W\d]{3,9}[ .'_-]*(20)?\d\d|(\D*_)?20\d\d[-/_.]?[01]\d|[01]?\d/20\d\d")
COUNTED_TIME = re.compile(r"[34]\d{4}(\.\d+)?|1\d{9}(\d{3})?|0")
TIME_ROLES = ("start", "end", "trial_end", "paid_through", "valid_from", "timestamp")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def per_sample(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps the results of a function of a profile until that reads a new sample."""

    @wraps(method)
    def kept(*arguments: Any) -> Result:
        results, key = arguments[0].results, (method, *arguments[1:])
        if key not in results:
            results[key] = method(*arguments)  # type: ignore[call-arg]
        return results[key]

    return kept  # type: ignore[return-value]


@dataclass(frozen=True)
class Trial(Project):
    """A project that leaves nothing in its folder."""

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
        return Trial(self.folder, Config.model_construct(churn=defined, sources=configs), self.scratch)


@dataclass(eq=False)
class Profile:
    table: Table
    workspace: Workspace
    section: Section
    joined: dict[str, dict[str, Any]] = field(default_factory=dict)  # its lookups, as they can be read now
    unreadable: dict[str, str] = field(default_factory=dict)  # columns, and what is wrong with them
    evidence: dict[str, Evidence] = field(default_factory=dict)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)  # under the columns' written names
    inputs: list[Input] = field(default_factory=list)
    plain: Source = field(init=False)  # with no roles
    results: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.table.name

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

    def read_sample(self) -> None:
        keys = self.reading_keys | {"kind": "attributes", "ignore": list(self.unreadable), "lookups": self.joined}
        keys["derive"] = self.section.values.get("derive", {})
        self.plain = load_source(self.workspace.project({self.name: keys}), self.name)
        order = {column.name: place for input in self.inputs for place, column in enumerate(input.survey.columns)}
        columns = sorted(self.plain.columns, key=lambda column: order.get(column.name, len(order)))
        listed = [f"{identifier(each.key)} as {identifier(each.name)}" for each in columns if not is_unnamed(each.name)]
        if not self.plain.rows or not listed:
            raise ChurnError(f"{self.plain.parts[0].label} has no table: it needs a header with rows below it.")
        rows = f"select {', '.join(listed)} from ({self.plain.sql})"
        self.sample, self.results = self.query(f"{rows} limit {SAMPLE_ROWS}"), {}
        # The first rows may be the oldest, or all active. Whole histories of some customers show more.
        ids = self.named_customers() or sorted(self.id_like(), key=lambda name: self.repeats(name) <= REPEATED)
        if ids and self.plain.rows > SAMPLE_ROWS:
            some = f"hash({identifier(ids[0])}) % {self.plain.rows // SAMPLE_ROWS + 1} = 1"
            self.sample, self.results = self.query(f"from ({rows}) where {some} limit {2 * SAMPLE_ROWS}"), {}

    def read_whole(self) -> None:
        """In place of an excerpt."""
        if self.table.whole:
            self.table = self.table.whole
            _survey(self)

    def passes(self, condition: str) -> pd.Series:
        """For each row of the sample, whether the SQL is true."""
        with connect(self.workspace.project({})) as db:
            db.register("sampled", self.sample)
            return fetch(db, f"select coalesce({condition}, false) as passes from sampled").passes

    # Columns

    @property
    def names(self) -> list[str]:
        return list(self.sample.columns)

    @property
    def owner(self) -> str:
        """The column that names the customer or leads to them, once that is settled."""
        keys = self.section.trial
        return keys.get("customer") or keys["via"]["on"]

    @property
    def vendor(self) -> str | None:
        return names.vendor_of(self.names)

    @property
    def origin(self) -> str:
        return f"It looks like an export from {self.vendor}." if self.vendor else ""

    def is_named(self, role: str) -> bool:
        return names.fits(self.name, role)

    def candidates(self, role: str, among: Iterable[str] | None = None) -> list[str]:
        """By default, among the columns that fill no role yet."""
        return names.candidates(self.others() if among is None else among, role, self.vendor)

    def best(self, role: str, among: Iterable[str] | None = None) -> str | None:
        return next(iter(self.candidates(role, among)), None)

    def others(self) -> list[str]:
        keys = self.section.trial
        taken = {keys.get(key) for key in ROLES} | {keys.get("via", {}).get("on")}
        return [name for name in self.names if name not in taken]

    def numbers(self) -> list[str]:
        return [name for name in self.others() if self.is_number(name)]

    def is_number(self, name: str) -> bool:
        return pd.api.types.is_float_dtype(self.sample[name])

    def is_time(self, name: str) -> bool:
        return pd.api.types.is_datetime64_any_dtype(self.sample[name])

    @property
    def times(self) -> list[str]:
        """The columns with dates, also where words such as "active" stand among them."""
        dated = {name for name, each in self.evidence.items() if each.rows(TIMES) > 0.02 * each.rows(each.forms)}
        return [name for name in self.names if self.is_time(name) or name in dated]

    @property
    def service_dates(self) -> list[str]:
        """Those of `times` that could start or end a service, unlike a birthday or a last login."""
        return [name for name in self.times if not names.fits(name, "not_service") and self.dates(name).count()]

    def other_dates(self) -> list[str]:
        """The columns that hold only dates, and fill no role yet."""
        return list(filter(self.is_time, self.others()))

    @per_sample
    def dates(self, name: str) -> pd.Series:
        """NaT for words, and for dates that stand for "never"."""
        values = self.sample[name]
        if not self.is_time(name):
            values = pd.to_datetime(values.where(values.str.contains(r"\d")), errors="coerce", format="mixed", utc=True)
            values = values.dt.tz_localize(None)
        return values.where(values.dt.year.between(1901, 2997) & (values.dt.normalize() != "1970-01-01"))

    @per_sample
    def text(self, name: str) -> pd.Series:
        """As SQL's cast to varchar would spell the values, less a float's `.0`."""
        values = self.sample[name]
        spelt = values.astype("str").where(values.notna())
        if self.is_number(name):
            return spelt.str.removesuffix(".0")
        return spelt.str.lower() if pd.api.types.infer_dtype(values) == "boolean" else spelt

    @per_sample
    def repeats(self, name: str) -> float:
        """Rows for each distinct value."""
        return self.sample[name].count() / max(self.distinct(name), 1)

    @per_sample
    def distinct(self, name: str) -> int:
        return self.sample[name].nunique()

    def categories(self) -> list[str]:
        """The columns with few values."""
        return [name for name in self.others() if not self.is_time(name) and 0 < self.distinct(name) <= MAX_STATUSES]

    def month_columns(self) -> list[str]:
        """Those of a sheet that has a column for each month."""
        months = [name for name in self.names if MONTH_HEADER.fullmatch(name)]
        words = {re.sub(r"[\d\W_]", "", name) for name in months}
        return months if len(months) >= 6 and (len(words) >= 6 or all("20" in name for name in months)) else []

    def values_meaning(self, name: str, *meanings: str) -> list[str]:
        return vocabulary.meaning_any(self.text(name).dropna().unique(), *meanings)

    def gone_values(self, name: str) -> list[str]:
        """Those of a status or a flag that say that the customer has left."""
        flag = (
            "yes" if vocabulary.suggests(name, "has_left") else "no" if vocabulary.suggests(name, "has_stayed") else ""
        )
        return self.values_meaning(name, "ended", flag)

    def holds(self, name: str, values: list[str]) -> str:
        """SQL for whether the column has one of these values of `text`."""
        if values == [""]:
            return f"{identifier(name)} is null"
        if self.is_number(name):
            return f"coalesce({identifier(name)} in ({', '.join(values)}), false)"
        is_flag = pd.api.types.infer_dtype(self.sample[name]) == "boolean"
        return is_among(identifier(name) + ("::varchar" if is_flag else ""), values)

    # Ids

    @per_sample
    def ids(self, name: str) -> pd.Series:
        return self.text(name).dropna().drop_duplicates()

    @per_sample
    def id_like(self) -> list[str]:
        """Columns that could hold ids, whatever they are called."""
        enough, times = max(3, min(50, len(self.sample) / 4)), self.times

        def could_be_ids(name: str) -> bool:
            if self.is_number(name):
                is_measure = any(names.fits(name, role) for role in ("amount", "quantity", "measure"))
                is_measure |= self.sample[name].max() < FEWEST_IDS and not is_identifier(name)  # such as an age
                return not is_measure and bool((self.sample[name].dropna() % 1 == 0).all())
            return name not in times and not self.text(name).dropna().head(100).str.match(r"\d\d?:\d\d").all()

        return [name for name in self.names if could_be_ids(name) and self.distinct(name) >= enough]

    @per_sample
    def named_customers(self) -> list[str]:
        """The columns that are called so, the likeliest first."""
        times = self.times
        filled = [name for name in self.names if name not in times and self.sample[name].count()]
        named = self.candidates("customer", filled)
        # Such as `customer_group_id`, beside a column that tells far more customers apart.
        most = max(map(self.distinct, named), default=0)
        named = [name for name in named if self.distinct(name) > min(MAX_STATUSES, most / 50)]
        # In a table of users, their own id comes before that of their organisation.
        own = [name for name in filled if names.entity(name, self.name) == names.entity("", self.name)]
        own = own if self.is_named("party_table") else []
        likeliest = list(dict.fromkeys([*(name for name in named if names.fits(name, "buyer_id")), *own, *named]))
        # A warehouse gives each version of a customer a key of its own, beside the id that stays.
        alike = [name for name in likeliest if names.entity(name, self.name) == names.entity(likeliest[0], self.name)]
        if alike[1:] and self.repeats(alike[0]) <= REPEATED:
            return sorted(likeliest, key=lambda name: name not in alike or self.repeats(name) <= REPEATED)
        return likeliest


def profile_table(table: Table, workspace: Workspace) -> Profile:
    profile = Profile(table, workspace, Section(f"sources.{table.name}", workspace.asker))
    profile.section.set("kind", "attributes")
    for key, value in table.written.items():
        profile.section.set(key, value, table.advice if key == "url" else "")
    _survey(profile)
    if unread := [name for name in profile.names if _holds_unread_dates(profile, name)]:
        profile.section.set("types", dict.fromkeys(unread, "time"), "Their values are dates.")
        _survey(profile)
    if not profile.times:
        _join_date_parts(profile)
    if sum(bool(re.fullmatch(r"[\d.,:/ -]+", name)) for name in profile.names) > len(profile.names) / 2:
        raise ChurnError(
            f"{profile.plain.parts[0].label} has no names for its columns, but {names.listing(profile.names, 4)}. "
            "Add a header. If these are months, export a row for each customer and month instead."
        )
    return profile


def _survey(profile: Profile) -> None:
    def spec() -> Spec:
        return Spec(profile.workspace.project({profile.name: profile.keys}), profile.name)

    profile.inputs = read_inputs(spec(), locally)
    evidence, delimiters = gather_evidence(profile.inputs), {input.survey.delimiter for input in profile.inputs}
    profile.evidence = {column.name: column for column in evidence.values()}
    for column in evidence.values():
        try:
            ColumnReader(spec(), evidence, delimiters).reading(column)
        except Undecided as doubt:
            answers = [Remedy(f"it is {inline_toml(each)}", {doubt.key: each}) for each in doubt.answers]
            if not profile.section.ask(str(doubt), answers):
                profile.section.assume(doubt.key, doubt.answers[0])
        except ChurnError as fault:
            profile.unreadable[column.name] = str(fault)
    profile.read_sample()


def _join_date_parts(profile: Profile) -> None:
    year, month, day = (_date_part(profile, *part) for part in (("year", 1900, 2100), ("month", 1, 12), ("day", 1, 31)))
    if not (year and month):
        return
    if all(profile.repeats(name) <= REPEATED for name in profile.named_customers()[:1] or profile.names[:1]):
        return
    parts = [f"{identifier(part)}::integer" if part else "1" for part in (year, month, day)]
    profile.section.set("derive", {"dated": f"make_date({', '.join(parts)})"}, "The date is in several columns.")
    profile.section.set("ignore", [part for part in (year, month, day) if part])
    if names.fits(year, "fiscal"):
        question = f"Are {year} and {month} those of the calendar? If not, shift the date under `derive`."
        profile.section.ask_for("time", question, {"they are": "dated"})
    profile.read_sample()


def _date_part(profile: Profile, role: str, least: int, most: int) -> str | None:
    named = profile.candidates(role)
    return next(
        (name for name in named if pd.to_numeric(profile.text(name), "coerce").between(least, most).all()), None
    )


def _holds_unread_dates(profile: Profile, name: str) -> bool:
    if profile.is_time(name) or is_identifier(name) or not profile.sample[name].count():
        return False
    is_named = any(names.fits(name, role) for role in TIME_ROLES) and not names.fits(name, "amount")
    values = pd.Series(profile.sample[name].dropna().head(500).astype("str").str.removesuffix(".0").unique())
    is_counted = is_named and values.str.fullmatch(COUNTED_TIME).all()
    return len(values) > 2 and bool(is_counted or values.str.fullmatch(UNREAD_DATE).all())
