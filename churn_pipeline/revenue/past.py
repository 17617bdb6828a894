"""What customers paid, month by month, and how they stood at any cutoff.

Every earlier month's start is a landmark: a cutoff at which each active customer's features are known, and after which
each month up to today is an outcome. Months are counted from the run's cutoff, so -1 is the month just gone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Revenue
from churn_pipeline.dates import days_into_month, midnight, month_number, months_before
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature, select
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import subscriptions_as_of, versions_sql
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.history.streams import Recipe, Rollup, later_times, roll_up, stream
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.sources.names import fold
from churn_pipeline.training import MIN_CUSTOMERS

MAX_MONTHS = 120
MAX_CUSTOMER_MONTHS = 400_000  # beyond this, customers are sampled
MAX_LANDMARK_ROWS = 30_000
MAX_COHORTS = 6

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
    def offset_days(self) -> int:
        return days_into_month(self.cutoff)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(Feature(name, name, name, name, "") for name in (HABITS if self.rollup else STANDING))

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        if self.rollup:
            return db.sql(select(features, render("revenue/habits", rollup=self.rollup.sql(shard)))).to_arrow_table()
        known = subscriptions_as_of(self.history.project, self.history.defining, shard)
        sql = select(features, render("revenue/standing", known=known))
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
        sql = render("revenue/subscribed", versions=versions_sql(self.history.project, self.history.defining, shard))
        return sql, self._subscription_values() | {"horizon": known_by, "share": share}

    def known_ends(self, rows: pd.DataFrame, shard: Shard) -> pd.DataFrame:
        """A row for each day on which one of their live subscriptions is known to end. `row_id` is a position."""
        cohort = rows[["customer_key", "cutoff"]].assign(row_id=np.arange(len(rows)))
        live = render("revenue/live", known=subscriptions_as_of(self.history.project, self.history.defining, shard))
        with connect(self.history.project) as db:
            db.register("cohort", pa.Table.from_pandas(cohort, preserve_index=False))
            return fetch(db, render("revenue/known_ends", live=live), {"offset_days": self.offset_days})

    def _subscription_values(self) -> dict[str, object]:
        grace = self.history.project.config.churn.grace
        return {"offset_days": self.offset_days, "grace_months": grace.months, "grace_days": grace.days}


@dataclass(frozen=True)
class Past:
    """A stable sample of the customers, over all their months before the cutoff."""

    # A row per landmark and active customer: customer_key, customer_id, bucket, cutoff, `month` and `customer`, which
    # is their row of `revenue`. Subscribers have amount, ending_step and is_churn, and shoppers `churned`.
    active: pd.DataFrame
    revenue: np.ndarray  # by customer and month, where negative indices are months as counted here
    is_whole: np.ndarray  # by month: whether its outcomes are certain

    @property
    def month_count(self) -> int:
        return self.revenue.shape[1]

    def landmarks(self, step_count: int) -> "Landmarks":
        """Where there are too many, each customer keeps every so-manyth, from a first of their own."""
        rows = self.active
        stride = int(np.ceil(len(rows) / MAX_LANDMARK_ROWS))
        rows = rows[(rows.month + (rows.bucket * 2**32).astype("int64")) % stride == 0].reset_index(drop=True)
        months = rows.month.to_numpy()[:, None] + np.arange(step_count)
        is_past = months < 0
        months = months.clip(max=-1)
        return Landmarks(rows, months + self.month_count, is_past & self.is_whole[months], self.month_count)


@dataclass(frozen=True)
class Landmarks:
    rows: pd.DataFrame
    months: np.ndarray  # by row and step, from 0 for the oldest
    is_seen: np.ndarray  # by row and step; the months so far of a window that is still open count too
    month_count: int

    def weights(self, counts: np.ndarray) -> np.ndarray:
        """A customer's month that follows several landmarks weighs 1 in all."""
        places = self.rows.customer.to_numpy()[:, None] * self.month_count + self.months
        return counts / np.bincount(places[counts], minlength=places.max() + 1)[places].clip(1)


def amount_problems(history: History) -> Iterator[str]:
    """An amount that is known only later would let the future into past cutoffs."""
    source, config = history.defining, history.defining.config
    if not (amount := source.amount):
        return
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


def read_past(accounts: Accounts, base_size: int, executor: Executor) -> Past:
    history, cutoff = accounts.history, accounts.cutoff
    churn, coverage = history.project.config.churn, history.coverage[history.defining.name]
    starts = [each for back in range(MAX_MONTHS, 0, -1) if (each := months_before(cutoff, back)) > coverage.first_day]
    share = min(1.0, MAX_CUSTOMER_MONTHS / (base_size * len(starts)))
    # A shopper who is active at the first landmark bought before it.
    earlier = math.ceil(churn.active_within.in_months) + 1 if accounts.rollup else 0
    read = [months_before(cutoff, back) for back in range(len(starts) + earlier, 0, -1)]
    paid = pd.concat(executor(partial(_read_shard, accounts, read, share), all_shards(history.shards)))
    paid["month"] -= month_number(cutoff, accounts.offset_days)

    active = _active_shoppers(accounts, paid, starts, earlier, executor) if accounts.rollup else paid
    active = active.sort_values(["bucket", "customer_key", "month"], ignore_index=True)
    (codes, keys), months = pd.factorize(active.customer_key), active.month.to_numpy()
    active = active.assign(customer=codes, cutoff=pd.to_datetime(starts).to_numpy()[months])
    revenue, payers = np.zeros((len(keys), len(read))), keys.get_indexer(paid.customer_key)
    revenue[payers[payers >= 0], paid.month[payers >= 0]] = paid.revenue[payers >= 0]

    ends = [*starts[1:], cutoff]
    if accounts.rollup:
        # While the feed was down, nobody seemed to buy.
        gaps = coverage.gaps(cutoff)
        is_whole = [not any(a < end and b >= start for a, b in gaps) for start, end in zip(starts, ends, strict=True)]
    else:
        # Exports often omit those who left long ago, which makes the first months look free of endings.
        first = months[active.ending_step <= 0].min(initial=-1)
        is_whole = [churn.grace.after(end) <= cutoff and month >= first for month, end in enumerate(ends, -len(ends))]
    return Past(active, revenue[:, earlier:], np.array(is_whole))


def _read_shard(accounts: Accounts, starts: list[date], share: float, shard: Shard) -> pd.DataFrame:
    with connect(accounts.history.project, keeps_order=False) as db:
        return fetch(db, *accounts.monthly(db, shard, starts, accounts.cutoff, share))


def _active_shoppers(
    accounts: Accounts, paid: pd.DataFrame, starts: list[date], reach: int, executor: Executor
) -> pd.DataFrame:
    """The definition of churn picks them from those with any event in the `reach` months before a landmark."""
    history, days = accounts.history, pd.to_datetime(starts)
    customers, ids = pd.factorize(paid.customer_id)
    is_near = np.zeros((len(ids), len(starts) + 2 * reach), bool)
    for gap in range(1, reach + 1):
        is_near[customers, paid.month + gap + len(starts) + reach] = True
    who, when = np.nonzero(is_near[:, reach:-reach])
    windows = [history.project.config.churn.window_at(each) for each in starts]
    cohorts = Cohorts.of(history, windows, accounts.cutoff, executor)
    rows = cohorts.rows_among(pd.DataFrame({"customer_id": ids[who], "cutoff": days[when]}))
    return rows.assign(month=days.get_indexer(rows.cutoff) - len(starts))


def cohort_retention(past: Past) -> pd.DataFrame:
    """Cohorts are months, quarters, half-years or years, by the month before a customer's first landmark."""
    rows = past.active[["customer", "month", "cutoff"]]
    first = rows.groupby("customer")[["month", "cutoff"]].min()
    # Those of the oldest landmark may have joined at any time before it.
    first = first[first.month > -past.month_count]
    joined = first.cutoff.to_numpy("datetime64[M]").astype(int) - 1
    width = next((each for each in (1, 3, 6) if len(np.unique(joined // each)) <= MAX_COHORTS), 12)
    first = first.assign(cohort=(joined // width * width).astype("datetime64[M]").astype("datetime64[s]"))
    cohorts = first.groupby("cohort").agg(sampled=("month", "size"), followed=("month", "max"))
    rows = rows.join(first[["cohort"]].assign(first_month=first.month), "customer", "inner")
    counts = rows.assign(age_months=rows.month - rows.first_month).groupby(["cohort", "age_months"]).size()
    # An age is shown once the whole cohort has reached it.
    ages = [(cohort, age) for cohort, month in cohorts.followed.items() for age in range(-month)]
    table = pd.DataFrame(ages, columns=["cohort", "age_months"]).assign(cohort_months=width)
    sizes = cohorts.sampled.reindex(table.cohort).to_numpy()
    return table.assign(sampled_count=sizes, active_share=np.array([counts.get(each, 0) for each in ages]) / sizes)
