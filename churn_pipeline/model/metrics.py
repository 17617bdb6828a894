"""How good a list of scores is. Rows have a training set's `cutoff`, `churned`, `weight` and `relative_risk`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn import metrics

Metric = Callable[[pd.DataFrame, np.ndarray], float]


def months(rows: pd.DataFrame) -> list[np.ndarray]:
    return list(rows.groupby("cutoff").indices.values())


def within_months(measure: Callable[..., float]) -> Metric:
    """A list is ranked within one month, so several months are compared by place in their own ranking."""

    def metric(rows: pd.DataFrame, scores: np.ndarray) -> float:
        churned = rows.churned.to_numpy("int8")
        if not 0 < churned.sum() < len(churned):
            return np.nan
        places = scores if rows.cutoff.nunique() == 1 else -depth(rows, scores)
        return float(measure(churned, places, sample_weight=rows.weight.to_numpy()))

    return metric


auc = within_months(metrics.roc_auc_score)
average_precision = within_months(metrics.average_precision_score)


def mean(rows: pd.DataFrame, values: np.ndarray | pd.Series) -> float:
    return float(np.average(values, weights=rows.weight))


def as_treated(rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
    """Outcomes are as observed, so they are held against the risk given any contact that the customer had."""
    return (risk * rows.relative_risk.to_numpy()).clip(max=1)


def brier(rows: pd.DataFrame, risk: np.ndarray) -> float:
    return float(
        metrics.brier_score_loss(rows.churned, as_treated(rows, risk), sample_weight=rows.weight, labels=[0, 1])
    )


def log_loss(rows: pd.DataFrame, risk: np.ndarray) -> float:
    return float(metrics.log_loss(rows.churned, as_treated(rows, risk), sample_weight=rows.weight, labels=[0, 1]))


def depth(rows: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each row, the share of its month's customers that are ranked above it."""
    shares, weights = np.empty(len(rows)), rows.weight.to_numpy()
    for month in months(rows):
        order = month[np.argsort(-scores[month], kind="stable")]
        shares[order] = (weights[order].cumsum() - weights[order]) / weights[order].sum()
    return shares


def deciles(rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    weighted = pd.DataFrame({"customers": 1.0, "churners": rows.churned.to_numpy(), "expected": as_treated(rows, risk)})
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
    false_rate, true_rate, _ = metrics.roc_curve(rows.churned, -depth(rows, risk), sample_weight=rows.weight)
    return pd.DataFrame({"false_positive_rate": grid, "true_positive_rate": np.interp(grid, false_rate, true_rate)})


def beats_chance(rows: pd.DataFrame, risk: np.ndarray) -> bool:
    """One-sided at 95%, by the spread of the AUC of random scores. Each customer counts once."""
    stayers, churners = (max(1, rows.customer_key[rows.churned == label].nunique()) for label in (0, 1))
    return auc(rows, risk) - 0.5 > 1.645 * np.sqrt((stayers + churners + 1) / (12 * stayers * churners))
