"""What every family of features provides."""

from dataclasses import dataclass
from typing import Literal, Protocol

import pyarrow as pa

from churn_pipeline.engine import Connection
from churn_pipeline.history.shards import Shard
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.source import Column


@dataclass(frozen=True)
class Feature:
    name: str
    sql: str  # over its family's rows
    label: str  # in plain words
    theme: str  # features that say the same thing share one reason
    source: str
    unit: Literal["number", "share", "trend", "flag", "category", "idle_days"] = "number"
    column: Column | None = None  # the source's column, where the feature is its value
    is_undated: bool = False  # only the config says that it describes the past
    clarity: float = 1.0  # how well it reads as a reason, against others of its theme; at 0 it is never one
    when_blank: str = ""  # what it means to have no value
    usual: str | None = None  # the feature that says what is normal for this customer


class Family(Protocol):
    @property
    def features(self) -> tuple[Feature, ...]: ...

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        """`row_id` and the features, for any of the rows of the table `cohort`."""


def select(features: list[Feature], rows: str) -> str:
    columns = ", ".join(
        f"({feature.sql})::{'varchar' if feature.unit == 'category' else 'double'} as {identifier(feature.name)}"
        for feature in features
    )
    return f"select row_id, {columns} from ({rows})"


def value_feature(source: str, prefix: str, column: Column, sql: str, is_undated: bool) -> Feature:
    """A column's own value. Dates become distances from the cutoff, and codes become categories."""
    name, label = f"{prefix}_{column.key}", column.words
    unit: Literal["number", "flag", "category"] = "flag" if column.kind == "flag" else "number"
    if column.kind == "time":
        name, label = f"{prefix}_days_since_{column.key}", f"days since {label}"
        sql = f"floor((epoch(cutoff) - epoch({sql})) / 86400)"
    elif column.kind == "text":
        unit = "category"
    return Feature(name, sql, label, f"{prefix}_{column.key}", source, unit, column, is_undated)
