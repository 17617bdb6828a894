"""Copies the scores, the call list and the results to the company's database, with all rows in one transaction.

Rows are deleted and inserted, never tables dropped or truncated: grants and dependent views stay, and
readers see the old rows, without waiting, until the commit.
"""

import io
import json
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import pyarrow
import pyarrow.csv
import sqlalchemy
from sqlalchemy import Column, Connection, Table

from churn_pipeline import layout, urls
from churn_pipeline.config import Publish
from churn_pipeline.errors import ChurnError, collecting
from churn_pipeline.files import digest, is_whole, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import open_warehouse

KEY = "publish.url"
DATABASES = ("postgresql", "sqlite", "mysql", "mariadb")
LISTS = ("risk_scores", "call_list")
RESULTS = ("outcomes", "campaign_results", "revenue_forecast")  # a stranger's table of that name holds up no list
# Other systems act on these rows, and a backfilled list is for nobody to call.
SCORES = """(
    select * replace (
        if(backfilled and action <> 'excluded', 'none', action) as action,
        if(backfilled, null, contact_rank) as contact_rank
    )
    from risk_scores
)"""
BATCH_ROWS = 50_000
TYPES: dict[str, sqlalchemy.types.TypeEngine] = {
    "BOOLEAN": sqlalchemy.Boolean(),
    "DATE": sqlalchemy.Date(),
    "TIMESTAMP": sqlalchemy.DateTime(),
    "DOUBLE": sqlalchemy.Double(),
    "FLOAT": sqlalchemy.Double(),
    "BIGINT": sqlalchemy.BigInteger(),
    "INTEGER": sqlalchemy.Integer(),
    "SMALLINT": sqlalchemy.SmallInteger(),
    "TINYINT": sqlalchemy.SmallInteger(),
}
Warehouse = duckdb.DuckDBPyConnection
Digests = dict[str, dict[str, str]]  # by table and cutoff


@dataclass(frozen=True)
class _Copy:
    """One table, and how the database's differs from the warehouse's."""

    table: Table
    present: set[str] | None  # its columns in the database; None if it is not there
    stale: set[date | None]  # cutoffs
    digests: dict[str, str]


def mirror(project: Project) -> list[str]:
    """Returns what users should know. The call list is always written, and other tables where they have changed."""
    if not (settings := project.config.publish):
        return []
    url, problems = publish_url(project, settings), list[str]()
    last = _last_copied(project, url, settings)
    with open_warehouse(project.record) as warehouse:
        calls = warehouse.sql("from call_list").to_arrow_table()
        with collecting(problems):  # a broken feed must not keep a withdrawn list or a forgotten customer there
            calls = _with_contact_columns(project, calls, settings.columns)
        warehouse.register("calls", calls)
        with urls.transaction(url, KEY) as target:
            if target.dialect.name == "sqlite":
                target.exec_driver_sql("begin immediate")  # its driver would commit new tables while still empty
            copies, notes = _compare(warehouse, target, settings, last, is_locking=True)
            for copy in copies:  # MySQL commits at each change of a table, so these come before any rows
                _prepare(target, copy, _table_like(warehouse, copy.table.name, settings, _rows_of(copy.table.name)))
            for copy in copies:
                _write(warehouse, target, copy, settings)
            for (run_id,) in warehouse.execute("select distinct run_id from call_list").fetchall():
                journal.note_sent(project.record, run_id, "database")
    digests = {copy.table.name: copy.digests for copy in copies if not (problems and copy.table.name == "call_list")}
    with replacing(project.record / layout.MIRRORED) as unfinished:
        facts = {"database": _name_of(url, settings), "folder": str(project.folder), "digests": digests}
        unfinished.write_text(json.dumps(facts))
    if problems:
        raise ChurnError("The call list was copied without publish.columns.", *problems)
    return notes


def is_behind(project: Project) -> bool:
    """Also true where it cannot tell, so that a run tries, waits and reports."""
    with suppress(ChurnError):
        settings = project.config.publish
        assert settings
        url = publish_url(project, settings)
        last = _last_copied(project, url, settings)
        with open_warehouse(project.record) as warehouse, urls.transaction(url, KEY) as target:
            copies, _ = _compare(warehouse, target, settings, last, is_locking=False)
        return any(copy.stale or copy.present is None for copy in copies)
    return True


def publish_url(project: Project, settings: Publish) -> sqlalchemy.URL:
    url = urls.resolve(settings.url, project.folder, KEY)
    if url.get_backend_name() not in DATABASES:
        raise ChurnError(
            f"{KEY} names a {url.get_backend_name()} database, and lists can be published only to PostgreSQL, SQLite, "
            f"MariaDB and MySQL. For any other, load {layout.LATEST_SCORES.as_posix()} or the file of `churn export`."
        )
    return url


def _name_of(url: sqlalchemy.URL, settings: Publish) -> str:
    database = str(Path(url.database or "").resolve()) if url.get_backend_name() == "sqlite" else url.database
    return digest(url.host, url.port, database, settings.schema_name)


def _last_copied(project: Project, url: sqlalchemy.URL, settings: Publish) -> Digests:
    """A copy of a project knows all of the original's runs, but has the original's folder in this file."""

    def facts_in(folder: Path) -> dict[str, Any]:
        file = folder / layout.MIRRORED
        facts = json.loads(file.read_text()) if is_whole(file) else {}
        return facts if facts.get("database") == _name_of(url, settings) else {}

    if not (facts := facts_in(project.record)):
        return {}
    if facts_in(original := Path(facts["folder"])) and not original.samefile(project.folder):
        raise ChurnError(
            f"{KEY}: this project is a copy of {original}, which publishes to that database, so it was left as it is. "
            f"Remove [publish] here, or name another database or schema. If this copy is to take over, delete "
            f"{original / layout.MIRRORED} and stop the runs there."
        )
    return facts["digests"]


def _with_contact_columns(project: Project, calls: pyarrow.Table, columns: list[str]) -> pyarrow.Table:
    if not columns:
        return calls
    from churn_pipeline.history.columns import todays_columns  # pandas is slow to import
    from churn_pipeline.sources.names import snake_case

    for written, (name, values) in todays_columns(project, calls["customer_id"].to_pandas(), columns).items():
        # As text, since the type that a source's column is read as may change from month to month.
        texts = pyarrow.array(values.astype("string"), pyarrow.string())
        calls = calls.append_column(name if snake_case(written) in calls.column_names else snake_case(written), texts)
    return calls


def _rows_of(name: str) -> str:
    return {"call_list": "calls", "risk_scores": SCORES}.get(name, name)


def _table_like(warehouse: Warehouse, name: str, settings: Publish, rows: str) -> Table:
    described = "select column_name, comment from duckdb_columns() where table_name = " + literal(name)
    comments, relation = dict(warehouse.execute(described).fetchall()), warehouse.sql(f"from {rows}")
    columns = [
        Column(column, TYPES.get(str(kind), sqlalchemy.Text()), comment=comments.get(column))
        for column, kind in zip(relation.columns, relation.types, strict=True)
    ]
    tables = sqlalchemy.MetaData(schema=settings.schema_name)
    return Table(name, tables, *columns, mysql_charset="utf8mb4", mariadb_charset="utf8mb4")


def _compare(
    warehouse: Warehouse, target: Connection, settings: Publish, last: Digests, is_locking: bool
) -> tuple[list[_Copy], list[str]]:
    """A month is stale if it has changed here since the last copy, or has other runs or more or fewer rows there."""
    inspector, copies, notes = sqlalchemy.inspect(target), [], []
    held = {name for (name,) in warehouse.execute("show tables").fetchall()}
    our_runs = {run_id for (run_id,) in warehouse.execute("select run_id from runs").fetchall()}
    for name in (name for name in (*LISTS, *RESULTS) if name in held):
        table, present, copied = _table_like(warehouse, name, settings, name), None, set()
        keys = [key for key in ("cutoff_date", "run_id") if key in table.c]
        if inspector.has_table(name, table.schema):
            present = {column["name"].lower() for column in inspector.get_columns(name, table.schema)}
            missing = [column.name for column in table.columns if column.name not in present]
            if set(missing) & set(keys) or len(missing) > len(table.columns) / 2:
                notes.append(_unrelated(table, f"it lacks the columns {', '.join(missing)}"))
                if name in LISTS:
                    raise ChurnError(notes[-1])
                continue
            if is_locking and target.dialect.name == "postgresql":  # keeps out other writers only
                target.exec_driver_sql(f"lock table {_quoted(target, table)} in exclusive mode")
            groups = [table.c[key] for key in keys]
            copied = set(
                map(tuple, target.execute(sqlalchemy.select(*groups, sqlalchemy.func.count()).group_by(*groups)))
            )
            if "run_id" in keys:
                _require_our_runs(table, {run_id for _, run_id, _ in copied} - our_runs)
        content = "backfilled" if name == "risk_scores" else "own"  # nothing else changes in a run's scores
        summed = f"select {', '.join(keys)}, count(*), sum(hash({content})) from {name} own group by all order by all"
        wanted = warehouse.execute(summed).fetchall()
        more = settings.columns if name == "call_list" else []
        digests = {str(row[0]): digest(more, [each for each in wanted if each[0] == row[0]]) for row in wanted}
        stale = {row[0] for row in copied ^ {row[:-1] for row in wanted}}
        stale |= {row[0] for row in wanted if last.get(name, {}).get(str(row[0])) != digests[str(row[0])]}
        copies.append(_Copy(table, present, stale, digests))
    return copies, notes


def _require_our_runs(table: Table, unknown: set[str]) -> None:
    if unknown:
        runs = ", ".join(sorted(map(str, unknown))[-3:])
        raise ChurnError(
            _unrelated(table, f"it holds rows from runs that this record does not know ({runs})"),
            "If this is an old copy of the project, use the current one. If you have restored this record and it "
            "is the right one, delete those runs' rows there.",
        )


def _unrelated(table: Table, why: str) -> str:
    return (
        f"{KEY}: the database already has a table {table.fullname}, and {why}. It was left as it is. "
        "Name another schema with publish.schema, or rename or drop that table."
    )


def _quoted(target: Connection, table: Table) -> str:
    """With each % doubled, where the driver takes them for parameters."""
    return target.dialect.identifier_preparer.format_table(table)


def _prepare(target: Connection, copy: _Copy, table: Table) -> None:
    if copy.present is None:
        table.create(target)
        return
    for column in (column for column in table.columns if column.name not in copy.present):
        definition = sqlalchemy.schema.CreateColumn(column).compile(dialect=target.dialect)
        target.exec_driver_sql(f"alter table {_quoted(target, table)} add column {definition}")


def _write(warehouse: Warehouse, target: Connection, copy: _Copy, settings: Publish) -> None:
    name = copy.table.name
    table = _table_like(warehouse, name, settings, _rows_of(name))
    if name == "call_list" or None in copy.stale:
        deletion, condition = table.delete(), "true"
    elif copy.stale:
        deletion = table.delete().where(table.c.cutoff_date.in_(copy.stale))
        condition = f"cutoff_date in ({', '.join(map(literal, copy.stale))})"
    else:
        return
    target.execute(deletion)
    values = ", ".join(f"{_portable(column)} as {identifier(column.name)}" for column in table.columns)
    rows = warehouse.sql(f"select {values} from {_rows_of(name)} where {condition}")
    insert(target, table, rows.to_arrow_reader(BATCH_ROWS))


def _portable(column: Column) -> str:
    """MySQL has no NaN or infinity."""
    name = identifier(column.name)
    if isinstance(column.type, sqlalchemy.Double):
        return f"if(isfinite({name}), {name}, null)"
    return f"{name}::varchar" if isinstance(column.type, sqlalchemy.Text) else name


def insert(target: Connection, table: Table, batches: Iterable[pyarrow.RecordBatch]) -> None:
    if target.dialect.driver == "psycopg":
        _copy_to_postgres(target, table, batches)
    else:
        for batch in filter(len, batches):
            target.execute(table.insert(), batch.to_pylist())


def _copy_to_postgres(target: Connection, table: Table, batches: Iterable[pyarrow.RecordBatch]) -> None:
    columns = ", ".join(map(target.dialect.identifier_preparer.format_column, table.columns))
    statement = f"copy {_quoted(target, table)} ({columns}) from stdin (format csv, encoding 'utf8')"
    with closing(target.connection.cursor()) as cursor, cursor.copy(statement.replace("%%", "%")) as copy:
        for batch in batches:
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            copy.write(text.getbuffer())
