"""Users' own estimators and metrics, found by import path."""

import importlib.util
import pkgutil
import re
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from churn_pipeline.config import Estimator
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import digest
from churn_pipeline.project import Project

imported_from: dict[str, bytes] = {}  # the text of each of a project's modules, as it was last run


def imported(project: Project, path: str, key: str) -> Any:
    """Modules in the project's folder can be named too."""
    if str(project.folder) not in sys.path:
        sys.path.append(str(project.folder))
    try:
        refresh(project, path)
        return pkgutil.resolve_name(path)
    except Exception as fault:
        advice = " Only the notebook that defines it can use it. Move it to a module in the project's folder."
        is_in_notebook = package_of(path) == "__main__"
        raise ChurnError(f'{key} = "{path}" cannot be imported: {fault!r}.{advice * is_in_notebook}') from None


def package_of(path: str) -> str:
    return re.split(r"[.:]", path)[0]


def refresh(project: Project, path: str) -> None:
    """Python imports a module once, so a notebook would go on running its text from before an edit."""
    name = package_of(path)
    file = project.folder / f"{name}.py"
    if file.is_file() and imported_from.setdefault(name, file.read_bytes()) != file.read_bytes():
        sys.modules.pop(name, None)
        Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)  # it is dated to the second
        imported_from[name] = file.read_bytes()


def paths_of(project: Project) -> list[str]:
    model = project.config.model
    return [
        *(each if isinstance(each, str) else each.path for each in model.estimators.values()),
        *model.metrics.values(),
    ]


def user_code_version(project: Project) -> str:
    """What a notebook defines has no file to compare, so it always counts as changed."""
    if any(package_of(path) == "__main__" for path in paths_of(project)):
        return secrets.token_hex(8)
    return digest([file.read_bytes() for file in sorted(project.folder.glob("*.py"))])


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
            raise ChurnError(
                f"{key} is not a scikit-learn estimator with those params: {fault}. A class of your own "
                "inherits from ClassifierMixin and BaseEstimator."
            ) from None
        if not hasattr(estimator, "predict_proba"):
            raise ChurnError(f"{key} has no predict_proba. Wrap it in CalibratedClassifierCV.")
        estimators[name] = estimator.set_params(**dict.fromkeys(seeds, 0))
    return estimators
