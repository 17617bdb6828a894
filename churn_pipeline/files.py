"""Files that appear whole or not at all, and a cache built from them."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

import churn_pipeline.sql
from churn_pipeline.layout import PARTIAL


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield unfinished
        unfinished.replace(target)
    finally:
        remove(unfinished)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def digest(*inputs: object) -> str:
    """A short name for the inputs, whose `repr` must be the same in every process."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


@cache
def code_version() -> str:
    """Changes with this package's code and with DuckDB, so that no cache outlives either."""
    code = sorted(Path(__file__).parent.rglob("*.py"))
    sql = sorted(Path(churn_pipeline.sql.__file__).parent.rglob("*.sql"))
    return digest(version("duckdb"), [file.read_bytes() for file in code + sql])


def cached(folder: Path, inputs: object, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file that `write` makes from `inputs`, written only if it is not in `folder` yet."""
    path = folder / f"{digest(code_version(), inputs)}{suffix}"
    if path.exists():
        path.touch()  # tells `prune` that it is in use
    else:
        with replacing(path) as unfinished:
            write(unfinished)
    return path


def prune(folder: Path, unused_since: float) -> None:
    for path in folder.glob("*/*"):
        if path.stat().st_mtime < unused_since:
            remove(path)
