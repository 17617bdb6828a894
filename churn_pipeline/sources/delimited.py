"""CSV and TSV files, in any common dialect."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError
from churn_pipeline.sources.staging import (
    HEAD_ROWS,
    MAX_LINE_LENGTH,
    Row,
    check_width,
    filled,
    find_header,
    names_found,
    select_cells,
    stage_rows,
    write_staged,
)
from churn_pipeline.sources.text import is_gzipped, read_lines

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)


def stage_delimited(
    db: Connection, file: Path, label: str, config: SourceConfig, expected: Collection[str], target: Path
) -> None:
    lines = read_lines(file, label, config.encoding)
    head = list(islice(lines, HEAD_ROWS))
    declared = DECLARED_DELIMITER.match(head[0]) if head else None
    if declared:
        head[0] = "\n"
    if not any(line.strip() for line in head):
        write_staged(db, 'select null::varchar as "Unnamed: 0" limit 0', target)
        return
    delimiter = config.delimiter or (declared[1] if declared else find_delimiter(head, expected))
    rows = list(split(head, delimiter))
    position = find_header(rows, expected)
    header = without_trailing_blanks(rows[position])
    check_width(label, len(header))
    origin = {"delimiter": delimiter, "has_footer": True}

    is_padded = any(f'{delimiter} "' in line or '  "' in line for line in head)
    if position == 0 and not is_padded and not config.encoding:
        # DuckDB reads a regular file many times faster than Python, and fails on the others.
        spare = max(map(len, rows)) - len(header)
        with suppress(duckdb.Error, UnicodeError):
            cells = select_cells(file, header, delimiter=delimiter, spare=spare, gzip=is_gzipped(file))
            write_staged(db, cells, target, **origin)
            return
    lines_above = lines_taken(head, delimiter, rows=position + 1)
    body = read_rows(chain(head[lines_above:], lines), label, delimiter, len(header), lines_above)
    stage_rows(db, label, header, body, target, **origin)


def split(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))
    after_quote = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|\r?$)')
    closed = (after_quote.sub("", line) if '" ' in line else line for line in lines)
    return csv.reader(closed, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def lines_taken(head: list[str], delimiter: str, rows: int) -> int:
    reader = split(head, delimiter)
    list(islice(reader, rows))
    return reader.line_num


def find_delimiter(head: list[str], expected: Collection[str]) -> str:
    """The one that finds the expected names, and then makes the most rows as wide as their header."""

    def merit(delimiter: str) -> tuple[int, int, int]:
        rows = list(split(head, delimiter))
        header = rows[find_header(rows, expected)]
        width = len(without_trailing_blanks(header))
        fitting = sum(len(without_trailing_blanks(row)) <= width <= len(row) for row in rows)
        return names_found(header, expected), fitting if width > 1 else 0, width

    return max(DELIMITERS, key=merit)


def without_trailing_blanks(row: Row) -> Row:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)]


def read_rows(lines: Iterable[str], label: str, delimiter: str, width: int, above: int) -> Iterator[Row]:
    reader = split(lines, delimiter, strict=True)
    last_good_line = 0
    overlong, example = 0, ""
    try:
        for row in reader:
            if len(row) > width and filled(row[width:]):
                overlong += 1
                example = example or f"line {above + reader.line_num:,}: {delimiter.join(row)[:200]}"
            last_good_line = reader.line_num
            yield row[:width]
    except csv.Error:
        raise ChurnError(
            f"{label}, line {above + last_good_line + 1:,}: a quotation mark opens a value and does not "
            'close it. Close it, and write "" for a quotation mark inside a value.'
        ) from None
    if overlong:
        raise ChurnError(
            f"{label}: {overlong:,} row(s) have more values than the header's {width}, such as {example}. "
            f"Quote values that hold {delimiter!r}, or set `delimiter`."
        )
