"""Real runs that are killed, interrupted, starved of disk or run at once.

CHURN_KILLS=50 pytest tests/flows/test_crashes.py -k kill
"""

import os
import random
import resource
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from datetime import date
from itertools import islice

import pytest
from processes import live_cutoffs, run_here, scores
from projects import runtime

from churn_pipeline import layout, run
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import stored

COMMANDS = {"score": ["score"], "backfill": ["backfill", "--from", "2025-06-01", "--to", "2025-07-01"]}


def whole(folder):
    """Every row of every table, which also shows that all of the file can be read."""
    tables = stored(folder, "select table_name from duckdb_tables()")
    return {row["table_name"]: repr(stored(folder, f"from {row['table_name']}")) for row in tables}


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHURN_KILLS", 1))))
def test_kill_9_leaves_the_old_warehouse_or_the_new(project, churn, undisturbed, seed):
    kind, chance = list(COMMANDS)[seed % 2], random.Random(seed)
    expected, before = undisturbed(kind), whole(project)
    # Half of the kills land in publishing, the last step, where there is most to lose.
    step = len(expected.step_seconds) - 1 if seed % 4 < 2 else chance.randrange(len(expected.step_seconds))
    if seed >= 2:
        shutil.rmtree(project / layout.CACHE)

    command = churn(project, *COMMANDS[kind])
    list(islice(command.lines(), step + 1))
    time.sleep(chance.uniform(0, expected.step_seconds[step]))
    command.send(signal.SIGKILL)
    assert command.finish() in (-signal.SIGKILL, 0)

    is_old = whole(project) == before
    print(f"{kind}, step {step}, exit {command.popen.returncode}: {'old' if is_old else 'new'} warehouse")
    assert is_old or scores(project) == expected.scores
    run_here(kind, project)
    assert scores(project) == expected.scores
    assert not list((project / layout.OUTPUT).glob(f"{layout.PARTIAL}*"))


@pytest.mark.parametrize(
    ("stop", "to_group", "status"), [(signal.SIGINT, True, 130), (signal.SIGTERM, False, -signal.SIGTERM)]
)
def test_ctrl_c_and_sigterm_leave_nothing_running(project, churn, stop, to_group, status):
    before = whole(project)
    command = churn(project, "score")
    command.until("Checking the sources")
    command.send(stop, to_group)
    assert command.finish() == status, command.said
    assert whole(project) == before
    assert [entry["status"] for entry in journal.entries(project)] == ["interrupted" if to_group else "running"]


def test_a_second_run_waits_for_the_first_and_an_analyst_blocks_neither(project, churn, start, given_scores):
    hold_open = "import duckdb, signal, sys; db = duckdb.connect(sys.argv[1], True); print('open'); signal.pause()"
    analyst = start(sys.executable, "-u", "-c", hold_open, project / layout.WAREHOUSE)
    analyst.until("open")
    first = churn(project, "measure")
    first.until("Checking the sources")
    first.send(signal.SIGSTOP)
    waits = []

    def let_the_first_go_on(line):
        if line.startswith("Waiting"):
            waits.append(line)
            first.send(signal.SIGCONT)

    run_here("score", project, let_the_first_go_on)
    assert first.finish() == 0 and analyst.popen.poll() is None
    assert len(first.family) == 1  # with no server named, it started none
    assert f"process {first.popen.pid}" in waits[0]
    assert live_cutoffs(project) == ["2025-05-01", "2025-07-01"]
    assert [row["kind"] for row in stored(project, "from runs order by run_id")] == ["score", "measure", "score"]


@contextmanager
def no_room_beyond(size):
    """Writes past `size` bytes of any file fail, as on a full disk, with no need to mount one."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_and_leaves_the_old_warehouse(project, given_scores):
    before, said = whole(project), []
    for size in (0, (project / layout.WAREHOUSE).stat().st_size // 2):
        with pytest.raises(ChurnError, match="free space"), no_room_beyond(size):
            run_here("score", project, said.append)
        assert whole(project) == before
    assert said[-1] == "Publishing"
    run_here("score", project, said.append)
    assert live_cutoffs(project) == ["2025-05-01", "2025-07-01"]


def test_an_interrupted_backfill_resumes_from_the_months_that_it_finished(project):
    def stop_at_publishing(line):
        if line == "Publishing":
            raise KeyboardInterrupt

    def backfill(say):
        run.backfill(Project.open(project), runtime(say=say), date(2025, 4, 1), date(2025, 4, 1))

    with pytest.raises(KeyboardInterrupt):
        backfill(stop_at_publishing)
    backfill((said := []).append)
    assert not [line for line in said if "training" in line]
    assert [row["backfilled"] for row in stored(project, "from cutoffs order by cutoff_date")] == [True, False]
