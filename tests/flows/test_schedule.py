import json
import shutil
import signal
import sqlite3
import threading
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import manual
import pytest
import yaml
from prefect.blocks.notifications import CustomWebhookNotificationBlock, MattermostWebhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.schedules import RRuleSchedule
from prefect.flow_engine import run_flow
from prefect.flows import load_flow_from_entrypoint
from prefect.states import Scheduled
from prefect_server import HOME, PROMPTLY
from processes import eventually, live_cutoffs, scores, write_small_business
from projects import edit_config

from churn_pipeline import layout, query
from churn_pipeline.config import Schedule
from churn_pipeline.dates import Span, cutoffs_due, latest_slot, months_before
from churn_pipeline.errors import ChurnError
from churn_pipeline.flows import monthly_score
from churn_pipeline.project import Project
from churn_pipeline.schedule import last_due

TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize(
    ("now", "slot"),
    [
        ("2025-03-04T20:59Z", "2025-02-05T06:00+09:00"),
        ("2025-03-04T21:00Z", "2025-03-05T06:00+09:00"),
        ("2025-01-01T00:00Z", "2024-12-05T06:00+09:00"),
    ],
)
def test_latest_slot(now, slot):
    assert latest_slot(datetime.fromisoformat(now), 5, 6, "Asia/Tokyo") == datetime.fromisoformat(slot)


@pytest.mark.parametrize(
    ("published", "months"),
    [(None, [7]), (date(2025, 1, 1), [2, 3, 4, 5, 6, 7]), (date(2025, 6, 15), [7]), (date(2025, 8, 1), [])],
)
def test_cutoffs_due(published, months):
    midnight_in_tokyo = datetime(2025, 6, 30, 15, tzinfo=UTC)
    assert cutoffs_due(midnight_in_tokyo, "Asia/Tokyo", published) == [date(2025, month, 1) for month in months]


def test_a_time_that_falls_in_another_month_is_refused(project):
    with pytest.raises(ChurnError, match="another month"):  # only in summer
        last_due(Project.open(project), Schedule(hour=0, timezone="Europe/London"), datetime.now(UTC))
    assert last_due(Project.open(project), Schedule(hour=1, timezone="Europe/London"), datetime.now(UTC)).hour == 1


def test_the_deployments_of_prefect_yaml_name_our_flows():
    deployments = yaml.safe_load((Path(__file__).parents[2] / "prefect.yaml").read_text())["deployments"]
    flows = [load_flow_from_entrypoint(each["entrypoint"]) for each in deployments]
    assert [flow.name for flow in flows] == ["monthly-score", "backfill"]
    for flow, deployment in zip(flows, deployments, strict=True):
        assert set(deployment["parameters"]) <= set(flow.parameters.properties)


@pytest.fixture
def inbox(prefect_client):
    """The name of a notification block, and the messages that its webhook has received."""
    messages = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        name, url = uuid.uuid4().hex, f"http://127.0.0.1:{server.server_port}"
        CustomWebhookNotificationBlock(name=name, url=url, json_data={"text": "{{body}}"}).save(name)
        yield f"custom-webhook/{name}", messages
        server.shutdown()


@pytest.fixture
def start_late(prefect_client, project):
    """Runs a deployment's flow run as a worker would, long after it was due."""
    deployment = prefect_client.create_deployment(prefect_client.create_flow(monthly_score), uuid.uuid4().hex)

    def start(due):
        run = prefect_client.create_flow_run_from_deployment(
            deployment, parameters={"project": str(project)}, state=Scheduled(scheduled_time=due)
        )
        return run_flow(monthly_score, flow_run=run, return_type="state")

    return start


def test_late_runs_catch_up_in_order_and_stale_data_fail_aloud(project, start_late, inbox, capsys, given_scores):
    block, messages = inbox
    edit_config(project, timezone="Asia/Tokyo", schedule={"notify": block})

    assert start_late(datetime(2025, 7, 1, tzinfo=TOKYO)).result().cutoff == date(2025, 7, 1)
    july = scores(project)
    assert start_late(datetime(2025, 6, 1, tzinfo=TOKYO)).result() is None
    assert messages == []

    assert start_late(datetime(2025, 8, 1, tzinfo=TOKYO)).is_failed()
    assert len(messages) == 1 and "complete_through" in messages[0] and messages[0] in capsys.readouterr().err
    assert live_cutoffs(project) == ["2025-05-01", "2025-07-01"] and scores(project) == july
    # Nobody could call June's list, so it is no campaign.
    assert query("from cutoffs", project).backfilled.tolist() == [False, True, False]
    assert set(query("from lists", project).cutoff_date.dt.month) == {5, 7}
    assert query("from ledger order by run_id", project).went_out_by.tolist()[-1] == "schedule"

    with pytest.raises(ChurnError):
        edit_config(project, misspelt=True)
    assert start_late(datetime(2025, 8, 1, tzinfo=TOKYO)).is_failed()
    assert "misspelt" in messages[1]


def test_a_dead_webhook_is_reported(project, start_late, closed_port, capsys):
    name = uuid.uuid4().hex
    MattermostWebhook(hostname="127.0.0.1", port=closed_port, token="secret").save(name)
    edit_config(project, schedule={"notify": f"mattermost-webhook/{name}"}, sources={"logins": {"path": "none.csv"}})
    assert start_late(datetime(2025, 6, 1, 6, tzinfo=UTC)).is_failed()
    assert "Nobody was notified" in capsys.readouterr().err


def test_churn_schedule_starts_a_server_that_fires_the_right_month(tmp_path, churn, prefect_url):
    this_month = datetime.now(TOKYO).date().replace(day=1)
    write_small_business(tmp_path, months_before(this_month, 1), timezone="Asia/Tokyo")
    (tmp_path / layout.PREFECT).mkdir(parents=True)
    with closing(sqlite3.connect(HOME / "prefect.db")) as migrated:  # saves replaying Prefect's migrations
        migrated.execute("vacuum into ?", [str(tmp_path / layout.PREFECT / "prefect.db")])

    schedule = churn(tmp_path, "schedule", "--hour", "0", **PROMPTLY)
    address = schedule.until("Prefect's UI is at http://127.0.0.1:").split()[-1]
    schedule.until("monthly-score failed")  # this month is due, but its data have not arrived
    assert live_cutoffs(tmp_path) == []

    shutil.rmtree(tmp_path / "data")
    write_small_business(tmp_path, this_month, timezone="Asia/Tokyo")
    login = tmp_path / layout.PREFECT / "password"
    assert login.stat().st_mode & 0o077 == 0 and login.read_text() not in schedule.said
    assert httpx.post(f"{address}/api/deployments/filter").status_code == 401
    with SyncPrefectClient(f"{address}/api", auth_string=login.read_text()) as client:
        [deployment] = [each for each in client.read_deployments() if each.parameters == {"project": str(tmp_path)}]

        def planned():
            runs = client.read_flow_runs()
            return [run for run in runs if run.deployment_id == deployment.id and run.auto_scheduled]

        next_slot = min(run.expected_start_time for run in eventually(planned)).astimezone(TOKYO)
        assert str(next_slot) == f"{Span(months=1).after(this_month)} 00:00:00+09:00"
        # A test cannot wait for that slot, so the server gets some sooner ones.
        first = datetime.now(UTC) + timedelta(seconds=3)
        soon = RRuleSchedule(rrule=f"DTSTART:{first:%Y%m%dT%H%M%SZ}\nRRULE:FREQ=SECONDLY;INTERVAL=30;COUNT=3")
        client.create_deployment_schedules(deployment.id, [(soon, True)])
        eventually(lambda: any(run.state.is_completed() for run in planned()))
    assert live_cutoffs(tmp_path) == [str(this_month)]

    schedule.send(signal.SIGTERM)
    assert schedule.finish() == 0
    assert len(schedule.family) > 1 and " | " not in schedule.said

    [cron_line] = manual.blocks("docs/operations.md", "cron")
    assert "already published" in manual.run([cron_line.split(maxsplit=5)[5].replace("/srv/churn", str(tmp_path))])
