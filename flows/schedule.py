"""Running `monthly_score` every month, with whatever Prefect needs for that."""

import asyncio
import os
import re
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import datetime
from typing import cast
from uuid import UUID

from filelock import FileLock, Timeout
from prefect import get_client, settings
from prefect.deployments.runner import EntrypointType
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Scheduled

from churn_pipeline import layout
from churn_pipeline.config import Schedule
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import digest
from churn_pipeline.flows.connection import check_named_server, logs_are_wanted, named_server, quiet_console
from churn_pipeline.flows.local_server import lasting_server
from churn_pipeline.flows.progress import print_line
from churn_pipeline.flows.scoring import monthly_score
from churn_pipeline.flows.unattended import notification_block
from churn_pipeline.pipeline.due import zone_of
from churn_pipeline.project import Project


def serve_monthly(project: Project, when: Schedule, due: datetime, port: int) -> None:
    """Catches up, then fires each month until Ctrl-C or SIGTERM."""
    zone = zone_of(project, when)
    if not logs_are_wanted():  # for the runs, which are processes of their own
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with quiet_console(), on_lasting_server(project, port):
        # Left unpaused, a month that nobody runs shows as late on a shared server.
        runner = Runner(limit=1, pause_on_shutdown=False)
        deployment = runner.add_flow(
            monthly_score,
            name=deployment_name(project),
            schedule=Cron(f"0 {when.hour} {when.day} * *", timezone=zone),
            parameters={"project": str(project.folder)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(cast(UUID, deployment), state=Scheduled(scheduled_time=due))
        warn_if_nobody_would_hear(when)
        print_line(f"Scoring on day {when.day} of each month at {when.hour:02}:00 {zone}. Ctrl-C stops this.")
        try:
            asyncio.run(runner.start())
        except Exception:  # the runner gives up on a server that stays down
            check_named_server()
            raise


def run_what_is_due(project: Project, when: Schedule, due: datetime, port: int) -> None:
    """For cron. Only notification blocks need a server that keeps anything."""
    with quiet_console(), on_lasting_server(project, port) if when.notify else nullcontext():
        monthly_score(project.folder, scheduled_for=due)


def deployment_name(project: Project) -> str:
    """Two projects on one server must not take each other's runs."""
    name = re.sub(r"\W+", "-", project.folder.name)
    return f"{name}-{digest(socket.gethostname(), str(project.folder))[:6]}"


@contextmanager
def on_lasting_server(project: Project, port: int) -> Iterator[None]:
    if named_server():
        check_named_server()
        yield
        return
    folder = project.folder / layout.PREFECT
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # notification blocks hold secrets
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise ChurnError(f"`churn schedule` is already running for {project.folder}.") from None
    print_line("Starting a local Prefect server")
    with (
        lock,
        closing(lasting_server(folder, port)) as server,
        settings.temporary_settings({settings.PREFECT_API_URL: server.api_url}),
    ):
        print_line(f"Prefect's UI is at {server.address}")
        try:
            yield
        finally:  # or they would keep trying the stopped server as the process exits
            APILogWorker.drain_all(timeout=5)
            EventsWorker.drain_all(timeout=5)


def warn_if_nobody_would_hear(when: Schedule) -> None:
    """Only a warning: on a new local server, the block cannot exist until the server runs."""
    if when.notify:
        try:
            notification_block(when.notify)
        except ChurnError as fault:
            print_line(str(fault))
