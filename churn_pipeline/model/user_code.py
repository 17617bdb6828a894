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

imported_from: dict[str, str] = {}  # a digest of each of a project's own packages, as it was last run


def imported(project: Project, path: str, key: str) -> Any:
    """Modules in the project's folder can be named too."""
    try:
        refresh(project, package_of(path))
        return pkgutil.resolve_name(path)
    except Exception as fault:
        advice = " Only the notebook that defines it can use it. Move it to a module in the project's folder."
        is_in_notebook = package_of(path) == "__main__"
        raise ChurnError(f'{key} = "{path}" cannot be imported: {fault!r}.{advice * is_in_notebook}') from None


def package_of(path: str) -> str:
    return re.split(r"[.:]", path)[0]


def files_of(project: Project, package: str) -> list[Path]:
    return sorted([*project.folder.glob(f"{package}.py"), *project.folder.glob(f"{package}/**/*.py")])


def refresh(project: Project, package: str) -> None:
    """Python imports a module once, so a notebook would go on running it after an edit, or in another project."""
    files = files_of(project, package)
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
    named = [file for path in paths_of(project) for file in files_of(project, package_of(path))]
    return digest([file.read_bytes() for file in [*sorted(project.folder.glob("*.py")), *named]])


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
