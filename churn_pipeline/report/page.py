"""The report: one offline HTML file, from the published warehouse and the page's own settings.

To add a chart, write a function that yields a `Panel` and list it in its module's `SECTION`.
"""

from dataclasses import replace
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path

import jinja2
import pandas as pd

from churn_pipeline import layout
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import replacing
from churn_pipeline.history.columns import todays_columns
from churn_pipeline.project import Project
from churn_pipeline.report import backtest, decision, drivers, health, offers, ranking, results, revenue, words
from churn_pipeline.report.facts import Facts, column, read_facts
from churn_pipeline.report.glossary import Glossary
from churn_pipeline.report.panel import Basis, Section
from churn_pipeline.report.planner import read_planner
from churn_pipeline.warehouse.read import open_warehouse
from churn_pipeline.warehouse.record import read_ledger

PLOTLY_PLACE = "/* plotly.js */"  # its 5 MB are copied as bytes
SECTIONS = [module.SECTION for module in (offers, revenue, ranking, backtest, drivers, results, health)]


def write_report(folder: Path, ledger: Ledger | None = None) -> Path:
    """A run passes the ledger that it has read."""
    with open_warehouse(folder) as db:
        facts = read_facts(db)
        planner = read_planner(db, facts, ledger or read_ledger(folder, datetime.now(UTC)))
    facts, path = _with_settings(facts, folder), folder / layout.REPORT
    with words.amounts_in(facts.config.get("currency")):
        page = _render(facts, [decision.section(planner), *SECTIONS])
    before, _, after = page.rpartition(PLOTLY_PLACE)
    plotly_js = (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        file.writelines([before.encode(), plotly_js, after.encode()])
    return path


def _with_settings(facts: Facts, folder: Path) -> Facts:
    """`currency` and `[report]` as churn.toml has them now. A fault in them must not cost a run its report."""
    if not (folder / layout.CONFIG).exists():
        return facts
    try:
        project = Project.open(folder)
        facts = replace(facts, config=facts.config | {"currency": project.config.currency})
        ids = pd.Series(column(facts.calls, "customer_id"), dtype="str")
        found = todays_columns(project, ids, project.config.report.columns) if len(ids) else {}
    except (ChurnError, OSError) as fault:
        return replace(facts, settings_fault=str(fault))
    texts = {written: values.astype("str").fillna("").tolist() for written, (_, values) in found.items()}
    return replace(facts, call_columns=texts)


def _render(facts: Facts, sections: list[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(day=words.day, number=words.number)
    templates.globals.update(glossary=Glossary(), unit=words.around_amounts(), Basis=Basis)
    return templates.get_template("page.html").render(
        facts=facts,
        title=decision.title(facts),
        outlook=decision.outlook(facts),
        warnings=decision.warnings(facts),
        so_far=results.so_far(facts),
        tiles=decision.tiles(facts),
        sections=[(section, panels) for section in sections if (panels := section.panels(facts))],
    )
