"""One real Prefect server for the whole session, and a Prefect home that is not the user's."""

import atexit
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

import churn_pipeline.flows  # noqa: F401  (it turns telemetry off)

# Prefect reads its settings when it is imported, which may be while tests are collected.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
HOME = Path(tempfile.mkdtemp(prefix="churn-prefect-"))
os.environ["PREFECT_HOME"] = str(HOME)
atexit.register(shutil.rmtree, HOME, ignore_errors=True)

# Prefect looks for runs to schedule once a minute, and for runs to start every ten seconds.
PROMPTLY = {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "1", "PREFECT_RUNNER_POLL_FREQUENCY": "1"}


@pytest.fixture(scope="session")
def prefect_url():
    from churn_pipeline.flows.server import local_server

    with local_server(HOME, PREFECT_SERVER_UI_ENABLED="false") as address:
        yield f"{address}/api"


@pytest.fixture
def prefect_client(prefect_url):
    """Points this process's flows at the shared server."""
    from prefect import get_client, settings

    with settings.temporary_settings({settings.PREFECT_API_URL: prefect_url}), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def closed_port():
    """A port on loopback that is held, so that nothing else takes it, but that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
