"""What a candidate model provides."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class HeldOut:
    """Rows that a learner may tune itself on."""

    matrix: np.ndarray
    churned: np.ndarray

    def loss(self, logits: np.ndarray) -> float:
        """Log loss after moving to these rows' churn rate: a month's level is for calibration to set."""
        for _ in range(3):
            risk = expit(logits)
            logits = logits + np.clip((self.churned - risk).sum() / (risk * (1 - risk)).sum(), -2, 2)
        return float(np.mean(np.logaddexp(0, logits) - self.churned * logits))


class Learner(Protocol):
    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> Self: ...

    def tuned(self, fits: list[Any], growth: float) -> Self:
        """An unfitted learner with the settings that these fits found, for `growth` times their rows."""

    def logits(self, matrix: np.ndarray) -> np.ndarray: ...

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        """For each row and column, what it adds to the log-odds over an average customer."""
