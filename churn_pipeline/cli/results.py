"""The commands that read the published warehouse."""

import csv
import json
import math
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import typer

import churn_pipeline
from churn_pipeline.cli.common import ProjectOption, progress, say, show_table
from churn_pipeline.errors import printable

TABLE_ROWS = 200
RECENT_RUNS = 8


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
        print(json.dumps([dict(zip(columns, map(json_value, row), strict=True)) for row in rows], default=str))


def json_value(value: object) -> object:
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
    from churn_pipeline.commands.call_list import call_list, split
    from churn_pipeline.project import Project
    from churn_pipeline.sources.objects import as_url
    from churn_pipeline.warehouse import journal
    from churn_pipeline.warehouse.export import writer_for
    from churn_pipeline.warehouse.read import require_published, stored

    opened = Project.open(project)
    writer_for(opened, out / "calls.csv" if split_by and not out.suffix else out)
    require_published(opened.record)
    with journal.locked(opened.record, say):  # or a run could take the list for a draft meanwhile
        table = call_list(opened, opened.config.export.columns if columns is None else columns.split(","))
        files = split(opened, table, split_by, out) if split_by else {out: table}
        for write, rows in [(writer_for(opened, file), rows) for file, rows in files.items()]:
            write(rows)
        for row in stored(opened.record, "select distinct run_id from call_list"):
            journal.note_sent(opened.record, row["run_id"], "export")
    say(*(f"Wrote {len(rows):,} customers to {as_url(file) or file}." for file, rows in files.items()))
    blanks = table.loc[:, "customer_id":"churn_probability"].select_dtypes(exclude="datetime").isna().sum()
    say(*(f"{count:,} of them have no {column}." for column, count in blanks.items() if count))


def explain(customer_id: str, project: ProjectOption = Path()) -> None:
    """Show one customer's timeline, risk history, reasons and revenue curve."""
    with progress("Looking the customer up"):
        story = churn_pipeline.explain(customer_id, project)
    say(story.headline, *(f"  - {reason}" for reason in story.reasons))
    for title, rows in (
        ("Risk history", story.risks),
        ("If nobody intervenes", story.curve),
        ("Timeline", story.timeline),
    ):
        if rows:
            say("", title)
            show_table(list(rows[0]), [list(row.values()) for row in rows])


def report(project: ProjectOption = Path()) -> None:
    """Write the HTML report again from the warehouse, and say where it is."""
    from churn_pipeline.report.page import write_report
    from churn_pipeline.warehouse.read import require_scores

    require_scores(project)
    say(f"Report: {write_report(project.resolve())}")


def status(project: ProjectOption = Path()) -> None:
    """Show the current list, its model, the sources and the latest runs."""
    from churn_pipeline.warehouse import journal
    from churn_pipeline.warehouse.read import CURRENT_CUTOFF, current_cutoff, is_published, open_warehouse, records
    from churn_pipeline.warehouse.summary import describe_cutoff

    runs = []
    if is_published(project):
        with open_warehouse(project) as db:
            say(*(describe_cutoff(db, cutoff) if (cutoff := current_cutoff(db)) else ["No list is current."]), "")
            sources = db.sql(
                "select source, kind, row_count as rows, first_day, last_day from source_health "
                f"where cutoff_date = ({CURRENT_CUTOFF})"
            )
            show_table(sources.columns, sources.fetchall())
            lists = db.execute(f"select run_id, cutoff_date, status from ledger order by 1 desc limit {RECENT_RUNS}")
            sent = journal.sent_lists(project)
            rows = [
                (run, day, "sent" if state == "new" and run in sent else state) for run, day, state in lists.fetchall()
            ]
            say("")
            show_table(["list of run", "cutoff_date", "status"], rows)
            runs = records(db, f"from runs order by run_id desc limit {RECENT_RUNS}")
    else:
        say("Nothing is published here yet. Run `churn score`, or pass --project.")
    by_id = {run["run_id"]: run for run in [*runs, *journal.entries(project)]}
    columns = ["started_at", "kind", "cutoff_date", "status", "seconds"]
    if latest := sorted(by_id, reverse=True)[:RECENT_RUNS]:
        say("")
        show_table(["started (UTC)", *columns[1:]], [[by_id[run][column] for column in columns] for run in latest])
        if error := by_id[latest[0]]["error"]:
            say("", f"The latest run ended with: {error}")
