import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime

import duckdb
import psycopg
import pytest
from loading import events, refusal
from postgres import PASSWORD, free_port

from churn_pipeline.errors import TransientError

DAY = datetime(2024, 2, 14)


def from_database(folder, url, **keys):
    return events(folder, {}, path=None, url=url, **keys)


def run_sqlite(file, script):
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script)


def test_sqlite_is_read_at_every_run(tmp_path):
    run_sqlite(
        tmp_path / "shop.db",
        """create table "All Orders" (customer, time, amount);
        insert into "All Orders" values (7, '2024-02-14', 1.234), ('007', 1707868800, '2'),
            (null, '2024-02-14', 1)""",
    )
    first = from_database(tmp_path, "sqlite:///shop.db", table="All Orders")
    assert first.values == {"_customer": ["7", "007"], "_row": [1, 2], "_time": [DAY] * 2, "amount": [1.234, 2]}
    assert from_database(tmp_path, "sqlite:///shop.db", table="All Orders").source == first.source
    run_sqlite(tmp_path / "shop.db", """update "All Orders" set amount = 9""")
    query = """select * from "All Orders" where time like '2024%';"""
    assert from_database(tmp_path, "sqlite:///shop.db", query=query)["amount"] == [9]
    assert "no such table" in refusal(from_database, tmp_path, "sqlite:///shop.db", table="other")


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    assert "no database file" in refusal(from_database, tmp_path, "sqlite:///shop.db", table="orders")
    assert not (tmp_path / "shop.db").exists()


def test_postgres(tmp_path, postgres_url, monkeypatch):
    with psycopg.connect(postgres_url) as db:
        db.execute(
            """create schema loading;
            create table loading."Orders"
                (customer numeric, time timestamptz, amount numeric, paid bool, note text, due date);
            insert into loading."Orders" values
                (90071992547409930001, '2024-02-14 05:00+00', 1.234, true, E'50% "off",\\nnow', '2024-02-14'),
                (7, '2024-02-14 00:00-05', 'NaN', null, '', 'infinity')"""
        )
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    url = postgres_url.replace(PASSWORD, "${SHOP_PASSWORD}")
    loaded = from_database(tmp_path, url, table="loading.Orders", timezone="America/New_York")
    assert loaded.values == {
        "_customer": ["90071992547409930001", "7"],
        "_row": [1, 2],
        "_time": [DAY, DAY],
        "amount": [1.234, None],
        "due": [DAY, None],
        "note": ['50% "off",\nnow', None],
        "paid": [True, None],
    }
    query = """select customer, time from loading."Orders" where note like '50%' -- one row"""
    assert from_database(tmp_path, url, query=query).source.rows == 1
    assert PASSWORD not in repr(loaded.source)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]


def test_no_fault_shows_a_password(tmp_path, postgres_url):
    missing = refusal(from_database, tmp_path, postgres_url, table="absent")
    wrong = refusal(from_database, tmp_path, postgres_url.replace(PASSWORD, f"{PASSWORD}2"), table="absent")
    with pytest.raises(TransientError) as down:
        from_database(tmp_path, f"postgresql://churn:{PASSWORD}@127.0.0.1:{free_port()}/x", table="absent")
    assert "does not exist" in missing
    assert "authentication failed" in wrong
    assert PASSWORD not in missing + wrong + str(down.value)


def test_intervals_are_days_and_a_query_may_end_in_a_comment(tmp_path, postgres_url):
    query = "select 'é;' as customer, date '2024-02-14' as time, interval '36 hours' as wait; -- all of it; really"
    loaded = from_database(tmp_path, postgres_url, query=query)
    assert (loaded["_customer"], loaded["wait"]) == (["é;"], [1.5])


def test_duckdb_is_read_while_someone_else_reads_it(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as db:
        db.execute("create table orders as select 'A' as customer, date '2024-02-14' as time")
    reads = "import duckdb; db = duckdb.connect('shop.duckdb', read_only=True); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", reads], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        reader.stdout.readline()
        assert from_database(tmp_path, "duckdb:///shop.duckdb", table="orders")["_time"] == [DAY]
        reader.communicate(b"\n")


def test_a_large_table_is_fetched_again_only_for_months_that_changed(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr("churn_pipeline.sources.database.BY_MONTH_ROWS", 50)
    monkeypatch.setattr("churn_pipeline.sources.inputs.BUNDLE_FILES", 1)

    def after(change):
        with psycopg.connect(postgres_url.replace("+psycopg", "")) as db:
            db.execute(change)
            total = db.execute("select sum(amount * customer) from monthly").fetchone()[0]
        loaded = from_database(tmp_path, postgres_url, table="monthly")
        assert (
            sum(amount * int(who) for amount, who in zip(loaded["amount"], loaded["_customer"], strict=True)) == total
        )
        return [part.fingerprint for part in loaded.source.parts]

    first = after(
        "create table monthly as select n as customer, timestamp '2024-01-01' + n * interval '1 day' as time, "
        "(n % 7)::numeric as amount, '{}'::json as extra from generate_series(0, 120) as n"
    )
    grown = after("insert into monthly values (1, '2024-05-02', 5, null)")
    assert len(first) == 4 and grown[:4] == first and len(grown) == 5
    swapped = after("update monthly set customer = 81 - customer where customer in (40, 41)")
    assert [old == new for old, new in zip(grown, swapped, strict=True)] == [True, False, True, True, True]
    assert after("delete from monthly where time < '2024-02-01'") == swapped[1:]
