"""Staging: any table becomes one Parquet file, with its values still as they were written."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

from churn_pipeline.engine import Connection, render
from churn_pipeline.files import remove
from churn_pipeline.quoting import file_literal, literal
from churn_pipeline.sources.grid import Row
from churn_pipeline.sources.limits import MAX_LINE_LENGTH, check_width
from churn_pipeline.sources.names import header_names

# The key, in a staged file's metadata, of what it was made from.
ORIGIN = "churn_origin"


def write_staged(db: Connection, select: str, target: Path, **origin: object) -> None:
    metadata = f"{{{ORIGIN}: {literal(json.dumps(origin))}}}"
    db.execute(f"copy ({select}) to {literal(target)} (format parquet, kv_metadata {metadata})")


def select_cells(file: Path, header: Row, *, delimiter: str = ",", spare: int = 0, gzip: bool = False) -> str:
    """The rows of a regular UTF-8 file that starts with `header`. Any other file makes it fail."""
    return render(
        "sources/cells",
        file=file_literal(file),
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
        write_staged(db, select_cells(regular, header), target, **origin)


def as_text(cells: Sequence[object], decimal: str | None) -> list[str]:
    return [cell if type(cell) is str else cell_text(cell, decimal) for cell in cells]


def cell_text(value: object, decimal: str | None) -> str:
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
            return cell_text(value.total_seconds(), decimal)
        case bytes() | memoryview():
            return value.hex()
    return str(value)
