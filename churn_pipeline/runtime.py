"""What every run needs: it holds the record's lock, times and retries its steps, and leaves a row however it ends."""

import json
import os
import platform
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

import duckdb

from churn_pipeline import layout
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.errors import ChurnError, TransientError, first_line, print_line
from churn_pipeline.parallel import Cluster, Executor, Result, locally
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.record import read_ledger

LIBRARIES = {"churn-pipeline": "churn_pipeline", "scikit-learn": "sklearn"} | {
    name: name for name in ("duckdb", "numpy", "pandas", "prefect", "pyarrow", "scipy")
}
# Seconds between tries. Someone at a terminal would rather hear of the fault than wait.
ATTENDED_DELAYS: list[float] = [1, 4]
SCHEDULED_DELAYS: list[float] = [1, 4, 30, 120, 600]

Kind = Literal["score", "backfill", "measure", "withdraw", "forget"]


@dataclass(frozen=True)
class Runtime:
    """How steps are carried out. The flows make each a Prefect task."""

    say: Callable[[str], None] = print_line
    call: Callable[[str, Callable[[], Any]], Any] = lambda name, step: step()
    cluster: type[Cluster] = Cluster
    is_scheduled: bool = False
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)


@dataclass
class Run:
    project: Project
    runtime: Runtime
    kind: Kind
    now: datetime
    executor: Executor
    ledger: Ledger
    id: str
    cutoff: date | None = None
    is_published: bool = False
    sources: dict[str, object] = field(default_factory=dict)
    step_seconds: dict[str, float] = field(default_factory=dict)
    under_way: tuple[str, float] | None = None  # a step, and when it began
    began: float = field(default_factory=time.perf_counter)

    @property
    def has_list(self) -> bool:
        return any(each.run_id == self.id for each in self.ledger.lists)

    def step(self, name: str, doing: str, work: Callable[[], Result]) -> Result:
        self.runtime.say(doing)
        self.under_way = name, time.perf_counter()
        try:
            for delay in SCHEDULED_DELAYS if self.runtime.is_scheduled else ATTENDED_DELAYS:
                try:
                    return self.runtime.call(name, work)
                except TransientError as fault:
                    self.runtime.say(f"This may pass, so it is tried again: {fault}")
                    time.sleep(delay)
            return self.runtime.call(name, work)
        finally:
            self.step_seconds, self.under_way = self._timings(), None

    def entry(self, status: str, error: str | None = None) -> dict[str, Any]:
        """A row of `runs`."""
        hidden: Any = {"publish": {"url"}, "sources": {"__all__": {"url": True, "lookups": {"__all__": {"url"}}}}}
        return {
            "run_id": self.id,
            "kind": self.kind,
            "status": status,
            "cutoff_date": self.cutoff and self.cutoff.isoformat(),
            "is_live": status == "published" and self.has_list,
            "started_at": f"{journal.utc(self.now):%Y-%m-%d %H:%M:%S}",
            "seconds": round(time.perf_counter() - self.began, 3),
            "error": error,
            "config": self.project.config.model_dump_json(exclude=hidden, exclude_none=True),
            "sources": json.dumps(self.sources),
            "versions": json.dumps(_versions()),
            "step_seconds": json.dumps(self._timings()),
            "holder": f"process {os.getpid()} on {platform.node()}",
        }

    def _timings(self) -> dict[str, float]:
        """Includes the step under way, since `publish` writes the run's own row."""
        if not self.under_way:
            return self.step_seconds
        name, began = self.under_way
        return self.step_seconds | {name: round(self.step_seconds.get(name, 0) + time.perf_counter() - began, 3)}


@cache
def _versions() -> dict[str, str]:
    """A package's metadata are slow to read, so one that is imported is asked itself."""
    return {"python": platform.python_version()} | {
        name: getattr(sys.modules.get(module), "__version__", None) or version(name)
        for name, module in LIBRARIES.items()
    }


@contextmanager
def begin(project: Project, kind: Kind, runtime: Runtime) -> Iterator[Run]:
    folder, address = project.record, project.config.run.dask_scheduler
    with _naming_disk_faults(project), journal.locked(folder, runtime.say), ExitStack() as stack:
        now = runtime.clock()
        ledger = read_ledger(folder, now)  # refuses a newer warehouse before anything is written
        executor = runtime.cluster(address, stack) if address else locally
        run_id = f"{journal.utc(now):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}"
        run = Run(project, runtime, kind, now, executor, ledger, run_id)
        journal.note_run(folder, run.entry("running"))
        try:
            yield run
        except BaseException as fault:
            status = "published" if run.is_published else "failed" if isinstance(fault, Exception) else "interrupted"
            with suppress(OSError):
                journal.note_run(folder, run.entry(status, str(fault) or type(fault).__name__))
            raise
        journal.drop_run(folder, run.id)


@contextmanager
def _naming_disk_faults(project: Project) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as fault:
        raise ChurnError(f"Out of memory. Raise `memory_limit` or `shards` under [run]. {first_line(fault)}") from None
    except (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as fault:
        raise ChurnError(
            f"A file could not be read or written: {fault}\nCheck the free space and permissions in "
            f"{project.record / layout.OUTPUT}. The published warehouse was not changed halfway."
        ) from None
