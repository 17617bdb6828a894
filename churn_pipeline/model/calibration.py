"""From a model's log-odds to probabilities that can be multiplied by money.

This is Platt scaling with an intercept that moves with time. The slope is its posterior mode on held-out rows. The
intercept is forecast from those of past months by the time-series model in `level`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from churn_pipeline.model.level import Level, Outcomes, Prior

SLOPE_SD = 0.3  # of the slope's prior around 1, so that a few rows do not move it far

FLATTEST = 0.02  # a slope must keep the order
OWN_LEVEL_SD = 3.0  # so wide that it only keeps the intercept of a month with no churn finite

# One window lies ahead, so it matters more to see a jump quickly than to know how a drift fades.
NEXT_WINDOW = Prior(
    memories={240: 1},
    drifts={0.1: 3, 0.3: 3, 0.8: 2, 2: 0.5},
    seasons={0: 3, 1: 2, 3: 1, 8: 0.3},
    swings={0.3: 3, 1: 2, 3: 0.5, 8: 0.1},
    misfits={0.2: 2, 0.7: 2, 2: 1},
    jump_chance=0.015,
)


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
        outcomes = Outcomes(slope * past.logits, past.churned, groups)
        if len(months) == 1:
            return cls(slope, float(outcomes.shifts()[0]))
        level = Level.of_odds(outcomes, months - month, 1, NEXT_WINDOW, past.window_months)
        # Money follows the mean rate, which for rare churn lies above that of the mean log-odds. Past levels were
        # fitted to counts, so they already allow for as much doubt as remains about them.
        doubt = level.variance[0] - level.past_variances.mean()
        return cls(slope, float(level.mean[0] + doubt * (0.5 - past.churned.mean())))

    def unsampled(self, rates: tuple[float, float]) -> "Calibration":
        """For everyone, where the fitted rows kept stayers and churners at these rates."""
        return Calibration(self.slope, self.intercept + float(np.log(rates[0] / rates[1])))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return expit(self.slope * logits + self.intercept).clip(1e-9, 1 - 1e-9)


def fit_slope(held_out: Predictions, steepest: float = np.inf) -> float:
    """By Newton's method. Each month has its own intercept, so that swings between months do not pass for a slope.

    `steepest` binds in each month, or a month in which the model was too timid would excuse one in which it was too
    sure. Months differ only as far as noise cannot explain it (random effects, after DerSimonian and Laird).
    """
    logits, churned, span = held_out.logits, held_out.churned, held_out.window_months
    months, groups = np.unique(held_out.months, return_inverse=True)
    # Windows that overlap show one outcome several times.
    precision = len(months) * span / len(np.unique(months[:, None] + np.arange(span))) / SLOPE_SD**2
    slope = 1.0
    for _ in range(40):
        risk = expit(slope * logits + Outcomes(slope * logits, churned, groups).shifts(OWN_LEVEL_SD)[groups])
        weights = risk * (1 - risk) + 1e-12
        centred = logits - (np.bincount(groups, weights * logits) / np.bincount(groups, weights))[groups]
        scores = np.bincount(groups, (churned - risk) * centred)
        information = np.bincount(groups, weights * centred**2) + 1e-9
        step = (scores.sum() - precision * (slope - 1)) / (information.sum() + precision)
        before, slope = slope, float(np.clip(slope + step, max(FLATTEST, slope / 2), slope * 2))
        if abs(slope - before) < 1e-3:
            break
    shares = information / information.sum()
    scores -= shares * scores.sum()
    excess = (scores**2 / information).sum() - (len(months) - 1)
    between = max(0.0, excess / (information @ (1 - shares))) if len(months) > 1 else 0.0
    own = slope + between * scores / (1 + between * information)
    return float(np.clip(slope - shares @ (own - steepest).clip(0), FLATTEST, steepest))
