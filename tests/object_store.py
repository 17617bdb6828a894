"""An S3-compatible server on loopback, with an empty bucket `shop`."""

import subprocess
import sys
from contextlib import contextmanager

import fsspec
import pytest
from postgres import free_port
from processes import eventually

SECRET = "not-a-real-secret"


@contextmanager
def running_s3(log):
    """Points the environment at it, and writes its requests to `log`."""
    port = free_port()
    with log.open("w") as requests, pytest.MonkeyPatch.context() as patch:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        process = subprocess.Popen(command, stdout=requests, stderr=requests)
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "ACCESS_KEY_ID": "tests", "SECRET_ACCESS_KEY": SECRET}
        for name, value in (settings | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("NO_PROXY", "127.0.0.1")
        try:
            eventually(lambda: "Running on" in log.read_text())
            store = fsspec.filesystem("s3")
            store.mkdir("shop")
            yield store
        finally:
            process.kill()
            process.wait()
