"""Copies the scores and the call list to the company's database, in one transaction.

Rows are deleted and inserted, never tables dropped or truncated: grants and dependent views stay, and
readers see the old rows, without waiting, until the commit.
"""

import io
from collections.abc import Iterable
from contextlib import closing

import duckdb
import pyarrow
import pyarrow.csv
import sqlalchemy
from sqlalchemy import Column, Connection, Table

from churn_pipeline import urls
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import open_warehouse

KEY = "publish.url"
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
    "VARCHAR": sqlalchemy.Text().with_variant(sqlalchemy.Unicode(), "mssql"),
}


def mirror(project: Project) -> None:
    settings = project.config.publish
    if settings is None:
        return
    url = urls.resolve(settings.url, project.folder, KEY)
    with open_warehouse(project.record) as warehouse, urls.transaction(url, KEY) as target:
        if target.dialect.name == "sqlite":
            target.exec_driver_sql("begin immediate")  # its driver would commit new tables while still empty
        tables = sqlalchemy.MetaData(schema=settings.schema_name)
        scores = prepare(target, table_like(warehouse, "risk_scores", tables))
        calls = prepare(target, table_like(warehouse, "call_list", tables))
        update_scores(warehouse, target, scores)
        target.execute(calls.delete())
        insert(target, calls, warehouse.sql("from call_list").to_arrow_reader(BATCH_ROWS))
        for (run_id,) in warehouse.execute("select distinct run_id from call_list").fetchall():
            journal.note_sent(project.record, run_id, "database")


def table_like(warehouse: duckdb.DuckDBPyConnection, name: str, tables: sqlalchemy.MetaData) -> Table:
    columns = warehouse.execute(
        "select column_name, data_type, comment from duckdb_columns() where table_name = ? order by column_index",
        [name],
    ).fetchall()
    return Table(name, tables, *(Column(column, TYPES[kind], comment=comment) for column, kind, comment in columns))


def prepare(target: Connection, table: Table) -> Table:
    """Creates the table, or checks that the one of that name is ours."""
    inspector = sqlalchemy.inspect(target)
    if not inspector.has_table(table.name, table.schema):
        table.create(target)
        return table
    present = {column["name"].lower() for column in inspector.get_columns(table.name, table.schema)}
    if missing := [column.name for column in table.columns if column.name not in present]:
        raise unrelated(table, f"it lacks the columns {', '.join(missing)}")
    if target.dialect.name == "postgresql":  # keeps out other writers only
        target.execute(sqlalchemy.DDL("lock table %(fullname)s in exclusive mode").against(table))
    return table


def update_scores(warehouse: duckdb.DuckDBPyConnection, target: Connection, table: Table) -> None:
    """A month is copied again when its run or its number of rows differs."""
    month = table.c.cutoff_date, table.c.run_id
    counted = target.execute(sqlalchemy.select(*month, sqlalchemy.func.count()).group_by(*month))
    copied = {(cutoff, run_id, rows) for cutoff, run_id, rows in counted}
    wanted = set(warehouse.sql("select cutoff_date, run_id, count(*) from risk_scores group by all").fetchall())
    our_runs = {run_id for (run_id,) in warehouse.execute("select run_id from runs").fetchall()}
    if copied and our_runs.isdisjoint(run_id for _, run_id, _ in copied):
        raise unrelated(table, "none of its rows came from this project's runs")
    changed = sorted({cutoff for cutoff, _, _ in copied ^ wanted})
    if changed:
        target.execute(table.delete().where(table.c.cutoff_date.in_(changed)))
        rows = warehouse.sql(f"from risk_scores where cutoff_date in ({', '.join(map(literal, changed))})")
        insert(target, table, rows.to_arrow_reader(BATCH_ROWS))


def unrelated(table: Table, why: str) -> ChurnError:
    return ChurnError(
        f"{KEY}: the database already has a table {table.fullname}, and {why}. It was left as it is. "
        "Name another schema with publish.schema, or rename or drop that table."
    )


def insert(target: Connection, table: Table, batches: Iterable[pyarrow.RecordBatch]) -> None:
    if target.dialect.driver == "psycopg":
        copy_to_postgres(target, table, batches)
    else:
        for batch in batches:
            target.execute(table.insert(), batch.to_pylist())


def copy_to_postgres(target: Connection, table: Table, batches: Iterable[pyarrow.RecordBatch]) -> None:
    names = target.dialect.identifier_preparer
    columns = ", ".join(map(names.format_column, table.columns))
    statement = f"copy {names.format_table(table)} ({columns}) from stdin (format csv, encoding 'utf8')"
    with closing(target.connection.cursor()) as cursor, cursor.copy(statement) as copy:
        for batch in batches:
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            copy.write(text.getbuffer())
