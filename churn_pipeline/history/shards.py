"""Customers split into shards, each of which can be worked on alone."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Shard:
    """The customers whose key leaves this remainder. The key is DuckDB's 64-bit hash of the id."""

    index: int = 0
    count: int = 1

    def holds(self) -> str:
        return f"customer_key % {self.count} = {self.index}" if self.count > 1 else "true"


def all_shards(count: int) -> list[Shard]:
    return [Shard(index, count) for index in range(count)]


def split_by_shard(rows: pd.DataFrame, count: int) -> list[tuple[Shard, pd.DataFrame]]:
    """The shards that have rows, and at least one."""
    if count == 1 or rows.empty:
        return [(Shard(0, count), rows)]
    return [(Shard(int(index), count), own) for index, own in rows.groupby(rows.customer_key % count)]
