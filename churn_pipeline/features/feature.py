"""What every family of features provides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Literal, Protocol

import pyarrow as pa

from churn_pipeline.engine import Connection
from churn_pipeline.features.sentences import Calendar, day_sql
from churn_pipeline.history.shards import Shard
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.source import Column

DEADLINE = 30  # the least clarity of a renewal or a notice, which is told first
REASON_FACTS = "reason_facts"  # among the names to compute, it stands for the facts that tell the others


@dataclass(frozen=True)
class Telling:
    """How a feature is put to a caller, where its own value would not do."""

    facts: tuple[str, ...]
    sentence: Callable[..., str | None]  # one of those in `sentences.py`

    @classmethod
    def of(cls, owner: str, facts: Iterable[str], sentence: Callable[..., str | None]) -> "Telling":
        return cls(tuple(f"{owner}:{name}" for name in facts), sentence)


@dataclass(frozen=True)
class Feature:
    name: str
    sql: str  # over its family's rows
    label: str  # in plain words
    theme: str  # features that say the same thing share one reason
    source: str
    unit: Literal["number", "total", "share", "trend", "flag", "category", "idle_days"] = "number"
    column: Column | None = None  # the source's column, where the feature is its value
    is_undated: bool = False  # only the config says that it describes the past
    shows_future: bool = False  # it is a date after the cutoff, which only the config says was known by then
    clarity: float = 1.0  # how well it reads as a reason; at 0 it is never one, and above 1 it is never pruned
    when_blank: str = ""  # what it means to have no value
    telling: Telling | None = field(default=None, repr=False, compare=False)
    is_learned: bool = True  # if not, only rules and reasons read it
    is_fact: bool = False
    is_summary: bool = False  # of one column of events, of which there can be hundreds


def fact(owner: str, name: str, sql: str, source: str, is_text: bool = False) -> Feature:
    """A whole number or a text that only a `Telling` of the same owner reads."""
    unit: Literal["category", "number"] = "category" if is_text else "number"
    return Feature(f"{owner}:{name}", sql, name, name, source, unit, is_learned=False, is_fact=True)


class Family(Protocol):
    @property
    def features(self) -> tuple[Feature, ...]: ...

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        """`row_id` and the features, for any of the rows of the table `cohort`."""


def select(features: list[Feature], rows: str) -> str:
    columns = ", ".join(f"({each.sql})::{_sql_type(each)} as {identifier(each.name)}" for each in features)
    return f"select row_id, {columns} from ({rows})"


def _sql_type(feature: Feature) -> str:
    if feature.unit == "category":
        return "varchar"
    return "float" if feature.is_fact else "double"  # half the memory, and whole numbers are exact to 16 million


def value_feature(source: str, prefix: str, column: Column, sql: str, is_undated: bool, cutoff: date) -> Feature:
    """A column's own value. Dates become distances from the cutoff, and codes become categories."""
    name, label, telling = f"{prefix}_{column.key}", column.words, None
    unit: Literal["number", "flag", "category"] = "flag" if column.kind == "flag" else "number"
    if column.kind == "time":
        telling = Telling.of(prefix, [f"{column.key} day"], partial(Calendar(cutoff).dated, f"{label}:"))
        name, label = f"{prefix}_days_since_{column.key}", f"days since {label}"
        sql = f"floor((epoch(cutoff) - epoch({sql})) / 86400)"
    elif column.kind == "text":
        unit = "category"
    return Feature(name, sql, label, f"{prefix}_{column.key}", source, unit, column, is_undated, telling=telling)


def date_facts(source: str, prefix: str, columns: list[Column]) -> list[Feature]:
    """For `value_feature`, where the columns are value_1 onwards."""
    return [
        fact(prefix, f"{column.key} day", day_sql(f"value_{position}"), source)
        for position, column in enumerate(columns, 1)
        if column.kind == "time"
    ]
