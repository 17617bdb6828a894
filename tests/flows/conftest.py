import shutil
import time
from contextlib import ExitStack, closing
from datetime import date
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import pytest
from given_scores import stub_scoring
from processes import CHURN, Process, run_here, scores, write_small_business
from projects import score

from churn_pipeline.flows.scoring import listener


@pytest.fixture(scope="session")
def scored_in_may(tmp_path_factory):
    """A small business with data up to 1 July 2025. Tests change copies of it."""
    folder = tmp_path_factory.mktemp("may")
    write_small_business(folder, date(2025, 7, 1))
    score(folder, "2025-05-01")
    return folder


@pytest.fixture(scope="session")
def undisturbed(scored_in_may, tmp_path_factory):
    """The scores that a flow makes of that project, and the seconds from each progress line to the next."""

    @cache
    def run(kind):
        folder = shutil.copytree(scored_in_may, tmp_path_factory.mktemp(kind) / "business")
        times = []
        run_here(kind, folder, lambda _: times.append(time.monotonic()))
        seconds = [after - before for before, after in pairwise([*times, time.monotonic()])]
        return SimpleNamespace(scores=scores(folder), step_seconds=seconds)

    return run


@pytest.fixture
def project(scored_in_may, tmp_path):
    return shutil.copytree(scored_in_may, tmp_path / "business")


@pytest.fixture
def given_scores(scored_in_may, monkeypatch):
    stub_scoring(monkeypatch, scored_in_may)


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *command, **env: stack.enter_context(closing(Process(*command, **env)))


@pytest.fixture
def churn(start):
    return lambda folder, *arguments, **env: start(*CHURN, *arguments, "--project", folder, **env)


@pytest.fixture
def said():
    """The progress lines of flows that run in this process."""
    lines = []
    token = listener.set(lines.append)
    yield lines
    listener.reset(token)
