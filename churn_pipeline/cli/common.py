"""What the commands share: options, plain output and a progress display. Light to import."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

# Ids, paths and column names are users' text, so nothing in them is read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
error_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def date_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=parse_date, metavar="DATE", help=help, show_default=False)


def parse_date(text: str) -> date:
    from churn_pipeline.dates import as_date

    return as_date(text)


ProjectOption = Annotated[
    Path, typer.Option("--project", metavar="DIR", help="The folder that holds churn.toml.")
]
CutoffOption = Annotated[
    date | None, date_option("--cutoff", help="Default: the latest 1st of a month that the data cover.")
]


def say(*lines: str) -> None:
    for line in lines:
        console.print(line)


@contextmanager
def progress(first: str = "Starting") -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step: as a spinner in a terminal, else as a line."""
    if not error_console.is_terminal:
        yield error_console.print
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=error_console, transient=True) as display:
        spinner = display.add_task(first, total=None)
        yield lambda line: display.update(spinner, description=line)
