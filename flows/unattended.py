"""Runs that nobody is watching: when they were due, and who hears of their failure."""

import inspect
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path

from prefect import Flow
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.utilities.asyncutils import run_coro_as_sync

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.flows.progress import print_line


def current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def is_unattended(run: FlowRun) -> bool:
    return bool(run.deployment_id or run.parameters.get("scheduled_for"))


def scheduled_time(run: FlowRun) -> datetime | None:
    """A deployment's run keeps this time however late it starts."""
    if run.deployment_id and run.expected_start_time:
        return datetime.fromtimestamp(run.expected_start_time.timestamp(), UTC)  # not Pendulum's subclass
    return None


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


def report_failure(flow: Flow, run: FlowRun, state: State) -> None:
    if not is_unattended(run):
        return
    folder = Path(run.parameters["project"]).expanduser().resolve()
    subject = f"{flow.name} failed for {folder.name}"
    cause = re.sub(r"^Flow run encountered an exception: \w+: ", "", str(state.message))
    if run.deployment_id:  # otherwise the caller gets the exception
        print_line(f"{subject}: {cause}")
    # Not through `Project.open`: a fault elsewhere in the file is a failure to report.
    config = tomllib.loads((folder / layout.CONFIG).read_text("utf-8-sig"))
    if name := config.get("schedule", {}).get("notify"):
        try:
            sending = notification_block(name).notify(f"{subject}: {cause}", subject)
            if inspect.iscoroutine(sending):  # Prefect's own blocks have sent it by now
                run_coro_as_sync(sending)
        except Exception as fault:
            # Another library's message could quote the webhook's secret URL.
            print_line(f"Nobody was notified: {fault if isinstance(fault, ChurnError) else type(fault).__name__}")
