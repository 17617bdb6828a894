"""Model files: NumPy archives of plain arrays with a JSON outline, and never pickles.

A user's estimator goes inside as skops, and is read only under the library versions that wrote it. So are the files of
release 0.2.0, which are skops as a whole. That library takes half a second to import, which other runs are spared.
"""

import io
import json
import zipfile
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from churn_pipeline import layout
from churn_pipeline.files import replacing
from churn_pipeline.model.additive import Additive, Curve
from churn_pipeline.model.calibration import Calibration
from churn_pipeline.model.learner import Encoder, Timed
from churn_pipeline.model.model import Model, Signs
from churn_pipeline.model.trees import Trees
from churn_pipeline.model.user_code import External, package_of, user_estimators
from churn_pipeline.project import Project

PARTS = {part.__name__: part for part in (Model, Encoder, Calibration, Signs, Timed, Additive, Curve, Trees, External)}
TRUSTED = ("churn_pipeline.model.", "sklearn.", "numpy.dtype")
FORMAT = 2  # raise it when earlier files would no longer give the scores that they gave
MOVED = {"encoding": "learner", "signs": "model", "external": "user_code"}  # modules, since release 0.2.0


class _Unreadable(Exception):
    pass


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("scikit-learn", "numpy", "scipy", "skops")}


def save_model(project: Project, model_id: str, model: Model) -> None:
    arrays: list[np.ndarray] = []

    def outlined(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"@part": "array", "name": f"arr_{len(arrays) - 1}"}
        if type(value) in PARTS.values():
            return {"@part": type(value).__name__, **vars(value)}
        import skops.io

        return {"@part": "estimator", "data": np.frombuffer(skops.io.dumps(value), "uint8"), "with": library_versions()}

    outline = json.dumps(model, default=outlined)
    with replacing(project.record / layout.MODELS / f"{model_id}.npz") as unfinished:
        np.savez_compressed(unfinished, *arrays, outline=outline.encode(), format=FORMAT)


def newest_model(project: Project, cutoff: date) -> Model | None:
    files = (project.record / layout.MODELS).glob(f"{cutoff}-*")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    return load_model(project, newest.stem) if newest else None


def load_model(project: Project, model_id: str) -> Model | None:
    """None if the file is gone or damaged, needs other versions, or holds types that are not trusted."""
    for suffix, read in (("npz", _read_arrays), ("skops", _read_first_release)):
        try:
            return read(project, project.record / layout.MODELS / f"{model_id}.{suffix}")
        except (FileNotFoundError, zipfile.BadZipFile, _Unreadable):
            continue
    return None


def _read_arrays(project: Project, path: Path) -> Model:
    def restored(fields: dict[str, Any]) -> object:
        match fields.pop("@part", None):
            case None:
                return fields
            case "array":
                return arrays[fields["name"]]
            case "estimator":
                return _from_skops(project, fields["data"].tobytes(), fields["with"])
            case part:
                return PARTS[part](**fields)

    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if arrays["format"] != FORMAT:
            raise _Unreadable
        return json.loads(arrays["outline"].item(), object_hook=restored)


def _from_skops(project: Project, data: bytes, written_with: dict[str, str]) -> Any:
    import skops.io

    if not library_versions().items() <= written_with.items():
        raise _Unreadable
    types = skops.io.get_untrusted_types(data=data)
    foreign = {package_of(name) for name in types if not name.startswith(TRUSTED)}
    if foreign and foreign - {package_of(type(each).__module__) for each in user_estimators(project).values()}:
        raise _Unreadable
    try:
        return skops.io.loads(data, trusted=types)
    except (ImportError, AttributeError):  # it names a class that is gone
        raise _Unreadable from None


def _read_first_release(project: Project, path: Path) -> Model:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(renamed := io.BytesIO(), "w") as new:
        schema = old.read("schema.json").decode()
        for then, now in MOVED.items():
            schema = schema.replace(f'"churn_pipeline.model.{then}"', f'"churn_pipeline.model.{now}"')
        for name in old.namelist():
            new.writestr(name, schema if name == "schema.json" else old.read(name))
    model = _from_skops(project, renamed.getvalue(), json.loads(old.comment or "{}"))
    model.ensembles = vars(model).pop("teams")
    for trees in (each for ensemble in model.ensembles for each in ensemble if isinstance(each, Trees)):
        trees.category_risks = list(vars(trees)["category_risks"].items())
        trees.adopt(vars(trees).pop("boosted"))
    return model
