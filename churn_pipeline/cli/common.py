"""What the commands share: options, plain output and a progress display. Light to import."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer

from churn_pipeline.errors import print_line, printable


def date_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=_parse_date, metavar="DATE", help=help, show_default=False)


def _parse_date(text: str) -> date:
    from churn_pipeline.dates import as_date

    return as_date(text)


ProjectOption = Annotated[Path, typer.Option("--project", metavar="DIR", help="The folder that holds churn.toml.")]
CutoffOption = Annotated[
    date | None, date_option("--cutoff", help="Default: the latest 1st of a month that the data cover.")
]


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


@contextmanager
def progress(first: str = "Starting") -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step: as a spinner in a terminal, else as a line."""
    if not sys.stderr.isatty() or "JPY_PARENT_PID" in os.environ:  # a notebook would keep every frame
        yield print_line
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        spinner = display.add_task(first, total=None)
        yield lambda line: display.update(spinner, description=printable(line))


def show_records(rows: Sequence[dict[str, Any]]) -> None:
    show_table(list(rows[0]), [list(row.values()) for row in rows])


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(columns):
        is_numeric = any(isinstance(row[position], int | float) for row in rows)
        table.add_column(Text(printable(name)), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_shown(value)) for value in row))
    # Piped output is never folded, so that ids stay whole.
    Console(width=None if sys.stdout.isatty() else 10_000, soft_wrap=sys.stdout.isatty()).print(table)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 100 else f"{value:.2f}"
    return "" if value is None else printable(str(value))
