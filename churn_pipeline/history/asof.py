"""Sources as they were known at each cohort row's cutoff. Features read nothing else.

Every query here joins a relation `cohort` of (row_id, customer_key, cutoff, cutoff_month).
"""

from dataclasses import dataclass

from churn_pipeline.config import Config
from churn_pipeline.engine import render
from churn_pipeline.sources.source import Column, Source


@dataclass(frozen=True)
class Shard:
    """The customers whose key leaves this remainder. The key is DuckDB's 64-bit hash of the id."""

    index: int = 0
    count: int = 1

    def holds(self, key: str = "customer_key") -> str:
        return f"{key} % {self.count} = {self.index}"


def all_shards(count: int) -> list[Shard]:
    return [Shard(index, count) for index in range(count)]


def dated_columns(config: Config, source: Source) -> list[Column]:
    """The columns of a subscriptions or attributes table that describe the past."""
    usable = [column for column in source.columns if not column.is_ignored]
    if config.churn.definition == "labelled":
        return [column for column in usable if "_label" not in column.uses]
    if source.config.valid_from or (source.config.kind == "attributes" and source.config.known_at):
        return usable
    fixed = {"_customer", "_time", "_id", *(column.key for column in source.columns if column.is_static)}
    return [
        column
        for column in usable
        if not {"_end", "_end_known_at"} & set(column.uses)
        and (column.is_static or (column.uses and fixed.issuperset(column.uses)))
    ]


def versions_sql(config: Config, source: Source, columns: list[Column], shard: Shard) -> str:
    sql = render(
        "history/versions",
        subscriptions=source.sql,
        config=source.config,
        has_counts=source.name == config.churn.source and bool(config.churn.counts_when),
        columns=[column.key for column in columns],
    )
    return f"(from ({sql}) where {shard.holds()})"


def subscriptions_as_of(config: Config, source: Source, columns: list[Column], shard: Shard) -> str:
    versions = versions_sql(config, source, columns, shard)
    return render("history/subscriptions_as_of", versions=versions, moments="cohort")


def attributes_as_of(
    rows: str, columns: list[Column], valid_from: bool = False, known_at: bool = False
) -> str:
    times = ["_time"] * valid_from + ["_known_at"] * known_at
    return render(
        "history/attributes_as_of", rows=rows, columns=[column.key for column in columns], times=times
    )


def source_attributes_as_of(source: Source, columns: list[Column]) -> str:
    return attributes_as_of(source.sql, columns, bool(source.config.valid_from), bool(source.config.known_at))
