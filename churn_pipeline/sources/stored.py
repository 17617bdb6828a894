"""Parquet files that are read as one table, in which each row still knows the export that it came from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import pyarrow.parquet as pq

from churn_pipeline.quoting import parquet
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import ROW_BITS

ORIGIN = "churn_origin"  # the key, in a staged file's metadata, of what it was made from
DROPPED_KEYS = "churn_dropped_keys"  # and of what `forgotten.py` notes there
FILE_NUMBER = "churn_file_number"  # the first column of a file that was staged from several


class Metadata:
    """What a Parquet file says about itself."""

    def __init__(self, file: Path) -> None:
        self.stated = pq.read_metadata(file)
        self.schema, self.rows = self.stated.schema, self.stated.num_rows
        noted = self.stated.metadata or {}
        self.origin, self.dropped_keys = (json.loads(noted.get(key.encode(), "{}")) for key in (ORIGIN, DROPPED_KEYS))

    @cached_property
    def places(self) -> dict[str, int]:
        """Of the columns that are not nested."""
        return {column.path: place for place, column in enumerate(self.schema)}

    @cached_property
    def names(self) -> set[str]:
        return set(map(fold, self.schema.names))

    @property
    def has_int96(self) -> bool:
        return any(map(self.is_int96, self.places))

    def is_like(self, other: "Metadata") -> bool:
        """Whether one query can read both. A column of the same name hides each of DuckDB's counters."""
        is_alike = self.schema.equals(other.schema) and self.origin == other.origin
        return is_alike and not self.names & {FILE_NUMBER, "file_index", "file_row_number"}

    def is_int96(self, name: str) -> bool:
        return name in self.places and self.schema.column(self.places[name]).physical_type == "INT96"

    def is_empty(self, name: str) -> bool:
        return name in self.places and all(
            chunk.statistics and chunk.statistics.null_count == chunk.num_values for chunk in self._chunks(name)
        )

    def is_repetitive(self, name: str) -> bool:
        return name in self.places and sum(each.total_uncompressed_size for each in self._chunks(name)) < 3 * self.rows

    def _chunks(self, name: str) -> list[pq.ColumnChunkMetaData]:
        return [self.stated.row_group(group).column(self.places[name]) for group in range(self.stated.num_row_groups)]


@dataclass(frozen=True)
class Stored:
    files: Sequence[Path]  # one for each export, or one that was staged from all of them
    names: Sequence[str]
    rows: Sequence[int]  # of each export

    @property
    def file(self) -> str:
        """SQL for the place of a row's export."""
        return f"(position >> {ROW_BITS})" if len(self.rows) > 1 else "0"

    @property
    def row(self) -> str:
        """SQL for a row's place in its export."""
        return f"(position & {2**ROW_BITS - 1})" if len(self.rows) > 1 else "position"

    def column(self, name: str) -> str | None:
        return next((f"c{place}" for place, each in enumerate(self.names) if fold(each) == fold(name)), None)

    def by_file(self, values: Sequence[int]) -> str:
        """SQL for the value of a row's export."""
        return f"{list(values)}[{self.file} + 1]" if len(values) > 1 else str(values[0])

    def select(self, kept: Sequence[int] | None = None) -> str:
        """The columns as `c0`, `c1`, ..., and `position`. Of each export, only the first `kept` rows."""
        columns = stored = ", ".join(f"c{place}" for place in range(len(self.names)))
        if len(self.files) > 1:
            position = f"(file_index::bigint << {ROW_BITS}) + file_row_number"
        elif len(self.rows) > 1:
            stored, starts = f"file, {columns}", list(accumulate(self.rows[:-1], initial=0))
            position = f"(file::bigint << {ROW_BITS}) + file_row_number - {starts}[file + 1]"
        elif "file_row_number" in map(fold, self.names):
            position = "row_number() over () - 1"
        else:
            position = "file_row_number"
        select = f"select {columns}, {position} as position from {parquet(self.files)} as stored({stored})"
        if kept is None or list(kept) == list(self.rows):
            return select
        return f"select * from ({select}) where {self.row} < {self.by_file(kept)}"
