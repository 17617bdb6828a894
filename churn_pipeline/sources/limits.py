"""Sizes past which a file is refused at once. They are far above those of real exports."""

from churn_pipeline.errors import ChurnError

MAX_COLUMNS = 2_000
MAX_LINE_LENGTH = 2_000_000
MAX_UNPACKED_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000


def check_width(label: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ChurnError(
            f"{label} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export those that you need."
        )
