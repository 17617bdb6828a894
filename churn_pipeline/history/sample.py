"""The rows to train on, chosen before any of their features are computed."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.dates import Window, months_before
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.history import History
from churn_pipeline.spread import Spread, locally

RECENT_MONTHS, UNTOUCHED_MONTHS, TRAINING_MONTHS = 12, 4, 24
ENOUGH_CHURNERS = 3000  # the older months are used only if the recent ones have fewer
STAYERS_PER_CHURNER, FEW_STAYERS = 6, 20_000  # more stayers than both of these add time, not accuracy


@dataclass(frozen=True)
class Sample:
    """Stayers and churners are each kept at their own rate: the rows whose `draw` is below it."""

    windows: list[Window]  # closed, newest first
    rows: pd.DataFrame
    counts: pd.DataFrame  # row_count by cutoff and churned, before sampling
    rates: tuple[float, float]  # of stayers, of churners
    cohorts: Cohorts

    @property
    def cutoffs(self) -> list[date]:
        return [window.cutoff for window in self.windows]

    def keeps(self, rows: pd.DataFrame) -> pd.Series:
        return rows.draw < np.where(rows.churned == 1, self.rates[1], self.rates[0])

    def at_one_rate(self, spread: Spread) -> pd.DataFrame:
        """Every row that would be kept under either label."""
        rate = max(self.rates)
        return self.cohorts.drawn((rate, rate), self.counts.cutoff.min(), spread)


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


def choose_rows(history: History, cutoff: date, spread: Spread = locally, first_contact: date = date.max) -> Sample:
    closed = [] if history.is_labelled else closed_windows(history, cutoff)
    # Once customers are contacted, a few months from before that show best what warning signs mean.
    untouched = [position for position, window in enumerate(closed) if window.ends <= first_contact]
    recent = max(RECENT_MONTHS, untouched[0] + UNTOUCHED_MONTHS if untouched else 0)
    for windows in (closed[:recent], closed):
        # A labelled table has no windows, and an open window yields no labelled rows.
        cohorts = Cohorts.of(history, windows or [history.project.config.churn.window_at(cutoff)], cutoff, spread)
        counts = cohorts.counts(spread)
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
    rows = cohorts.drawn(rates, counts.cutoff.min() if len(counts) else cutoff, spread)
    return Sample(windows, rows, counts, rates, cohorts)
