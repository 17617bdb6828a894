"""One run: it holds the project's lock, times its steps, and leaves a record however it ends."""

import json
import os
import platform
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from importlib.metadata import version
from typing import Any, Literal

import duckdb
from filelock import FileLock, Timeout

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import remove, replacing
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.pipeline.preload import seconds_ahead
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import latest_live_cutoff

LIBRARIES = ("churn-pipeline", "duckdb", "numpy", "pandas", "prefect", "pyarrow", "scikit-learn", "scipy")
Kind = Literal["score", "backfill", "measure"]


@dataclass
class Run:
    project: Project
    kind: Kind
    now: datetime
    executor: Executor
    say: Callable[[str], None]
    id: str
    cutoff: date | None = None
    is_live: bool = False
    is_published: bool = False
    sources: dict[str, object] = field(default_factory=dict)
    step_seconds: dict[str, float] = field(default_factory=dict)
    under_way: tuple[str, float] | None = None  # a step, and when it began
    began: float = field(default_factory=time.perf_counter)

    @contextmanager
    def step(self, name: str, doing: str) -> Iterator[None]:
        self.say(doing)
        self.under_way = name, time.perf_counter()
        try:
            yield
        finally:
            self.step_seconds, self.under_way = self.timings(), None

    def timings(self) -> dict[str, float]:
        """Includes the step under way, since `publish` writes the run's own row."""
        if not self.under_way:
            return self.step_seconds
        name, began = self.under_way
        return self.step_seconds | {name: round(self.step_seconds.get(name, 0) + time.perf_counter() - began, 3)}

    def entry(self, status: str, error: str | None = None) -> dict[str, Any]:
        """A row of `runs`."""
        hidden: Any = {"publish": {"url"}, "sources": {"__all__": {"url"}}}
        return {
            "run_id": self.id,
            "kind": self.kind,
            "status": status,
            "cutoff_date": self.cutoff and self.cutoff.isoformat(),
            "is_live": self.is_live and self.is_published,
            "started_at": f"{self.now.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
            "seconds": round(time.perf_counter() - self.began, 3),
            "error": error,
            "config": self.project.config.model_dump_json(exclude=hidden, exclude_none=True),
            "sources": json.dumps(self.sources),
            "versions": json.dumps({"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}),
            "step_seconds": json.dumps(self.timings()),
        }

    def note_in_journal(self, status: str, error: str | None = None) -> None:
        with replacing(journal.path_of(self.project.folder, self.id)) as draft:
            draft.write_text(
                json.dumps(self.entry(status, error) | {"holder": f"process {os.getpid()} on {platform.node()}"})
            )


@contextmanager
def begin(
    project: Project,
    kind: Kind,
    now: datetime,
    executor: Executor = locally,
    say: Callable[[str], None] = lambda line: None,
) -> Iterator[Run]:
    with clear_disk_faults(project), locked(project, say):
        latest_live_cutoff(project.folder)  # refuses a newer warehouse before anything is written
        output = project.folder / layout.OUTPUT
        for leftover in [*output.glob(f"{layout.PARTIAL}*"), *output.glob(f"[!c]*/**/{layout.PARTIAL}*")]:
            remove(leftover)
        run = Run(project, kind, now, executor, say, f"{now.astimezone(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}")
        run.step_seconds["load"] = seconds_ahead.pop(project.folder, 0)
        run.began -= run.step_seconds["load"]
        run.note_in_journal("running")
        try:
            yield run
        except BaseException as fault:
            status = "published" if run.is_published else "failed" if isinstance(fault, Exception) else "interrupted"
            with suppress(OSError):
                run.note_in_journal(status, str(fault) or type(fault).__name__)
            raise
        if run.is_published:
            journal.path_of(project.folder, run.id).unlink(missing_ok=True)


@contextmanager
def locked(project: Project, say: Callable[[str], None]) -> Iterator[None]:
    """The system frees this lock when its holder dies, however that happens."""
    lock = FileLock(project.folder / layout.LOCK, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        running = [entry for entry in journal.entries(project.folder) if entry["status"] == "running"]
        holder = "{kind} run {run_id} ({holder})".format(**running[-1]) if running else "another run"
        say(f"Waiting for {holder}, which holds this project")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def clear_disk_faults(project: Project) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as fault:
        raise ChurnError(f"Out of memory. Raise `memory_limit` or `shards` under [run]. {first_line(fault)}") from None
    except (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as fault:
        raise ChurnError(
            f"A file could not be read or written: {fault}\nCheck the free space and permissions in "
            f"{project.folder / layout.OUTPUT}. The published warehouse is whole."
        ) from None
