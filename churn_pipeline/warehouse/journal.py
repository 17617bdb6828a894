"""What has happened since the last publish, which moves it into the warehouse: runs, and lists that went out."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from churn_pipeline import layout
from churn_pipeline.files import flush_to_disk, remove, replacing

SENT = layout.JOURNAL / "sent"


def entries(folder: Path) -> list[dict[str, Any]]:
    """Runs that are under way, or that ended without publishing."""
    return [entry for path in _files(folder / layout.JOURNAL) if (entry := _read(path))]


def note_run(folder: Path, entry: dict[str, Any]) -> None:
    _write(folder / layout.JOURNAL, entry)


def note_sent(folder: Path, run_id: str, by: str) -> None:
    """The first time counts. The caller holds the lock."""
    if run_id not in sent_lists(folder):
        _write(folder / SENT, {"run_id": run_id, "at": utc(datetime.now(UTC)).isoformat(), "by": by})


def sent_lists(folder: Path) -> dict[str, tuple[datetime, str]]:
    """A damaged note still says, by its name and its time, which list went out and when."""
    sent = {}
    for path in _files(folder / SENT):
        entry = _read(path) or {"at": utc(datetime.fromtimestamp(path.stat().st_mtime, UTC)).isoformat()}
        sent[path.stem] = datetime.fromisoformat(entry["at"]), entry.get("by", "export")
    return sent


def drop_run(folder: Path, run_id: str) -> None:
    remove(folder / layout.JOURNAL / f"{run_id}.json")


def drop_sent(folder: Path) -> None:
    remove(folder / SENT)


def utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


@contextmanager
def locked(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """The system frees this lock when its holder dies, however that happens."""
    lock = FileLock(folder / layout.LOCK, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        running = [entry for entry in entries(folder) if entry["status"] == "running"]
        holder = "{kind} run {run_id} ({holder})".format(**running[-1]) if running else "another run"
        say(f"Waiting for {holder}, which holds this project")
        lock.acquire()
    try:
        output = folder / layout.OUTPUT
        for leftover in [*output.glob(f"{layout.PARTIAL}*"), *output.glob(f"[!c]*/**/{layout.PARTIAL}*")]:
            remove(leftover)
        for path in _files(folder / layout.JOURNAL):
            if not _read(path):
                remove(path)
        yield
    finally:
        lock.release()


def _write(place: Path, entry: dict[str, Any]) -> None:
    with replacing(place / f"{entry['run_id']}.json") as unfinished:
        unfinished.write_text(json.dumps(entry))
        flush_to_disk(unfinished)


def _files(place: Path) -> list[Path]:
    return sorted(place.glob("[0-9]*.json"))


def _read(path: Path) -> dict[str, Any] | None:
    """None if it is damaged, or another run has just removed it."""
    try:
        entry = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return entry if isinstance(entry, dict) and entry.get("run_id") == path.stem else None
