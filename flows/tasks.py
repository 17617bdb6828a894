"""The library's steps as Prefect tasks."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.utilities.annotations import opaque

from churn_pipeline.errors import TransientError
from churn_pipeline.flows.progress import listener
from churn_pipeline.flows.project_flow import Parameters
from churn_pipeline.flows.unattended import current_run, is_unattended
from churn_pipeline.parallel import Result
from churn_pipeline.pipeline import steps

# Seconds between tries. Someone at a terminal would rather hear of the fault than wait.
ATTENDED_DELAYS: list[float] = [1, 4]
UNATTENDED_DELAYS: list[float] = [1, 4, 30, 120, 600]


def say(line: str) -> None:
    get_run_logger().info("%s", line)
    listener.get()(line)


def is_worth_retrying(_task: Task[..., Any], _run: TaskRun, state: State) -> bool:
    fault = state.result(raise_on_failure=False)
    if isinstance(fault, TransientError):
        say(f"This may pass, so it is tried again: {fault}")
    return isinstance(fault, TransientError)


def as_task(step: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The library keeps its own cache, and its arguments are too large for Prefect to search."""

    @wraps(step)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        delays = UNATTENDED_DELAYS if is_unattended(current_run()) else ATTENDED_DELAYS
        tracked: Callable[..., Any] = task(
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(delays),
            retry_delay_seconds=delays,
            retry_condition_fn=is_worth_retrying,
        )(step)
        return tracked(*map(opaque, args), **{name: opaque(value) for name, value in kwargs.items()})

    return call


load = as_task(steps.load)
choose_cutoff = as_task(steps.choose_cutoff)
plan_backfill = as_task(steps.plan_backfill)
build_training = as_task(steps.build_training)
train = as_task(steps.train)
score = as_task(steps.score)
publish = as_task(steps.publish)
measure = as_task(steps.measure)
mirror = as_task(steps.mirror)
