"""The two flows. They run the library's steps as tasks, and report the failures that nobody is watching."""

import inspect
import re
import string
import tomllib
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from prefect import Flow, flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.logging.loggers import flow_run_logger
from prefect.utilities.asyncutils import run_coro_as_sync

from churn_pipeline import layout, run
from churn_pipeline.dates import as_date
from churn_pipeline.errors import ChurnError, print_line
from churn_pipeline.flows import named_server
from churn_pipeline.parallel import Cluster, Result
from churn_pipeline.project import Project
from churn_pipeline.runtime import Runtime
from churn_pipeline.warehouse.summary import Summary

if TYPE_CHECKING:
    from distributed import Client, Future

# Where progress lines go. A callback cannot be a flow's parameter, so it is set around the call.
listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=print_line)


def _report_failure(flow: Flow, flow_run: FlowRun, state: State) -> None:
    if not _is_scheduled(flow_run):
        return
    folder = Path(flow_run.parameters["project"]).expanduser().resolve()
    subject = f"{flow.name} failed for {folder.name}"
    cause = re.sub(r"^Flow run encountered an exception: \w+: ", "", str(state.message))
    if flow_run.deployment_id:  # otherwise the caller gets the exception
        print_line(f"{subject}: {cause}")
    # Not through `Project.open`: a fault elsewhere in the file is a failure to report.
    config = tomllib.loads((folder / layout.CONFIG).read_text("utf-8-sig"))
    if name := config.get("schedule", {}).get("notify"):
        try:
            with (block := notification_block(name)).raise_on_failure():
                sending = block.notify(f"{subject}: {cause}", subject)
                if inspect.iscoroutine(sending):  # Prefect's own blocks have sent it by now
                    run_coro_as_sync(sending)
        except Exception as fault:
            # Another library's message could quote the webhook's secret URL.
            line = f"Nobody was notified: {fault if isinstance(fault, ChurnError) else type(fault).__name__}"
            flow_run_logger(flow_run, flow).error("%s", line)
            print_line(line)


FLOW_SETTINGS: dict[str, Any] = {"persist_result": False, "retries": 0}


@flow(on_failure=[_report_failure], on_crashed=[_report_failure], **FLOW_SETTINGS)
def monthly_score(
    project: str | Path,
    cutoff: str | date | None = None,
    accept_weak: bool = False,
    scheduled_for: datetime | None = None,
    force: bool = False,
    dry_run: bool = False,
    accept_changes: bool = False,
) -> Summary | None:
    """Retrains, scores the active base and publishes the list.

    With no cutoff, a run by hand takes the latest month that the data cover. A deployment's run, or one
    given `scheduled_for`, takes the month in which it was due, after any that were missed. It returns
    None if that month is already published.
    """
    opened, flow_run = Project.open(project), _this_run()
    options, due = run.Options(accept_weak, force, dry_run, accept_changes), scheduled_for
    if not due and flow_run.deployment_id and flow_run.expected_start_time:  # kept however late it starts
        due = datetime.fromtimestamp(flow_run.expected_start_time.timestamp(), UTC)  # not Pendulum's subclass
    if due and not cutoff and not dry_run:
        summary = run.catch_up(opened, _runtime(), due, options)
    else:
        summary = run.score(opened, _runtime(), as_date(cutoff) if cutoff else None, options)
    return summary and _announced(opened, summary)


@flow(on_failure=[_report_failure], on_crashed=[_report_failure], **FLOW_SETTINGS)
def backfill(
    project: str | Path, start: str | date, end: str | date, replace: bool = False, accept_changes: bool = False
) -> Summary:
    """Scores each 1st of a month from `start` to `end` as it would have been scored at the time."""
    opened = Project.open(project)
    return _announced(opened, run.backfill(opened, _runtime(), as_date(start), as_date(end), replace, accept_changes))


def notification_block(name: str) -> NotificationBlock:
    try:
        block = Block.load(name)
    except ValueError:
        block = None
    if not isinstance(block, NotificationBlock):
        raise ChurnError(
            f'schedule.notify = "{name}" is not a notification block on this Prefect server. '
            "Create it under Blocks in Prefect's UI."
        )
    return block


def as_plain_markdown(line: str) -> str:
    """Column names and categories come from users' data, so none may become a link or a tag."""
    return "".join(f"\\{mark}" if mark in string.punctuation else mark for mark in " ".join(line.split()))


def _this_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def _is_scheduled(flow_run: FlowRun) -> bool:
    return bool(flow_run.deployment_id or flow_run.parameters.get("scheduled_for"))


def _runtime() -> Runtime:
    def call(name: str, step: Callable[[], Result]) -> Result:
        return task(name=name, cache_policy=NO_CACHE, **FLOW_SETTINGS)(step)()  # the library keeps its own cache

    return Runtime(_say, call, TaskCluster, _is_scheduled(_this_run()))


def _say(line: str) -> None:
    get_run_logger().info("%s", line)
    listener.get()(line)


def _announced(project: Project, summary: Summary) -> Summary:
    key = re.sub("[^a-z0-9]+", "-", f"churn {project.folder.name.lower()} summary")
    create_markdown_artifact("\n\n".join(map(as_plain_markdown, summary.lines)), key=key)
    if _is_scheduled(_this_run()):
        _say(str(summary))
    return summary


@task(cache_policy=NO_CACHE, **FLOW_SETTINGS)
def run_job(call: Callable[[], Result]) -> Result:
    return call()


class TaskCluster(Cluster):
    """Jobs are Prefect tasks where the workers can reach the server. If not, each would start its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        from prefect_dask import DaskTaskRunner

        # Prefect sends workers the context of the caller, and a task's holds open connections.
        self.flow_context = copy_context()
        self.runner = self.stack.enter_context(DaskTaskRunner(address=self.address, client_kwargs=self.options))

    def connect(self) -> "Client":
        return self.runner.client

    def submit(self, call: Callable[[], Result]) -> "Future[Result]":
        if (server := named_server()) and (_is_loopback(self.address) or not _is_loopback(server)):
            return self.flow_context.copy().run(self.client.submit, run_job, call, pure=False)
        return super().submit(call)


def _is_loopback(address: str) -> bool:
    return urlsplit(f"//{address.rpartition('//')[2]}").hostname in ("127.0.0.1", "localhost", "::1")
