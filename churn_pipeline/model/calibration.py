"""From a model's log-odds to probabilities that can be multiplied by money.

This is Platt scaling with an intercept that moves with time. The slope is its posterior mode on held-out rows. The
intercept is forecast from those of past months by a structural time-series model (Harvey, 1989): a random walk, plus
a season, plus each month's own swing, plus perhaps one lasting jump, all seen through sampling noise. Nobody knows
the sizes of these parts, so each combination on a grid is weighed by its marginal likelihood. A steady history then
averages many months, and one that jumped follows the latest.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, softmax

SLOPE_SD = 0.3  # of the slope's prior around 1, so that a few rows do not move it far

# Standard deviations in log-odds, each with its prior weight.
DRIFTS = {0.01: 3, 0.03: 3, 0.08: 2, 0.2: 0.5}  # of one month's step
SEASONS = {0.0: 3, 0.1: 2, 0.3: 1, 0.8: 0.3}
SWINGS = {0.03: 3, 0.1: 2, 0.3: 0.5, 0.8: 0.1}
MISFITS = {0.02: 2, 0.07: 2, 0.2: 1}  # the model's own error for one cutoff, which no other window shares
JUMP_SD, JUMP_CHANCE = 0.7, 0.015  # the chance is for one month
UNKNOWN_MEAN_SD = 10.0


@dataclass(frozen=True)
class Predictions:
    logits: np.ndarray
    churned: np.ndarray
    months: np.ndarray  # of each row's cutoff, counted from any origin
    window_months: int = 1

    def take(self, chosen: np.ndarray) -> "Predictions":
        return Predictions(self.logits[chosen], self.churned[chosen], self.months[chosen], self.window_months)


@dataclass
class Calibration:
    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, rows: Predictions, steepest: float = np.inf) -> "Calibration":
        """For the months of these rows themselves."""
        return cls.for_month(0, fit_slope(rows, steepest), Predictions(rows.logits, rows.churned, 0 * rows.months))

    @classmethod
    def for_month(cls, month: int, slope: float, past: Predictions) -> "Calibration":
        months, groups = np.unique(past.months, return_inverse=True)
        intercepts, variances = _intercepts(slope * past.logits, past.churned, groups)
        if len(months) == 1:
            return cls(slope, float(intercepts[0]))
        centre = np.average(intercepts, weights=1 / variances)
        mean, variance = _forecast(months - month, intercepts - centre, variances, past.window_months)
        # Money follows the mean rate, which for rare churn lies above that of the mean log-odds.
        return cls(slope, float(centre + mean + variance * (0.5 - past.churned.mean())))

    def unsampled(self, rates: tuple[float, float]) -> "Calibration":
        """For everyone, where the fitted rows kept stayers and churners at these rates."""
        return Calibration(self.slope, self.intercept + float(np.log(rates[0] / rates[1])))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return expit(self.slope * logits + self.intercept).clip(1e-9, 1 - 1e-9)


def fit_slope(held_out: Predictions, steepest: float = np.inf) -> float:
    """By Newton's method. Each month has its own intercept, so that swings between months do not pass for a slope."""
    logits, churned, span = held_out.logits, held_out.churned, held_out.window_months
    months, groups = np.unique(held_out.months, return_inverse=True)
    # Windows that overlap show one outcome several times.
    precision = len(months) * span / len(np.unique(months[:, None] + np.arange(span))) / SLOPE_SD**2
    slope = 1.0
    for _ in range(40):
        risk = expit(slope * logits + _intercepts(slope * logits, churned, groups)[0][groups])
        weights = risk * (1 - risk) + 1e-12
        centred = logits - (np.bincount(groups, weights * logits) / np.bincount(groups, weights))[groups]
        gradient = ((churned - risk) * centred).sum() - precision * (slope - 1)
        step = gradient / ((weights * centred**2).sum() + precision)
        before, slope = slope, float(np.clip(slope + step, max(0.02, slope / 2), min(slope * 2, steepest)))
        if abs(slope - before) < 1e-3:
            break
    return slope


def _intercepts(logits: np.ndarray, churned: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the shift in log-odds that matches its count of churners, and that shift's variance.

    Half a customer of each kind is added, as in the empirical logit, so that a month with no churn stays finite.
    """
    sizes = np.bincount(groups)
    wanted = (np.bincount(groups, churned) + 0.5) / (sizes + 1) * sizes
    shifts = np.zeros(len(sizes))
    for attempt in range(60):
        risk = expit(logits + shifts[groups])
        information = np.bincount(groups, risk * (1 - risk)) + 1e-9
        reach = 0.93**attempt  # shrinks, so that steps cannot swing for ever between two flat tails
        step = ((wanted - np.bincount(groups, risk)) / information).clip(-reach, reach)
        shifts += step
        if np.abs(step).max() < 1e-3:
            break
    return shifts, 1 / information


def _forecast(months: np.ndarray, values: np.ndarray, variances: np.ndarray, span: int) -> tuple[float, float]:
    """The mean and variance of the value for month 0. Each value averages the `span` months from its own."""
    starts = np.append(months, 0)
    calendar = np.arange(starts.min(), starts.max() + span)
    views = ((calendar >= starts[:, None]) & (calendar < starts[:, None] + span)) / span
    apart = np.abs(calendar - calendar[:, None])
    drift, season, swing = (
        views @ kernel @ views.T
        for kernel in (
            np.minimum.outer(calendar, calendar) - calendar[0],
            # Half of a season is smooth, and half belongs to single months such as December.
            (np.exp(-8 * np.sin(np.pi * apart / 12) ** 2) + (apart % 12 == 0)) / 2,
            apart == 0,
        )
    )
    grid = list(product(DRIFTS.items(), SEASONS.items(), SWINGS.items(), MISFITS.items()))
    sizes, priors = np.array(grid)[:, :, 0], np.array(grid)[:, :, 1].prod(axis=1)
    kernels = UNKNOWN_MEAN_SD**2 + np.tensordot(sizes**2, [drift, season, swing, np.eye(len(starts))], 1)
    # Windows that overlap share their noise, all but that of the customers who come and go.
    noise = (0.8 * span * swing[:-1, :-1] + 0.2 * np.eye(len(months))) * np.sqrt(np.outer(variances, variances))
    seen, links = kernels[:, :-1, :-1] + noise, kernels[:, -1, :-1]
    inverses = np.linalg.inv(seen)
    gains = np.einsum("gij,gj->gi", inverses, links)
    evidence = np.log(priors) - (inverses @ values @ values + np.linalg.slogdet(seen)[1]) / 2

    # A jump in any one month is a rank-one change (Sherman and Morrison). The first column stands for none.
    steps = JUMP_SD * views @ (calendar[:, None] >= calendar) * (calendar > calendar[0]) * (calendar <= months[-1])
    solved = inverses @ steps[:-1]
    precisions, fits = 1 + (steps[:-1] * solved).sum(axis=1), values @ solved
    unexplained = steps[-1] - gains @ steps[:-1]
    chances = np.where(steps[-1] > 0, JUMP_CHANCE, calendar == calendar[0]) + 1e-300
    weights = softmax(evidence[:, None] + np.log(chances) + (fits**2 / precisions - np.log(precisions)) / 2)
    means = (gains @ values)[:, None] + unexplained * fits / precisions
    spreads = (kernels[:, -1, -1] - (gains * links).sum(axis=1))[:, None] + unexplained**2 / precisions
    mean = (weights * means).sum()
    return float(mean), float((weights * (spreads + (means - mean) ** 2)).sum())
