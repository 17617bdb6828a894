"""Real processes for tests, and what they leave in a project."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import date

import psutil
from projects import edit_config, runtime

from churn_pipeline import run
from churn_pipeline.demo.business import business_until
from churn_pipeline.project import Project
from churn_pipeline.warehouse.read import stored

CHURN = [sys.executable, "-c", "from churn_pipeline.cli import main; main()"]


def run_here(kind, folder, say=lambda line: None):
    if kind == "score":
        return run.score(Project.open(folder), runtime(say=say), None, run.Options())
    return run.backfill(Project.open(folder), runtime(say=say), date(2025, 6, 1), date(2025, 7, 1))


def eventually(probe, seconds=120):
    """The first true value of `probe`. The limit only stops a test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"{probe} never came true"
        time.sleep(0.05)
    return value


class Process:
    """A command in its own process group, as in a terminal, with all that it starts in view."""

    def __init__(self, *command, **env):
        self.popen = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | env,
            start_new_session=True,
        )
        self.family = {psutil.Process(self.popen.pid)}
        self.said = ""

    def lines(self):
        for line in self.popen.stdout:
            self.said += line
            self.note_children()
            yield line.rstrip()

    def until(self, text):
        line = next((line for line in self.lines() if text in line), None)
        assert line, f"{text!r} is not in: {self.said}"
        return line

    def note_children(self):
        with suppress(psutil.NoSuchProcess):
            self.family |= set(psutil.Process(self.popen.pid).children(recursive=True))

    def send(self, signal, to_group=False):
        self.note_children()
        with suppress(ProcessLookupError):
            (os.killpg if to_group else os.kill)(self.popen.pid, signal)

    def finish(self):
        """The exit status, once it and everything that it started have ended."""
        list(self.lines())
        status = self.popen.wait()
        eventually(lambda: not any(map(is_alive, self.family)), 20)
        assert "Traceback" not in self.said, self.said
        return status

    def close(self):
        if self.popen.poll() is None:
            self.note_children()
        with self.popen:
            for process in self.family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def write_small_business(folder, today, **changes):
    """Seven months of two sources, so that runs are quick."""
    business_until(today, customers=600, seed=1, months=7).write(folder)
    unused = {"sources": {"tickets": None, "crm": None}, "campaign": {"exclude_when": None}, "export": None}
    edit_config(folder, **unused, **changes)


def scores(folder):
    return stored(folder, "select * exclude (run_id, model_id) from risk_scores")


def live_cutoffs(folder):
    """In the order in which they were published."""
    rows = stored(folder, "select cutoff_date from runs where is_live order by run_id")
    return [str(row["cutoff_date"]) for row in rows]
