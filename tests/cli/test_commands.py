import io
import json
import shutil
import subprocess
import sys
from datetime import date
from importlib.metadata import version

import histories
import openpyxl
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, churn, edit_config, write_project

from churn_pipeline import query
from churn_pipeline.commands.call_list import call_list
from churn_pipeline.commands.check import check_project
from churn_pipeline.commands.explain import explain_customer
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.warehouse.export import writer_for


def test_the_version():
    assert churn("--version") == f"churn-pipeline {version('churn-pipeline')}\n"


def test_query_formats_and_faults(live_project):
    sql = "select '=1+1' as text, -2 as number, 'nan'::double as missing, date '2025-01-01' as day"
    assert json.loads(churn("query", sql, "--format", "json", "--project", live_project)) == [
        {"text": "=1+1", "number": -2, "missing": None, "day": "2025-01-01"}
    ]
    assert "'=1+1,-2" in churn("query", sql, "--format", "csv", "--project", live_project)
    assert "[bold]x" in churn("query", "select '[bold]x'", "--project", live_project)
    assert "share a name" in churn("query", "select 1 a, 2 a", "--format", "json", "--project", live_project, exits=2)
    assert "read-only" in churn("query", "delete from runs", "--project", live_project, exits=2)


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["query", "from call_list"]])
def test_quick_commands_import_nothing_heavy(live_project, arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from churn_pipeline.cli import main; main()", *arguments]
    done = subprocess.run(command, cwd=live_project, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"prefect", "pandas", "sklearn", "sqlalchemy"}
    assert ("rich" in imported) == (arguments != ["--help"])


def test_status_shows_the_list_sources_and_runs(live_project):
    said = churn("status", "--project", live_project)
    assert "125 to contact" in said and "logins" in said and said.count("published") == 4


def test_an_export_has_names_and_no_controls(live_copy, tmp_path):
    assert "window ended on 2025-07-31" in churn("export", "--out", tmp_path / "list.csv", "--project", live_copy)
    exported = pd.read_csv(tmp_path / "list.csv")
    actions = query("from latest_risk_scores", live_copy).set_index("customer_id").action
    assert list(exported.contact_rank) == list(range(1, 126)) and set(actions[exported.customer_id]) == {"contact"}
    assert (exported.name == "Account " + exported.customer_id.str[1:].str.lstrip("0")).all()
    assert (call_list(Project.open(live_copy), ["Started At"])["Started At"] < "2025-07-01").all()
    assert call_list(Project.open(live_copy), ["topic"]).topic.isin(["billing", "bug", "how-to"]).any()
    with pytest.raises(ChurnError, match="crm_region"):
        call_list(Project.open(live_copy), ["fax"])
    with pytest.raises(ChurnError, match="source `crm`"):
        writer_for(Project.open(live_copy), live_copy / "data/crm.csv")


def test_measure_adds_a_closed_window_and_changes_no_list(live_copy):
    lists = query("from lists", live_copy)
    assert "list of 2025-06-01 can be measured with data up to 2025-07-07" in churn("status", "--project", live_copy)
    edit_config(live_copy, sources={"subscriptions": {"complete_through": date(2025, 7, 7)}})
    assert "Measured on past lists" in churn("measure", "--project", live_copy)
    assert query("from campaign_results", live_copy).cutoff_date.max() == pd.Timestamp("2025-06-01")
    pd.testing.assert_frame_equal(query("from lists", live_copy), lists)


def test_text_stays_text_in_spreadsheets(live_project, tmp_path):
    texts = ["=1+1", "+49 30", "-x", "@home", "{=A1}", "007", "Zoë"]
    for name in ("list.xlsx", "list.csv", "list.parquet"):
        writer_for(Project.open(live_project), tmp_path / name)(
            pd.DataFrame({"=name": pd.Categorical(texts), "profit": -1.5})
        )
    cells = openpyxl.load_workbook(tmp_path / "list.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *texts]]
    written = pd.read_csv(io.StringIO((tmp_path / "list.csv").read_text("utf-8-sig")))
    assert written["'=name"].tolist()[:4] == ["'=1+1", "'+49 30", "'-x", "'@home"] and written.profit[0] == -1.5
    assert pd.read_parquet(tmp_path / "list.parquet")["=name"].tolist() == texts


def test_anyone_is_explained_but_only_by_the_model_that_scored_them(live_copy):
    customer = query("from latest_risk_scores order by risk_rank desc limit 1", live_copy).customer_id[0]
    said = churn("explain", customer, "--project", live_copy)
    reasons = explain_customer(Project.open(live_copy), customer).reasons
    assert reasons and all(reason in said for reason in reasons) and "started" in said and "Risk history" in said
    assert "cannot be given" not in said
    for file in live_copy.glob("data/logins/*.csv"):
        file.write_text("".join(line for line in file.read_text().splitlines(True) if customer not in line))
    assert "have changed" in explain_customer(Project.open(live_copy), customer).reasons[0]
    shutil.rmtree(live_copy / "warehouse/models")
    assert "no longer stored" in explain_customer(Project.open(live_copy), customer).reasons[0]
    with pytest.raises(ChurnError, match="nobody"):
        explain_customer(Project.open(live_copy), "nobody")


@pytest.mark.parametrize(
    ("base", "files"),
    [
        (SUBSCRIPTION, {"subs.csv": histories.subscriptions(0).to_csv(index=False)}),
        (INACTIVITY, {"orders.csv": histories.orders(0, rows=900).to_csv(index=False)}),
    ],
)
def test_the_monthly_table_reconciles(tmp_path, base, files):
    months = pd.DataFrame(check_project(write_project(tmp_path, base, files), date(2024, 7, 9)).table)
    assert (months.opening + months.new + months.returned - months.churned == months.closing).all()
    assert list(months.opening[1:]) == list(months.closing[:-1]) and (months[["returned", "churned"]].sum() > 20).all()


def test_check_lists_every_problem_at_once(tmp_path):
    days = pd.date_range("2024-01-01", "2024-05-31", freq="6h")
    usage = pd.DataFrame({"customer": "ghost", "time": days[days.month != 3].repeat(2)})
    files = {
        "subs.csv": "customer,start,end\nA,2024-02-01,2024-01-01\nB,2024-01-01,\n",
        "usage.csv": usage.to_csv(index=False),
        "tickets.csv": "customer,time\nB,2024-02-30\n",
    }
    events = {name: INACTIVITY["sources"]["orders"] | {"path": f"{name}.csv"} for name in ("usage", "tickets")}
    write_project(tmp_path, SUBSCRIPTION, files, sources=events)
    said = churn("check", "--project", tmp_path, exits=2)
    for words in ("2024-02-30", "is before `start`", "duplicate rows", "such as ghost", "2024-03-01 to 2024-03-31"):
        assert words in said


def test_check_tries_all_that_the_config_names(live_copy):
    rules = {"customer_value": "12 * price", "exclude_when": "opted_out"}
    project = edit_config(
        live_copy, campaign=rules, export={"columns": ["fax"]}, model={"metrics": {"m": "__main__.m"}}
    )
    column, metric, opt_outs, _, value, rule = check_project(project, date(2025, 7, 2)).problems
    assert "`fax`" in column and "Only the notebook" in metric and "no longer reads `do_not_contact`" in opt_outs
    assert "customer_value" in value and "subscriptions_price" in value and "crm_do_not_contact" in rule


def test_config_faults_come_together_with_their_fixes(tmp_path):
    (tmp_path / "churn.toml").write_text('timezone = "Mars"\n[churn]\ndefinition = "subscription"\nwindw = "1 month"\n')
    said = churn("score", "--project", tmp_path, exits=2)
    assert "did you mean `window`" in said and "not a time zone" in said and "sources: this key is required" in said
