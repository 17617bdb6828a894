"""What a candidate model provides, and the matrix that it learns from."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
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


PERIOD_MONTHS = 3  # one month's pattern is mostly accident


@dataclass
class Timed:
    """A learner that is told how long ago each training row was, and predicts as for the latest period.

    It can then set one period's accidents apart, rather than blame them on whoever was a customer at the time.
    """

    learner: Learner  # of one more column than it is given

    def fit(
        self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None, months: np.ndarray | float = 0
    ) -> "Timed":
        tuning = held_out and HeldOut(_with_column(held_out.matrix, 0), held_out.churned)
        self.learner.fit(_with_column(matrix, (np.max(months) - months) // PERIOD_MONTHS), churned, tuning)
        return self

    def tuned(self, fits: "list[Timed]", growth: float) -> "Timed":
        return Timed(self.learner.tuned([fit.learner for fit in fits], growth))

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        return self.learner.logits(_with_column(matrix, 0))

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        return self.learner.contributions(_with_column(matrix, 0))[:, :-1]


def _with_column(matrix: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    wider = np.empty((len(matrix), matrix.shape[1] + 1), matrix.dtype, order="F")
    wider[:, :-1], wider[:, -1] = matrix, values
    return wider


MAX_CATEGORIES = 60
MIN_CATEGORY_ROWS = 10


@dataclass
class Encoder:
    names: list[str]
    categories: dict[str, list[str]]  # rare and unseen values share the code after the last

    @classmethod
    def fit(cls, table: pd.DataFrame) -> "Encoder":
        """Leaves out columns that never vary, and those that repeat an earlier one."""
        categories = {
            str(name): _common_values(table[name]) for name in table if not pd.api.types.is_numeric_dtype(table[name])
        }
        matrix = cls(list(table), categories).matrix(table)
        distinct: dict[bytes, str] = {}
        for name, column in zip(table, matrix.T, strict=True):
            if not (np.isnan(column).all() or (column == column[0]).all()):
                distinct.setdefault(column.tobytes(), str(name))
        return cls(list(table), categories).only(list(distinct.values()))

    def only(self, names: list[str]) -> "Encoder":
        return Encoder(names, {name: values for name, values in self.categories.items() if name in names})

    @property
    def category_counts(self) -> list[int]:
        """For each column, how many codes it has; 0 for a number."""
        return [len(self.categories[name]) + 1 if name in self.categories else 0 for name in self.names]

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        matrix = np.empty((len(table), len(self.names)), "float32", order="F")
        for position, name in enumerate(self.names):
            if name in self.categories:
                known = self.categories[name]
                places, spellings = pd.factorize(table[name])  # blanks get the place -1
                codes = pd.Index(known, dtype="str").get_indexer(spellings.astype("str").str.lower())
                matrix[:, position] = np.append(np.where(codes < 0, len(known), codes), np.nan)[places]
            else:
                values = table[name].to_numpy("float64", na_value=np.nan)
                matrix[:, position] = np.where(np.abs(values) < 1e38, values, np.nan)
        return matrix


def slots(codes: np.ndarray, count: int) -> np.ndarray:
    """Category codes as positions, with blanks at `count`."""
    return np.where(np.isnan(codes), count, codes).astype(int)


def _common_values(values: pd.Series) -> list[str]:
    counts = values.astype("str").str.lower().value_counts().sort_index()
    return sorted(counts[counts >= MIN_CATEGORY_ROWS].nlargest(MAX_CATEGORIES).index)
