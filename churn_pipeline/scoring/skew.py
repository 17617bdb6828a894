"""Training-serving skew: the model finds today's customers far riskier, or safer, than those of any past month.

A value that the export overwrites, or fills in later, shows past cutoffs their future. It cannot do so for today's,
so validation looks excellent and only the forecast gives it away.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.model import Model
from churn_pipeline.model.validation import thinned
from churn_pipeline.training import TrainingSet

FAR = 1.5  # times the highest month's mean risk, or the lowest over this
NOISE_ERRORS = 3  # of a count of leavers, since a few notices can move a small base that far
COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class Skew:
    rate: float  # the base's mean risk
    lowest: float  # of the same model's, for the customers of each training cutoff
    highest: float
    cause: Feature

    @property
    def may_be_leak(self) -> bool:
        """Counts of events and times since a start cannot be rewritten, but a column can, even in a dated table."""
        return bool(self.cause.column) or self.cause.shows_future

    def __str__(self) -> str:
        return (
            f"The forecast is that {self.rate:.1%} leave, where the same model gives {self.lowest:.1%} to "
            f"{self.highest:.1%} for past months. The main cause is `{self.cause.name}` ({self.cause.label})."
        )

    def refusal(self) -> str:
        remedy = (
            f"List `{self.cause.column.name}` under `ignore`"
            if self.cause.column
            else "Let `end` be the real end, and `end_known_at` the day on which each one became known"
        )
        return (
            f"{self} That happens when the export overwrites a value, or fills it in later, so that past months "
            f"seemed to know their future. {remedy}, in [sources.{self.cause.source}]. If today's customers "
            "really differ, pass --accept-changes."
        )


def find_skew(
    model: Model, features: dict[str, Feature], training: TrainingSet, base: pd.DataFrame, risks: np.ndarray
) -> Skew | None:
    """`base` holds the features of some of the customers whose `risks` these are."""
    if not training.windows:
        return None
    past = training.take(thinned(np.arange(len(training.rows)), COMPARED_ROWS))
    weights, past_risks = past.rows.weight, model.risk(past.features, past.rows.bucket.to_numpy())
    by_month = (weights * past_risks).groupby(past.rows.cutoff).sum() / weights.groupby(past.rows.cutoff).sum()
    rate = float(risks.mean())
    nearest = float(np.clip(rate, by_month.min(), by_month.max()))
    if 1 / FAR < rate / nearest < FAR or abs(rate - nearest) < NOISE_ERRORS * np.sqrt(nearest / len(risks)):
        return None
    moved = _risk_added(model, base).mean(axis=0) - np.average(_risk_added(model, past.features), 0, weights)
    cause = model.encoder.names[np.argmax(moved * np.sign(rate - nearest))]
    return Skew(rate, by_month.min(), by_month.max(), features[cause])


def _risk_added(model: Model, table: pd.DataFrame) -> np.ndarray:
    """By row and feature. In log-odds, a feature that decides a few customers' fate would hardly show."""
    buckets = np.zeros(len(table))  # only a labelled table has a model for each fold
    risk = model.risk(table, buckets)[:, None]
    return risk - expit(logit(risk) - model.contributions(table, buckets))
