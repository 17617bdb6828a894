"""From a model's log-odds to probabilities that can be multiplied by money."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# How far the slope and the level are expected to need moving. A few rows then move neither far.
SLOPE_SPREAD, LEVEL_SPREAD = 0.3, 0.5
LEAST_MONTHLY_SPREAD = 0.1
STANDS_OUT = 4  # a miss of this many spreads is half corrected


@dataclass
class Calibration:
    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, logits: np.ndarray, churned: np.ndarray) -> "Calibration":
        centre = logits.mean()

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            moved = logits + change[0] * (logits - centre) + change[1]
            errors, pull = expit(moved) - churned, change / np.square([SLOPE_SPREAD, LEVEL_SPREAD])
            total = (np.logaddexp(0, moved) - churned * moved).sum() + pull @ change / 2
            return total, np.array([(errors * (logits - centre)).sum(), errors.sum()]) + pull

        steeper, higher = minimize(loss, np.zeros(2), jac=True, bounds=[(-0.95, 4), (None, None)]).x
        return cls(float(1 + steeper), float(higher - steeper * centre))

    def shift(self, centre: float) -> float:
        return (self.slope - 1) * centre + self.intercept

    def damped(self, centre: float, monthly_spread: float, still_missed: float | None = None) -> "Calibration":
        """Churn rises and falls from month to month, and a few months' miss is mostly that. Each is corrected only as
        far as it stands out from the usual spread of monthly log-odds, and the level no further than
        what the refitted model, which has learnt from those months, has `still_missed`."""
        shift = self.shift(centre)
        if still_missed is not None:
            shift = float(np.median([0, shift, still_missed]))
        noise = STANDS_OUT * max(monthly_spread, LEAST_MONTHLY_SPREAD)
        steeper, higher = (miss**3 / (miss**2 + noise**2) for miss in (self.slope - 1, shift))
        return Calibration(1 + steeper, higher - steeper * centre)

    def unsampled(self, rates: tuple[float, float]) -> "Calibration":
        """For everyone, where the fitted rows kept stayers and churners at these rates."""
        return Calibration(self.slope, self.intercept + float(np.log(rates[0] / rates[1])))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return expit(self.slope * logits + self.intercept).clip(1e-9, 1 - 1e-9)
