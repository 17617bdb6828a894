"""What customers paid, month by month.

Every earlier month's start is a landmark: a cutoff at which each active customer's features are known, and after which
each month up to today is an outcome. Months are counted from the run's cutoff, so -1 is the month just gone.
"""

import math
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pandas as pd

from churn_pipeline.dates import month_number, months_before
from churn_pipeline.engine import connect, fetch
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.parallel import Executor
from churn_pipeline.revenue.accounts import Accounts

MAX_MONTHS = 120
MAX_CUSTOMER_MONTHS = 400_000  # beyond this, customers are sampled
MAX_LANDMARK_ROWS = 30_000
MAX_COHORTS = 6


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

    @property
    def changing_share(self) -> float:
        """Of the months in which a customer paid, and paid again in the next, those after which the amount moved."""
        before, after = self.revenue[:, :-1], self.revenue[:, 1:]
        stayed = (before > 0) & (after > 0)
        return float((before != after)[stayed].sum() / max(stayed.sum(), 1))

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
