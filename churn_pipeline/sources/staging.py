"""Staging: the table in a grid of cells becomes one Parquet file, with its values still as they were written."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

from churn_pipeline.engine import Connection, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import remove
from churn_pipeline.quoting import file_literal, literal
from churn_pipeline.sources.names import fold, header_names
from churn_pipeline.sources.stored import FILE_NUMBER, ORIGIN

MAX_COLUMNS = 2_000
MAX_LINE_LENGTH = 2_000_000
MAX_UNPACKED_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000


def check_width(label: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ChurnError(
            f"{label} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export those that you need."
        )


Row = Sequence[str]

HEAD_ROWS = 100
TAIL_ROWS = 30

WORDS = re.compile(r"[^\W\d_]")
DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|\b(19|20)\d\d\b.*:\d\d|\d,? \w*\.? ?(19|20)\d\d$", re.IGNORECASE)
TOTAL = re.compile(
    r"((grand|sub|overall|report)[ -]?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|totaal|totale|average)"
    r"( (général|general|rows|records|result))?\b[\W\d]*(\w+\))?",
    re.IGNORECASE,
)
REMARK = re.compile(
    r"#+ |[*=-]{3}|©|copyright |confidential|end of |page \d|\(?\d+ (rows?|records?)\b|[^\d]*:$"
    r"|(report )?(exported|generated|created|printed|downloaded)( (on|at|by|from|with)\b| ?:)",
    re.IGNORECASE,
)


def filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def names_found(row: Row, expected: Collection[str]) -> int:
    return len({fold(cell) for cell in row} & set(expected))


def find_header(head: Sequence[Row], expected: Collection[str]) -> int:
    """The first row with the most of the expected names, and then with the most words for names."""

    def merit(position: int) -> tuple[int, int]:
        cells = filled(head[position])
        if cells and REMARK.match(cells[0]) and len(cells) < max(len(filled(row)) for row in head):
            return names_found(cells, expected), 0
        words = [cell for cell in cells if WORDS.search(cell) and not DATE.search(cell)]
        return names_found(cells, expected), len(words)

    return max(range(len(head)), key=merit)


def count_footer_rows(tail: Sequence[Row]) -> int:
    """How many of a table's last rows are totals or remarks."""
    return next((count for count, row in enumerate(reversed(tail)) if not _is_footer(row)), len(tail))


def _is_footer(row: Row) -> bool:
    first, *others = filled(row) or [""]
    if TOTAL.fullmatch(first):
        return not any(DATE.search(cell) or re.search(r"[^\W\d_]{4}|^(?i:yes|no)$", cell) for cell in others)
    if REMARK.match(first):
        return len(others) <= 2
    is_sentence = ": " in first or len(first.split()) >= 5
    return is_sentence and not others and len(row) > 1


def write_staged(db: Connection, select: str, target: Path, **origin: object) -> None:
    metadata = f"{{{ORIGIN}: {literal(json.dumps(origin))}}}"
    db.execute(f"copy ({select}) to {literal(target)} (format parquet, kv_metadata {metadata})")


def select_cells(
    files: Sequence[Path], header: Row, *, delimiter: str = ",", spare: int = 0, gzip: bool = False
) -> str:
    """The rows of regular UTF-8 files that start with `header`. Any other file makes it fail."""
    return render(
        "sources/cells",
        files=list(map(file_literal, files)),
        file_number=FILE_NUMBER,
        header=header,
        names=header_names(header),
        delimiter=delimiter,
        spare=spare,
        gzip=gzip,
        max_line_bytes=MAX_LINE_LENGTH,
    )


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    scratch = target.with_suffix(".csv")
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
    finally:
        remove(scratch)


def write_regular_csv(file: Path, header: Row, rows: Iterable[Row]) -> None:
    with file.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(header_names(header))
        writer.writerows([*row, *[""] * (len(header) - len(row))] for row in rows)


def stage_rows(db: Connection, label: str, header: Row, rows: Iterable[Row], target: Path, **origin: object) -> None:
    check_width(label, len(header))
    with scratch_beside(target) as regular:
        write_regular_csv(regular, header, rows)
        write_staged(db, select_cells([regular], header), target, **origin)


def as_text(cells: Sequence[object], decimal: str | None) -> list[str]:
    return [cell if type(cell) is str else _cell_text(cell, decimal) for cell in cells]


def _cell_text(value: object, decimal: str | None) -> str:
    """A typed value, spelt so that reading it as text gives it back."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            # An exponent shows that the last digits are lost, so that such ids are refused.
            return f"{value:.0f}" if abs(value) < 1e15 else f"{value:.16E}".replace(".", decimal or ".")
        case float() | Decimal():
            return str(value).replace(".", decimal or ".")
        case datetime() | time():
            return value.isoformat()
        case timedelta():
            return _cell_text(value.total_seconds(), decimal)
        case bytes() | memoryview():
            return value.hex()
    return str(value)
