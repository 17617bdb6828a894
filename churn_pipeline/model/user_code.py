"""Users' own estimators and metrics, found by import path."""

import importlib.util
import pkgutil
import re
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from churn_pipeline.config import Estimator
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import digest
from churn_pipeline.model.learner import Encoder, HeldOut, slots
from churn_pipeline.project import Project
from churn_pipeline.sources.names import numbered, snake_case

imported_from: dict[str, str] = {}  # a digest of each of a project's own packages, as it was last run


def _imported(project: Project, path: str, key: str) -> Any:
    """Modules in the project's folder can be named too."""
    try:
        _refresh(project, package_of(path))
        return pkgutil.resolve_name(path)
    except Exception as fault:
        advice = " Only the notebook that defines it can use it. Move it to a module in the project's folder."
        is_in_notebook = package_of(path) == "__main__"
        raise ChurnError(f'{key} = "{path}" cannot be imported: {fault!r}.{advice * is_in_notebook}') from None


def package_of(path: str) -> str:
    return re.split(r"[.:]", path)[0]


def _files_of(project: Project, package: str) -> list[Path]:
    return sorted([*project.folder.glob(f"{package}.py"), *project.folder.glob(f"{package}/**/*.py")])


def _refresh(project: Project, package: str) -> None:
    """Python imports a module once, so a notebook would go on running it after an edit, or in another project."""
    files = _files_of(project, package)
    version = digest([(file, file.read_bytes()) for file in files])
    if not files or package == "__main__" or imported_from.get(package) == version:
        return
    for name in [name for name in sys.modules if package_of(name) == package]:
        del sys.modules[name]
    for file in files:
        Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)  # it is dated to the second
    sys.path.insert(0, str(project.folder))
    try:
        importlib.invalidate_caches()
        importlib.import_module(package)
        imported_from[package] = version
    finally:
        sys.path.append(sys.path.pop(0))  # for what it imports later, behind everything installed


def _paths_of(project: Project) -> list[str]:
    model = project.config.model
    return [
        *(each if isinstance(each, str) else each.path for each in model.estimators.values()),
        *model.metrics.values(),
    ]


def user_code_version(project: Project) -> str:
    """What a notebook defines has no file to compare, so it always counts as changed."""
    if any(package_of(path) == "__main__" for path in _paths_of(project)):
        return secrets.token_hex(8)
    named = [file for path in _paths_of(project) for file in _files_of(project, package_of(path))]
    return digest([file.read_bytes() for file in [*sorted(project.folder.glob("*.py")), *named]])


def user_metrics(project: Project) -> dict[str, Callable[[np.ndarray, np.ndarray], float]]:
    metrics = project.config.model.metrics
    return {name: _imported(project, path, f"model.metrics.{name}") for name, path in metrics.items()}


def user_estimators(project: Project) -> dict[str, Any]:
    from sklearn.base import clone  # slow to import

    estimators = {}
    for name, given in project.config.model.estimators.items():
        key, spec = f"model.estimators.{name}", Estimator(path=given) if isinstance(given, str) else given
        found = _imported(project, spec.path, key)
        try:
            estimator = found(**spec.params) if callable(found) else clone(found).set_params(**spec.params)
            seeds = [
                each
                for each, value in estimator.get_params().items()
                if each.endswith("random_state") and value is None
            ]
        except (TypeError, ValueError, AttributeError) as fault:
            raise ChurnError(
                f"{key} is not a scikit-learn estimator with those params: {fault}. A class of your own "
                "inherits from ClassifierMixin and BaseEstimator."
            ) from None
        if not hasattr(estimator, "predict_proba"):
            raise ChurnError(f"{key} has no predict_proba. Wrap it in CalibratedClassifierCV.")
        estimators[name] = estimator.set_params(**dict.fromkeys(seeds, 0))
    return estimators


@dataclass
class External:
    """Gives the estimator a DataFrame of scaled numbers and one-hot categories, with no blanks."""

    encoder: Encoder
    name: str
    estimator: Any
    references: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> "External":
        from sklearn.base import clone
        from sklearn.compose import make_column_transformer
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import OneHotEncoder, StandardScaler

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
