"""The rows to train on, chosen before any of their features are computed."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.dates import Window, months_before
from churn_pipeline.history.cohort import Cohorts, active_base
from churn_pipeline.history.history import History
from churn_pipeline.spread import Spread, in_turn

TRAINING_MONTHS = 24


@dataclass(frozen=True)
class Sample:
    """Past a limit, stayers and churners are each kept at their own rate: rows whose `draw` is below it."""

    windows: list[Window]  # closed, newest first
    candidates: pd.DataFrame  # the kept rows, and more stayers
    counts: pd.DataFrame  # row_count by cutoff and churned, before sampling
    rates: tuple[float, float]  # of stayers, of churners

    @property
    def cutoffs(self) -> list[date]:
        return [window.cutoff for window in self.windows]

    def keeps(self, rows: pd.DataFrame) -> pd.Series:
        return rows.draw < np.where(rows.churned == 1, self.rates[1], self.rates[0])

    @property
    def rows(self) -> pd.DataFrame:
        return self.candidates[self.keeps(self.candidates)]

    def total(self, churned: int) -> int:
        return int(self.counts.row_count[self.counts.churned == churned].sum())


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
        lost_days = sum(
            max(0, (min(last, window.ends) - max(first, window.starts)).days) for first, last in outages
        )
        if window.closes <= cutoff and lost_days <= (window.ends - window.starts).days / 2:
            windows.append(window)
    return windows


def choose_rows(history: History, cutoff: date, spread: Spread = in_turn, spare: int = 1) -> Sample:
    """With `spare` above 1, the candidates hold every stayer whose draw would have kept a churner."""
    limit = history.project.config.model.max_training_rows
    windows = [] if history.is_labelled else closed_windows(history, cutoff)
    # A labelled table has no windows, and an open window yields no labelled rows.
    cohorts = (
        Cohorts.of(history, windows, cutoff, spread)
        if windows
        else active_base(history, cutoff, cutoff, spread)
    )
    rows, counts = cohorts.sample(limit * spare, spread)
    all_stayers = int(counts.row_count[counts.churned == 0].sum())

    # Exports often omit those who left long ago, which makes the first months look free of churn.
    first_churn = counts.cutoff[counts.churned == 1].min()
    if pd.notna(first_churn):
        counts = counts[counts.cutoff >= first_churn]
        windows = [window for window in windows if window.cutoff >= first_churn.date()]
    stayers, churners = (int(counts.row_count[counts.churned == label].sum()) for label in (0, 1))
    kept_churners = min(churners, max(limit / 2, limit - stayers))
    stayer_rate = min(1.0, (limit - kept_churners) / max(stayers, 1))
    churner_rate = kept_churners / churners if churners else 1.0
    rates = (
        stayer_rate,
        min(churner_rate, limit * spare / max(all_stayers, 1)) if spare > 1 else churner_rate,
    )
    rows = rows[rows.cutoff.isin(counts.cutoff)].sort_values(
        ["cutoff", "lot", "customer_id"], ignore_index=True
    )
    return Sample(windows, rows, counts, rates)
