"""Spreading the library's jobs over a Dask cluster, through prefect-dask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from prefect import task
from prefect.cache_policies import NO_CACHE

from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.flows.connection import is_temporary, named_server
from churn_pipeline.parallel import Executor, Item, Result, locally
from churn_pipeline.project import Project

if TYPE_CHECKING:
    from distributed import Future
    from prefect_dask.client import PrefectDaskClient

CONNECT_SECONDS = 5
WORKER_SECONDS = 60


@contextmanager
def executor_for(project: Project) -> Iterator[Executor]:
    address = project.config.run.dask_scheduler
    with ExitStack() as stack:
        yield Cluster(address, stack) if address else locally


@task(cache_policy=NO_CACHE, persist_result=False, retries=0)
def run_job(call: Callable[[], Result]) -> Result:
    return call()


class Cluster:
    """Connects at the first job, inside a task, so that a scheduler that is briefly down is retried."""

    def __init__(self, address: str, stack: ExitStack) -> None:
        try:
            from prefect_dask import DaskTaskRunner
        except ImportError:
            raise ChurnError('run.dask_scheduler needs the Dask extra: pip install "churn-pipeline[dask]".') from None
        self.address = address
        # Prefect sends workers the context of the caller, and a task's holds open connections.
        self.flow_context = copy_context()
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": CONNECT_SECONDS})
        self.runner = stack.enter_context(runner)

    @cached_property
    def client(self) -> "PrefectDaskClient":
        where = f'run.dask_scheduler = "{self.address}"'
        try:
            client = self.runner.client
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
        if self.workers_reach_prefect():
            return self.flow_context.run(self.client.submit, run_job, call, pure=False)
        return self.client.submit(call, pure=False)

    def workers_reach_prefect(self) -> bool:
        """If not, jobs go as plain functions: a Prefect task with no server would start its own."""
        return not is_temporary.get() and (is_loopback(self.address) or not is_loopback(str(named_server())))


def is_loopback(address: str) -> bool:
    return urlsplit(f"//{address.rpartition('//')[2]}").hostname in ("127.0.0.1", "localhost", "::1")
