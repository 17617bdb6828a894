"""Database tables and queries. A large PostgreSQL table of events is fetched by month, and only where it changed."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy

from churn_pipeline import urls
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import cached, is_cached, remove
from churn_pipeline.layout import PARTIAL, make_private
from churn_pipeline.quoting import file_literal, parquet
from churn_pipeline.sources import forgotten
from churn_pipeline.sources.locate import hash_file
from churn_pipeline.sources.names import fold, header_names
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.staging import (
    MAX_LINE_LENGTH,
    as_text,
    check_width,
    scratch_beside,
    write_regular_csv,
    write_staged,
)

FILE_DATABASES = ("sqlite", "duckdb")
BATCH_ROWS = 20_000
BY_MONTH_ROWS = 200_000  # with fewer, one fetch is quicker than a file for each month
TIMES = ("date", "timestamp", "timestamptz")
MONTH = "_month"
NUMERIC, INTERVAL = 1700, 1186
# By PostgreSQL's type number. Others, such as NUMERIC, are read as text, which loses no digit.
POSTGRES_TYPES = {
    16: "boolean",
    20: "bigint",
    21: "bigint",
    23: "bigint",
    700: "double",
    701: "double",
    1082: "date",
    1114: "timestamp",
    1184: "timestamptz",
    INTERVAL: "double",  # days
}


def open_url(written: str, folder: Path, key: str) -> sqlalchemy.URL:
    url = urls.resolve(written, folder, key)
    if url.get_backend_name() in FILE_DATABASES and not Path(url.database or "").is_file():
        raise ChurnError(f"{key}: there is no database file {url.database or ''}. Correct the path.")
    return url.update_query_dict({"access_mode": "read_only"}) if url.get_backend_name() == "duckdb" else url


def _without_ending(query: str) -> str:
    """Less the semicolon, also where comments follow it, so that the query can stand inside another."""
    tokens = [start for start, kind in duckdb.tokenize(query) if kind != duckdb.token_type.comment]
    encoded = query.encode()
    while tokens and encoded[tokens[-1] :].startswith(b";"):
        encoded = encoded[: tokens.pop()]
    return encoded.decode().strip()


def stage_database(spec: Spec) -> list[Path]:
    project, config, key = spec.project, spec.config, f"sources.{spec.name}.url"
    url, folder = open_url(config.url or "", project.folder, key), project.cache / "staged"
    make_private(project.cache)
    folder.mkdir(project.cache.stat().st_mode, exist_ok=True)
    with scratch_beside(folder / f"{PARTIAL}{uuid.uuid4().hex}") as dump:
        with urls.transaction(url, key) as connection:
            query = _without_ending(config.query or "") or _select_all(connection, config.table or "")
            if connection.dialect.driver == "psycopg":
                with connection.connection.cursor() as cursor:  # type: ignore[attr-defined]
                    table = _PostgresTable.of(cursor, query, config.decimal)
                    check_width(f"sources.{spec.name}", len(table.types))
                    if months := _by_month(spec, table, dump):
                        return months
                    table.copy(dump)
                types = table.types
            else:
                types = _stream_rows(connection, query, dump, config.decimal)
                check_width(f"sources.{spec.name}", len(types))

        def write(target: Path) -> None:
            _stage_dump(spec, dump, types, target)
            forgotten.drop_from(Reader(spec), target)

        return [cached(folder, (hash_file(dump), types, forgotten.terms(spec)), ".parquet", write)]


def _by_month(spec: Spec, table: "_PostgresTable", dump: Path) -> list[Path]:
    """A file for each month, under its count and checksum. Empty where the table is not worth splitting."""
    times = [name for name, kind in table.types.items() if kind in TIMES and fold(name) == fold(spec.config.time or "")]
    if spec.config.kind not in ("events", "contacts") or not times or MONTH in table.types:
        return []
    checksums = table.checksums(times[0])
    if sum(rows for rows, _ in checksums.values()) < BY_MONTH_ROWS:
        return []
    folder, fetched = spec.project.cache / "staged", dump.with_suffix(".parquet")
    recipes = {month: (checksum, table.types, forgotten.terms(spec)) for month, checksum in checksums.items()}

    def write(month: int, target: Path) -> None:
        with connect(spec.project) as db:
            write_staged(db, f"select * exclude ({MONTH}) from {parquet([fetched])} where {MONTH} = {month}", target)
        forgotten.drop_from(Reader(spec), target)

    try:
        if changed := [month for month, recipe in recipes.items() if not is_cached(folder, recipe, ".parquet")]:
            table.copy(dump, times[0], changed)
            _stage_dump(spec, dump, table.types | {MONTH: "integer"}, fetched)
        return [cached(folder, recipe, ".parquet", partial(write, month)) for month, recipe in recipes.items()]
    finally:
        remove(fetched)


def _stage_dump(spec: Spec, dump: Path, types: dict[str, str], target: Path) -> None:
    select = render("sources/dump", file=file_literal(dump), types=types, max_bytes=MAX_LINE_LENGTH)
    with connect(spec.project) as db:
        try:
            write_staged(db, select, target)
        except (duckdb.InvalidInputException, duckdb.ConversionException) as fault:
            raise ChurnError(
                f"sources.{spec.name} has a row that cannot be read, or is longer than the limit of "
                f"{MAX_LINE_LENGTH:,} bytes: {first_line(fault)}. Leave it out with `query`."
            ) from None


def _select_all(connection: sqlalchemy.Connection, table: str) -> str:
    quote = connection.dialect.identifier_preparer.quote
    return f"select * from {'.'.join(quote(part).replace('%%', '%') for part in table.split('.'))}"


@dataclass(frozen=True)
class _PostgresTable:
    """All that is asked of it sees one snapshot."""

    cursor: Any
    rows: str  # a relation with the columns c0, c1 and so on
    codes: list[int]  # of their types
    types: dict[str, str]  # DuckDB's, by name

    @classmethod
    def of(cls, cursor: Any, query: str, decimal: str | None) -> "_PostgresTable":
        # `decimal` is about text, and must not turn the point of a NUMERIC into a thousands mark.
        known = POSTGRES_TYPES | ({NUMERIC: "double"} if decimal == "," else {})
        cursor.execute(
            "set transaction isolation level repeatable read, read only; set local datestyle = 'ISO'; "
            "set local extra_float_digits = 3; set local client_encoding = 'UTF8'; set local synchronize_seqscans = off"
        )
        cursor.execute(f"select * from ({query}\n) as source limit 0")
        names, codes = (
            header_names(each.name for each in cursor.description),
            [each.type_code for each in cursor.description],
        )
        rows = f"({query}\n) as source ({', '.join(f'c{place}' for place in range(len(codes)))})"
        return cls(
            cursor, rows, codes, {name: known.get(code, "varchar") for name, code in zip(names, codes, strict=True)}
        )

    def checksums(self, time: str) -> dict[int, tuple[int, int]]:
        """Each month's rows, and the sum of their hashes."""
        fields = " # ".join(f"coalesce({_hash_of(place, code)}, {place})" for place, code in enumerate(self.codes))
        # The fields' hashes are hashed again, or two rows could swap values unseen.
        values = f"{self._column(time)}::date as day, hashint8extended({fields}, 0) as hash"
        # The offset hides that `day` comes from a column of distinct times, for which PostgreSQL would sort every
        # row. Only as a typed constant does it still allow a parallel scan.
        hashed = f"select {values} from {self.rows} offset bigint '0'"
        days = f"select day, count(*) as rows, sum(hash) as hash from ({hashed}) as hashed group by day"
        self.cursor.execute(
            f"select {_month_of('day')}, sum(rows), sum(hash) from ({days}) as days group by 1 order by 1"
        )
        return {month: (int(rows), int(checksum)) for month, rows, checksum in self.cursor.fetchall()}

    def copy(self, dump: Path, time: str | None = None, months: Collection[int] = ()) -> None:
        """All rows, or those of some months with the month as a last column."""
        values = [
            f"extract(epoch from c{place}) / 86400" if code == INTERVAL else f"c{place}"
            for place, code in enumerate(self.codes)
        ]
        where = "true"
        if time:
            values.append(_month_of(column := self._column(time)))
            where = f"{values[-1]} in ({', '.join(map(str, months))})"
            if (first := min(months)) >= 12:  # a plain bound can use an index
                where = f"{column} >= make_date({first // 12}, {first % 12 + 1}, 1) and {where}"
        statement = f"copy (select {', '.join(values)} from {self.rows} where {where}) to stdout (format csv, header)"
        with self.cursor.copy(statement) as rows, dump.open("wb") as file:
            file.writelines(rows)

    def _column(self, name: str) -> str:
        return f"c{list(self.types).index(name)}"


def _hash_of(place: int, code: int) -> str:
    """PostgreSQL's SQL for a column's hash, seeded with its place."""
    column, type = f"c{place}", POSTGRES_TYPES.get(code)
    if type in TIMES or code == INTERVAL:
        column, type = f"date_part('epoch', {column})", "double"
    if type == "double":
        return f"hashfloat8extended({column}, {place})"
    if type == "bigint":
        return f"hashint8extended({column}, {place})"
    return f'hashtextextended({column}::text collate "C", {place})'


def _month_of(time: str) -> str:
    """0 for a time that is blank or infinite."""
    month = f"date_part('year', {time}) * 12 + date_part('month', {time}) - 1"
    return f"(case when isfinite({time}) then {month} else 0 end)::int"


def _stream_rows(connection: sqlalchemy.Connection, query: str, dump: Path, decimal: str | None) -> dict[str, str]:
    streaming = connection.execution_options(yield_per=BATCH_ROWS, no_parameters=True)
    rows = streaming.exec_driver_sql(query)
    names = header_names(rows.keys())
    write_regular_csv(dump, names, (as_text(row, decimal) for row in rows))
    connection.rollback()
    return dict.fromkeys(names, "varchar")
