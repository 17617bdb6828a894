"""Independent jobs, such as shards of customers, run on this machine unless a flow hands them to Dask."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
JOBS_PER_THREAD = 4  # with fewer, one long job would leave cores idle


class Executor(Protocol):
    """Like `map`. The job, items and results must pickle, and a job may be run twice."""

    def __call__(self, job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]: ...


class Sharing(threading.local):
    jobs = 1  # how many share the machine's cores and memory with this thread's, itself included


sharing = Sharing()


def locally(job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    """Many small jobs run side by side, which beats splitting each of them between the cores."""
    threads = min(CORES // sharing.jobs, len(items) // JOBS_PER_THREAD)
    if threads < 2:
        return [job(item) for item in items]
    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(sharing, "jobs", threads)) as pool:
        return list(pool.map(job, items))
