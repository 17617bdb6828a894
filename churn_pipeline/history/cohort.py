"""Who is active at each cutoff, whether they churned in its window, and which of those rows to train on."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.dates import Window, days_into_month, midnight, month_number
from churn_pipeline.engine import CACHED_PARQUET, Connection, connect, fetch, render
from churn_pipeline.files import cached
from churn_pipeline.history.definition import Dated, Definition, definition_of
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.quoting import literal, parquet

ALL_DATA = date(9000, 1, 1)
RECENT_MONTHS, UNTOUCHED_MONTHS = 12, 4
ENOUGH_CHURNERS = 3000  # with fewer, twice as many recent months are used
OLDER_STEP = 6  # months between older cutoffs, so that every other one lies in the season to be scored
STAYERS_PER_CHURNER, FEW_STAYERS = 6, 20_000  # more stayers than both of these add time, not accuracy


@dataclass(frozen=True)
class Cohorts:
    """The active bases of some windows, whose cutoffs all lie as many days into their months."""

    definition: Definition
    windows: tuple[Window, ...]
    horizon: date  # labels use only what was known before this day

    @classmethod
    def of(cls, history: History, windows: list[Window], horizon: date, executor: Executor = locally) -> "Cohorts":
        return cls(definition_of(history, windows[0].cutoff, executor), tuple(windows), horizon)

    @property
    def history(self) -> History:
        return self.definition.history

    def rows(self, condition: str = "true", shard: Shard | None = None) -> pd.DataFrame:
        """customer_key, customer_id, cutoff, churned, bucket and sample_key, for each active customer."""
        sql = f"{_keyed_rows(condition)} order by customer_key"
        return self._ask(sql, None, shard) if shard else self._gather(sql, None, locally)

    def sampled(self, rates: tuple[float, float], since: date, executor: Executor = locally) -> pd.DataFrame:
        """The labelled rows whose sample_key is below their label's rate, in an order that no shard affects."""
        sql = _keyed_rows("sample_key < case churned when 0 then $1 when 1 then $2 end and cutoff >= $3")
        rows = pa.table(self._gather(sql, [*rates, since], executor))  # Arrow sorts by text only where the rest ties
        return rows.sort_by([(key, "ascending") for key in ("cutoff", "bucket", "customer_id")]).to_pandas()

    def counts(self, executor: Executor = locally, condition: str = "churned is not null") -> pd.DataFrame:
        """row_count by cutoff and label."""
        sql = "select cutoff, churned, count(*) as row_count from members join windows using (window_id)"
        counts = self._gather(f"{sql} where {condition} group by all", None, executor)
        return counts.groupby(["cutoff", "churned"], as_index=False, dropna=False).sum()

    def rows_among(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """As `rows`, for these pairs of customer_id and cutoff alone."""
        sql, values = self.definition.members(self.windows, self.horizon)
        with connect(self.history.project) as db:
            self._create_inputs(db, Shard(), pairs[["customer_id", "cutoff"]])
            wanted = "select hash(customer_id) as customer_key, window_id from given join windows using (cutoff)"
            db.execute(
                f"create temp table members as from ({sql}) semi join ({wanted}) using (customer_key, window_id)",
                values,
            )
            return fetch(db, f"{_keyed_rows()} order by cutoff, bucket, customer_id")

    def event_days(self, rows: pd.DataFrame) -> np.ndarray:
        """For each labelled row, the days from its cutoff to the event that decided it, or NaN."""
        assert isinstance(self.definition, Dated)
        given = rows[["customer_key", "customer_id", "cutoff", "churned"]].assign(position=range(len(rows)))
        with connect(self.history.project) as db:
            self._create_inputs(db, Shard(), given)
            events = fetch(db, *self.definition.event_days(self.windows, self.horizon))
        moments = events.set_index("position").event_at.reindex(range(len(rows))).to_numpy()
        return np.floor((moments - rows.cutoff.to_numpy()) / np.timedelta64(1, "D"))

    def create_views(self, db: Connection, shard: Shard) -> None:
        """Creates `windows`, `everyone` and `members` (customer_key, seed, window_id, churned)."""
        history = self.history
        self._create_inputs(db, shard)

        def write(target: Path) -> None:
            db.execute("set session preserve_insertion_order = false")
            sql, values = self.definition.members(self.windows, self.horizon)
            db.execute(f"copy ({sql}) to {literal(target)} ({CACHED_PARQUET})", values)
            db.execute("set session preserve_insertion_order = true")

        fingerprints = [part.fingerprint for part in history.defining.parts]
        terms = (history.project.config.churn, history.defining.config, self._window_rows(), self.horizon)
        members = cached(history.project.cache / "cohorts", (terms, fingerprints, shard), ".parquet", write)
        db.execute(f"create temp view members as from {parquet([members])}")

    def _gather(self, sql: str, values: object, executor: Executor) -> pd.DataFrame:
        frames = executor(partial(self._ask, sql, values), all_shards(self.history.shards))
        return pd.concat(frames, ignore_index=True)

    def _ask(self, sql: str, values: object, shard: Shard) -> pd.DataFrame:
        with connect(self.history.project) as db:
            self.create_views(db, shard)
            return fetch(db, sql, values)

    def _create_inputs(self, db: Connection, shard: Shard, given: pd.DataFrame | None = None) -> None:
        db.register("given_windows", pa.Table.from_pylist(self._window_rows()))
        db.execute("create temp table windows as from given_windows")
        everyone = self.definition.everyone(shard)
        if given is not None:
            db.register("given", pa.Table.from_pandas(given, preserve_index=False))
            everyone += " where customer_key in (select hash(customer_id) from given)"
        db.execute(f"create temp view everyone as from {everyone}")

    def _window_rows(self) -> list[dict[str, object]]:
        churn, offset = self.definition.churn, days_into_month(self.windows[0].cutoff)
        is_latest = self.horizon == ALL_DATA and churn.is_dated
        closed_by = self.history.complete_until() if is_latest else self.definition.seen_until(self.horizon)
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


def _keyed_rows(condition: str = "true") -> str:
    return render("history/random_keys", condition=condition)


def active_base(history: History, cutoff: date, horizon: date, executor: Executor = locally) -> Cohorts:
    return Cohorts.of(history, [history.project.config.churn.window_at(cutoff)], horizon, executor)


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


def total(counts: pd.DataFrame, churned: int) -> int:
    return int(counts.row_count[counts.churned == churned].sum())


def closed_windows(history: History, cutoff: date) -> list[Window]:
    return definition_of(history, cutoff).closed_windows(cutoff)


def _spread(closed: list[Window], cutoff: date, recent: int) -> list[Window]:
    """The latest windows, which overlap and share one year's accidents, and some from each year before them."""
    offset = days_into_month(cutoff)
    ages = [month_number(cutoff, offset) - month_number(window.cutoff, offset) for window in closed]
    return [window for place, window in enumerate(closed) if place < recent or ages[place] % OLDER_STEP == 0]


def choose_rows(history: History, cutoff: date, executor: Executor = locally, first_contact: date = date.max) -> Sample:
    definition = definition_of(history, cutoff, executor)
    closed = definition.closed_windows(cutoff)
    # Once customers are contacted, a few months from before that show best what warning signs mean.
    untouched = [position for position, window in enumerate(closed) if window.ends <= first_contact]
    recent = max(RECENT_MONTHS, untouched[0] + UNTOUCHED_MONTHS if untouched else 0)
    choices = [_spread(closed, cutoff, min(count, 2 * RECENT_MONTHS)) for count in (recent, 2 * recent)]
    for windows in choices:
        # A labelled table has no windows, and an open window yields no labelled rows.
        cohorts = Cohorts(definition, tuple(windows or [definition.churn.window_at(cutoff)]), cutoff)
        counts = cohorts.counts(executor)
        if total(counts, 1) >= ENOUGH_CHURNERS or windows == choices[-1]:
            break
    # Exports often omit those who left long ago, which makes the first months look free of churn.
    if total(counts, 1):
        counts = counts[counts.cutoff >= counts.cutoff[counts.churned == 1].min()]
        windows = [window for window in windows if window.cutoff >= counts.cutoff.min().date()]
    limit, stayers, churners = history.project.config.model.max_training_rows, total(counts, 0), total(counts, 1)
    kept_churners = min(churners, max(limit / 2, limit - stayers))
    kept_stayers = min(stayers, limit - kept_churners, max(FEW_STAYERS, STAYERS_PER_CHURNER * churners))
    rates = (kept_stayers / stayers if stayers else 1.0, kept_churners / churners if churners else 1.0)
    rows = cohorts.sampled(rates, counts.cutoff.min() if len(counts) else cutoff, executor)
    return Sample(windows, rows, counts, rates, cohorts)
