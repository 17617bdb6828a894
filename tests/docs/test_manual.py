"""The manual's commands, config, SQL and Python run as written."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from projects import INACTIVITY, churn, edit_config, overlay, score

from churn_pipeline import query, training_table
from churn_pipeline.config import Config, Section
from churn_pipeline.warehouse.schema import VIEWS, tables

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_commands(block):
    return "".join(churn(*shlex.split(line)[1:]) for line in block.splitlines())


@pytest.fixture
def in_demo(live_copy, monkeypatch):
    monkeypatch.chdir(live_copy)
    return live_copy


def test_the_readme_goes_from_exports_to_a_list(in_demo, prefect_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    (in_demo / "churn.toml").unlink()
    (in_demo / "warehouse").rename(in_demo / "earlier")
    assert "contact_rank" in run_commands(blocks("README.md", "sh")[2]) and (in_demo / "calls.xlsx").exists()
    script = blocks("README.md", "python")[0] + "print(len(scores), 'scores')"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "customers are active" in said and f"{len(query('from latest_risk_scores'))} scores" in said


def test_the_commands_page(in_demo):
    assert "No leak" in run_commands(*blocks("docs/commands.md", "sh"))
    assert "region" in (in_demo / "calls.csv").read_text().splitlines()[0]
    names = {}
    exec(*blocks("docs/commands.md", "python"), names)
    exec(*blocks("docs/tables.md", "python"), names)
    assert len(names["table"]) == len(query("from latest_risk_scores")) and len(names["calls"]) == 125
    assert len(query(*blocks("docs/tables.md", "sql"))) == len(tables()["campaign_results"].columns)


def test_the_example_config_with_own_features_and_models(in_demo):
    (in_demo / "churn.toml").write_text(*blocks("docs/config.md", "toml"))
    edit_config(in_demo, **tomllib.loads(*blocks("docs/models.md", "toml")))
    (in_demo / "features").mkdir()
    (in_demo / "features/weekends.sql").write_text(*blocks("docs/models.md", "sql"))
    assert training_table("2025-07-01").long_weekend_logins.max() > 1
    score(in_demo)
    board = query("from leaderboard where cutoff_date = '2025-07-01' and kind = 'model'")
    assert {"bayes", "forest"} < set(board.candidate) and board.own_metrics.str.contains('"precision":0.').all()


@pytest.mark.parametrize("block", [*blocks("docs/operations.md", "toml"), *blocks("docs/sources.md", "toml")])
def test_config_fragments_are_valid(block):
    fragment = tomllib.loads(block)
    if not block.startswith("["):
        fragment = {"sources": {"orders": fragment | ({"path": None} if "url" in fragment else {})}}
    assert Config.model_validate(overlay(INACTIVITY, fragment)).model_fields_set >= set(fragment)


def test_every_key_and_table_is_in_the_manual():
    keys = {field.alias or name for section in Section.__subclasses__() for name, field in section.model_fields.items()}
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
