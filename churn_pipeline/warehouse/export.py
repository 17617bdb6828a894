"""Tables as files for people and CRMs. Text stays text in a spreadsheet."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline.errors import ChurnError
from churn_pipeline.files import replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import csv_cell
from churn_pipeline.sources import objects
from churn_pipeline.sources.locate import would_read

SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767
CUT = " [cut short]"
NUMBER_FORMATS = {"churn_probability": "0.0%", "customer_value": "#,##0", "expected_profit": "#,##0"}


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    table.to_parquet(path, index=False)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    texts = {
        name: table[name].astype(object).map(csv_cell) for name in table.select_dtypes(["str", "object", "category"])
    }
    safe = table.assign(**texts).rename(columns=csv_cell)
    # Excel reads UTF-8 only after a byte-order mark, and some importers trip on one, so it is added only if needed.
    is_ascii = all(str(text).isascii() for column in [safe.columns, *texts.values()] for text in column.unique())
    safe.to_csv(path, index=False, encoding="utf-8" if is_ascii else "utf-8-sig")


def write_xlsx(table: pd.DataFrame, path: Path) -> None:
    if len(table) > SHEET_ROWS:
        raise ChurnError(f"A sheet holds {SHEET_ROWS:,} rows, and there are {len(table):,}. Write .csv or .parquet.")
    import xlsxwriter

    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, _write_text)  # or it would look for formulas and links
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), table.shape[1] - 1)
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        for position, name in enumerate(table):
            longest = max(len(str(value)) for value in [name, *table[name].head(200)])
            shown = workbook.add_format({"num_format": NUMBER_FORMATS[name]}) if name in NUMBER_FORMATS else None
            sheet.set_column(position, position, min(longest + 4, 60), shown)
        cells = table.astype(object).where(table.notna(), None)
        for number, row in enumerate([table.columns, *cells.itertuples(index=False, name=None)]):
            sheet.write_row(number, 0, row)


def _write_text(sheet: Any, row: int, column: int, text: str, *style: object) -> int:
    """A longer text would end the row there. Excel counts in UTF-16."""
    if len(text) > CELL_CHARACTERS // 2 and len(units := text.encode("utf-16-le")) > 2 * CELL_CHARACTERS:
        text = units[: 2 * (CELL_CHARACTERS - len(CUT))].decode("utf-16-le", "ignore") + CUT
    return sheet.write_string(row, column, text, *style)


WRITERS = {".csv": _write_csv, ".xlsx": write_xlsx, ".parquet": _write_parquet}


def writer_for(project: Project, out: Path) -> Callable[[pd.DataFrame], None]:
    """Refuses a bad target before any work is done."""
    if out.suffix.lower() not in WRITERS:
        raise ChurnError(f"--out must end in {', '.join(WRITERS)}; {out.name} does not.")
    url = objects.as_url(out)
    for name, source in project.config.sources.items():
        for path in filter(None, (table.path for table in [source, *source.lookups.values()])):
            if objects.reaches(path, url) if url else would_read(project.folder, path, out):
                raise ChurnError(f"{url or out} is read as the source `{name}`. Write to another file.")

    def write(table: pd.DataFrame) -> None:
        with replacing(out) as unfinished:
            WRITERS[out.suffix.lower()](table, unfinished)

    def upload(table: pd.DataFrame) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            WRITERS[out.suffix.lower()](table, Path(scratch, out.name))
            objects.upload(Path(scratch, out.name), str(url))

    return upload if url else write
