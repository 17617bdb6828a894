"""Database tables and queries. They are read at every run, and staged again only if they changed."""

import uuid
from pathlib import Path

import duckdb
import sqlalchemy

from churn_pipeline import urls
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import cached
from churn_pipeline.layout import PARTIAL, make_private
from churn_pipeline.quoting import file_literal
from churn_pipeline.sources import forgotten
from churn_pipeline.sources.locate import hash_file
from churn_pipeline.sources.names import header_names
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


def without_ending(query: str) -> str:
    """Less the semicolon, also where comments follow it, so that the query can stand inside another."""
    tokens = [start for start, kind in duckdb.tokenize(query) if kind != duckdb.token_type.comment]
    encoded = query.encode()
    while tokens and encoded[tokens[-1] :].startswith(b";"):
        encoded = encoded[: tokens.pop()]
    return encoded.decode().strip()


def stage_database(spec: Spec) -> Path:
    project, name, config = spec.project, spec.name, spec.config
    key = f"sources.{name}.url"
    url = open_url(config.url or "", project.folder, key)
    folder = project.cache / "staged"
    make_private(project.cache)
    folder.mkdir(project.cache.stat().st_mode, exist_ok=True)
    with scratch_beside(folder / f"{PARTIAL}{uuid.uuid4().hex}") as dump:
        with urls.transaction(url, key) as connection:
            query = without_ending(config.query or "") or select_all(connection, config.table or "")
            if connection.dialect.driver == "psycopg":
                types = copy_from_postgres(connection, query, dump, config.decimal)
            else:
                types = stream_rows(connection, query, dump, config.decimal)
        check_width(f"sources.{name}", len(types))

        def write(target: Path) -> None:
            select = render("sources/dump", file=file_literal(dump), types=types, max_bytes=MAX_LINE_LENGTH)
            with connect(project) as db:
                try:
                    write_staged(db, select, target)
                except (duckdb.InvalidInputException, duckdb.ConversionException) as fault:
                    raise ChurnError(
                        f"sources.{name} has a row that cannot be read, or is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} bytes: {first_line(fault)}. Leave it out with `query`."
                    ) from None
            forgotten.drop_from(Reader(spec), target)

        return cached(folder, (hash_file(dump), types, forgotten.terms(spec)), ".parquet", write)


def select_all(connection: sqlalchemy.Connection, table: str) -> str:
    quote = connection.dialect.identifier_preparer.quote
    return f"select * from {'.'.join(quote(part).replace('%%', '%') for part in table.split('.'))}"


def copy_from_postgres(
    connection: sqlalchemy.Connection, query: str, dump: Path, decimal: str | None
) -> dict[str, str]:
    # `decimal` is about text, and must not turn the point of a NUMERIC into a thousands mark.
    known = POSTGRES_TYPES | ({NUMERIC: "double"} if decimal == "," else {})
    with connection.connection.cursor() as cursor, dump.open("wb") as file:  # type: ignore[attr-defined]
        cursor.execute(
            "set transaction read only; set local datestyle = 'ISO'; set local extra_float_digits = 3; "
            "set local client_encoding = 'UTF8'; set local synchronize_seqscans = off"
        )
        cursor.execute(f"select * from ({query}\n) as source limit 0")
        names = header_names(column.name for column in cursor.description)
        types = [known.get(column.type_code, "varchar") for column in cursor.description]
        if any(column.type_code == INTERVAL for column in cursor.description):
            values = [
                f"extract(epoch from c{place}) / 86400" if column.type_code == INTERVAL else f"c{place}"
                for place, column in enumerate(cursor.description)
            ]
            aliases = ", ".join(f"c{place}" for place in range(len(values)))
            query = f"select {', '.join(values)} from ({query}\n) as source ({aliases})"
        with cursor.copy(f"copy ({query}\n) to stdout (format csv, header)") as rows:
            file.writelines(rows)
    return dict(zip(names, types, strict=True))


def stream_rows(connection: sqlalchemy.Connection, query: str, dump: Path, decimal: str | None) -> dict[str, str]:
    streaming = connection.execution_options(yield_per=BATCH_ROWS, no_parameters=True)
    rows = streaming.exec_driver_sql(query)
    names = header_names(rows.keys())
    write_regular_csv(dump, names, (as_text(row, decimal) for row in rows))
    connection.rollback()
    return dict.fromkeys(names, "varchar")
