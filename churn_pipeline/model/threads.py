"""Models are fitted side by side, each on one thread, so that no sum depends on the number of cores."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from churn_pipeline.parallel import Item, Result, side_by_side


@lru_cache(1)
def _libraries(module_count: int) -> ThreadpoolController:
    """Finding them takes longer than many a job, and only an import adds one."""
    return ThreadpoolController()


@contextmanager
def one_thread_each() -> Iterator[None]:
    """This holds for the process, so threads start inside it."""
    # Solvers that stop short or switch method are judged by validation like any other.
    with _libraries(len(sys.modules)).limit(limits=1, user_api="blas"), warnings.catch_warnings(action="ignore"):
        yield


def one_openmp_thread() -> AbstractContextManager[object]:
    """This holds for the calling thread, and for the libraries that are imported by now."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api="openmp")


def on_all_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    def alone(item: Item) -> Result:
        with one_openmp_thread():
            return job(item)

    with one_thread_each():
        return side_by_side(alone, list(items))
