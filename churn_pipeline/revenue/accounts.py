"""What each customer pays, and how they stand at any cutoff: `revenue.amount` as SQL reads it, and its checks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Revenue
from churn_pipeline.dates import days_into_month, midnight, month_number, months_before
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature, select
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import versions_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import Recipe, Rollup, later_times, roll_up, stream
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.training import MIN_CUSTOMERS

CAVEAT = "The revenue forecast"  # the report shows the notes that start so beside it
RENEWAL_NAME = re.compile(r"renew|(term|period|contract)[ _]?end|next[ _]?(bill|invoice|payment)", re.IGNORECASE)
STANDING = ("amount", "tenure_months", "cohort_age", "end_step", "days_to_end", "term_months", "days_since_notice")
SEASONS = [f"season_{step}" for step in range(12)]
HABITS = (
    *("tenure_months", "months", "spend", "top_spend"),
    *(f"{pace}_{what}" for pace in ("fast", "slow") for what in ("months", "days", "spend")),
    *SEASONS,
)


@dataclass(frozen=True)
class Accounts:
    """The defining source's amounts. As a feature family, it gives `STANDING` or `HABITS` at any cutoff."""

    history: History
    cutoff: date  # the run's
    rollup: Rollup | None  # of a shop's amounts

    @classmethod
    def of(cls, history: History, cutoff: date, executor: Executor) -> "Accounts":
        source, offset = history.defining, days_into_month(cutoff)
        if source.config.kind != "events":
            return cls(history, cutoff, None)
        assert source.amount
        amounts = replace(stream(source, (), [source.amount]), key="_amounts")
        recipe = Recipe(offset, history.shards, (source.amount.key,), keeps_ids=True)
        return cls(history, cutoff, roll_up(history.project, amounts, list(amounts.parts), recipe, executor))

    @property
    def config(self) -> Revenue:
        config = self.history.project.config.revenue
        assert config
        return config

    @property
    def offset_days(self) -> int:
        return days_into_month(self.cutoff)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(Feature(name, name, name, name, "") for name in (HABITS if self.rollup else STANDING))

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        if self.rollup:
            return db.sql(select(features, render("revenue/habits", rollup=self.rollup.sql(shard)))).to_arrow_table()
        sql = select(features, render("revenue/standing", known=self._known(shard)))
        return db.sql(sql, params=self._subscription_values() | {"run_cutoff": self.cutoff}).to_arrow_table()

    def at(self, rows: pd.DataFrame, executor: Executor = locally) -> pd.DataFrame:
        """For each row's customer at its own cutoff."""
        names = [each.name for each in self.features]
        return FeaturePlan(self.history, self.cutoff, (self,)).compute(rows, names, executor)

    def monthly(
        self, db: Connection, shard: Shard, starts: list[date], known_by: date, share: float = 1.0
    ) -> tuple[str, dict[str, object]]:
        """A query for customer_id, month and revenue in the months with these starts, and its parameters."""
        numbers = [month_number(each, self.offset_days) for each in starts]
        db.register("given_months", pa.table({"month": numbers, "starts_at": list(map(midnight, starts))}))
        db.execute("create or replace temp table months as from given_months")
        if self.rollup:
            sql = render("revenue/spent", rollup=self.rollup.sql(shard))
            return sql, {"horizon_month": month_number(known_by, self.offset_days), "share": share}
        sql = render("revenue/subscribed", versions=self._versions(shard))
        return sql, self._subscription_values() | {"horizon": known_by, "share": share}

    def known_ends(self, rows: pd.DataFrame, shard: Shard) -> pd.DataFrame:
        """A row for each day on which one of their live subscriptions is known to end. `row_id` is a position."""
        return self._for_cohort(
            rows, render("revenue/known_ends", live=render("revenue/live", known=self._known(shard)))
        )

    def stated_renewals(self, rows: pd.DataFrame) -> pd.DataFrame | None:
        """Likewise, from `renews_on`. An export overwrites that date, so it says nothing of an earlier month."""
        source, today = self.history.defining, self.history.complete_until()
        if not self.config.renews_on or today > months_before(self.cutoff, -1):
            return None
        assert source.amount
        terms = {"column": _renewal_key(source, self.config.renews_on), "amount": source.amount.key}
        sql = render("revenue/stated_renewals", subscriptions=source.sql, config=source.config, **terms)
        return self._for_cohort(rows, sql, today=max(today, self.cutoff))

    @property
    def likely_renewal_column(self) -> str | None:
        source = self.history.defining
        names = [*(each.name for each in source.columns if each.kind == "time"), source.config.end or ""]
        return next(filter(RENEWAL_NAME.search, names), None)

    def _for_cohort(self, rows: pd.DataFrame, sql: str, **values: object) -> pd.DataFrame:
        cohort = rows[["customer_key", "cutoff"]].assign(row_id=np.arange(len(rows)))
        with connect(self.history.project) as db:
            db.register("cohort", pa.Table.from_pandas(cohort, preserve_index=False))
            return fetch(db, sql, {"offset_days": self.offset_days} | values)

    def _known(self, shard: Shard) -> str:
        return render("history/subscriptions_as_of", versions=self._versions(shard), moments="cohort")

    def _versions(self, shard: Shard) -> str:
        source = self.history.defining
        versions = versions_sql(self.history.project, source, shard)
        if not (changes := self.config.changes):
            return versions
        log = self.history.sources[changes.source]
        via, old, new = log.config.via, _column(log, changes.old, "number"), _column(log, changes.new, "number")
        if not old or not new:
            raise ChurnError(*_key_problems(self.history, self.config))
        by_subscription = via and via.source == source.name and fold(via.key or via.on) == fold(source.config.id or "")
        terms = {"old": old.key, "new": new.key, "by_subscription": by_subscription, "today": self.history.today}
        return f"({render('revenue/wound_back', versions=versions, log=log.sql, **terms)})"

    def _subscription_values(self) -> dict[str, object]:
        grace = self.history.project.config.churn.grace
        return {"offset_days": self.offset_days, "grace_months": grace.months, "grace_days": grace.days}


def amount_problems(history: History) -> Iterator[str]:
    """An amount that is known only later would let the future into past cutoffs."""
    source, config = history.defining, history.defining.config
    if not (amount := source.amount) or not (revenue := history.project.config.revenue):
        return
    yield from _key_problems(history, revenue)
    names = {each.key: each.name for each in source.columns}
    later = [names[key] for key in later_times(source, amount)] if config.kind == "events" else []
    if "_end" in amount.uses and fold(config.end_known_at or "") != fold(config.start or ""):
        later.append(str(config.end))
    if later:
        yield f'revenue.amount reads "{later[0]}", which is filled in after the row begins. Leave that column out.'
    numbers = {fold(each.name) for each in source.columns if each.key in amount.uses and each.kind == "number"}
    if numbers & (per_order := set(map(fold, config.per_order))) and numbers - per_order:
        yield (
            f"revenue.amount mixes columns under sources.{source.name}.per_order with others, so an order's lines "
            "cannot be added up. Use columns of one kind."
        )


def require_amounts(config: Revenue, amounts: np.ndarray, has_left: np.ndarray | None = None) -> None:
    if not (is_paying := amounts > 0).any():
        raise ChurnError(f'revenue.amount = "{config.amount}" is never above zero. Name what customers pay.')
    if has_left is None or min(has_left.sum(), (~has_left).sum()) < MIN_CUSTOMERS:
        return
    # Some systems clear the amount when a customer leaves. Leavers would then seem to have been worth nothing.
    if is_paying[has_left].mean() < 0.1 * is_paying[~has_left].mean():
        raise ChurnError(
            f'revenue.amount = "{config.amount}" is zero or blank for {1 - is_paying[has_left].mean():.0%} of those '
            "who left, so it seems to be cleared on leaving. Name what they paid while they stayed, leave out free "
            "plans with `where`, or remove [revenue]."
        )


def _column(source: Source, name: str, kind: str) -> Column | None:
    return next((each for each in source.columns if fold(each.name) == fold(name) and each.kind == kind), None)


def _renewal_key(source: Source, name: str) -> str | None:
    if fold(name) == fold(source.config.end or ""):
        return "_end"
    return column.key if (column := _column(source, name, "time")) else None


def _key_problems(history: History, config: Revenue) -> Iterator[str]:
    if config.renews_on and not _renewal_key(history.defining, config.renews_on):
        yield f'revenue.renews_on = "{config.renews_on}" must name a column of dates in `{history.defining.name}`.'
    if not (changes := config.changes):
        return
    log = history.sources.get(changes.source)
    if not log or not (log.config.time or log.config.valid_from):
        yield f'revenue.changes.source = "{changes.source}" must name a source with `time` or `valid_from`.'
        return
    for key, name in (("old", changes.old), ("new", changes.new)):
        if not _column(log, name, "number"):
            yield f'revenue.changes.{key} = "{name}" must name a column of numbers in `{log.name}`.'
