"""One pass over every row of a file, which counts how the values of each column are written."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from churn_pipeline.engine import Connection, render
from churn_pipeline.quoting import file_literal, parquet
from churn_pipeline.sources.names import fold, header_names, suggests_time
from churn_pipeline.sources.spec import Expectation, Reader
from churn_pipeline.sources.staging import ORIGIN, TAIL_ROWS, check_width, count_footer_rows, filled

Native = Literal["integer", "number", "time", "flag"]

INT96 = "TIMESTAMP_INT96"  # Spark writes instants in UTC so, and DuckDB takes them for local times
TALL_ROWS = 100_000
NARROW_COLUMNS = 50
INTEGERS = {f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


@dataclass(frozen=True)
class Form:
    """The values of a column that are written alike. `sql/sources/*_forms.sql` name the forms."""

    rows: int
    example: str
    is_tidy: bool = True  # none needs trimming or blanking to serve as text
    is_plain: bool = True  # all are spelt as DuckDB's casts expect
    currency_signs: tuple[str, ...] = ()
    years: tuple[str, ...] = ()  # of dates that may be the 1st of a month


@dataclass(frozen=True)
class Surveyed:
    name: str
    type: str
    native: Native | None  # set where the stored type will do, so that nothing needs parsing
    forms: dict[str, Form]


@dataclass(frozen=True)
class Scan:
    """Columns that `sql/sources/samples.sql` looks at together."""

    expected: Expectation
    is_native: bool
    is_repetitive: bool
    columns: dict[int, str]  # each one's place, and SQL for its value


@dataclass(frozen=True)
class Survey:
    rows: int
    columns: list[Surveyed]
    delimiter: str | None
    footer: list[str]

    def select(self, file: Path) -> str:
        return select_stored(file, [column.name for column in self.columns], self.rows if self.footer else None)


def select_stored(file: Path, names: list[str], rows: int | None) -> str:
    """The file's columns as `c0`, `c1`, ..., with `position` counting its rows from 0."""
    is_shadowed = "file_row_number" in map(fold, names)
    position = "row_number() over () - 1" if is_shadowed else "file_row_number"
    columns = ", ".join(f"c{place}" for place in range(len(names)))
    select = f"select {columns}, {position} as position from {parquet([file])} as stored({columns})"
    return select if rows is None else f"select * from ({select}) where position < {rows}"


def survey_file(reader: Reader, file: Path, label: str) -> Survey:
    db = reader.db
    stored = db.sql(f"select * from {parquet([file])}")
    check_width(label, len(stored.columns))
    names = header_names(stored.columns)
    facts = render("sources/file_facts", file=file_literal(file), key=ORIGIN)
    rows, noted, repetitive, empty, in_utc = db.execute(facts).fetchall()[0]
    origin = json.loads(noted or "{}")
    footer = read_footer(db, select_stored(file, names, None), rows) if origin.get("has_footer") else []
    rows -= len(footer)

    # A scan for each column is the quickest over many rows, but each takes time to plan.
    is_tall = rows > TALL_ROWS and len(names) <= NARROW_COLUMNS
    columns = []
    scans: dict[object, Scan] = {}
    for place, (name, type) in enumerate(zip(names, map(str, stored.types), strict=True)):
        expected = reader.spec.expectations.get(fold(name), "maybe_time" if suggests_time(name) else "any")
        type = INT96 if name in in_utc else type
        # The type of a column with no values is an accident of the program that wrote it.
        native = None if name in empty or type == '"NULL"' else native_kind(type, expected)
        forms = {f"stored_{native}": Form(rows, f"a stored {native}")} if native and rows else {}
        columns.append(Surveyed(name, type, native, forms))
        if not native or expected in ("id", "time"):
            group = place if is_tall or native else expected
            scan = scans.setdefault(group, Scan(expected, bool(native), name in repetitive, {}))
            scan.columns[place] = f"c{place}" if native else as_written(place, type)
    select = select_stored(file, names, rows if footer else None)
    for place, name, form in find_forms(reader, select, names, list(scans.values())) if scans else ():
        columns[place].forms[name] = form
    return Survey(rows, columns, origin.get("delimiter"), footer)


def find_forms(reader: Reader, stored: str, names: list[str], scans: list[Scan]) -> Iterator[tuple[int, str, Form]]:
    reader.db.execute(render("sources/samples", stored=stored, scans=scans, **reader.spec.macro_values))
    formats = list(map(reader.spec.format_of, names))
    for kind in ("text", "number", "time"):
        reader.run(render(f"sources/{kind}_forms", format_by_place=formats, **reader.spec.macro_values))
        if not reader.db.execute("select 1 from samples where form is null limit 1").fetchall():
            break
    forms = reader.db.execute(render("sources/forms")).fetchall()
    for place, name, rows, example, is_tidy, is_plain, signs, years in forms:
        yield place, name, Form(rows, example, is_tidy, is_plain, tuple(signs), tuple(sorted(years)))


def read_footer(db: Connection, stored: str, rows: int) -> list[str]:
    query = f"select * exclude (position) from ({stored}) where position >= {rows - TAIL_ROWS} order by position"
    tail = [[cell or "" for cell in row] for row in db.execute(query).fetchall()]
    return [" ".join(filled(row))[:100] for row in tail[len(tail) - count_footer_rows(tail) :]]


def native_kind(type: str, expected: Expectation) -> Native | None:
    kind: Native | None = None
    if type.endswith("]"):  # a list
        return None
    if type in INTEGERS:
        kind = "integer"
    elif type in ("DOUBLE", "FLOAT") or type.startswith("DECIMAL"):
        kind = "number"
    elif type == "DATE" or type.startswith("TIMESTAMP"):
        kind = "time"
    elif type == "BOOLEAN":
        kind = "flag"
    serves = {"id": kind == "integer", "time": kind == "time", "end": kind == "time", "maybe_time": kind != "integer"}
    return kind if serves.get(expected, True) else None


def as_written(place: int, type: str) -> str:
    """SQL for a stored column as text."""
    if type in ("DOUBLE", "FLOAT"):
        return render("sources/float_text", value=f"c{place}", exact_below=2 ** (53 if type == "DOUBLE" else 24))
    return f"c{place}" if type == "VARCHAR" else f"c{place}::varchar"
