"""CSV and TSV files, in any common dialect."""

import csv
import io
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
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
    count_footer_rows,
    filled,
    find_header,
    names_found,
    select_cells,
    stage_rows,
    write_staged,
)
from churn_pipeline.sources.text import is_gzipped, open_bytes, read_lines

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
# Between aligned columns: two spaces, or else one that does not lead to a time of day.
GAPS = (re.compile(r" {2,}"), re.compile(r" +(?! |\d\d?:\d\d|[AP]M\b)"))
UNREADABLE = (OSError, EOFError, zlib.error)
DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)


def stage_delimited(
    db: Connection, file: Path, label: str, config: SourceConfig, expected: Collection[str], target: Path
) -> None:
    if stage_regular(db, [file], label, config, expected, target):
        return
    lines = read_lines(file, label, config.encoding)
    head = list(islice(lines, HEAD_ROWS))
    if not any(line.strip() for line in head):
        write_staged(db, 'select null::varchar as "Unnamed: 0" limit 0', target)
        return
    if declared := DECLARED_DELIMITER.match(head[0]):
        head[0] = "\n"
    delimiter = config.delimiter or (declared[1] if declared else _find_delimiter(head, expected))
    rows = list(_split(head, delimiter))
    position = find_header(rows, expected)
    header = _without_trailing_blanks(rows[position])
    if len(header) == 1 and len(header[0].split()) > 1 and not (config.delimiter or names_found(header, expected)):
        header, *aligned = _aligned_rows([*head, *lines], label, expected)
        stage_rows(db, label, header, aligned, target, delimiter=" ", has_footer=True)
        return
    lines_above = _lines_taken(head, delimiter, rows=position + 1)
    body = _read_rows(chain(head[lines_above:], lines), label, delimiter, len(header), lines_above)
    stage_rows(db, label, header, body, target, delimiter=delimiter, has_footer=True)


def stage_regular(
    db: Connection, files: Sequence[Path], label: str, config: SourceConfig, expected: Collection[str], target: Path
) -> bool:
    """Stages files with the same first line if they are UTF-8 and that is their header, and says whether it did.

    DuckDB reads such files many times faster than Python, and fails on the others.
    """
    try:
        heads = [] if config.encoding else list(map(_read_head, files))
        if not heads or not (head := heads[0]) or DECLARED_DELIMITER.match(head[0]):
            return False
        delimiter = config.delimiter or _find_delimiter(head, expected)
        rows = list(_split(head, delimiter))
        header, text = _without_trailing_blanks(rows[0]), "".join(chain.from_iterable(heads))
        is_padded = f'{delimiter} "' in text or '  "' in text
        if find_header(rows, expected) or is_padded or "\0" in text or len(header) < 2:
            return False
        check_width(label, len(header))
        spare = max(map(len, rows)) - len(header)
        cells = select_cells(files, header, delimiter=delimiter, spare=spare, gzip=is_gzipped(files[0]))
        write_staged(db, cells, target, delimiter=delimiter, has_footer=True)
    except (duckdb.Error, UnicodeError, *UNREADABLE):
        return False
    return True


def first_line_of(file: Path) -> bytes:
    """Empty if it cannot be read, which staging then reports."""
    try:
        with open_bytes(file) as content:
            return content.readline(MAX_LINE_LENGTH)
    except UNREADABLE:
        return b""


def _read_head(file: Path) -> list[str]:
    with io.TextIOWrapper(open_bytes(file), "utf-8-sig", newline="") as text:
        return list(islice(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), HEAD_ROWS))


def _aligned_rows(lines: list[str], label: str, expected: Collection[str]) -> list[Row]:
    """The header and rows of a table whose columns are set apart by spaces."""
    lines = [line.rstrip() for line in lines if line.strip(" -=+\r\n")]
    lines = lines[find_header([line.split() for line in lines[:HEAD_ROWS]], expected) :]
    lines = lines[: len(lines) - count_footer_rows([[line] for line in lines[-3:]])]
    for gap in GAPS:
        rows = [gap.split(line.strip()) for line in lines]
        if len(rows[0]) > 1 and all(len(row) == len(rows[0]) for row in rows):
            return list(rows)
    # Some cells are blank or hold spaces, so only their positions tell the columns apart.
    used = {place for line in lines for place, letter in enumerate(line) if letter != " "}
    starts = [place for place in sorted(used) if place - 1 not in used]
    named = [start for start, end in pairwise([*starts, None]) if lines[0][start:end].strip()]
    rows = [[line[start:end].strip() for start, end in pairwise([0, *named[1:], None])] for line in lines]
    is_split = len(named) >= max(2, len(GAPS[0].split(lines[0].strip())))
    if not is_split or names_found(rows[0], expected) < names_found(lines[0].split(), expected):
        raise ChurnError(
            f"{label} has columns that are set apart by spaces, and they do not line up with its header. "
            "Export it with commas or tabs, or set `delimiter`."
        )
    return list(rows)


def _split(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))
    after_quote = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|\r?$)')
    closed = (after_quote.sub("", line) if '" ' in line else line for line in lines)
    return csv.reader(closed, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _lines_taken(head: list[str], delimiter: str, rows: int) -> int:
    reader = _split(head, delimiter)
    list(islice(reader, rows))
    return reader.line_num


def _find_delimiter(head: list[str], expected: Collection[str]) -> str:
    """The one that finds the expected names, and then makes the most rows as wide as their header."""

    def merit(delimiter: str) -> tuple[int, int, int]:
        rows = list(_split(head, delimiter))
        header = rows[find_header(rows, expected)]
        width = len(_without_trailing_blanks(header))
        fitting = sum(len(_without_trailing_blanks(row)) <= width <= len(row) for row in rows)
        return names_found(header, expected), fitting if width > 1 else 0, width

    return max(DELIMITERS, key=merit)


def _without_trailing_blanks(row: Row) -> Row:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)]


def _read_rows(lines: Iterable[str], label: str, delimiter: str, width: int, above: int) -> Iterator[Row]:
    reader = _split(lines, delimiter, strict=True)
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
