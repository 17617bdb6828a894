"""Model files: skops, never pickle, and read only under the library versions that wrote them."""

import json
import zipfile
from datetime import date
from importlib.metadata import version
from pathlib import Path

import skops.io

from churn_pipeline import layout
from churn_pipeline.files import replacing
from churn_pipeline.model.model import Model
from churn_pipeline.model.user_code import package_of, user_estimators
from churn_pipeline.project import Project

TRUSTED = ("churn_pipeline.model.", "sklearn.", "numpy.dtype")
FORMAT = 1  # raise it when earlier files would no longer give the scores that they gave


def path_of(project: Project, model_id: str) -> Path:
    return project.record / layout.MODELS / f"{model_id}.skops"


def written_with() -> bytes:
    versions = {name: version(name) for name in ("scikit-learn", "numpy", "scipy", "skops")}
    return json.dumps(versions | {"format": FORMAT}).encode()


def save_model(project: Project, model_id: str, model: Model) -> None:
    with replacing(path_of(project, model_id)) as unfinished:
        skops.io.dump(model, unfinished, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
        with zipfile.ZipFile(unfinished, "a") as archive:
            archive.comment = written_with()


def newest_model(project: Project, cutoff: date) -> Model | None:
    files = (project.record / layout.MODELS).glob(f"{cutoff}-*.skops")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    return load_model(project, newest.stem) if newest else None


def load_model(project: Project, model_id: str) -> Model | None:
    """None if the file is gone, was written under other versions, or holds types that are not trusted."""
    path = path_of(project, model_id)
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        written = {"format": 1} | json.loads(archive.comment or "{}")  # release 0.2.0 named no format
    if not json.loads(written_with()).items() <= written.items():
        return None
    types = skops.io.get_untrusted_types(file=path)
    foreign = {package_of(name) for name in types if not name.startswith(TRUSTED)}
    if foreign and foreign - {package_of(type(each).__module__) for each in user_estimators(project).values()}:
        return None
    return skops.io.load(path, trusted=types)
