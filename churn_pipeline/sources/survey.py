"""One pass over every row of some files, which counts how the values of each column are written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from churn_pipeline.engine import Connection, render
from churn_pipeline.quoting import parquet
from churn_pipeline.sources.names import fold, header_names, suggests_time
from churn_pipeline.sources.spec import Expectation, Reader
from churn_pipeline.sources.staging import TAIL_ROWS, check_width, count_footer_rows, filled
from churn_pipeline.sources.stored import FILE_NUMBER, Metadata, Stored

Native = Literal["integer", "number", "time", "flag"]

INT96 = "TIMESTAMP_INT96"  # Spark writes instants in UTC so, and DuckDB takes them for local times
TALL_ROWS = 100_000
NARROW_COLUMNS = 50
MANY_FILES = 40  # to open more of them again takes longer than to copy their rows
INTEGERS = {f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


@dataclass(frozen=True)
class Form:
    """The values of a column that are written alike. `sql/sources/*_forms.sql` name the forms."""

    rows: int
    example: str  # from the first of the files
    files: tuple[int, ...]  # the places of those that have any
    is_tidy: bool = True  # none needs trimming or blanking to serve as text
    is_plain: bool = True  # all are spelt as DuckDB's casts expect
    currency_signs: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()  # as written, where only all of them together settle how to read each


@dataclass(frozen=True)
class Surveyed:
    name: str
    type: str
    native: Native | None  # set where the stored type will do, so that nothing needs parsing
    forms: dict[str, Form]
    is_scanned: bool

    @property
    def is_finite(self) -> bool:
        """Infinite times count as blank."""
        return self.is_scanned and "blank" not in self.forms


@dataclass(frozen=True)
class Scan:
    """Columns that `sql/sources/samples.sql` looks at together."""

    expected: Expectation
    is_native: bool
    is_repetitive: bool
    columns: dict[int, str]  # each one's place, and SQL for its value


@dataclass(frozen=True)
class Survey:
    stored_rows: list[int]  # of each export
    table_rows: list[int]  # less its footer
    columns: list[Surveyed]
    delimiter: str | None
    footer: list[str]

    @property
    def rows(self) -> int:
        return sum(self.table_rows)


def survey_files(reader: Reader, files: Sequence[Path], labels: Sequence[str]) -> Survey:
    """The files are alike. There is one for each label, or one that was staged from all of them."""
    db, described = reader.db, list(map(Metadata, files))
    first, rows = described[0], [each.rows for each in described]
    relation = db.sql(f"from {parquet(files[:1])}")
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    if len(labels) > len(files):
        del types[FILE_NUMBER]
        counts = dict(relation.aggregate(f"{FILE_NUMBER}, count(*)").fetchall())
        rows = [counts.get(place, 0) for place in range(len(labels))]
    check_width(labels[0], len(types))
    stored = Stored(files, header_names(types), rows)
    footers = _read_footers(db, stored) if first.origin.get("has_footer") else {}
    kept = [count - len(footers.get(place, ())) for place, count in enumerate(rows)]
    filled_files = tuple(place for place, count in enumerate(kept) if count)

    # A scan for each column is the quickest over many rows, but each takes time to plan.
    is_tall = sum(kept) > TALL_ROWS and len(types) <= NARROW_COLUMNS
    columns = []
    scans: dict[object, Scan] = {}
    for place, (name, (written, type)) in enumerate(zip(stored.names, types.items(), strict=True)):
        expected = reader.spec.expectations.get(fold(name), "maybe_time" if suggests_time(name) else "any")
        type = INT96 if first.is_int96(written) else type
        native = native_kind(type, expected)
        # The type of a column with no values is an accident of the program that wrote it.
        if native and all(each.is_empty(written) for each in described):
            native = None
        forms = (
            {f"stored_{native}": Form(sum(kept), f"a stored {native}", filled_files)} if native and any(kept) else {}
        )
        columns.append(Surveyed(name, type, native, forms, is_scanned=not native or expected in ("id", "time")))
        if columns[-1].is_scanned:
            group = place if is_tall or native else expected
            scan = scans.setdefault(group, Scan(expected, bool(native), first.is_repetitive(written), {}))
            scan.columns[place] = f"c{place}" if native else as_written(place, type)
    for place, name, form in _find_forms(reader, stored, kept, list(scans.values())) if scans else ():
        columns[place].forms[name] = form
    footer = [line for lines in footers.values() for line in lines]
    return Survey(rows, kept, columns, first.origin.get("delimiter"), footer)


def _find_forms(reader: Reader, stored: Stored, kept: list[int], scans: list[Scan]) -> Iterator[tuple[int, str, Form]]:
    values = reader.spec.macro_values
    rows = {"stored": stored.select(kept), "file": stored.file, "has_many_files": len(stored.files) > MANY_FILES}
    reader.db.execute(render("sources/samples", scans=scans, **rows, **values))
    formats = list(map(reader.spec.format_of, stored.names))
    for kind in ("text", "number", "time"):
        reader.run(render(f"sources/{kind}_forms", format_by_place=formats, **values))
        if not reader.db.execute("select 1 from samples where form is null limit 1").fetchall():
            break
    forms = reader.db.execute(render("sources/forms")).fetchall()
    for place, name, count, example, files, is_tidy, is_plain, *sets in forms:
        signs, dates = (tuple(sorted(filter(None, each))) for each in sets)
        yield place, name, Form(count, example, tuple(sorted(files)), is_tidy, is_plain, signs, dates)


def _read_footers(db: Connection, stored: Stored) -> dict[int, list[str]]:
    """The lines of totals and remarks, by the place of their export."""
    is_tail = f"{stored.row} >= {stored.by_file([count - TAIL_ROWS for count in stored.rows])}"
    query = f"select {stored.file}, * exclude (position) from ({stored.select()}) where {is_tail} order by position"
    tails = defaultdict(list)
    for place, *cells in db.execute(query).fetchall():
        tails[place].append([cell or "" for cell in cells])
    return {
        place: [" ".join(filled(row))[:100] for row in tail[len(tail) - count_footer_rows(tail) :]]
        for place, tail in tails.items()
    }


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
