"""Where things are inside a project folder, and who may read them."""

import stat
from contextlib import suppress
from pathlib import Path

CONFIG = "churn.toml"
OUTPUT = Path("warehouse")

# The record: these cannot be rebuilt.
WAREHOUSE = OUTPUT / "churn.duckdb"
PREVIOUS = OUTPUT / "churn.previous.duckdb"  # as it was before the last publish
SNAPSHOTS = OUTPUT / "snapshots"
JOURNAL = OUTPUT / "journal"
REPLACED = OUTPUT / "replaced"  # the scores behind lists that went out, and whose month was then scored again
PROFILES = OUTPUT / "profiles"  # what the sources held at the latest live runs
FORGOTTEN = OUTPUT / "forgotten.json"  # salted hashes of the customers who are never loaded again
MIRRORED = OUTPUT / "mirrored.json"  # what was last copied to the company's database, and from which folder

# Rebuilt on demand.
MODELS = OUTPUT / "models"
REPORT = OUTPUT / "report.html"
LATEST_SCORES = OUTPUT / "latest_risk_scores.parquet"
CACHE = OUTPUT / "cache"
LOCK = OUTPUT / ".lock"

# The run history and notification blocks of the server that `churn schedule` starts.
PREFECT = OUTPUT / "prefect"
PARTIAL = ".partial-"  # starts the name of anything still being written


def make_private(folder: Path) -> None:
    """For copies of the sources, which may be private: only those who may write to the folder can read it.

    A new one is its owner's alone, unless it is inside a group's shared (setgid) folder.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(0o770 if folder.parent.stat().st_mode & stat.S_ISGID else 0o700, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    readers = sum(bits for bits in (stat.S_IRWXG, stat.S_IRWXO) if not mode & bits & 0o222)
    if mode & readers:
        with suppress(PermissionError):  # it is someone else's
            folder.chmod(mode & ~readers)
