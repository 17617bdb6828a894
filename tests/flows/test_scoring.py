import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime

import projects
import pytest
from prefect import Flow, settings
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter
from prefect.logging.handlers import APILogHandler
from processes import eventually, live_cutoffs
from projects import edit_config

import churn_pipeline
from churn_pipeline import layout, runtime, urls
from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.flows import backfill, monthly_score, server
from churn_pipeline.flows.scoring import as_plain_markdown, listener
from churn_pipeline.warehouse.read import stored

RETRY = "tried again"


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    for name in ("ATTENDED_DELAYS", "SCHEDULED_DELAYS"):
        monkeypatch.setattr(runtime, name, [0.01, 0.01])


def test_a_named_server_shows_the_run_its_tasks_and_its_summary(project, prefect_client, postgres_url):
    schema = f"s{uuid.uuid4().hex}"
    url = urls.resolve(postgres_url, project, "url")
    with urls.transaction(url, "url") as db:
        db.exec_driver_sql(f"create schema {schema}")
    edit_config(project, publish={"url": postgres_url, "schema": schema})

    state = monthly_score(project, return_state=True)

    summary, this_run = state.result(), {"any_": [state.state_details.flow_run_id]}
    assert isinstance(monthly_score, Flow) and summary.cutoff == date(2025, 7, 1)
    with urls.transaction(url, "url") as db:
        copied = db.exec_driver_sql(f"select customer_id from {schema}.call_list order by contact_rank")
        assert copied.scalars().all() == [row["customer_id"] for row in stored(project, "from call_list")] != []

    def task_runs():
        runs = prefect_client.read_task_runs(flow_run_filter=FlowRunFilter(id=this_run))
        return len(runs) == 7 and runs

    names = {run.name.rpartition("-")[0] for run in eventually(task_runs)}
    assert names == {"load", "gate", "build_training", "train", "score", "publish", "mirror"}
    [artifact] = prefect_client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id=this_run))
    assert as_plain_markdown(summary.lines[0]) in artifact.data
    APILogHandler().flush()
    logs = prefect_client.read_logs(LogFilter(flow_run_id=this_run))
    assert "Publishing" in [log.message for log in logs]
    flow_run = prefect_client.read_flow_run(state.state_details.flow_run_id)
    assert url.password not in repr([logs, artifact, flow_run, task_runs()])


def test_users_text_cannot_become_markdown():
    assert as_plain_markdown("![a](b)\n# <i>") == r"\!\[a\]\(b\) \# \<i\>"


def test_a_named_server_that_is_down_is_named(project, closed_port):
    url = f"http://me:hunter2@127.0.0.1:{closed_port}/api"
    with settings.temporary_settings({settings.PREFECT_API_URL: url}), pytest.raises(ChurnError) as fault:
        churn_pipeline.score(project)
    assert f"http://127.0.0.1:{closed_port}/api does not answer" in str(fault.value)


def test_backfill_goes_on_past_months_with_too_little_history(project, prefect_client):
    summary = backfill(str(project), "2025-01-01", date(2025, 3, 1))
    assert summary.lines[0].startswith("Skipped 2025-01-01")
    assert summary.cutoff == date(2025, 3, 1)
    assert live_cutoffs(project) == ["2025-05-01"]


def test_a_scheduled_run_finishes_what_an_outage_left_and_retries_until_it_clears(
    project, said, prefect_client, given_scores
):
    def run_as_scheduled():
        return monthly_score(project, scheduled_for=datetime(2025, 7, 1, 6, tzinfo=UTC))

    edit_config(project, publish={"url": "sqlite:///company.db?timeout=0"})
    with closing(sqlite3.connect(project / "company.db")) as company:
        company.execute("begin exclusive")
        with pytest.raises(TransientError, match="locked"):
            monthly_score(project)
        (project / layout.LATEST_SCORES).unlink()
        token = listener.set(lambda line: RETRY in line and company.rollback())
        run_as_scheduled()
        listener.reset(token)
        assert company.execute("select max(cutoff_date) from call_list").fetchall() == [("2025-07-01",)]
    assert (project / layout.LATEST_SCORES).exists()
    assert live_cutoffs(project) == ["2025-05-01", "2025-07-01"]

    said.clear()
    assert run_as_scheduled() is None
    assert said == ["The list for 2025-07-01 is already published."]


def test_a_lasting_outage_fails_and_a_config_fault_is_not_retried(project, closed_port, said, prefect_client):
    logins = {"path": None, "url": f"postgresql://me@127.0.0.1:{closed_port}/crm", "table": "logins"}
    edit_config(project, sources={"logins": logins})
    with pytest.raises(TransientError):
        monthly_score(project)
    assert sum(RETRY in line for line in said) == 2

    said.clear()
    edit_config(project, sources={"logins": {"path": "missing.csv", "url": None, "table": None}})
    with pytest.raises(ChurnError, match=r"missing\.csv"):
        monthly_score(project)
    assert said == ["Loading the sources"]


def test_with_a_server_named_a_command_is_a_flow_run(project, prefect_client, given_scores):
    assert "Publishing" in projects.churn("score", "--project", project)
    [flow_run] = [run for run in prefect_client.read_flow_runs() if run.parameters.get("project") == str(project)]
    assert flow_run.state.is_completed()


def test_a_server_older_than_the_client_is_named(project, prefect_client, monkeypatch):
    monkeypatch.setattr(server, "__version__", "3.99.0")
    with pytest.raises(ChurnError, match=r"runs version 3\.\d+.*too old.*install prefect=="):
        churn_pipeline.score(project)


def test_the_commands_import_without_prefect_and_telemetry_is_opt_in(tmp_path):
    (tmp_path / ".env").write_text("DATABASE_URL=sqlite://")
    script = """if True:
        import os, sys, churn_pipeline.cli, churn_pipeline.flows
        churn_pipeline.flows.named_server()
        switches = map(os.getenv, ["DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED"])
        print("prefect" in sys.modules, *switches)"""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "DO_NOT"))}
    env["PREFECT_HOME"] = str(tmp_path)

    def answer(**chosen):
        return subprocess.check_output(
            [sys.executable, "-c", script], env=env | chosen, text=True, cwd=tmp_path
        ).split()

    assert answer() == ["False", "1", "false"]
    assert answer(DO_NOT_TRACK="0", PREFECT_SERVER_ANALYTICS_ENABLED="true") == ["False", "0", "true"]
