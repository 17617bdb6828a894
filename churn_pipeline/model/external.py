"""Users' own scikit-learn estimators and metrics, named by import path."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from churn_pipeline.config import Estimator
from churn_pipeline.errors import ChurnError
from churn_pipeline.model.learner import HeldOut
from churn_pipeline.project import Project


def imported(project: Project, path: str, key: str) -> Any:
    """Modules in the project's folder can be named too."""
    if str(project.folder) not in sys.path:
        sys.path.append(str(project.folder))
    try:
        return pkgutil.resolve_name(path)
    except Exception as fault:
        raise ChurnError(f'{key} = "{path}" cannot be imported: {fault!r}') from None


def user_metrics(project: Project) -> dict[str, Callable[[np.ndarray, np.ndarray], float]]:
    metrics = project.config.model.metrics
    return {name: imported(project, path, f"model.metrics.{name}") for name, path in metrics.items()}


def user_estimators(project: Project) -> dict[str, Any]:
    estimators = {}
    for name, given in project.config.model.estimators.items():
        key, spec = f"model.estimators.{name}", Estimator(path=given) if isinstance(given, str) else given
        found = imported(project, spec.path, key)
        try:
            estimator = found(**spec.params) if callable(found) else clone(found).set_params(**spec.params)
            seeds = [
                each
                for each, value in estimator.get_params().items()
                if each.endswith("random_state") and value is None
            ]
        except (TypeError, ValueError, AttributeError) as fault:
            raise ChurnError(f"{key} is not a scikit-learn estimator with those params: {fault}") from None
        if not hasattr(estimator, "predict_proba"):
            raise ChurnError(f"{key} has no predict_proba. Wrap it in CalibratedClassifierCV.")
        estimators[name] = estimator.set_params(**dict.fromkeys(seeds, 0))
    return estimators


@dataclass
class External:
    """Gives the estimator scaled numbers and one-hot categories, with no blanks."""

    category_counts: list[int]
    name: str
    estimator: Any
    references: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> "External":
        is_category = np.array(self.category_counts) > 0
        numbers = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True), StandardScaler()
        )
        categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        prepare = make_column_transformer((numbers, ~is_category), (categories, is_category))
        try:
            self.estimator = make_pipeline(prepare, clone(self.estimator)).fit(matrix, churned)
        except Exception as fault:
            raise ChurnError(f"model.estimators.{self.name} failed to fit: {fault!r}") from None
        self.references = matrix[np.linspace(0, len(matrix) - 1, 4).astype(int)]
        return self

    def tuned(self, fits: "list[External]", category_counts: list[int], growth: float) -> "External":
        return replace(self, category_counts=category_counts)

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        return logit(self.estimator.predict_proba(matrix)[:, 1].astype(float).clip(1e-4, 1 - 1e-4))

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        """How much the log-odds fall when one value is swapped for that of a few other customers."""
        actual, effects = self.logits(matrix), np.empty(matrix.shape)
        for position in range(matrix.shape[1]):
            swapped = np.tile(matrix, (len(self.references), 1))
            swapped[:, position] = np.repeat(self.references[:, position], len(matrix))
            effects[:, position] = actual - self.logits(swapped).reshape(-1, len(matrix)).mean(axis=0)
        return effects
