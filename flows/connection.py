"""Which Prefect server a flow run talks to, and keeping Prefect's logs off the console."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpx
from churn_pipeline.flows.local_server import temporary_server
from prefect import get_client, settings
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.logging.configuration import ensure_logging_setup

from churn_pipeline.errors import PassingError

is_temporary = ContextVar("is_temporary", default=False)


def named_server() -> str | None:
    return settings.get_current_settings().api.url


def check_named_server() -> None:
    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        fault = client.api_healthcheck()
    if fault:
        url = httpx.URL(str(named_server())).copy_with(userinfo=b"")
        cause = f"HTTP {fault.response.status_code}" if isinstance(fault, httpx.HTTPStatusError) else fault
        raise PassingError(
            f"The Prefect server at {url} does not answer ({cause}). Start it, or unset PREFECT_API_URL "
            "(in the environment or in your Prefect profile) to run without one."
        )


@contextmanager
def on_temporary_server() -> Iterator[None]:
    """Nobody can look at this server, so logs and events are not sent to it."""
    updates: dict[Any, object] = {
        settings.PREFECT_API_URL: temporary_server().api_url,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
        settings.PREFECT_CLIENT_CSRF_SUPPORT_ENABLED: False,
        settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False,
    }
    EventsWorker.set_client_override(NullEventsClient)
    token = is_temporary.set(True)
    try:
        with settings.temporary_settings(updates):
            yield
    finally:
        is_temporary.reset(token)
        EventsWorker.set_client_override(None)


def logs_are_wanted() -> bool:
    return "PREFECT_LOGGING_LEVEL" in os.environ or settings.get_current_settings().debug_mode


@contextmanager
def quiet_console() -> Iterator[None]:
    """Prefect's logs still reach its server, and the caller's own flows log as before."""
    ensure_logging_setup()
    if not logs_are_wanted():  # it counts down its queue as the process exits
        logging.getLogger("EventsWorker").setLevel(logging.ERROR)
    logger, nowhere = logging.getLogger("prefect"), logging.NullHandler()
    propagated, logger.propagate = logger.propagate, logs_are_wanted()
    logger.addHandler(nowhere)
    try:
        yield
    finally:
        logger.propagate = propagated
        logger.removeHandler(nowhere)
