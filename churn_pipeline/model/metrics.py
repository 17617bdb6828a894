"""How good a list of scores is. Rows have a training set's `cutoff`, `churned`, `weight` and `relative_risk`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

Metric = Callable[[pd.DataFrame, np.ndarray], float]


def months(rows: pd.DataFrame) -> list[np.ndarray]:
    cutoffs = rows.cutoff.to_numpy()
    return [np.flatnonzero(cutoffs == cutoff) for cutoff in np.sort(pd.unique(cutoffs))]


def _counts_above(churned: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stayers and the churners at or above each distinct score, from none to all."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    stayers, churners = (np.append(0, (weights * (churned == label))[order].cumsum()[ends]) for label in (0, 1))
    return stayers, churners


def _within_months(measure: Callable[[np.ndarray, np.ndarray], float]) -> Metric:
    """A list is ranked within one month, so several months are compared by place in their own ranking."""

    def metric(rows: pd.DataFrame, scores: np.ndarray) -> float:
        churned = rows.churned.to_numpy("int8")
        if not 0 < churned.sum() < len(churned):
            return np.nan
        places = np.asarray(scores, float) if rows.cutoff.nunique() == 1 else -depth(rows, scores)
        return float(measure(*_counts_above(churned, places, rows.weight.to_numpy())))

    return metric


# These equal scikit-learn's, whose checks of the input take longer than the sums.
auc = _within_months(lambda stayers, churners: np.trapezoid(churners / churners[-1], stayers / stayers[-1]))
average_precision = _within_months(
    lambda stayers, churners: (np.diff(churners) * churners[1:] / (stayers + churners)[1:]).sum() / churners[-1]
)


def mean(rows: pd.DataFrame, values: np.ndarray | pd.Series) -> float:
    return float(np.average(np.asarray(values), weights=rows.weight.to_numpy()))


def _as_treated(rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
    """Outcomes are as observed, so they are held against the risk given any contact that the customer had."""
    return (risk * rows.relative_risk.to_numpy()).clip(max=1)


def brier(rows: pd.DataFrame, risk: np.ndarray) -> float:
    return mean(rows, (_as_treated(rows, risk) - rows.churned.to_numpy()) ** 2)


def log_loss(rows: pd.DataFrame, risk: np.ndarray) -> float:
    risk = _as_treated(rows, risk)
    return mean(rows, -np.log(np.where(rows.churned.to_numpy() == 1, risk, 1 - risk).clip(1e-15)))


def depth(rows: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each row, the share of its month's customers that are ranked above it."""
    shares, weights = np.empty(len(rows)), rows.weight.to_numpy()
    for month in months(rows):
        order = month[np.argsort(-scores[month], kind="stable")]
        shares[order] = (weights[order].cumsum() - weights[order]) / weights[order].sum()
    return shares


def deciles(rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    weighted = pd.DataFrame(
        {"customers": 1.0, "churners": rows.churned.to_numpy(), "expected": _as_treated(rows, risk)}
    )
    table = weighted.mul(rows.weight.to_numpy(), axis=0).groupby((depth(rows, risk) * 10 + 1e-9).astype(int) + 1).sum()
    rate = table.churners / table.customers
    return pd.DataFrame(
        {
            "decile": table.index,
            "customer_count": table.customers,
            "churner_count": table.churners,
            "predicted_rate": table.expected / table.customers,
            "churn_rate": rate,
            "lift": rate / mean(rows, rows.churned),
            "cumulative_capture": table.churners.cumsum() / table.churners.sum(),
        }
    )


def top_decile_lift(rows: pd.DataFrame, scores: np.ndarray) -> float:
    top = rows[depth(rows, scores) < 0.1]
    return mean(top, top.churned) / mean(rows, rows.churned) if rows.churned.any() else np.nan


def calibration_error(table: pd.DataFrame) -> float:
    """`table` comes from `deciles`."""
    return float(np.average((table.predicted_rate - table.churn_rate).abs(), weights=table.customer_count))


def roc(rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    grid = np.linspace(0, 1, 51)
    counts = _counts_above(rows.churned.to_numpy(), -depth(rows, risk), rows.weight.to_numpy())
    false_rate, true_rate = (each / each[-1] for each in counts)
    return pd.DataFrame({"false_positive_rate": grid, "true_positive_rate": np.interp(grid, false_rate, true_rate)})


def beats_chance(rows: pd.DataFrame, risk: np.ndarray) -> bool:
    """One-sided at 95%, by the spread of the AUC of random scores. Each customer counts once."""
    stayers, churners = (max(1, rows.customer_key[rows.churned == label].nunique()) for label in (0, 1))
    return auc(rows, risk) - 0.5 > 1.645 * np.sqrt((stayers + churners + 1) / (12 * stayers * churners))
