"""The commands that read the published warehouse."""

import csv
import json
import math
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from churn_pipeline.cli.common import ProjectOption, say, show_records, show_table
from churn_pipeline.errors import ChurnError, printable

TABLE_ROWS = 200


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL")],
    project: ProjectOption = Path(),
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
) -> None:
    """Query the published warehouse."""
    from churn_pipeline.quoting import csv_cell
    from churn_pipeline.warehouse.read import answering

    with answering(project, sql) as answer:
        columns = [column[0] for column in answer.description or []]
        rows = answer.fetchmany(TABLE_ROWS + 1) if output == "table" else answer.fetchall()
    if output == "table":
        show_table(columns, rows[:TABLE_ROWS])
        if len(rows) > TABLE_ROWS:
            say(f"These are the first {TABLE_ROWS} rows. --format csv gives them all.")
    elif output == "csv":
        if sys.stdout.isatty():  # a file gets the text as it is
            rows = [tuple(printable(each) if isinstance(each, str) else each for each in row) for row in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(csv_cell, row) for row in [columns, *rows])
    else:
        if len(set(columns)) < len(columns):
            raise ChurnError("JSON would lose columns that share a name. Give each its own with `as`.")
        print(json.dumps([dict(zip(columns, map(_json_value, row), strict=True)) for row in rows], default=str))


def _json_value(value: object) -> object:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .xlsx or .parquet file.")] = Path("calls.csv"),
    project: ProjectOption = Path(),
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns to add from the sources. Default: export.columns.")
    ] = None,
    split_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Write a file for each value, such as each owner.")
    ] = None,
) -> None:
    """Write the call list for the CRM. Controls are never in it."""
    from churn_pipeline.commands.call_list import export_list
    from churn_pipeline.project import Project

    say(*export_list(Project.open(project), out, None if columns is None else columns.split(","), split_by, say))


def explain(customer_id: str, project: ProjectOption = Path()) -> None:
    """Show one customer's timeline, risk history, reasons and revenue curve."""
    from churn_pipeline.commands.explain import Lookup
    from churn_pipeline.project import Project

    lookup = Lookup.of(Project.open(project), customer_id)
    # Each part is shown as soon as it is known, the quickest first.
    say(lookup.headline(), *(f"  - {reason}" for reason in lookup.stored_reasons()))
    _show_section("Risk history", lookup.risks())
    _show_section("If nobody intervenes", lookup.curve())
    timeline, reasons = lookup.from_sources()
    _show_section("Timeline", timeline)
    if reasons:
        say("", "Reasons", *(f"  - {reason}" for reason in reasons))


def _show_section(title: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        say("", title)
        show_records(rows)


def report(project: ProjectOption = Path()) -> None:
    """Write the HTML report again from the warehouse, and say where it is."""
    from churn_pipeline.report.page import write_report
    from churn_pipeline.warehouse.read import require_scores

    require_scores(project)
    say(f"Report: {write_report(project.resolve())}")


def status(project: ProjectOption = Path()) -> None:
    """Show the current list, its model, the sources and the latest runs."""
    from churn_pipeline.commands.status import status_of

    found = status_of(project)
    say(*found.lines)
    for rows in filter(None, (found.sources, found.lists, found.runs)):
        say("")
        show_records(rows)
    if found.last_error:
        say("", f"The latest run ended with: {found.last_error}")
