"""Model files: skops, never pickle, and read only under the library versions that wrote them."""

import io
import json
import zipfile
from datetime import date
from importlib.metadata import version
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.files import replacing
from churn_pipeline.model.model import Model
from churn_pipeline.model.user_code import package_of, user_estimators
from churn_pipeline.project import Project

TRUSTED = ("churn_pipeline.model.", "sklearn.", "numpy.dtype")
FORMAT = 1  # raise it when earlier files would no longer give the scores that they gave
MOVED = {"encoding": "learner", "signs": "model", "external": "user_code"}  # modules, since release 0.2.0


def _path_of(project: Project, model_id: str) -> Path:
    return project.record / layout.MODELS / f"{model_id}.skops"


def written_with() -> bytes:
    versions = {name: version(name) for name in ("scikit-learn", "numpy", "scipy", "skops")}
    return json.dumps(versions | {"format": FORMAT}).encode()


def save_model(project: Project, model_id: str, model: Model) -> None:
    import skops.io  # slow to import

    with replacing(_path_of(project, model_id)) as unfinished:
        skops.io.dump(model, unfinished, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
        with zipfile.ZipFile(unfinished, "a") as archive:
            archive.comment = written_with()


def newest_model(project: Project, cutoff: date) -> Model | None:
    files = (project.record / layout.MODELS).glob(f"{cutoff}-*.skops")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    return load_model(project, newest.stem) if newest else None


def load_model(project: Project, model_id: str) -> Model | None:
    """None if the file is gone, was written under other versions, or holds types that are not trusted."""
    import skops.io

    path = _path_of(project, model_id)
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        written = {"format": 1} | json.loads(archive.comment or "{}")  # release 0.2.0 named its code instead
    if not json.loads(written_with()).items() <= written.items():
        return None
    data = path.read_bytes() if "code" not in written else _with_todays_modules(path)
    types = skops.io.get_untrusted_types(data=data)
    foreign = {package_of(name) for name in types if not name.startswith(TRUSTED)}
    if foreign and foreign - {package_of(type(each).__module__) for each in user_estimators(project).values()}:
        return None
    try:
        model = skops.io.loads(data, trusted=types)
    except (ImportError, AttributeError):  # it names a class that is gone
        return None
    if "teams" in vars(model):  # release 0.2.0 called them so, and kept scikit-learn's own object for trees
        model.ensembles = vars(model).pop("teams")
        for learner in (each for ensemble in model.ensembles for each in ensemble if "boosted" in vars(each)):
            learner.adopt(vars(learner).pop("boosted"))
    return model


def _with_todays_modules(path: Path) -> bytes:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        schema = old.read("schema.json").decode()
        for then, now in MOVED.items():
            schema = schema.replace(f'"churn_pipeline.model.{then}"', f'"churn_pipeline.model.{now}"')
        for name in old.namelist():
            new.writestr(name, schema if name == "schema.json" else old.read(name))
    return buffer.getvalue()
