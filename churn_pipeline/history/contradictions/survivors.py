"""Rows that exist, or are missing, because of who stayed. Earlier months would then know the future."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.engine import fetch, render
from churn_pipeline.history.contradictions.inspection import FEW, SAMPLED_ROWS, Contradiction, Inspection, Remedy
from churn_pipeline.quoting import identifier

LONGEST_MIGRATION_DAYS = 120


class Survivors(Inspection):
    def findings(self) -> Iterator[Contradiction]:
        if not self.defines_subscriptions or self.source.has_states:
            return
        yield from self._late_rows()
        sql = (
            f"select _end::date as day, count(*) as endings from ({self.source.sql}) where _end is not null group by 1"
        )
        ends = fetch(self.db, sql)
        yield from self._migration(ends)
        yield from self._missing_endings(ends)

    def _late_rows(self) -> Iterator[Contradiction]:
        """A row that was written only because its customer had stayed must not be seen before then."""
        if known_at := self.source.config.known_at:
            if not self._is_confirmed(known_at) and (hidden := self._hidden_customers("_known_at")):
                yield self._found(
                    f"by `{known_at}`, {hidden:,} customers have no row until months after their start, so earlier "
                    "months would lack them. If their first rows were replaced, remove `known_at` and list "
                    f"`{known_at}` under `confirmed`.",
                    Remedy("they were not known before then", {"confirmed": [known_at]}),
                )
            return
        for column in self._columns("time", "created"):
            key = identifier(column.key)
            late = f"from ({self.source.sql}) where {key} > _time + interval 1 month"
            [(rows, ended)] = self._rows(f"select count(*), count(*) filter (_end < {key}::date) {late}")
            if rows >= max(FEW, self.source.rows / 100) and ended <= rows / 50:
                hides = self._hidden_customers(key) > 0
                keys = {"known_at": column.name} | ({"confirmed": [column.name]} if hides else {})
                yield self._found(
                    f"{rows:,} rows were created more than a month after their start, by `{column.name}`, and only "
                    "for customers who had stayed until then. Earlier months would know who stays.",
                    Remedy("a migration or an import wrote them", keys),
                    Remedy("they were known from their start, or replace rows that were", {"confirmed": [column.name]}),
                    is_settled=not hides,
                )

    def _hidden_customers(self, known_at: str) -> int:
        """Those whose first row comes late, if they are many and it comes at all times, as no migration does."""
        sql = render("history/hidden_customers", rows=self.sampled, known_at=known_at)
        [(customers, hidden, spread_days)] = self._rows(sql)
        is_pattern = hidden >= max(FEW, customers / 20) and spread_days > LONGEST_MIGRATION_DAYS
        return hidden * (self.source.rows // SAMPLED_ROWS + 1) if is_pattern else 0

    def _migration(self, ends: pd.DataFrame) -> Iterator[Contradiction]:
        config = self.source.config
        if not ends.endings.max() >= max(FEW, 3 * ends.endings.median()):
            return
        sql = render("history/migrations", rows=self.source.sql, has_known_at=config.known_at, has_ids=config.id)
        copies = fetch(self.db, sql).merge(ends, on="day")
        # Items of one subscription start together too, but they end at all times, and among other endings.
        days = copies[(copies.copies >= 3) & (copies.copies >= copies.endings / 2)]
        if days.copies.sum() < max(FEW, copies.copies.sum() / 2):
            return
        first, last = days.day.min(), days.day.max()
        if (last - first).days <= LONGEST_MIGRATION_DAYS and not self._is_confirmed(first):
            when = f"on {first}" if first == last else f"from {first} to {last}"
            yield self._found(
                f"{days.copies.sum():,} subscriptions end {when}, each beside a copy with the same start that goes "
                "on. Earlier months would know who stays.",
                Remedy("a migration made the copies", {"migrated_on": first if first == last else [first, last]}),
                Remedy("both were there from the start", {"confirmed": [str(first)]}),
                is_settled=not config.migrated_on,
            )

    def _missing_endings(self, ends: pd.DataFrame) -> Iterator[Contradiction]:
        """Exports often lack those who left before some day, so that earlier months look free of churn."""
        if ends.endings.sum() < 5 * FEW or self.source.config.complete_from:
            return
        rows = fetch(self.db, f"select _time, _end {self.sampled}")
        first, last = rows._time.min(), rows._time.max()
        starts = (rows._time - first).dt.days.to_numpy()
        stops = np.maximum((rows._end.fillna(last).clip(upper=last) - first).dt.days.to_numpy(), starts)
        ended = (rows._end <= last).to_numpy()
        day = _first_day_with_endings(starts, stops, ended)
        early = ended & (stops < day)
        if day < 365 or not early.sum() * 10 + 5 * FEW <= _expected_before(day, starts, stops, ended):
            return
        since: date = (first + pd.Timedelta(days=day)).date()
        strays = ends.endings[pd.to_datetime(ends.day) < pd.Timestamp(since) - pd.Timedelta(days=31)].sum()
        yield self._found(
            f"subscriptions start from {first.date()} on, but {f'only {strays:,}' if strays else 'none'} end before "
            f"{since}, and many after. Those who left earlier seem to be missing, or to have no end."
            + ("" if strays else " The months before then are not trained on."),
            Remedy("they are missing", {"complete_from": since}),
            stops=bool(strays),
            is_settled=True,
        )


def _at_risk(entries: np.ndarray, exits: np.ndarray) -> np.ndarray:
    size = exits.max() + 2
    return (np.bincount(entries, minlength=size) - np.bincount(exits + 1, minlength=size)).cumsum()[:-1]


def _first_day_with_endings(starts: np.ndarray, stops: np.ndarray, ended: np.ndarray) -> int:
    """The change point of a CUSUM: where endings so far fall furthest short of a fifth of the usual rate."""
    exposure, endings = _at_risk(starts, stops), np.bincount(stops, weights=ended)
    return int((0.2 * endings.sum() / exposure.sum() * exposure - endings).cumsum().argmax()) + 1


def _expected_before(day: int, starts: np.ndarray, stops: np.ndarray, ended: np.ndarray) -> float:
    """Endings before the day, by the Nelson-Aalen hazard of each age after it. A minimum term explains none."""
    later, ages = stops >= day, stops - starts
    if not later.any():
        return 0
    at_risk = _at_risk(np.maximum(day - starts, 0)[later], ages[later])
    hazard = (np.bincount(ages[later], weights=ended[later]) / np.maximum(at_risk, 1)).cumsum()
    return float(hazard[np.minimum(np.minimum(stops, day) - starts, len(hazard) - 1)[starts < day]].sum())
