"""Each warehouse is made from the last, by a copy or row by row. The rows here are given."""

import shutil
from datetime import date

import duckdb
import pytest
from projects import SUBSCRIPTION, write_project

from churn_pipeline import layout, query
from churn_pipeline.errors import ChurnError
from churn_pipeline.warehouse import writer
from churn_pipeline.warehouse.writer import next_warehouse

# Months with the run that scores them: a backfill, a rerun, a month taken away, and then all of them.
STEPS = [{3: "a"}, {4: "b"}, {5: "c"}, {1: "d", 2: "d"}, {5: "e"}, {4: None}, dict.fromkeys([1, 2, 3, 5]), {6: "f"}]


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, SUBSCRIPTION)


def write(project, months):
    rows = "(select date '2025-{:02}-01' as cutoff_date, '{}' as run_id, range + 1 as risk_rank from range(3))"
    fresh = {date(2025, month, 1): run and rows.format(month, run) for month, run in months.items()}
    with next_warehouse(project) as warehouse:
        warehouse.replace_cutoffs("risk_scores", fresh)


def alter(project, sql):
    (project.folder / layout.WAREHOUSE).chmod(0o600)
    with duckdb.connect(project.folder / layout.WAREHOUSE) as db:
        db.execute(sql)


def stored(project, sql="select month(cutoff_date), run_id, risk_rank from risk_scores"):
    return list(query(sql, project.folder).itertuples(index=False, name=None))


@pytest.mark.parametrize(("rewritten_rows", "kind"), [(1000, "BASE TABLE"), (4, "VIEW")])
def test_scores_read_newest_first_whether_they_are_rewritten_or_appended(project, monkeypatch, rewritten_rows, kind):
    monkeypatch.setattr(writer, "REWRITTEN_ROWS", rewritten_rows)
    runs = {}
    for step, months in enumerate(STEPS):
        write(project, months)
        runs |= months
        newest_first = [(month, runs[month]) for month in sorted(runs, reverse=True) if runs[month]]
        assert stored(project) == [(*each, rank) for each in newest_first for rank in (1, 2, 3)]
        if step == 2:  # the next one is rebuilt
            alter(project, "create view mine as select count(*) from risk_scores")
    assert stored(project, "from mine") == [(3,)]
    assert stored(project, "select table_type from information_schema.tables where table_name = 'risk_scores'") == [
        (kind,)
    ]
    assert not stored(project, "from duckdb_columns() where database_name = 'published' and comment is null offset 1")


def test_an_untouched_file_is_copied_and_a_damaged_one_never_reaches_the_spare(project, monkeypatch):
    write(project, {1: "a"})
    monkeypatch.setattr(writer, "create_schema", None)
    for month in range(2, 9):
        write(project, {month: "a"})
    file, spare = (project.folder / each for each in (layout.WAREHOUSE, layout.PREVIOUS))
    assert file.stat().st_size <= spare.stat().st_size + 2**19  # freed blocks are used again

    monkeypatch.undo()
    kept, content = spare.read_bytes(), bytearray(file.read_bytes())
    content[20_000::262_144] = bytes(255 - byte for byte in content[20_000::262_144])
    file.chmod(0o600)
    file.write_bytes(content)
    with pytest.raises(ChurnError, match="left as it is"):
        write(project, {9: "a"})
    assert spare.read_bytes() == kept


def test_what_a_user_with_the_file_open_has_added_is_kept(project):
    write(project, {1: "a"})
    file = project.folder / layout.WAREHOUSE
    with duckdb.connect(shutil.copyfile(file, project.folder / "open.duckdb")) as db:
        db.execute("create table mine as select 1")
        shutil.copy(project.folder / "open.duckdb.wal", f"{file}.wal")
    write(project, {2: "b"})
    assert stored(project, "from mine") == [(1,)]
