"""One pass over every row of a file, which counts how the values of each column are written."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from churn_pipeline.engine import Connection, file_literal, parquet, render
from churn_pipeline.sources.grid import TAIL_ROWS, count_footer_rows, filled
from churn_pipeline.sources.limits import check_width
from churn_pipeline.sources.names import fold, header_names, suggests_time
from churn_pipeline.sources.staging import ORIGIN

# What a column is expected to hold. "end" is a time that may be a placeholder, and "maybe_time"
# is a column named like a time, whose whole numbers may count days or seconds.
Expectation = Literal["id", "time", "end", "maybe_time", "text", "any"]
Native = Literal["integer", "number", "time", "flag"]

INTEGERS = {f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


@dataclass(frozen=True)
class Form:
    """The values of a column that are written alike. `sql/sources/forms.sql` names the forms."""

    rows: int
    example: str


@dataclass(frozen=True)
class Surveyed:
    name: str
    type: str
    native: Native | None  # set where the stored type will do, so that nothing needs parsing
    is_tidy: bool  # no value needs trimming or blanking to serve as text
    forms: dict[str, Form]


@dataclass(frozen=True)
class Survey:
    rows: int
    columns: list[Surveyed]
    delimiter: str | None
    footer: list[str]

    def select(self, file: Path) -> str:
        return select_stored(
            file, [column.name for column in self.columns], self.rows if self.footer else None
        )


def select_stored(file: Path, names: list[str], rows: int | None) -> str:
    """The file's columns as `c0`, `c1`, ..., with `position` counting its rows from 0."""
    is_shadowed = "file_row_number" in map(fold, names)
    position = "row_number() over () - 1" if is_shadowed else "file_row_number"
    columns = ", ".join(f"c{place}" for place in range(len(names)))
    select = f"select {columns}, {position} as position from {parquet([file])} as stored({columns})"
    return select if rows is None else f"select * from ({select}) where position < {rows}"


def survey_file(db: Connection, file: Path, label: str, expectations: dict[str, Expectation]) -> Survey:
    """Needs the macros of `sql/sources/`. `expectations` goes by folded name."""
    stored = db.sql(f"select * from {parquet([file])}")
    check_width(label, len(stored.columns))
    names, types = header_names(stored.columns), [str(type) for type in stored.types]
    rows, noted = db.execute(render("sources/file_facts", file=file_literal(file), key=ORIGIN)).fetchall()[0]
    origin = json.loads(noted or "{}")
    footer = read_footer(db, select_stored(file, names, None), rows) if origin.get("has_footer") else []
    rows -= len(footer)

    expected = [
        expectations.get(fold(name), "maybe_time" if suggests_time(name) else "any") for name in names
    ]
    natives = [native_kind(type, expectation) for type, expectation in zip(types, expected, strict=True)]
    query = render(
        "sources/forms",
        stored=select_stored(file, names, rows if footer else None),
        columns=[
            {
                "value": f"c{place}" if native else as_written(place, type),
                "native": native,
                "expected": wanted,
            }
            for place, (type, native, wanted) in enumerate(zip(types, natives, expected, strict=True))
        ],
    )
    forms: list[dict[str, Form]] = [{} for _ in names]
    untidy = set()
    for place, form, count, example, is_tidy, may_start_with_year in db.execute(query).fetchall():
        forms[place]["year_in_doubt" if may_start_with_year else form] = Form(count, (example or "")[:100])
        if not is_tidy:
            untidy.add(place)
    for found, native in zip(forms, natives, strict=True):
        if native and rows:
            found[f"stored_{native}"] = Form(rows, f"a stored {native}")
    columns = [
        Surveyed(name, types[place], natives[place], place not in untidy, forms[place])
        for place, name in enumerate(names)
    ]
    return Survey(rows, columns, origin.get("delimiter"), footer)


def read_footer(db: Connection, stored: str, rows: int) -> list[str]:
    query = (
        f"select * exclude (position) from ({stored}) where position >= {rows - TAIL_ROWS} order by position"
    )
    tail = [[cell or "" for cell in row] for row in db.execute(query).fetchall()]
    return [" ".join(filled(row))[:100] for row in tail[len(tail) - count_footer_rows(tail) :]]


def native_kind(type: str, expected: Expectation) -> Native | None:
    kind: Native | None = None
    if type in INTEGERS:
        kind = "integer"
    elif type in ("DOUBLE", "FLOAT") or type.startswith("DECIMAL"):
        kind = "number"
    elif type == "DATE" or type.startswith("TIMESTAMP"):
        kind = "time"
    elif type == "BOOLEAN":
        kind = "flag"
    serves = {
        "id": kind == "integer",
        "time": kind == "time",
        "end": kind == "time",
        "maybe_time": kind != "integer",
    }
    return kind if serves.get(expected, True) else None


def as_written(place: int, type: str) -> str:
    """SQL for a stored column as text."""
    if type in ("DOUBLE", "FLOAT"):
        return f"float_text(c{place}, {2**53 if type == 'DOUBLE' else 2**24})"
    return f"c{place}" if type == "VARCHAR" else f"c{place}::varchar"
