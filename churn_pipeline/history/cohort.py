"""Who is active at each cutoff, whether they churned in its window, and which of those rows to train on."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.dates import Window, days_into_month, midnight, month_number, months_before
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.files import cached
from churn_pipeline.history.asof import versions_sql
from churn_pipeline.history.faults import churned_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.history.streams import Recipe, Rollup, counted_events, roll_up
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.quoting import literal, parquet

ALL_DATA = date(9000, 1, 1)


@dataclass(frozen=True)
class Cohorts:
    """The active bases of some windows, whose cutoffs all lie as many days into their months."""

    history: History
    windows: tuple[Window, ...]
    horizon: date  # labels use only what was known before this day
    activity: Rollup | None

    @classmethod
    def of(cls, history: History, windows: list[Window], horizon: date, executor: Executor = locally) -> "Cohorts":
        churn, activity = history.project.config.churn, None
        if churn.definition == "inactivity":
            stream = counted_events(history.defining, bool(churn.counts_when))
            recipe = Recipe(days_into_month(windows[0].cutoff), history.shards, keeps_ids=True)
            activity = roll_up(history.project, stream, list(stream.parts), recipe, executor)
        return cls(history, tuple(windows), horizon, activity)

    @property
    def has_versions(self) -> bool:
        return self.history.project.config.churn.definition == "subscription"

    @property
    def keyed_rows(self) -> str:
        return render("history/random_keys", has_seeds=self.has_versions)

    def all_rows(self, executor: Executor = locally) -> pd.DataFrame:
        """customer_key, customer_id, cutoff, churned, bucket and sample_key, for each active customer."""
        return self.gather(f"{self.keyed_rows} order by customer_key", None, executor)

    def sampled(self, rates: tuple[float, float], since: date, executor: Executor = locally) -> pd.DataFrame:
        """The labelled rows whose sample_key is below their label's rate, in an order that no shard affects."""
        sql = f"{self.keyed_rows} where sample_key < $1[churned + 1] and cutoff >= $2"
        rows = self.gather(sql, [list(rates), since], executor)
        return rows.sort_values(["cutoff", "bucket", "customer_id"], ignore_index=True)

    def counts(self, executor: Executor = locally) -> pd.DataFrame:
        """row_count by cutoff and label."""
        sql = "select cutoff, churned, count(*) as row_count from members join windows using (window_id)"
        counts = self.gather(f"{sql} where churned is not null group by all", None, executor)
        return counts.groupby(["cutoff", "churned"], as_index=False).sum()

    def gather(self, sql: str, values: object, executor: Executor) -> pd.DataFrame:
        frames = executor(partial(self.ask, sql, values), all_shards(self.history.shards))
        return pd.concat(frames, ignore_index=True)

    def ask(self, sql: str, values: object, shard: Shard) -> pd.DataFrame:
        with connect(self.history.project) as db:
            self.create_views(db, shard)
            return fetch(db, sql, values)

    def create_views(self, db: Connection, shard: Shard) -> None:
        """Creates `windows`, `everyone` and `members` (customer_key, window_id, churned)."""
        history = self.history
        windows = self.window_rows()
        db.register("given_windows", pa.Table.from_pylist(windows))
        db.execute("create temp table windows as from given_windows")
        if self.has_versions:
            everyone = versions_sql(history.project, history.defining, shard)
        elif self.activity:
            everyone = self.activity.sql(shard)
        else:
            keyed = "select hash(_customer) as customer_key, _customer as customer_id, _label"
            everyone = f"({keyed} from ({history.defining.sql}) where {shard.holds()})"
        db.execute(f"create temp view everyone as from {everyone}")

        def write(target: Path) -> None:
            db.execute("set session preserve_insertion_order = false")
            sql, values = self.members_query()
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet, dictionary_size_limit 100)", values)
            db.execute("set session preserve_insertion_order = true")

        fingerprints = [part.fingerprint for part in history.defining.parts]
        inputs = (history.project.config.churn, history.defining.config, fingerprints, windows, self.horizon, shard)
        members = cached(history.project.cache / "cohorts", inputs, ".parquet", write)
        db.execute(f"create temp view members as from {parquet([members])}")

    def members_query(self) -> tuple[str, dict[str, object]]:
        churn, offset = self.history.project.config.churn, days_into_month(self.windows[0].cutoff)
        if self.history.is_labelled:
            return (f"select distinct customer_key, 0 as window_id, {churned_sql(churn)} as churned from everyone", {})
        if self.activity:
            return render("history/inactivity_cohort"), {
                "offset_days": offset,
                "horizon_month": month_number(self.horizon, offset),
                "first_day": churn.active_within.before(min(each.cutoff for each in self.windows)),
                "last_day": max(each.ends for each in self.windows),
            }
        grace = {"grace_months": churn.grace.months, "grace_days": churn.grace.days}
        return render("history/subscription_cohort"), {"horizon": self.horizon, **grace}

    def window_rows(self) -> list[dict[str, object]]:
        churn, offset = self.history.project.config.churn, days_into_month(self.windows[0].cutoff)
        uses_all_data = self.horizon == ALL_DATA and not self.history.is_labelled
        closed_by = self.history.complete_until() if uses_all_data else self.horizon
        return [
            {
                "window_id": number,
                "active_from": midnight(churn.active_within.before(window.cutoff)),
                "cutoff": midnight(window.cutoff),
                "cutoff_month": month_number(window.cutoff, offset),
                "starts": midnight(window.starts),
                "ends": midnight(window.ends),
                "is_closed": window.closes <= closed_by,
            }
            for number, window in enumerate(self.windows)
        ]


def active_base(history: History, cutoff: date, horizon: date, executor: Executor = locally) -> Cohorts:
    return Cohorts.of(history, [history.project.config.churn.window_at(cutoff)], horizon, executor)


RECENT_MONTHS, UNTOUCHED_MONTHS, TRAINING_MONTHS = 12, 4, 24
ENOUGH_CHURNERS = 3000  # the older months are used only if the recent ones have fewer
STAYERS_PER_CHURNER, FEW_STAYERS = 6, 20_000  # more stayers than both of these add time, not accuracy


@dataclass(frozen=True)
class Sample:
    """Stayers and churners are each kept at their own rate: the rows whose `sample_key` is below it."""

    windows: list[Window]  # closed, newest first
    rows: pd.DataFrame
    counts: pd.DataFrame  # row_count by cutoff and churned, before sampling
    rates: tuple[float, float]  # of stayers, of churners
    cohorts: Cohorts

    @property
    def cutoffs(self) -> list[date]:
        return [window.cutoff for window in self.windows]

    def keeps(self, rows: pd.DataFrame) -> pd.Series:
        return rows.sample_key < np.where(rows.churned == 1, self.rates[1], self.rates[0])

    def at_one_rate(self, executor: Executor) -> pd.DataFrame:
        """Every row that would be kept under either label."""
        rate = max(self.rates)
        return self.cohorts.sampled((rate, rate), self.counts.cutoff.min(), executor)


def total(counts: pd.DataFrame, churned: int) -> int:
    return int(counts.row_count[counts.churned == churned].sum())


def closed_windows(history: History, cutoff: date) -> list[Window]:
    """The latest windows that closed by the cutoff and have a past, newest first."""
    churn, coverage = history.project.config.churn, history.coverage[history.defining.name]
    # While the defining feed was down, everyone seemed to have left.
    outages = coverage.gaps(cutoff) if churn.definition == "inactivity" else []
    windows: list[Window] = []
    for months in range(1, 12 * 100):
        window = churn.window_at(months_before(cutoff, months))
        if window.cutoff <= coverage.first_day or len(windows) == TRAINING_MONTHS:
            break
        lost_days = sum(max(0, (min(last, window.ends) - max(first, window.starts)).days) for first, last in outages)
        if window.closes <= cutoff and lost_days <= (window.ends - window.starts).days / 2:
            windows.append(window)
    return windows


def choose_rows(history: History, cutoff: date, executor: Executor = locally, first_contact: date = date.max) -> Sample:
    closed = [] if history.is_labelled else closed_windows(history, cutoff)
    # Once customers are contacted, a few months from before that show best what warning signs mean.
    untouched = [position for position, window in enumerate(closed) if window.ends <= first_contact]
    recent = max(RECENT_MONTHS, untouched[0] + UNTOUCHED_MONTHS if untouched else 0)
    for windows in (closed[:recent], closed):
        # A labelled table has no windows, and an open window yields no labelled rows.
        cohorts = Cohorts.of(history, windows or [history.project.config.churn.window_at(cutoff)], cutoff, executor)
        counts = cohorts.counts(executor)
        if total(counts, 1) >= ENOUGH_CHURNERS or windows == closed:
            break

    # Exports often omit those who left long ago, which makes the first months look free of churn.
    if total(counts, 1):
        counts = counts[counts.cutoff >= counts.cutoff[counts.churned == 1].min()]
        windows = [window for window in windows if window.cutoff >= counts.cutoff.min().date()]
    limit, stayers, churners = (history.project.config.model.max_training_rows, total(counts, 0), total(counts, 1))
    kept_churners = min(churners, max(limit / 2, limit - stayers))
    kept_stayers = min(stayers, limit - kept_churners, max(FEW_STAYERS, STAYERS_PER_CHURNER * churners))
    rates = (kept_stayers / stayers if stayers else 1.0, kept_churners / churners if churners else 1.0)
    rows = cohorts.sampled(rates, counts.cutoff.min() if len(counts) else cutoff, executor)
    return Sample(windows, rows, counts, rates, cohorts)
