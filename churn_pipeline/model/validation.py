"""Validation: which rows are held out, and how candidates are judged on them.

One half of the held-out customers chooses the model, and the other half reports its figures.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from churn_pipeline.dates import Window
from churn_pipeline.errors import ChurnError
from churn_pipeline.model import metrics
from churn_pipeline.training import TrainingSet, slice_of

MAX_FOLD_ROWS = 30_000
ROLLING_FOLD_ROWS = 20_000  # fewer do, since windows overlap
MIN_OUTCOMES = 10
CUSTOMER_FOLDS = 5


@dataclass(frozen=True)
class Fold:
    training: np.ndarray  # row positions
    validation: np.ndarray
    is_rolling: bool = False


def customer_fold(buckets: np.ndarray) -> np.ndarray:
    return (buckets * CUSTOMER_FOLDS).astype(int)


def has_both(churned: np.ndarray, each: int = MIN_OUTCOMES) -> bool:
    return min(churned.sum(), len(churned) - churned.sum()) >= each


def thinned(positions: np.ndarray, most: int = MAX_FOLD_ROWS) -> np.ndarray:
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), most)).astype(int)]


def folds_of(table: TrainingSet) -> list[Fold]:
    return rolling_folds(table.rows, table.windows) or _customer_folds(table.rows)


def rolling_folds(rows: pd.DataFrame, windows: list[Window]) -> list[Fold]:
    """The latest cutoffs, each judged by a model of the windows that had closed by then.

    There are none if the history is too short. A longer one gives each a longer stretch.
    """
    cutoffs, churned = rows.cutoff.to_numpy("datetime64[D]"), rows.churned.to_numpy()
    wanted = 3 if len(rows) <= ROLLING_FOLD_ROWS else 2
    folds: list[Fold] = []
    stretch = []
    for window in windows:
        stretch.append(window.cutoff)
        validation = np.flatnonzero(np.isin(cutoffs, np.array(stretch, "datetime64[D]")))
        if len(stretch) < min(len(windows) // (2 * wanted), 4):
            continue
        closed = [earlier.cutoff for earlier in windows if earlier.closes <= window.cutoff]
        training = thinned(np.flatnonzero(np.isin(cutoffs, np.array(closed, "datetime64[D]"))), ROLLING_FOLD_ROWS)
        if len(folds) == wanted or len(closed) < 2 or not has_both(churned[training]):
            break
        if len(validation):
            folds.append(Fold(training, validation, is_rolling=True))
        stretch = []
    return folds if folds and has_both(churned[np.concatenate([fold.validation for fold in folds])]) else []


def _customer_folds(rows: pd.DataFrame) -> list[Fold]:
    numbers, churned = customer_fold(rows.bucket.to_numpy()), rows.churned.to_numpy()
    folds = [
        Fold(thinned(np.flatnonzero(numbers != number)), np.flatnonzero(numbers == number))
        for number in range(CUSTOMER_FOLDS if len(rows) <= MAX_FOLD_ROWS else 2)
    ]
    return [fold for fold in folds if len(fold.validation) and has_both(churned[fold.training], 1)]


NOISE_GROUPS = 8
NOISE_ERRORS = 2  # a lead of fewer standard errors is noise
TIED_LOG_LOSS = 0.001  # and so is a lead of less than this share


class Policy(Protocol):
    """The campaign's rules, on rows that have `cutoff`, `weight` and `value`."""

    def contacts(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray: ...

    def earnings(self, rows: pd.DataFrame) -> np.ndarray:
        """What contacting each row's customer would have earned, given whether they churned."""


@dataclass(frozen=True)
class Evaluator:
    policy: Policy | None
    customers_per_month: float
    own_metrics: dict[str, Callable[[np.ndarray, np.ndarray], float]]
    uniform_rate: float  # rows with a lower sample_key are a plain random sample, which needs no weights

    def at_full_size(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Limits on contacts and budget bite as they will on the real list."""
        weights, months = rows.weight.to_numpy(), pd.factorize(rows.cutoff.to_numpy())[0]
        return rows.assign(weight=weights * self.customers_per_month / np.bincount(months, weights)[months])

    def contacts(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        if self.policy:
            return self.policy.contacts(rows, risk)
        return metrics.depth(rows, risk * rows.value.fillna(1).to_numpy()) < 0.1

    def profit(self, rows: pd.DataFrame, contacted: np.ndarray) -> float:
        if not self.policy:
            return np.nan
        return float(np.sum((rows.weight.to_numpy() * self.policy.earnings(rows))[contacted]) / rows.cutoff.nunique())

    def own_metric(self, name: str, rows: pd.DataFrame, risk: np.ndarray) -> float:
        plain = ((rows.sample_key < self.uniform_rate) & (rows.relative_risk == 1)).to_numpy()
        churned = rows.churned.to_numpy(int)[plain]
        try:
            return float(self.own_metrics[name](churned, risk[plain])) if has_both(churned, 1) else np.nan
        except Exception as fault:
            raise ChurnError(f"model.metrics.{name} must take labels and probabilities, but said: {fault!r}") from None

    def merits(self, criterion: str, rows: pd.DataFrame, risks: dict[str, np.ndarray]) -> dict[str, float]:
        """Higher is better."""
        rows = self.at_full_size(rows) if criterion == "profit" else rows
        return {name: self._merit(criterion, rows, risk) for name, risk in risks.items()}

    def _merit(self, criterion: str, rows: pd.DataFrame, risk: np.ndarray) -> float:
        if criterion in self.own_metrics:
            # No name says for certain whether a metric is a loss, but its value for a perfect model does.
            perfect = 0.01 + 0.98 * rows.churned.to_numpy(float)
            is_loss = self.own_metric(criterion, rows, perfect) < self.own_metric(criterion, rows, 1 - perfect)
            return self.own_metric(criterion, rows, risk) * (-1 if is_loss else 1)
        if criterion == "profit":
            return self.profit(rows, self.contacts(rows, risk))
        if criterion == "log_loss":
            return -metrics.log_loss(rows, risk)
        return {"auc": metrics.auc, "lift": metrics.top_decile_lift}[criterion](rows, risk)

    def choose(self, criterion: str, rows: pd.DataFrame, risks: dict[str, np.ndarray]) -> str:
        """Of those that the leader does not clearly beat, the one with the truest probabilities wins. The first
        of `risks` is the default, which stays unless that one is better by a standard error (the one-SE rule)."""
        rows = rows.select_dtypes(exclude=["str", "object"])  # ids and arms would only be copied again and again
        groups = list(rows.groupby(slice_of(rows.bucket.to_numpy(), 2 * NOISE_GROUPS)).indices.values())
        pieces = [rows.iloc[group] for group in groups]

        def contenders(measure: str, names: list[str], errors: float, tie: float = 0) -> dict[str, float]:
            merits = pd.Series(self.merits(measure, rows, {name: risks[name] for name in names})).fillna(-np.inf)
            leader = merits.idxmax()
            by_group = pd.DataFrame(
                self.merits(measure, own, {name: risks[name][group] for name in names})
                for own, group in zip(pieces, groups, strict=True)
            )
            noise = errors * by_group.sub(by_group[leader], axis=0).sem().clip(tie / errors * abs(merits[leader]))
            return {str(name): merit for name, merit in merits.items() if not merit + noise[name] < merits[leader]}

        default, names = next(iter(risks)), list(risks)
        if criterion != "log_loss":
            names = list(contenders(criterion, names, NOISE_ERRORS))
        truest = contenders("log_loss", names, 1, TIED_LOG_LOSS)
        return default if default in truest else max(truest, key=truest.__getitem__)

    def figures(
        self, rows: pd.DataFrame, scores: np.ndarray, contacted: np.ndarray, is_risk: bool
    ) -> dict[str, object]:
        """A row of the leaderboard. Counts and money are per month, for a base of today's size."""
        churned = rows.churned.to_numpy(bool)

        def count(chosen: np.ndarray) -> float:
            return float(rows.weight[chosen].sum() / rows.cutoff.nunique())

        figures: dict[str, object] = {
            "auc": metrics.auc(rows, scores),
            "average_precision": metrics.average_precision(rows, scores),
            "top_decile_lift": metrics.top_decile_lift(rows, scores),
            "profit": self.profit(rows, contacted),
            "contacted_churners": count(contacted & churned),
            "contacted_stayers": count(contacted & ~churned),
            "missed_churners": count(~contacted & churned),
            "other_stayers": count(~contacted & ~churned),
            "accuracy": metrics.mean(rows, (scores >= 0.5 if is_risk else contacted) == churned),
            "accuracy_if_nobody_churns": metrics.mean(rows, ~churned),
        }
        if self.policy:
            figures["gain_on_churners"] = self.profit(rows, contacted & churned)
            figures["loss_on_stayers"] = -self.profit(rows, contacted & ~churned)
            figures["value_missed"] = (rows.weight * rows.value)[~contacted & churned].sum() / rows.cutoff.nunique()
        if is_risk:
            figures["brier"] = metrics.brier(rows, scores)
            figures["log_loss"] = metrics.log_loss(rows, scores)
            figures["calibration_error"] = metrics.calibration_error(metrics.deciles(rows, scores))
            figures["own_metrics"] = pd.Series(
                {name: self.own_metric(name, rows, scores) for name in self.own_metrics}
            ).to_json()
        return figures
