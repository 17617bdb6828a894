"""Finding the table in a grid of cells: below its titles and above its totals."""

import re
from collections.abc import Collection, Sequence

from churn_pipeline.sources.names import fold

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
    return next((count for count, row in enumerate(reversed(tail)) if not is_footer(row)), len(tail))


def is_footer(row: Row) -> bool:
    first, *others = filled(row) or [""]
    if TOTAL.fullmatch(first):
        return not any(DATE.search(cell) or re.search(r"[^\W\d_]{4}|^(?i:yes|no)$", cell) for cell in others)
    if REMARK.match(first):
        return len(others) <= 2
    is_sentence = ": " in first or len(first.split()) >= 5
    return is_sentence and not others and len(row) > 1
