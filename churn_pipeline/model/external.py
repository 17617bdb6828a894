"""A user's own scikit-learn estimator as a candidate."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from churn_pipeline.errors import ChurnError
from churn_pipeline.model.encoding import Encoder, slots
from churn_pipeline.model.learner import HeldOut
from churn_pipeline.sources.names import numbered, snake_case


@dataclass
class External:
    """Gives the estimator a DataFrame of scaled numbers and one-hot categories, with no blanks."""

    encoder: Encoder
    name: str
    estimator: Any
    references: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> "External":
        is_category = np.array(self.encoder.category_counts) > 0
        numbers = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True), StandardScaler()
        )
        categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        prepare = make_column_transformer(
            (numbers, ~is_category), (categories, is_category), verbose_feature_names_out=False
        ).set_output(transform="pandas")
        try:
            self.estimator = make_pipeline(prepare, clone(self.estimator)).fit(self.frame(matrix), churned)
        except Exception as fault:
            raise ChurnError(f"model.estimators.{self.name} failed to fit: {fault!r}") from None
        self.references = matrix[np.linspace(0, len(matrix) - 1, 4).astype(int)]
        return self

    def frame(self, matrix: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(matrix, columns=self.encoder.names)
        taken = list(self.encoder.names)
        for name, known in self.encoder.categories.items():
            # Some libraries refuse punctuation in a column's name, and all refuse a name twice.
            columns = [f"{name}_{snake_case(each)}" for each in [*known, "other", "blank"]]
            taken = numbered([*taken, *columns], "{}_{}")
            values = np.array([column.removeprefix(f"{name}_") for column in taken[-len(columns) :]], object)
            frame[name] = values[slots(frame[name].to_numpy(), len(values) - 1)]
        return frame

    def tuned(self, fits: "list[External]", growth: float) -> "External":
        return self

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        try:
            risk = np.asarray(self.estimator.predict_proba(self.frame(matrix)), float)[:, 1]
        except Exception as fault:
            raise ChurnError(
                f"model.estimators.{self.name} must give two columns from predict_proba, but raised {fault!r}"
            ) from None
        return logit(risk.clip(1e-4, 1 - 1e-4))

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        """How much the log-odds fall when one value is swapped for that of a few other customers."""
        actual, effects = self.logits(matrix), np.empty(matrix.shape)
        for position in range(matrix.shape[1]):
            swapped = np.tile(matrix, (len(self.references), 1))
            swapped[:, position] = np.repeat(self.references[:, position], len(matrix))
            effects[:, position] = actual - self.logits(swapped).reshape(-1, len(matrix)).mean(axis=0)
        return effects
