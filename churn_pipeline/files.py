"""Files that appear whole or not at all, and a cache built from them."""

import hashlib
import json
import os
import shutil
import stat
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import churn_pipeline.sql
from churn_pipeline.layout import PARTIAL, make_private

PARSERS: dict[str, Callable[[BinaryIO], object]] = {".json": json.load, ".toml": tomllib.load}


@contextmanager
def replacing(target: Path, is_private: bool = False) -> Iterator[Path]:
    """Yields a path to write a file or folder at, which becomes `target` if the block succeeds.

    It is open to nobody whom the file that it replaces kept out or, if private, whom its folder keeps out.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = unfinished = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        if old := target.stat() if target.is_file() else None:
            scratch.mkdir(0o700)  # nor while it is written
            unfinished = scratch / target.name
        yield unfinished
        if old:
            _restrict(unfinished, old.st_mode if _joins_group(unfinished, old.st_gid) else old.st_mode & ~0o070)
        if is_private:
            for path in [unfinished, *unfinished.rglob("*")]:
                _restrict(path, target.parent.stat().st_mode)
        _even_if_read_only(target, lambda: unfinished.replace(target))
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        _even_if_read_only(path, lambda: path.unlink(missing_ok=True))


def is_whole(path: Path) -> bool:
    """A power cut or a copy that stopped may leave a file short, or full of zeros."""
    try:
        if path.is_dir():
            return bool(inside := list(path.iterdir())) and all(map(is_whole, inside))
        with path.open("rb") as file:
            if path.suffix in PARSERS:
                PARSERS[path.suffix](file)
            file.seek(max(path.stat().st_size - 4, 0))
            ending = file.read()
    except (FileNotFoundError, ValueError):
        return False
    return ending == b"PAR1" if path.suffix == ".parquet" else bool(ending)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def digest(*inputs: object) -> str:
    """A short name for the inputs, whose `repr` must be the same in every process."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


@cache
def code_version() -> str:
    """Changes with this package's code and with DuckDB, so that no cache outlives either."""
    import duckdb

    roots = {".py": Path(__file__).parent, ".sql": Path(churn_pipeline.sql.__file__).parent}
    code = hashlib.sha256(duckdb.__version__.encode())
    for suffix, root in roots.items():
        for folder, _, names in sorted(os.walk(root)):
            for name in sorted(name for name in names if name.endswith(suffix)):
                code.update(Path(folder, name).read_bytes())
    return code.hexdigest()[:20]


def is_cached(folder: Path, inputs: object, suffix: str) -> bool:
    return is_whole(_cache_path(folder, inputs, suffix))


def _cache_path(folder: Path, inputs: object, suffix: str) -> Path:
    return folder / f"{digest(code_version(), inputs)}{suffix}"


def cached(folder: Path, inputs: object, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file that `write` makes from `inputs`, written only if it is not in `folder` yet."""
    path = _cache_path(folder, inputs, suffix)
    if is_whole(path):
        path.touch()  # tells `prune` that it is in use
        return path
    if path.is_dir():
        remove(path)
    make_private(folder.parent)
    folder.mkdir(stat.S_IMODE(folder.parent.stat().st_mode), exist_ok=True)
    with replacing(path, is_private=True) as unfinished:
        write(unfinished)
    return path


def remembered(folder: Path, inputs: object, compute: Callable[[], object]) -> Any:
    """What `compute` gives for `inputs`, as it comes back from JSON."""
    file = cached(folder, inputs, ".json", lambda target: target.write_text(json.dumps(compute())))
    return json.loads(file.read_bytes())


def prune(folder: Path, unused_since: float) -> None:
    for path in folder.glob("*/*"):
        if path.stat().st_mtime < unused_since:
            remove(path)


def _restrict(path: Path, allowed: int) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if beyond := mode & ~allowed & 0o077:
        path.chmod(mode & ~beyond)


def _joins_group(path: Path, group: int) -> bool:
    if path.stat().st_gid != group:
        with suppress(PermissionError):
            os.chown(path, -1, group)
    return path.stat().st_gid == group


def _even_if_read_only(path: Path, change: Callable[[], object]) -> None:
    """Windows refuses to replace or remove a read-only file."""
    try:
        change()
    except PermissionError:
        if not path.is_file() or (mode := path.stat().st_mode) & stat.S_IWUSR:
            raise
        path.chmod(mode | stat.S_IWUSR)
        change()
