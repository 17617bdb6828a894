"""Excel workbooks."""

import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.staging import (
    HEAD_ROWS,
    MAX_SHEET_CELLS,
    MAX_UNPACKED_WORKBOOK_BYTES,
    as_text,
    find_header,
    names_found,
    stage_rows,
)

DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3}\d+)"')


def stage_workbook(
    db: Connection, file: Path, label: str, config: SourceConfig, expected: Collection[str], target: Path
) -> None:
    with open_workbook(file, label) as book:
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in sheet_names(book, label, config.sheet)
        }
    heads = {
        name: [as_text(row, config.decimal) for row in islice(sheet.iter_rows(), HEAD_ROWS)]
        for name, sheet in sheets.items()
        if sheet.height
    }
    name = _choose_sheet(heads, label, expected)
    position = find_header(heads[name], expected)
    cells: Iterator[Any] = islice(sheets[name].iter_rows(preserve_errors=True), position + 1, None)
    rows = (as_text([cell.value if type(cell) is CellError else cell for cell in row], config.decimal) for row in cells)
    stage_rows(db, label, heads[name][position], rows, target, has_footer=True)


@contextmanager
def open_workbook(file: Path, label: str) -> Iterator[CalamineWorkbook]:
    try:
        _check_size(file, label)
        with CalamineWorkbook.from_path(file) as book:
            yield book
    except (CalamineError, zipfile.BadZipFile, zlib.error) as fault:
        raise ChurnError(f"{label} is not a readable workbook ({fault}). Save it again as xlsx.") from None


def _check_size(file: Path, label: str) -> None:
    fix = "Save the table as CSV or Parquet."
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_WORKBOOK_BYTES:
            raise ChurnError(f"{label} unpacks past the limit of {MAX_UNPACKED_WORKBOOK_BYTES:,} bytes. {fix}")
        for member in archive.namelist():
            with archive.open(member) as xml:
                corner = DIMENSION.search(xml.read(4096))
            # A sheet is held in memory as a full rectangle, so one stray cell can make it huge.
            if corner and math.prod(place + 1 for place in xl_cell_to_rowcol(corner[1].decode())) > MAX_SHEET_CELLS:
                raise ChurnError(f"{label} has a sheet past the limit of {MAX_SHEET_CELLS:,} cells. {fix}")


def sheet_names(book: CalamineWorkbook, label: str, chosen: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if names := [sheet.name for sheet in sheets if fold(sheet.name) == fold(chosen)]:
        return names
    raise ChurnError(f'{label} has no sheet "{chosen}". Set `sheet` to one of: {", ".join(book.sheet_names)}.')


def _choose_sheet(heads: dict[str, list[list[str]]], label: str, expected: Collection[str]) -> str:
    """The only sheet that holds the table. Cover sheets and notes do not count."""

    def merit(head: list[list[str]]) -> tuple[int, bool]:
        position = find_header(head, expected)
        return names_found(head[position], expected), len(head[0]) > 1 and len(head) > position + 1

    if not heads:
        raise ChurnError(f"{label} is empty. Export it again.")
    merits = {name: merit(head) for name, head in heads.items()}
    best = [name for name in merits if merits[name] == max(merits.values())]
    if len(best) > 1:
        raise ChurnError(f"{label} has several sheets that fit: {', '.join(best)}. Set `sheet` to one.")
    return best[0]
