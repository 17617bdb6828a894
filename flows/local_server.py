"""Starting and stopping Prefect servers on loopback. This module does not import Prefect."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Literal
from urllib.request import getproxies

from churn_pipeline.errors import ChurnError

STARTING = threading.Lock()
temporary: "LocalServer | None" = None


class LocalServer:
    """Starts in the background. Reading `address` waits until it answers."""

    def __init__(
        self, kind: Literal["temporary", "full"], database: Path | str, port: int = 0, **settings: str
    ) -> None:
        bypass_proxy()
        url = f"sqlite+aiosqlite:///{database}"
        storage = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url, "PREFECT_API_DATABASE_CONNECTION_URL": url}
        self.log = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts until `close`)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "churn_pipeline.flows.server_process", kind, str(port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | storage | settings,
            start_new_session=True,  # Ctrl-C must not reach it before the interrupted run has reported
        )
        self.known_address, self.waiting = "", threading.Lock()
        atexit.register(self.close)

    @property
    def address(self) -> str:
        with self.waiting:
            self.known_address = self.known_address or self.read_address()
        return self.known_address

    def read_address(self) -> str:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith(b"http://"):
                return line.decode().strip()
        self.process.wait()
        self.log.seek(0)
        last_words = self.log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ChurnError(f"The local Prefect server did not start: {last_words}")

    @property
    def api_url(self) -> str:
        return f"{self.address}/api"

    def close(self) -> None:
        atexit.unregister(self.close)
        with self.process, self.log:
            self.process.kill()


def lasting_server(folder: Path, port: int, **settings: str) -> LocalServer:
    """A whole server, with its scheduler and UI, that keeps its state in `folder`."""
    settings = {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui")} | settings
    return LocalServer("full", folder / "prefect.db", port, **settings)


def temporary_server() -> LocalServer:
    """The one that all flow runs of this process share. It keeps nothing."""
    global temporary
    with STARTING:
        if temporary is None or temporary.process.poll() is not None:
            temporary = LocalServer("temporary", ":memory:")
        return temporary


def stop_unused_temporary_server() -> None:
    """The commands start one before they can know that a Prefect profile names another."""
    if temporary and not temporary.known_address:
        temporary.close()


def bypass_proxy() -> None:
    """A company's proxy cannot reach this machine's loopback."""
    exempt = getproxies().get("no", "")
    if getproxies() and "127.0.0.1" not in exempt and exempt != "*":
        os.environ["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")
