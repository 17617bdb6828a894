"""Which rows train, and which validate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.dates import Window

MAX_FOLD_ROWS = 30_000
MIN_OUTCOMES = 10
CUSTOMER_FOLDS = 5


@dataclass(frozen=True)
class Fold:
    training: np.ndarray  # row positions
    validation: np.ndarray


def customer_fold(lots: np.ndarray) -> np.ndarray:
    return (lots * CUSTOMER_FOLDS).astype(int)


def slice_of(lots: np.ndarray, count: int) -> np.ndarray:
    """Splits customers into `count` groups, independently of their fold."""
    return ((lots * CUSTOMER_FOLDS * 1000) % 1 * count).astype(int)


def has_both(churned: np.ndarray, each: int = MIN_OUTCOMES) -> bool:
    return min(churned.sum(), len(churned) - churned.sum()) >= each


def thinned(positions: np.ndarray) -> np.ndarray:
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), MAX_FOLD_ROWS)).astype(int)]


def rolling_folds(rows: pd.DataFrame, windows: list[Window]) -> list[Fold]:
    """The latest cutoffs, each judged by a model of the windows that had closed by then.

    There are none if the history is too short. A longer one gives each a longer stretch.
    """
    cutoffs, churned = rows.cutoff.to_numpy("datetime64[D]"), rows.churned.to_numpy()
    wanted = 3 if len(rows) <= 3 * MAX_FOLD_ROWS else 2
    folds: list[Fold] = []
    stretch = []
    for window in windows:
        stretch.append(window.cutoff)
        validation = np.flatnonzero(np.isin(cutoffs, np.array(stretch, "datetime64[D]")))
        if len(stretch) < len(windows) // 6:
            continue
        closed = [earlier.cutoff for earlier in windows if earlier.closes <= window.cutoff]
        training = thinned(np.flatnonzero(np.isin(cutoffs, np.array(closed, "datetime64[D]"))))
        if len(folds) == wanted or len(closed) < 2 or not has_both(churned[training]):
            break
        if len(validation):
            folds.append(Fold(training, validation))
        stretch = []
    return folds if folds and has_both(churned[np.concatenate([fold.validation for fold in folds])]) else []


def customer_folds(rows: pd.DataFrame) -> list[Fold]:
    numbers, churned = customer_fold(rows.lot.to_numpy()), rows.churned.to_numpy()
    folds = [
        Fold(thinned(np.flatnonzero(numbers != number)), np.flatnonzero(numbers == number))
        for number in range(CUSTOMER_FOLDS if len(rows) <= MAX_FOLD_ROWS else 2)
    ]
    return [fold for fold in folds if len(fold.validation) and has_both(churned[fold.training], 1)]
