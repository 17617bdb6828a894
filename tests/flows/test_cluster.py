import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import date

import pytest
from distributed import Client
from manual import commands
from prefect import flow, task
from prefect.client.schemas.filters import FlowRunFilter
from processes import Process, eventually, run_here, scores
from projects import edit_config

from churn_pipeline import layout, parallel, runtime
from churn_pipeline.dates import as_date
from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.flows.scoring import TaskCluster

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A client of a real scheduler, and its two worker processes by name."""
    with ExitStack() as stack:

        def start(program, *options, scheduler=""):
            [documented] = commands("docs/operations.md", f"dask {program}")
            words = documented.replace("tcp://10.0.0.1:8786", scheduler).replace("10.0.0.1", "127.0.0.1").split()
            return stack.enter_context(closing(Process(sys.executable, "-m", *words, *options, *ON_LOOPBACK)))

        address = start("scheduler", "--port", 0).until("Scheduler at:").split()[-1]
        options = ["--no-nanny", "--local-directory", tmp_path_factory.mktemp("dask")]
        workers = {
            name: start("worker", *options, "--name", name, scheduler=address) for name in ("doomed", "survivor")
        }
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client, workers

        workers["survivor"].send(signal.SIGTERM)
        assert workers["survivor"].popen.wait(timeout=60) == 0
        assert len(workers["survivor"].family) == 1  # it started no server


def test_two_workers_give_one_machines_scores_though_one_is_killed(project, dask, undisturbed):
    client, workers = dask
    edit_config(project, run={"dask_scheduler": client.scheduler.address, "shards": 2})
    [doomed] = [at for at, about in client.scheduler_info()["workers"].items() if about["name"] == "doomed"]

    def kill_once_it_has_a_job():
        try:
            return eventually(lambda: client.processing()[doomed])
        finally:
            workers["doomed"].send(signal.SIGKILL)

    def freeze_before_scoring(line):
        if "scoring" in line:
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            workers["doomed"].send(signal.SIGSTOP)  # so that it is sure to die holding a job
            killings.append(pool.submit(kill_once_it_has_a_job))

    shutil.rmtree(project / layout.CACHE)
    killings = []
    with ThreadPoolExecutor() as pool:
        run_here("score", project, freeze_before_scoring)
    assert killings[0].result()
    assert scores(project) == undisturbed("score").scores


def test_jobs_are_tasks_on_a_named_server_and_their_faults_come_back(dask, prefect_client):
    address = dask[0].scheduler.address

    @flow
    def parse_dates(texts):
        with ExitStack() as stack:
            executor = TaskCluster(address, stack)
            return task(lambda: executor(as_date, texts))()

    state = parse_dates(["2025-01-01", "2025-02-01"], return_state=True)
    assert state.result() == [date(2025, 1, 1), date(2025, 2, 1)]
    this_run = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
    eventually(lambda: "run_job" in repr([run.name for run in prefect_client.read_task_runs(flow_run_filter=this_run)]))
    with pytest.raises(ChurnError, match="'soon' is not a date"):
        parse_dates(["soon"])


def test_a_scheduler_that_is_down_is_named(project, closed_port, monkeypatch):
    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(runtime, "ATTENDED_DELAYS", [0.01])
    edit_config(project, run={"dask_scheduler": f"tcp://127.0.0.1:{closed_port}"})
    with pytest.raises(TransientError, match=f'{closed_port}" does not answer'):
        run_here("score", project)


def test_the_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    edit_config(project, run={"dask_scheduler": "tcp://127.0.0.1:8786"})
    with pytest.raises(ChurnError, match=r"churn-pipeline\[dask\]"):
        run_here("score", project)
