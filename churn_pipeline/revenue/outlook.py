"""What a run asks of revenue. It is light to import, since a run without [revenue] needs no more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from churn_pipeline.history.shards import Shard
from churn_pipeline.parallel import Executor
from churn_pipeline.training import TrainingSet


@dataclass(frozen=True)
class Outlook:
    """For the customers of one shard."""

    customers: pd.DataFrame  # columns of `risk_scores`
    blank_count: int  # of subscribers with no amount
    months: pd.DataFrame = field(default_factory=pd.DataFrame)  # totals
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    has_renewals: bool = False


@dataclass(frozen=True)
class Forecast:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    totals: dict[str, object] = field(default_factory=dict)  # columns of `cutoffs`
    notes: list[str] = field(default_factory=list)


class Forecaster(Protocol):
    @property
    def names(self) -> list[str]:
        """The features that it needs."""

    def values(self, training: TrainingSet, executor: Executor) -> np.ndarray:
        """The customer_value of each training row."""

    def outlook(self, shard: Shard, rows: pd.DataFrame, features: pd.DataFrame, risk: np.ndarray) -> Outlook: ...

    def forecast(self, outlooks: Sequence[Outlook]) -> Forecast: ...


def blank_notes(outlooks: Sequence[Outlook]) -> Iterator[str]:
    if count := sum(each.blank_count for each in outlooks):
        yield f"revenue.amount is blank for {count:,} active customer(s), who count as bringing in nothing."
