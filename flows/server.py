"""The server that flow runs talk to: the one that is named, or Prefect's own on loopback."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import getproxies

import httpx
from packaging.version import Version
from prefect import __version__, get_client, settings

from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.flows import named_server
from churn_pipeline.flows.scoring import listener

OLDEST = "3.9.1"  # as in pyproject.toml
# `prefect`, which ends when its standard input closes. The system closes that however the parent ends.
UNTIL_PARENT_ENDS = (
    "import os, runpy, threading; "
    "threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start(); "
    "runpy.run_module('prefect', run_name='__main__')"
)


@contextmanager
def talking_to_server(say: Callable[[str], None]) -> Iterator[None]:
    """Checks the named server, and puts progress lines in place of Prefect's logs on the console."""
    logger, token = logging.getLogger("prefect"), listener.set(say)
    with _naming_server_faults():
        _require_recent_server()
        is_wanted = "PREFECT_LOGGING_LEVEL" in os.environ or settings.get_current_settings().debug_mode
        propagated, logger.propagate, nowhere = logger.propagate, is_wanted, logging.NullHandler()
        logger.addHandler(nowhere)
        if not is_wanted:  # it counts down its queue as the process exits
            logging.getLogger("EventsWorker").setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.propagate = propagated
            logger.removeHandler(nowhere)
            listener.reset(token)


@contextmanager
def _naming_server_faults() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as fault:
        cause = f"HTTP {fault.response.status_code}" if isinstance(fault, httpx.HTTPStatusError) else fault
        raise TransientError(
            f"The Prefect server at {_address()} does not answer ({cause}). Check it and your credentials, or unset "
            "PREFECT_API_URL (in the environment or in your Prefect profile) to run without one."
        ) from None


def _address() -> httpx.URL:
    return httpx.URL(str(named_server())).copy_with(userinfo=b"")


def _require_recent_server() -> None:
    """An older server rejects fields that a newer client sends, often long after the run began."""
    with get_client(sync_client=True) as client:
        client.hello()
        if client.server_type.value == "CLOUD":
            return
        theirs, ours = Version(client.api_version()), Version(__version__)
    if theirs.release[:2] < ours.release[:2]:
        raise ChurnError(
            f"The Prefect server at {_address()} runs version {theirs}, which is too old for the installed Prefect "
            f"{ours}. Upgrade the server, or install prefect=={theirs} here if that is {OLDEST} or later."
        )


@contextmanager
def local_server(folder: Path, port: int = 0, **environment: str) -> Iterator[str]:
    """Runs `prefect server start` with its state in `folder`, and yields its address once it answers."""
    exempt = getproxies().get("no", "")
    if getproxies() and "127.0.0.1" not in exempt and exempt != "*":  # a company's proxy cannot reach loopback
        os.environ["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")
    with socket.create_server(("127.0.0.1", port)) as free:
        address = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    database = f"sqlite+aiosqlite:///{folder / 'prefect.db'}"
    environment = {
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
        "PREFECT_API_DATABASE_CONNECTION_URL": database,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
    } | environment
    command = [sys.executable, "-P", "-c", UNTIL_PARENT_ENDS, "server", "start", "--host=127.0.0.1", f"--port={port}"]
    with (
        tempfile.TemporaryFile() as log,
        # In its own session, so that Ctrl-C does not reach it before the interrupted run has reported.
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | environment, start_new_session=True
        ) as server,
    ):
        while not _answers(address):
            if server.poll() is not None:
                log.seek(0)
                last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ChurnError(f"The local Prefect server did not start: {last_words}")
            time.sleep(0.2)
        yield address


def _answers(address: str) -> bool:
    try:
        return httpx.get(f"{address}/api/health").is_success
    except httpx.HTTPError:
        return False
