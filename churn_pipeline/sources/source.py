"""A loaded source: clean, typed rows that the rest of the pipeline reads through SQL.

Every part of a source has the same columns. First come those of its roles that are configured:

| column          | type      | from                                                         |
|-----------------|-----------|--------------------------------------------------------------|
| `_customer`     | VARCHAR   | `customer`, cleaned and never NULL; else the row's number    |
| `_row`          | BIGINT    | its file's number << ROW_BITS, plus its place in that file   |
| `_time`         | TIMESTAMP | `time`, `start` or `valid_from`; local and never NULL        |
| `_known_at`     | TIMESTAMP | `known_at`                                                   |
| `_end`          | TIMESTAMP | `end` as written; NULL for every way to say "no end yet"     |
| `_end_known_at` | TIMESTAMP | `end_known_at`                                               |
| `_id`           | VARCHAR   | `id`                                                         |
| `_user`         | VARCHAR   | `user`                                                       |
| `_counts`       | BOOLEAN   | `counts_when`, in the source that defines churn; may be NULL |
| `_label`        | VARCHAR   | `label`, in the source that defines churn; NULL when blank   |

Then come its other columns, each under its `key`. `spec.py` names a few more roles, which last only until
`history/shapes.py` has turned the source into plain subscriptions or events.
"""

from dataclasses import dataclass
from typing import Literal

from churn_pipeline.config import SourceConfig

Kind = Literal["number", "time", "flag", "text"]
ROW_BITS = 40
AMOUNT = "revenue.amount"  # the name of the ignored column that is derived from that key
SQL_TYPES: dict[Kind, str] = {"number": "double", "time": "timestamp", "flag": "boolean", "text": "varchar"}


@dataclass(frozen=True)
class Column:
    name: str  # as users wrote it, for messages
    key: str  # lower snake_case, unique in the source, with no leading underscore
    kind: Kind
    is_identifier: bool = False  # named like an id or a code, so no quantity
    is_static: bool = False  # listed under `static`
    is_trusted: bool = False  # listed under `trust`
    is_ignored: bool = False  # listed under `ignore`: never a feature, but exports may show it
    is_overwritten: bool = False  # listed under `static`, but snapshots show it changing
    uses: tuple[str, ...] = ()  # the keys and roles (`_end`) that a derived column reads
    currency_signs: tuple[str, ...] = ()  # those that its numbers were written with

    @property
    def words(self) -> str:
        """Its name inside a sentence."""
        return self.name if self.name.isupper() and self.name.isalpha() else self.key.replace("_", " ").strip()


@dataclass(frozen=True)
class Part:
    """One file, a bundle of small ones, or rows of a database table."""

    label: str  # its path in the project, its first and last, or its table; never a password
    fingerprint: str  # changes whenever its rows could: with its content and with how it is read
    sql: str  # a select that needs nothing but files, for any `engine.connect` connection
    rows: int
    files: range = range(1)  # their numbers in the source


@dataclass(frozen=True)
class Source:
    name: str
    key: str  # the name in lower snake_case, which starts its features' names
    config: SourceConfig
    columns: tuple[Column, ...]
    parts: tuple[Part, ...]
    notes: tuple[str, ...] = ()  # what users should know, such as rows skipped for having no customer
    has_states: bool = False  # its subscriptions are the periods between changes of state

    @property
    def sql(self) -> str:
        return " union all ".join(f"({part.sql})" for part in self.parts)

    @property
    def amount(self) -> Column | None:
        return next((column for column in self.columns if column.name == AMOUNT), None)

    @property
    def files(self) -> int:
        return self.parts[-1].files.stop

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)
