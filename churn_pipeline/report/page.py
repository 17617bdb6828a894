"""The report: one offline HTML file, from the published warehouse alone.

To add a chart, write a function that yields a `Panel` and list it in its module's `SECTION`.
"""

from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from churn_pipeline import layout
from churn_pipeline.files import replacing
from churn_pipeline.report import backtest, decision, drivers, health, ranking, results, revenue, words
from churn_pipeline.report.facts import Facts, read_facts
from churn_pipeline.report.panel import Basis, Section

SECTIONS = [module.SECTION for module in (decision, ranking, backtest, drivers, results, health)]


def write_report(folder: Path) -> Path:
    page, path = render_page(read_facts(folder), revenue.section(folder)), folder / layout.REPORT
    with replacing(path) as unfinished:
        unfinished.write_bytes(page.encode())
    return path


def render_page(facts: Facts, *more: Section) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(day=words.day, number=words.number)
    return templates.get_template("page.html").render(
        facts=facts,
        title=decision.title(facts),
        outlook=decision.outlook(facts),
        warnings=decision.warnings(facts),
        so_far=results.so_far(facts),
        tiles=decision.tiles(facts),
        sections=[
            (section, panels) for section in (SECTIONS[0], *more, *SECTIONS[1:]) if (panels := section.panels(facts))
        ],
        Basis=Basis,
        plotly_js=get_plotlyjs(),
    )
