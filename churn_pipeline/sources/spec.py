"""What the config says about one source, and a connection that reads its text that way."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

import duckdb

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.sources.names import fold

# What a column is expected to hold. "end" is a time that may be a placeholder, and "maybe_time"
# is a column named like a time, whose whole numbers may count days or seconds.
Expectation = Literal["id", "time", "end", "maybe_time", "text", "any"]

# Each key that names a column: the role that it fills and what it must hold. A later one wins.
ROLES: dict[str, tuple[str, Expectation]] = {
    "label": ("_label", "text"),
    "offer": ("_offer", "text"),
    "chance": ("_chance", "any"),
    "end": ("_end", "end"),
    "end_known_at": ("_end_known_at", "end"),
    "trial_end": ("_trial_end", "end"),
    "paused_at": ("_paused_at", "end"),
    "resumed_at": ("_resumed_at", "end"),
    "known_at": ("_known_at", "time"),
    "time": ("_time", "time"),
    "start": ("_time", "time"),
    "valid_from": ("_time", "time"),
    "id": ("_id", "id"),
    "user": ("_user", "id"),
    "customer": ("_customer", "id"),
}
# The role of each condition that is kept with the row.
CONDITION_ROLES = {
    "counts_when": "_counts",
    "void_when": "_void",
    "ended_when": "_ended",
    "paused_when": "_paused",
    "resumed_when": "_resumed",
}
EXPECTATION_BY_TYPE: dict[str, Expectation] = {"number": "any", "time": "time", "text": "text"}


@dataclass(frozen=True)
class Spec:
    project: Project
    name: str
    has_customers: bool = True  # not so in a lookup table of, say, plans
    forgotten_keys: tuple[str, ...] = ()  # hashes of the values of `via.on` that led only to forgotten customers

    @property
    def config(self) -> SourceConfig:
        return self.project.config.sources[self.name]

    @property
    def defines_churn(self) -> bool:
        return self.project.config.churn.source == self.name

    @property
    def counts_when(self) -> str | None:
        return self.project.config.churn.counts_when if self.defines_churn else None

    @cached_property
    def role_columns(self) -> dict[str, str]:
        """The column that each of the keys in `ROLES` names, as it is written in the config."""
        label = self.project.config.churn.label if self.defines_churn else None
        # Until `via` is followed, its column stands for the customer.
        customer = self.config.via.on if self.config.via else self.config.customer
        written = self.config.model_dump() | {"label": label, "customer": customer}
        return {key: str(written[key]) for key in ROLES if written[key]}

    @property
    def via_keys(self) -> list[str]:
        """The columns by which other sources reach this one."""
        vias = [source.via for source in self.project.config.sources.values() if source.via]
        return [via.key or via.on for via in vias if via.source == self.name]

    @property
    def link_columns(self) -> list[str]:
        return [*self.via_keys, *(lookup.on for lookup in self.config.lookups.values())]

    @property
    def conditions(self) -> dict[str, str]:
        """The SQL under each key that is true or false for a row."""
        written = {
            key: getattr(self.config, key)
            for key in ("where", "void_when", "ended_when", "paused_when", "resumed_when")
        }
        return {key: sql for key, sql in (written | {"counts_when": self.counts_when}).items() if sql}

    @cached_property
    def expectations(self) -> dict[str, Expectation]:
        typed = {fold(name): EXPECTATION_BY_TYPE[type] for name, type in self.config.types.items()}
        typed |= dict.fromkeys(map(fold, self.link_columns), "id")
        if isinstance(self.config.date_format, dict):
            typed |= dict.fromkeys(map(fold, self.config.date_format), "maybe_time")
        return typed | {fold(name): ROLES[key][1] for key, name in self.role_columns.items()}

    @property
    def no_end_dates(self) -> list[date]:
        return [day for day in map(_date_or_none, self.config.no_end) if day]

    @property
    def layout_keys(self) -> tuple[object, ...]:
        """All that decides how a file is staged."""
        config = self.config
        return sorted(self.expectations), config.delimiter, config.encoding, config.sheet, config.decimal

    @cached_property
    def macro_values(self) -> dict[str, object]:
        """All that decides how text is read."""
        return {
            "timezone": self.project.config.timezone,
            "date_formats": self.date_formats,
            "no_end_words": [fold(str(word)) for word in self.config.no_end if not _date_or_none(word)],
        }

    @property
    def date_formats(self) -> list[str]:
        written = self.config.date_format or {}
        return [written] if isinstance(written, str) else list(written.values())

    def format_of(self, column: str) -> str:
        """SQL for the place of a column's format in `date_formats`."""
        written = self.config.date_format_of(column)
        return str(self.date_formats.index(written)) if written else "null"

    def key(self, key: str) -> str:
        return f"churn.{key}" if key in ("label", "counts_when") else f"sources.{self.name}.{key}"


def _date_or_none(written: date | str) -> date | None:
    try:
        return date.fromisoformat(str(written))
    except ValueError:
        return None


class Reader:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.macros: set[str] = set()

    @cached_property
    def db(self) -> Connection:
        return connect(self.spec.project)

    def run(self, sql: str) -> Connection:
        """Runs SQL that may call the macros in `sql/sources/`. They are slow to define, so only if needed."""
        for kind in ("text", "number", "time"):
            if kind not in self.macros and (kind == "text" or f"read_{kind}" in sql):
                for written in self.spec.date_formats if kind == "time" else []:
                    self.check_date_format(written)
                self.db.execute(render(f"sources/{kind}_macros", **self.spec.macro_values))
                self.macros.add(kind)
        return self.db.execute(sql)

    def check_date_format(self, written: str) -> None:
        try:
            self.db.execute(f"select try_strptime('', {literal(written)})")
            is_valid = any(f"%{year}" in written for year in "YyGcx")
        except duckdb.Error:
            is_valid = False
        if not is_valid:
            raise ChurnError(
                f'{self.spec.key("date_format")} = "{written}" is not a strptime format with a year. '
                'Write one such as "%d/%m/%Y".'
            )
