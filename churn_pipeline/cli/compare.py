"""The command that tries a change on the past."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.common import ProjectOption, date_option, progress, say


def compare(
    other: Annotated[Path | None, typer.Argument(metavar="[OTHER.toml]", help="A changed copy of churn.toml.")] = None,
    start: Annotated[date | None, date_option("--from", help="The first cutoff. Default: six months in all.")] = None,
    end: Annotated[
        date | None, date_option("--to", help="The last. Default: the newest whose outcome is known.")
    ] = None,
    project: ProjectOption = Path(),
) -> None:
    """Replay past months against another config and against plain rules. Nothing is published."""
    from churn_pipeline.project import Project

    opened = Project.open(project)
    with progress() as show:
        from churn_pipeline.commands.compare import compare

        comparison = compare(opened, other, start, end, show)
    say(*comparison.lines)
