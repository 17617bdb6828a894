"""Running `monthly_score` every month, with whatever Prefect needs for that."""

import asyncio
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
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
from churn_pipeline.errors import ChurnError, print_line
from churn_pipeline.files import digest
from churn_pipeline.flows import named_server
from churn_pipeline.flows.scoring import monthly_score, notification_block
from churn_pipeline.flows.server import local_server, talking_to_server
from churn_pipeline.project import Project
from churn_pipeline.schedule import zone_of

LOGIN = "password"  # the file that holds `user:password` for the local server


def serve_monthly(project: Project, when: Schedule, due: datetime, port: int) -> None:
    """Catches up, then fires each month until Ctrl-C or SIGTERM."""
    zone = zone_of(project, when)
    if "PREFECT_LOGGING_LEVEL" not in os.environ:  # for the runs, which are processes of their own
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with _on_server(project, port), talking_to_server(print_line):
        # Left unpaused, a month that nobody runs shows as late on a shared server.
        runner = Runner(limit=1, pause_on_shutdown=False)
        deployment = runner.add_flow(
            monthly_score,
            name=_deployment_name(project),
            schedule=Cron(f"0 {when.hour} {when.day} * *", timezone=zone),
            parameters={"project": str(project.folder)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(cast(UUID, deployment), state=Scheduled(scheduled_time=due))
        _warn_if_nobody_would_hear(when)
        print_line(f"Scoring on day {when.day} of each month at {when.hour:02}:00 {zone}. Ctrl-C stops this.")
        try:
            asyncio.run(runner.start())
        except Exception:  # the runner gives up on a server that stays down
            with talking_to_server(print_line):
                raise


def run_what_is_due(project: Project, due: datetime, port: int) -> None:
    with _on_server(project, port), talking_to_server(print_line):
        monthly_score(str(project.folder), scheduled_for=due)


def _deployment_name(project: Project) -> str:
    """Two projects on one server must not take each other's runs."""
    name = re.sub(r"\W+", "-", project.folder.name)
    return f"{name}-{digest(socket.gethostname(), str(project.folder))[:6]}"


@contextmanager
def _on_server(project: Project, port: int) -> Iterator[None]:
    if named_server():
        yield
        return
    folder = project.folder / layout.PREFECT
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # notification blocks hold secrets
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise ChurnError(f"`churn schedule` is already running for {project.folder}.") from None
    print_line("Starting a local Prefect server")
    chosen = settings.get_current_settings().server.api.auth_string
    login = chosen.get_secret_value() if chosen else _generated_login(folder / LOGIN)
    with (
        lock,
        local_server(folder, port, PREFECT_SERVER_API_AUTH_STRING=login) as address,
        settings.temporary_settings(
            {settings.PREFECT_API_URL: f"{address}/api", settings.PREFECT_API_AUTH_STRING: login}
        ),
    ):
        if not chosen:
            print_line(f"Its user and password are in {folder / LOGIN}")
        print_line(f"Prefect's UI is at {address}")
        try:
            yield
        finally:  # or they would keep trying the stopped server as the process exits
            APILogWorker.drain_all(timeout=5)
            EventsWorker.drain_all(timeout=5)


def _generated_login(file: Path) -> str:
    """Every user of the machine can reach loopback, and whoever can use the server can run code as its owner."""
    file.touch(0o600)
    file.chmod(0o600)
    if not (login := file.read_text().strip()):
        file.write_text(login := f"churn:{secrets.token_urlsafe(24)}")
    return login


def _warn_if_nobody_would_hear(when: Schedule) -> None:
    """Only a warning: on a new local server, the block cannot exist until the server runs."""
    if when.notify:
        try:
            notification_block(when.notify)
        except ChurnError as fault:
            print_line(str(fault))
