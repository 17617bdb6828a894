import getpass
import shutil
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
import sqlalchemy
from postgres import free_port
from processes import eventually
from projects import SUBSCRIPTION, write_project

from churn_pipeline import layout, urls
from churn_pipeline.errors import ChurnError, TransientError
from churn_pipeline.files import replacing
from churn_pipeline.project import Project
from churn_pipeline.warehouse import mirror as mirror_module
from churn_pipeline.warehouse.mirror import is_behind, mirror

AWKWARD = ['said "no", twice\nand left', "", None, "\\.", "Zoë 顧客 100%"]


def publish(project, months, customers=5):
    """A warehouse in which each cutoff of `months` was scored by the run that it maps to."""
    with replacing(project.folder / layout.WAREHOUSE) as draft, duckdb.connect(draft) as db:
        db.execute(
            """create table risk_scores as
            select cutoff::date as cutoff_date, format('{:03}', n) as customer_id,
                1 / (n + 3) as churn_probability, n::integer + 1 as risk_rank,
                $3[n % 5 + 1] as reason_1, run_id, n % 2 = 0 as backfilled,
                'contact' as action, n::integer + 1 as contact_rank
            from (select unnest($1) as cutoff, unnest($2) as run_id), range($4) numbers(n)""",
            [list(months), list(months.values()), AWKWARD, customers],
        )
        db.execute("""create table runs as select 'run' || n as run_id from range(9) numbers(n);
            create table outcomes as select cutoff_date, customer_id, 0 as churned from risk_scores;
            create table campaign_results as select null::date as cutoff_date, 'inf'::double as cost;
            create table warehouse_format as select 2 as format_version;
            create view call_list as select cutoff_date, customer_id, reason_1, run_id from risk_scores
            where risk_rank <= 2 and cutoff_date = (select max(cutoff_date) from risk_scores)""")


class Company:
    """A project, and the database that it publishes to."""

    def __init__(self, folder, url, schema=None):
        self.project = write_project(folder, SUBSCRIPTION, publish={"url": url, "schema": schema})
        self.url = urls.resolve(url, folder, "url")
        self.schema = schema or "main"

    def ask(self, sql):
        with urls.transaction(self.url, "url") as db:
            result = db.execute(sqlalchemy.text(sql.replace("$", self.schema)))
            return [tuple(row) for row in result] if result.returns_rows else None

    def months(self, table="risk_scores"):
        rows = self.ask(f"select cutoff_date, run_id, count(*) from $.{table} group by 1, 2 order by 1")
        return [(str(cutoff), *rest) for cutoff, *rest in rows]


@pytest.fixture
def postgres(tmp_path, postgres_url):
    company = Company(tmp_path, postgres_url, f"s{uuid.uuid4().hex}")
    company.ask("create schema $")
    return company


@pytest.fixture
def sqlite(tmp_path):
    return Company(tmp_path, "sqlite:///company.db")


@pytest.fixture(scope="module")
def mariadb_url(tmp_path_factory):
    pytest.importorskip("pymysql")
    if not (server := shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")):
        pytest.skip("MariaDB is not installed: apt-get install mariadb-server-core")
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    options = [f"--datadir={folder}", f"--socket={folder}/socket", f"--user={getpass.getuser()}", "--skip-grant-tables"]
    with subprocess.Popen([server, "--no-defaults", *options, "--bind-address=127.0.0.1", f"--port={port}"]) as process:
        try:
            eventually(lambda: (folder / "socket").exists() or process.poll() is not None)
            yield f"mysql://churn@127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def mariadb(tmp_path, mariadb_url):
    company = Company(tmp_path, mariadb_url, f"s{uuid.uuid4().hex}")
    company.ask("create schema $")
    return company


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def company(request):
    return request.getfixturevalue(request.param)


def test_values_arrive_exactly(company):
    publish(company.project, {"2024-01-01": "run1"})
    mirror(company.project)
    assert company.ask(
        "select customer_id, churn_probability, reason_1, backfilled from $.risk_scores order by risk_rank"
    ) == [(f"{n:03}", 1 / (n + 3), reason, n % 2 == 0) for n, reason in enumerate(AWKWARD)]
    assert company.months("call_list") == [("2024-01-01", "run1", 2)]
    assert company.ask("select distinct action, contact_rank from $.risk_scores where backfilled") == [("none", None)]


def test_only_changed_months_are_written(company):
    publish(company.project, {"2024-01-01": "run1", "2024-02-01": "run2", "2024-03-01": "run3"})
    mirror(company.project)
    company.ask("update $.risk_scores set reason_1 = 'first copy'")
    company.ask("delete from $.risk_scores where cutoff_date = '2024-03-01' and risk_rank = 1")
    publish(company.project, {"2024-01-01": "run1", "2024-02-01": "run4", "2024-03-01": "run3", "2024-04-01": "run5"})
    mirror(company.project)
    assert [month[1:] for month in company.months()] == [("run1", 5), ("run4", 5), ("run3", 5), ("run5", 5)]
    assert company.ask("select distinct run_id from $.risk_scores where reason_1 = 'first copy'") == [("run1",)]
    assert company.months("call_list") == [("2024-04-01", "run5", 2)]


def test_a_fault_halfway_changes_nothing(company, monkeypatch):
    insert = mirror_module.insert

    def fail_at_call_list(target, table, batches):
        insert(target, table, batches)
        if table.name == "call_list":
            raise KeyboardInterrupt

    def mirror_and_fail():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(mirror_module, "insert", fail_at_call_list)
            mirror(company.project)

    publish(company.project, {"2024-01-01": "run1"})
    mirror_and_fail()
    if company.url.get_backend_name() == "mysql":  # it commits each new table
        assert company.months() == []
    else:
        with pytest.raises(ChurnError, match="risk_scores"):
            company.months()
    mirror(company.project)
    publish(company.project, {"2024-01-01": "run1", "2024-02-01": "run2"})
    mirror_and_fail()
    assert company.months() == [("2024-01-01", "run1", 5)]
    assert company.months("call_list") == [("2024-01-01", "run1", 2)]


@pytest.mark.parametrize("table", ["risk_scores", "call_list"])
def test_an_unrelated_table_is_left_alone(company, table):
    company.ask(f"create table $.{table} as select 'kept' as customer_id")
    publish(company.project, {"2024-01-01": "run1"})
    with pytest.raises(ChurnError, match=rf"{table}, and it lacks the columns cutoff_date.*publish\.schema"):
        mirror(company.project)
    assert company.ask(f"select * from $.{table}") == [("kept",)]


def test_another_projects_scores_are_left_alone(company):
    publish(company.project, {"2024-01-01": "run1"})
    mirror(company.project)
    company.ask("update $.risk_scores set run_id = 'theirs'")
    with pytest.raises(ChurnError, match=r"runs that this record does not know \(theirs\)"):
        mirror(company.project)
    assert company.months() == [("2024-01-01", "theirs", 5)]


def test_columns_that_an_earlier_release_lacked_are_added(company):
    publish(company.project, {"2024-01-01": "run1"})
    mirror(company.project)
    for table in ("risk_scores", "call_list"):
        company.ask(f"alter table $.{table} drop column reason_1")
    (company.project.folder / layout.MIRRORED).unlink()
    mirror(company.project)
    for table in ("risk_scores", "call_list"):
        assert company.ask(f"select reason_1 from $.{table} where customer_id = '000'") == [(AWKWARD[0],)]


def test_results_follow_revisions_and_a_strangers_table_holds_up_no_list(company):
    company.ask("create table $.campaign_results as select 'kept' as campaign")
    publish(company.project, {"2024-01-01": "run1"})
    assert is_behind(company.project)
    assert "campaign_results, and it lacks the columns" in mirror(company.project)[0]
    assert not is_behind(company.project)
    with duckdb.connect(company.project.folder / layout.WAREHOUSE) as db:
        db.execute("update outcomes set churned = 1 where customer_id = '003'")
    assert is_behind(company.project)
    mirror(company.project)
    assert company.ask("select customer_id from $.outcomes where churned = 1") == [("003",)]
    assert company.ask("select * from $.campaign_results") == [("kept",)]


def test_a_copy_is_refused_while_the_original_publishes_and_an_old_one_always(tmp_path):
    original = Company(tmp_path / "original", f"sqlite:///{tmp_path}/company.db")
    publish(original.project, {"2024-01-01": "run1"})
    mirror(original.project)
    copy = Project.open(shutil.copytree(tmp_path / "original", tmp_path / "copy"))
    with pytest.raises(ChurnError, match=r"is a copy of .*original"):
        mirror(copy)
    moved = Project.open(shutil.move(tmp_path / "original", tmp_path / "moved"))
    publish(moved, {"2024-01-01": "run1", "2024-02-01": "run10"})
    with duckdb.connect(moved.folder / layout.WAREHOUSE) as db:
        db.execute("insert into runs values ('run10')")
    mirror(moved)
    with pytest.raises(ChurnError, match=r"does not know \(run10\)"):
        mirror(copy)
    assert original.months("call_list") == [("2024-02-01", "run10", 2)]


def test_a_schema_may_have_a_percent_sign(tmp_path, postgres_url):
    company = Company(tmp_path, postgres_url, "top 10%s")
    company.schema = '"top 10%s"'
    company.ask("create schema $")
    for run in ("run1", "run2"):
        publish(company.project, {"2024-01-01": run})
        mirror(company.project)
    assert company.months() == [("2024-01-01", "run2", 5)]


def test_other_databases_are_refused_plainly(tmp_path):
    with pytest.raises(ChurnError, match="a bigquery database, and lists can be published only to PostgreSQL"):
        mirror(Company(tmp_path, "bigquery://").project)


def test_grants_and_views_stay_and_a_reader_only_sees_whole_lists(postgres):
    customers, role = 20_000, f"{postgres.schema}_reader"
    publish(postgres.project, {"2024-01-01": "run0", "2024-02-01": "run1"}, customers)
    mirror(postgres.project)
    postgres.ask(f"""create role {role}; grant select on $.risk_scores, $.call_list to {role};
        create view $.dashboard as select count(*) as scores, max(run_id) as run_id,
            (select count(*) from $.call_list where run_id = max(s.run_id)) as calls from $.risk_scores s""")
    finished = threading.Event()

    def read_throughout():
        seen = set()
        with urls.transaction(postgres.url, "url") as db:
            while not finished.is_set():
                seen.add(tuple(db.exec_driver_sql(f"select * from {postgres.schema}.dashboard").one()))
        return seen

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read_throughout)
        try:
            for run in ("run2", "run3", "run4"):
                publish(postgres.project, {"2024-01-01": "run0", "2024-02-01": run}, customers)
                mirror(postgres.project)
        finally:
            finished.set()
    assert len(reader.result()) > 1
    assert {(scores, calls) for scores, _, calls in reader.result()} == {(2 * customers, 2)}
    for table in ("risk_scores", "call_list"):
        assert postgres.ask(f"select has_table_privilege('{role}', '$.{table}', 'select')") == [(True,)]


def test_a_database_that_is_down_is_a_passing_fault_with_no_password(tmp_path, closed_port):
    company = Company(tmp_path, f"postgresql://me:hunter2@127.0.0.1:{closed_port}/crm")
    publish(company.project, {"2024-01-01": "run1"})
    with pytest.raises(TransientError, match=r"publish\.url") as fault:
        mirror(company.project)
    assert "hunter2" not in str(fault.value)
