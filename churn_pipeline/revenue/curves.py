"""What a revenue model takes and gives."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from churn_pipeline.revenue.level import Level, Misses, logit_misses
from churn_pipeline.revenue.past import Landmarks
from churn_pipeline.revenue.regression import MONTH, Factor


@dataclass(frozen=True)
class Customers:
    accounts: dict[str, np.ndarray]  # the columns that `Accounts` gives
    matrix: np.ndarray  # some of the risk model's features
    risk: np.ndarray  # churn_probability, or NaN where there is none to agree with

    @classmethod
    def of(cls, accounts: pd.DataFrame, matrix: np.ndarray, risk: np.ndarray | float = np.nan) -> "Customers":
        columns = {str(name): values.to_numpy(float) for name, values in accounts.items()}
        return cls(columns, matrix, np.broadcast_to(risk, len(matrix)))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.accounts[name]

    def take(self, positions: np.ndarray | slice) -> "Customers":
        accounts = {name: values[positions] for name, values in self.accounts.items()}
        return Customers(accounts, self.matrix[positions], self.risk[positions])


@dataclass(frozen=True)
class Curves:
    """By customer and month of the horizon."""

    revenue: np.ndarray
    paying: np.ndarray  # the chance of bringing anything in
    variance: np.ndarray  # of the revenue, from the customer's own luck
    at_stake: np.ndarray  # the revenue if they stay through the window, less that if they do not
    staying: np.ndarray | None = None  # the chance of still being subscribed at the month's end
    parts: dict[str, np.ndarray] = field(default_factory=dict)  # amounts whose totals `surprises` needs


class RevenueModel(Protocol):
    def curves(self, customers: Customers) -> Curves: ...

    def surprises(self, totals: pd.DataFrame, count: int, random: np.random.Generator) -> np.ndarray:
        """By draw and month, the log of the factor by which all customers together may beat the forecast."""


def month_factors(landmarks: Landmarks) -> dict[str, Factor]:
    """They keep a fit from explaining good and bad times with features."""
    calendar = landmarks.months, landmarks.month_count
    return {f"{MONTH} drift": Factor.ordered(*calendar), f"{MONTH} swing": Factor.plain(*calendar)}


def odds_level(
    landmarks: Landmarks, logits: np.ndarray, happened: np.ndarray, weights: np.ndarray, steps: int
) -> Level:
    """What to add to the log-odds in the coming months, from what each past month needed."""
    seen = weights > 0
    months, groups = np.unique(landmarks.months[seen], return_inverse=True)
    _, misses, variances = logit_misses(logits[seen], happened[seen], weights[seen], groups)
    return Level.after(Misses(months - landmarks.month_count, misses, variances), steps)
