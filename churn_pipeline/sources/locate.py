"""The files that a `path` names, and hashes of their content."""

import glob
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq

from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.files import remembered

# Reading a file this small is as quick as looking up its hash.
SMALL_FILE_BYTES = 200_000
DELTA_LOG = "_delta_log"
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _as_path(pattern: str) -> Path:
    return Path(pattern.replace("\\", "/")).expanduser()


def find_files(folder: Path, pattern: str) -> list[Path]:
    """In natural order (`part2` before `part10`), less hidden files and Excel's lock files."""
    written = _as_path(pattern)
    if (folder / written).is_file():
        return [folder / written]
    matches = glob.glob(str(written), root_dir=folder, recursive=True)  # noqa: PTH207 - may be absolute
    files = [folder / match for match in sorted(matches, key=natural_order)]
    return [file for file in files if file.is_file() and not file.name.startswith("~$")]


def table_files(folder: Path, pattern: str) -> list[Path]:
    """Those of `find_files`, or all in a folder. Of a Delta table, only those that its log still counts."""
    root = folder / _as_path(pattern)
    files = find_files(root, "**/*") if root.is_dir() else find_files(folder, pattern)
    while not root.is_dir() and root != root.parent:
        root = root.parent
    # Spark leaves _SUCCESS, _temporary and the like beside the data.
    files = [file for file in files if not is_bookkeeping(file, root)]
    for table in sorted({parent for folder in {file.parent for file in files} for parent in (folder, *folder.parents)}):
        if (table / DELTA_LOG).is_dir():
            current = _delta_files(table)
            files = [file for file in files if file in current or not file.is_relative_to(table)]
    return files


def would_read(folder: Path, pattern: str, file: Path) -> bool:
    """Whether the pattern reaches the file, by any links, or would once the file is written."""
    written = folder / _as_path(pattern)
    if file.exists() and any(file.samefile(each) for each in find_files(folder, pattern)):
        return True
    places = {file.resolve(), file.parent.resolve() / file.name}
    if written.is_dir():
        inside = file.exists() and any(file.samefile(each) for each in find_files(written, "**/*"))
        return inside or any(place.is_relative_to(written.resolve()) for place in places)
    root = next(parent for parent in written.parents if parent.is_dir())
    *folders, name = written.relative_to(root).parts
    homes = {each.resolve() for each in root.glob("/".join(folders))} if folders else {root.resolve()}
    return any(fnmatch(place.name, name) and place.parent in homes for place in places)


def is_bookkeeping(file: Path, root: Path) -> bool:
    depth = len(root.parts)
    *folders, name = file.parts[depth:] if file.parts[:depth] == root.parts else [file.name]
    is_marker = name.startswith("_") and "." not in name
    return is_marker or any(step.startswith("_") and "=" not in step for step in folders)


def _delta_files(table: Path) -> set[Path]:
    """Replays the log from its latest whole checkpoint. https://github.com/delta-io/delta/blob/master/PROTOCOL.md"""

    def refusal(cause: str) -> ChurnError:
        return ChurnError(f"{table} is a Delta table {cause}. Export its rows as plain Parquet.")

    log = table / DELTA_LOG
    checkpoints = sorted(log.glob(f"{'[0-9]' * 20}.checkpoint.parquet"))[-1:]
    first = int(checkpoints[0].name[:20]) + 1 if checkpoints else 0
    commits = [file for file in sorted(log.glob(f"{'[0-9]' * 20}.json")) if int(file.stem) >= first]
    if not checkpoints + commits or [int(file.stem) for file in commits] != list(range(first, first + len(commits))):
        raise refusal("whose log is not whole")
    try:
        actions = [action for file in checkpoints for action in pq.read_table(file).to_pylist()]
        actions += [json.loads(line) for file in commits for line in file.read_bytes().splitlines() if line.strip()]
    except ValueError:
        raise refusal("whose log cannot be read") from None
    current: dict[str, dict] = {}
    for action in actions:
        if action.get("add"):
            current[action["add"]["path"]] = action["add"]
        if (removed := action.get("remove")) and not current.get(removed["path"], {}).get("deletionVector"):
            current.pop(removed["path"], None)
        settings = dict((action.get("metaData") or {}).get("configuration") or {})
        if settings.get("delta.columnMapping.mode", "none") != "none" or action.get("sidecar"):
            raise refusal("with column mapping or sidecar files, which are not read")
    if any(added.get("deletionVector") for added in current.values()):
        raise refusal("with deletion vectors, which are not read")
    files = {table / unquote(path) for path in current}
    if lost := [file for file in files if not file.is_file()]:
        raise refusal(f"that lacks its file {min(lost).name}")
    return files


def partition_values(label: str) -> dict[str, str]:
    """From folders such as `country=DE`."""
    pairs = [re.fullmatch(r"([^=]+)=([^=]*)", step) for step in label.split("/")[:-1]]
    return {unquote(pair[1]): unquote(pair[2]).replace(NO_PARTITION, "") for pair in pairs if pair}


def natural_order(name: str) -> list[str]:
    return [piece.zfill(30) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)] + [name]


def hash_file(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@dataclass(frozen=True)
class LocalFile:
    path: Path
    label: str
    stamp: tuple[int, ...]  # what the file system said before it was read, starting with its size

    @classmethod
    def at(cls, path: Path, folder: Path) -> "LocalFile":
        label = path.as_posix().removeprefix(f"{folder.as_posix()}/")
        return cls(path, label, _stamp(path))

    def content(self, cache: Path) -> str:
        """Its hash, remembered for as long as the file system says that it is untouched."""
        if self.stamp[0] < SMALL_FILE_BYTES:
            return hash_file(self.path)

        with unchanged([self]):
            return remembered(cache / "hashes", self, partial(hash_file, self.path))


def size_of(file: Path) -> int:
    return _stamp(file)[0]


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:  # reading it will say why
        return (0,)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@contextmanager
def unchanged(files: Sequence[LocalFile]) -> Iterator[None]:
    """Fails if one has been written to. Whatever is cached from them is written inside such a block."""
    try:
        yield
    finally:
        for file in files:
            if _stamp(file.path) != file.stamp:
                raise TransientError(f"{file.label} changed while it was read. Run again once it is written.")
