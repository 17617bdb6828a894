"""Independent jobs, such as shards of customers, run on this machine or on a Dask cluster."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from churn_pipeline.errors import ChurnError, TransientError

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CONNECT_SECONDS, WORKER_SECONDS = 5, 60
JOBS_PER_THREAD = 4  # with fewer, one long job would leave cores idle
POOLED = "churn-job"  # the name of a thread that shares the cores already


class Executor(Protocol):
    """Like `map`. The job, items and results must pickle, and a job may be run twice."""

    def __call__(self, job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]: ...


def locally(job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    """Many small jobs run side by side, which beats splitting each of them between the cores."""
    return side_by_side(job, items, min(CORES, len(items) // JOBS_PER_THREAD))


def fills_cores(sizes: Sequence[int]) -> bool:
    """Whether jobs of these sizes keep every core busy if each has one thread."""
    return bool(sizes) and 0 < max(sizes) * JOBS_PER_THREAD * CORES <= sum(sizes)


def side_by_side(job: Callable[[Item], Result], items: Sequence[Item], threads: int = CORES) -> list[Result]:
    """A job that is one of several already runs its own in turn."""
    if min(threads, len(items)) < 2 or threading.current_thread().name.startswith(POOLED):
        return [job(item) for item in items]
    with ThreadPoolExecutor(threads, POOLED) as pool:
        return list(pool.map(job, items))


@contextmanager
def meanwhile(job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Runs the job beside the block, on the cores that it leaves idle. Yields a call that waits for the result."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(copy_context().run, job).result


@dataclass
class Cluster:
    """Connects at the first job, inside a step, so that a scheduler that is briefly down is tried again."""

    address: str
    stack: ExitStack

    def __post_init__(self) -> None:
        if not find_spec("prefect_dask"):
            raise ChurnError('run.dask_scheduler needs the Dask extra: pip install "churn-pipeline[dask]".')
        self.options: dict[str, Any] = {"timeout": CONNECT_SECONDS}

    def connect(self) -> "Client":
        from distributed import Client

        return self.stack.enter_context(Client(self.address, set_as_default=False, **self.options))

    @cached_property
    def client(self) -> "Client":
        where = f'run.dask_scheduler = "{self.address}"'
        try:
            client = self.connect()
        except OSError:
            raise TransientError(f"{where} does not answer. Start `dask scheduler`, or remove the key.") from None
        except ValueError:
            raise ChurnError(f'{where} is not an address of the form "tcp://host:8786".') from None
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise TransientError(f"{where} has no workers. Start `dask worker {self.address}`.") from None
        return client

    def __call__(self, job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        futures = [self.submit(partial(job, item)) for item in items]
        try:
            return [future.result() for future in futures]
        except KilledWorker:
            raise ChurnError(
                "One job killed several Dask workers in turn, most likely for lack of memory. "
                "Raise run.shards, or set run.memory_limit below a worker's memory."
            ) from None
        except FutureCancelledError:
            raise TransientError(f"The Dask scheduler at {self.address} went away.") from None

    def submit(self, call: Callable[[], Result]) -> "Future[Result]":
        return self.client.submit(call, pure=False)
