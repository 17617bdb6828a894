"""The files that a `path` names, and hashes of their content."""

import glob
import hashlib
import re
from pathlib import Path

from churn_pipeline.files import cached

# Reading a file this small is as quick as looking up its hash.
SMALL_FILE_BYTES = 200_000


def find_files(folder: Path, pattern: str) -> list[Path]:
    """In natural order (`part2` before `part10`), less hidden files and Excel's lock files."""
    written = Path(pattern.replace("\\", "/")).expanduser()
    if (folder / written).is_file():
        return [folder / written]
    matches = glob.glob(str(written), root_dir=folder, recursive=True)  # noqa: PTH207 - may be absolute
    files = [folder / match for match in sorted(matches, key=natural_order)]
    return [file for file in files if file.is_file() and not file.name.startswith("~$")]


def natural_order(name: str) -> list[str]:
    return [piece.zfill(30) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)] + [name]


def label_of(file: Path, folder: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def hash_file(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def content_hash(file: Path, cache: Path) -> str:
    """`hash_file`, remembered for as long as the file system says that the file is untouched."""
    status = file.stat()
    if status.st_size < SMALL_FILE_BYTES:
        return hash_file(file)
    stamp = (str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return cached(cache / "hashes", stamp, ".txt", lambda memo: memo.write_text(hash_file(file))).read_text()
