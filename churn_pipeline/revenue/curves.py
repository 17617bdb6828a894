"""What a revenue model takes and gives."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from churn_pipeline.model.level import Level, Outcomes, Prior
from churn_pipeline.revenue.past import Landmarks
from churn_pipeline.revenue.regression import MONTH, Factor

# Many months lie ahead, so it matters whether a drift lasts. A jump passes for a fast drift, which widens the interval.
COMING_MONTHS = Prior(
    memories={6: 1, 24: 1, 240: 1},
    drifts={0.1: 3, 0.2: 3, 0.4: 3, 0.8: 2, 1.6: 1, 3.2: 0.5},
    seasons={0: 3, 0.5: 2, 1.2: 2, 3: 1, 7: 0.3},
    swings={0.1: 3, 0.5: 3, 1.2: 2, 3: 0.5, 7: 0.1},
)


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
    parts: dict[str, np.ndarray] = field(default_factory=dict)  # amounts whose totals `errors` needs


class RevenueModel(Protocol):
    def curves(self, customers: Customers) -> Curves: ...

    def errors(self, totals: pd.DataFrame, count: int, random: np.random.Generator) -> np.ndarray:
        """By draw and month, the log of the factor by which all customers together may beat the forecast."""


def month_factors(landmarks: Landmarks) -> dict[str, Factor]:
    """They keep a fit from explaining good and bad times with features."""
    calendar = landmarks.months, landmarks.month_count
    return {f"{MONTH} drift": Factor.ordered(*calendar), f"{MONTH} swing": Factor.plain(*calendar)}


def odds_level(
    landmarks: Landmarks, logits: np.ndarray, happened: np.ndarray, weights: np.ndarray, steps: int, prior: Prior
) -> Level:
    """What to add to the log-odds in the coming months, from what each past month needed."""
    seen = weights > 0
    months, groups = np.unique(landmarks.months[seen], return_inverse=True)
    outcomes = Outcomes(logits[seen], happened[seen], groups, weights[seen])
    return Level.of_odds(outcomes, months - landmarks.month_count, steps, prior)
