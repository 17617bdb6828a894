"""Customers split into shards, each of which can be worked on alone."""

import math
from dataclasses import dataclass

import pandas as pd

from churn_pipeline.project import Project
from churn_pipeline.sources.source import Source

ROWS_PER_SHARD = {"subscriptions": 2_000_000, "attributes": 2_000_000, "events": 100_000_000}
SHARDS_ON_DASK = 8


@dataclass(frozen=True)
class Shard:
    """The customers whose key leaves this remainder. The key is DuckDB's 64-bit hash of the id."""

    index: int = 0
    count: int = 1

    def holds(self, key: str = "customer_key") -> str:
        return f"{key} % {self.count} = {self.index}" if self.count > 1 else "true"


def shard_count(project: Project, source: Source) -> int:
    run, by_size = project.config.run, math.ceil(source.rows / ROWS_PER_SHARD[source.config.kind])
    return run.shards or max(by_size, SHARDS_ON_DASK if run.dask_scheduler else 1)


def all_shards(count: int) -> list[Shard]:
    return [Shard(index, count) for index in range(count)]


def split_by_shard(rows: pd.DataFrame, count: int) -> list[tuple[Shard, pd.DataFrame]]:
    """The shards that have rows, and at least one."""
    if count == 1 or rows.empty:
        return [(Shard(0, count), rows)]
    return [(Shard(int(index), count), own) for index, own in rows.groupby(rows.customer_key % count)]
