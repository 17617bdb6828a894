"""Which Prefect server a flow run talks to, and keeping Prefect's logs off the console."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import httpx
from prefect import get_client, settings
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.logging.configuration import ensure_logging_setup

from churn_pipeline.errors import TransientError
from churn_pipeline.flows.local_server import temporary_server

is_temporary = ContextVar("is_temporary", default=False)


def named_server() -> str | None:
    return settings.get_current_settings().api.url


@contextmanager
def naming_server_faults() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as fault:
        url = httpx.URL(str(named_server())).copy_with(userinfo=b"")
        cause = f"HTTP {fault.response.status_code}" if isinstance(fault, httpx.HTTPStatusError) else fault
        raise TransientError(
            f"The Prefect server at {url} does not answer ({cause}). Check it and your credentials, or unset "
            "PREFECT_API_URL (in the environment or in your Prefect profile) to run without one."
        ) from None


def check_named_server() -> None:
    with naming_server_faults(), get_client(sync_client=True) as client:
        client.hello()


def shared_by_threads(setup: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, for process-wide state: the first in sets it and the last out undoes it."""
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def share() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextmanager(setup)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return share


@shared_by_threads
def dropping_events() -> Iterator[None]:
    EventsWorker.set_client_override(NullEventsClient)
    yield
    EventsWorker.set_client_override(None)


@contextmanager
def on_temporary_server() -> Iterator[None]:
    """Nobody can look at this server, so logs and events are not sent to it."""
    updates: dict[Any, object] = {
        settings.PREFECT_API_URL: temporary_server().api_url,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
        settings.PREFECT_CLIENT_CSRF_SUPPORT_ENABLED: False,
        settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False,
    }
    token = is_temporary.set(True)
    try:
        with settings.temporary_settings(updates), dropping_events():
            yield
    finally:
        is_temporary.reset(token)


def logs_are_wanted() -> bool:
    return "PREFECT_LOGGING_LEVEL" in os.environ or settings.get_current_settings().debug_mode


@shared_by_threads
def quiet_console() -> Iterator[None]:
    """Prefect's logs still reach its server, and the caller's own flows log as before."""
    ensure_logging_setup()
    if not logs_are_wanted():  # it counts down its queue as the process exits
        logging.getLogger("EventsWorker").setLevel(logging.ERROR)
    logger, nowhere = logging.getLogger("prefect"), logging.NullHandler()
    propagated, logger.propagate = logger.propagate, logs_are_wanted()
    logger.addHandler(nowhere)
    yield
    logger.propagate = propagated
    logger.removeHandler(nowhere)
