"""What every search for contradictions has at hand, and what it finds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline.engine import Connection
from churn_pipeline.files import cached
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, inline_toml, literal, parquet
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.sources.vocabulary import suggests

FEW = 20  # rows that are too few to show a pattern
MAX_STATUSES = 20
MONTH = pd.Timedelta(days=31)
SAMPLED_ROWS = 50_000


@dataclass(frozen=True)
class Remedy:
    meaning: str  # what is so, if it is the right one
    keys: dict[str, Any]  # to add to the source's config


@dataclass(frozen=True)
class Contradiction:
    source: str
    found: str
    remedies: list[Remedy] = field(default_factory=list)
    stops: bool = True
    is_settled: bool = False  # the first remedy is the only one that makes sense
    is_symptom: bool = False  # any other fault in the ends could be its cause

    def __str__(self) -> str:
        ways = [f"If {remedy.meaning}, set {inline_toml(remedy.keys)[2:-2]}." for remedy in self.remedies]
        return " ".join([f"Source `{self.source}`: {self.found}", *ways])


@dataclass(frozen=True)
class Inspection:
    db: Connection
    project: Project
    source: Source
    defining: Source

    def findings(self) -> Iterator[Contradiction]:
        raise NotImplementedError

    @property
    def defines_subscriptions(self) -> bool:
        return self.source is self.defining and self.source.config.kind == "subscriptions"

    @property
    def describes_customers(self) -> bool:
        """Whether its rows say how things stand today, for customers whose churn has dates."""
        config = self.source.config
        is_current = self.source is self.defining or (config.kind == "attributes" and not config.is_history_table)
        return is_current and self.project.config.churn.is_dated

    @property
    def sampled(self) -> str:
        return self._sample_of(self.source)

    def _sample_of(self, source: Source) -> str:
        """SQL for all rows of some customers. A large source is read only once."""
        one_in = source.rows // SAMPLED_ROWS + 1
        sql = f"from ({source.sql}) where hash(_customer) % {one_in} = 0"
        if one_in == 1:
            return sql

        def write(target: Path) -> None:
            self.db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

        inputs = ([part.fingerprint for part in source.parts], source.config, one_in)
        return f"from {parquet([cached(self.project.cache / 'contradictions', inputs, '.parquet', write)])}"

    def _rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.db.execute(sql).fetchall()

    def _found(self, text: str, *remedies: Remedy, stops: bool = True, is_settled: bool = False) -> Contradiction:
        return Contradiction(self.source.name, text, list(remedies), stops, is_settled)

    def _is_confirmed(self, name_or_value: object) -> bool:
        return fold(str(name_or_value)) in map(fold, self.source.config.confirmed)

    def _columns(self, kind: str, role: str) -> list[Column]:
        columns = [each for each in self.source.columns if each.kind == kind and not self._is_confirmed(each.name)]
        return [each for each in columns if suggests(each.name, role)]

    def _is_excluded(self, column: Column) -> bool:
        """Whether the campaign's own rule reads it."""
        campaign = self.project.config.campaign
        return f"_{column.key}" in ((campaign and campaign.exclude_when) or "").lower()

    def _with_end(self, meaning: str, sql: str) -> Remedy:
        """Derives the end by `sql`, in which {end} stands for the end so far."""
        config = self.source.config
        name = str(config.end) if config.end in config.derive else "served_until"
        end = f"({config.derive[name]})" if config.end in config.derive else identifier(str(config.end))
        return Remedy(meaning, {"derive": {name: sql.replace("{end}", end)}, "end": name})
