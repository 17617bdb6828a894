"""The manual's commands, config, SQL and Python run as written."""

import os
import re
import shutil
import tomllib
from datetime import date
from pathlib import Path

import pytest
import sqlalchemy
from manual import ROOT, blocks, commands, run
from postgres import PASSWORD
from projects import INACTIVITY, edit_config, overlay, score

from churn_pipeline import query, training_table, urls
from churn_pipeline.config import Config, sections
from churn_pipeline.demo.business import business_until
from churn_pipeline.warehouse.schema import VIEWS, tables

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def in_demo(live_copy, monkeypatch):
    monkeypatch.chdir(live_copy)
    return live_copy


def test_the_readme_goes_from_exports_to_a_list(in_demo, capsys):
    (in_demo / "churn.toml").unlink()
    shutil.rmtree(in_demo / "warehouse")
    assert "contact_rank" in run(commands("README.md", "churn")) and (in_demo / "calls.xlsx").exists()
    names = {}
    exec(*blocks("README.md", "python"), names)
    assert "customers are active" in capsys.readouterr().out and len(names["scores"]) > 1000
    assert names["scores"].equals(query("from latest_risk_scores"))


def test_the_commands_page(in_demo):
    assert "No leak" in run(commands("docs/commands.md", "churn"))
    assert "region" in (in_demo / "calls.csv").read_text().splitlines()[0]
    names = {}
    exec(*blocks("docs/commands.md", "python"), names)
    exec(*blocks("docs/tables.md", "python"), names)
    assert len(names["table"]) == len(query("from latest_risk_scores")) and len(names["calls"]) == 125
    assert len(query(*blocks("docs/tables.md", "sql"))) == len(tables()["campaign_results"].columns)


def test_init_from_files_and_from_a_database(tmp_path, postgres_url, monkeypatch):
    from_files, from_database = commands("docs/sources.md", "churn init")
    business = business_until(date(2025, 7, 1), 300, seed=0, months=5)
    monkeypatch.chdir(tmp_path)
    business.subscriptions().to_csv("subscriptions.csv", index=False)
    for folder in ("usage", "tickets"):
        Path(folder).mkdir()
    for (month, logins), tickets in zip(business.logins.items(), business.tickets, strict=True):
        logins.to_csv(f"usage/{month}.csv", index=False)
        tickets.to_parquet(f"tickets/{month}.parquet")
    run([from_files])
    assert {"usage_count_all", "tickets_count_all"} < set(training_table())

    server = sqlalchemy.create_engine(urls.resolve(postgres_url, tmp_path, "url"), poolclass=sqlalchemy.NullPool)
    with server.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"create user analyst password '{PASSWORD}'")
        connection.exec_driver_sql("create database shop owner analyst")
    shop = sqlalchemy.create_engine(server.url.set(username="analyst", database="shop"), poolclass=sqlalchemy.NullPool)
    business.subscriptions().to_sql("subscriptions", shop, index=False)
    Path("churn.toml").unlink()
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    run([from_database.replace("db.example.com", f"127.0.0.1:{server.url.port}")])
    assert len(training_table(business.today)) == len(business.true_risk())
    assert PASSWORD not in Path("churn.toml").read_text()


def test_the_example_config_with_own_features_and_models(in_demo):
    (in_demo / "churn.toml").write_text(*blocks("docs/config.md", "toml"))
    edit_config(in_demo, **tomllib.loads(blocks("docs/models.md", "toml")[-1]))
    (in_demo / "features").mkdir()
    (in_demo / "features/weekends.sql").write_text(*blocks("docs/models.md", "sql"))
    assert training_table("2025-07-01").long_weekend_logins.max() > 1
    score(in_demo, accept_changes=True)  # the example has no `exclude_when`
    board = query("from leaderboard where cutoff_date = '2025-07-01' and kind = 'model'")
    assert {"bayes", "forest"} < set(board.candidate) and board.own_metrics.str.contains('"precision":0.').all()


@pytest.mark.parametrize("block", [*blocks("docs/operations.md", "toml"), *blocks("docs/sources.md", "toml")])
def test_config_fragments_are_valid(block):
    fragment = tomllib.loads(block)
    if not block.startswith("["):
        fragment = {"sources": {"orders": fragment | ({"path": None} if "url" in fragment else {})}}
    assert Config.model_validate(overlay(INACTIVITY, fragment)).model_fields_set >= set(fragment)


def test_every_key_and_table_is_in_the_manual():
    keys = {field.alias or name for section in sections() for name, field in section.model_fields.items()}
    config_page, tables_page = ((ROOT / "docs" / name).read_text("utf-8") for name in ("config.md", "tables.md"))
    assert [key for key in keys if not re.search(rf"`\[?{key}\b", config_page)] == []
    assert [
        name for name in [*tables(), *VIEWS, *tables()["risk_scores"].columns] if f"`{name}`" not in tables_page
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
