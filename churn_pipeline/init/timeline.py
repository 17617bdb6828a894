"""Each customer's rows in the order of their time: what follows what, and after how long."""

from itertools import permutations

import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init.column import Column


class Timeline:
    """All its series are in that order, under the sample's index. The owner is a customer or a subscription."""

    def __init__(self, owner: Column, time: Column) -> None:
        rows = pd.DataFrame({"owner": owner.values, "time": time.dates}).dropna().sort_values("time", kind="stable")
        self.owner, self.time, self.index = rows.owner, rows.time, rows.index
        self.next_time = self.next(self.time)
        self.is_first = self.time == self.time.groupby(self.owner).transform("min")
        self.is_last = self.time == self.time.groupby(self.owner).transform("max")

    def text(self, column: Column) -> pd.Series:
        return column.text[self.index].fillna("")

    def next(self, values: pd.Series) -> pd.Series:
        return values[self.index].groupby(self.owner).shift(-1)

    def previous(self, values: pd.Series) -> pd.Series:
        return values[self.index].groupby(self.owner).shift()

    def days_to_next(self, more_than: int = 0) -> pd.Series:
        days = (self.next_time.dt.normalize() - self.time.dt.normalize()).dt.days
        return days[days > more_than]

    def months_to_next(self) -> pd.Series:
        """0 where it is not whole months, as between bills. A row within a week is taken for a retry."""
        months = self.days_to_next(more_than=7) / DAYS_PER_MONTH
        return months.round().where((months - months.round()).abs() < 0.1, 0)

    def lagged(self, columns: list[Column]) -> dict[Column, Column]:
        """Those such as `from_state`, each with the column whose value from the row before it repeats."""
        now = {column: self.text(column) for column in columns}
        before = {column: self.previous(values) for column, values in now.items()}

        def lags(column: Column, other: Column) -> bool:
            repeats = (now[column] == before[other])[before[other].notna()]
            changed = before[other].notna() & (before[other] != now[other])
            return changed.sum() >= FEW and min(repeats.mean(), repeats[changed].mean()) > 0.9

        return {column: other for column, other in permutations(columns, 2) if lags(column, other)}

    def without_lagged(self, columns: list[Column]) -> list[Column]:
        lagged = self.lagged(columns)
        return [column for column in columns if column not in lagged]

    def always_changes(self, column: Column) -> bool:
        """As a state does in a log of its changes. What customers buy or do repeats, if only by chance."""
        values = self.text(column)
        repeats = (values == self.next(values))[self.next_time.notna()]
        by_chance = (values.value_counts(normalize=True) ** 2).sum()
        return bool(len(repeats) * by_chance >= FEW and repeats.mean() < by_chance / 10)

    def transitions(self, values: pd.Series, merges_runs: bool) -> pd.DataFrame:
        """By value: its `rows`, the shares of them that `open` and `close` a history, and any usual `successor`."""
        values = values[self.index].fillna("")
        if merges_runs:
            values = values[values != self.previous(values)]
        by_owner = values.groupby(self.owner)
        following = by_owner.shift(-1)
        shares = pd.DataFrame({"open": by_owner.cumcount() == 0, "close": following.isna()}).groupby(values).mean()
        return shares.assign(rows=values.value_counts(), successor=following.groupby(values).agg(_usual))


def _usual(successors: pd.Series) -> str | None:
    counts = successors.value_counts()
    is_usual = len(counts) and counts.iloc[0] >= max(0.7 * counts.sum(), 0.4 * len(successors))
    return counts.index[0] if is_usual else None
