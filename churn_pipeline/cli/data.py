"""The commands that look at the sources. None of them trains or publishes."""

import sys
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.common import CutoffOption, ProjectOption, date_option, progress, say, show_records
from churn_pipeline.errors import ChurnError


def init(
    inputs: Annotated[list[str], typer.Argument(metavar="FILE_OR_URL...", help="Exports, or a database.")],
    project: ProjectOption = Path(),
    source: Annotated[str | None, typer.Option(help="The table that defines churn.")] = None,
    definition: Annotated[str | None, typer.Option(help="subscription, inactivity or labelled.")] = None,
) -> None:
    """Profile the data and write a churn.toml that runs."""
    from churn_pipeline.init.definition import Wish
    from churn_pipeline.init.propose import write_config

    wish = Wish(source, definition)
    if sys.stdin.isatty() and sys.stdout.isatty():
        say("Profiling the data")
        say(*write_config(project, inputs, _ask, wish))
        return
    with progress("Profiling the data"):
        lines = write_config(project, inputs, wish=wish)
    say(*lines)


def _ask(question: str, answers: list[str]) -> int | None:
    from rich.prompt import IntPrompt

    say(
        "",
        question,
        *(f"  {number}. {answer}" for number, answer in enumerate(answers, 1)),
        "  0. none of these, or decide later",
    )
    try:
        number = IntPrompt.ask("Answer", choices=list(map(str, range(len(answers) + 1))), default=0)
    except EOFError:
        return None
    return number - 1 if number else None


def check(project: ProjectOption = Path()) -> None:
    """List every problem in the data, then the active base and churn by month."""
    from churn_pipeline.commands.check import check_project
    from churn_pipeline.project import Project

    with progress("Checking the sources"):
        findings = check_project(Project.open(project), date.today())
    say(*(f"Problem: {line}" for line in findings.problems), *(f"Note: {line}" for line in findings.notes))
    if not findings.problems:
        say("Nothing stops a run.")
    if findings.table:
        say("", findings.title)
        show_records(findings.table)
    raise typer.Exit(2 if findings.problems else 0)


def training_table(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet, .csv or .xlsx file.")],
    cutoff: CutoffOption = None,
    project: ProjectOption = Path(),
) -> None:
    """Write the active base at a cutoff, with labels and features."""
    from churn_pipeline.history.history import load_history
    from churn_pipeline.project import Project
    from churn_pipeline.training import table_at
    from churn_pipeline.warehouse.export import writer_for

    opened = Project.open(project)
    write = writer_for(opened, out)
    with progress("Building the table"):
        history = load_history(opened, date.today())
        table, plan = table_at(history, cutoff or history.latest_cutoff())
        write(table)
    say(
        *history.notes,
        *plan.left_out.values(),
        f"Wrote {len(table):,} customers and {len(plan.features)} features to {out}: "
        f"{table.churned.sum():,} churned, and {table.churned.isna().sum():,} have no label.",
    )


def audit(
    project: ProjectOption = Path(),
    cutoff: Annotated[
        date | None, date_option("--cutoff", help="Default: the newest cutoff whose window has closed.")
    ] = None,
) -> None:
    """Rebuild the features with the future removed, and name each one that differs."""
    from churn_pipeline.commands.audit import audit_features, default_cutoff
    from churn_pipeline.history.history import load_history
    from churn_pipeline.project import Project

    with progress("Rebuilding without the future"):
        history = load_history(Project.open(project), date.today())
        if history.is_labelled:
            raise ChurnError("A labelled table has no dates, so it has no future to remove. `churn check` screens it.")
        cutoff = cutoff or default_cutoff(history)
        differences, compared = audit_features(history, cutoff)
    if differences:
        say(f"With everything from {cutoff} on removed, these change, so they read the future:", *differences)
        raise typer.Exit(1)
    say(f"No leak at {cutoff}: {compared} are the same with the future removed.")
