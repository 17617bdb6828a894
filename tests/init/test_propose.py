import io
import tomllib
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlalchemy
from loading import refusal
from postgres import PASSWORD

from churn_pipeline import training_table
from churn_pipeline.init.propose import write_config
from churn_pipeline.init.tables import without_secrets
from churn_pipeline.project import Project
from churn_pipeline.sources.load import load_source

CUSTOMERS = 400
LAST_DAY = pd.Timestamp("2024-01-01")


def days(numbers):
    return pd.to_timedelta(numbers, unit="D")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def subs(rng):
    start = LAST_DAY - days(rng.integers(5, 900, CUSTOMERS))
    end = pd.Series(start + days(rng.exponential(700, CUSTOMERS).astype(int) + 20))
    ids = [f"cus_{number:04}" for number in range(CUSTOMERS)]
    plan = rng.choice(["basic", "pro"], CUSTOMERS)
    return pd.DataFrame({"customer_id": ids, "started_at": start, "ended_at": end.where(end < LAST_DAY), "plan": plan})


@pytest.fixture
def orders(rng, subs):
    time = LAST_DAY - days(rng.integers(1, 700, 20 * CUSTOMERS))
    return pd.DataFrame({"user": rng.choice(subs.customer_id, len(time)), "created_at": time, "amount": 5.5})


def init(folder, tables, inputs=None, loads=True):
    """The config that `init` writes for these tables, its text, and what it says."""
    for name, frame in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(folder / name, index=False)
    said = write_config(folder, inputs or [str(folder)])
    if loads:
        project = Project.open(folder)
        assert all(load_source(project, name).rows for name in project.config.sources)
    text = (folder / "churn.toml").read_text("utf-8")
    return tomllib.loads(text), text, "\n".join(said)


def test_a_folder_of_tables(tmp_path, rng, subs, orders):
    ended = subs.ended_at.notna()
    subs = subs.assign(status=np.where(ended, "canceled", "active"), price=np.where(ended, 0, 9), logins=3)
    crm = pd.DataFrame({"id": subs.customer_id, "country": rng.choice(["DE", "FR"], CUSTOMERS), "last_plan": "a"})
    tables = {
        "subscriptions.csv": subs,
        "usage/2023-01.csv": orders[:500].assign(status="done"),
        "usage/2023-02.csv": orders[500:].assign(status="done"),
        "accounts.csv": crm.assign(list=np.where(ended, "winback", "newsletter")),
        "calls.csv": pd.DataFrame({"customer_id": subs.customer_id[:9], "called_at": LAST_DAY}),
        "seats.csv": orders.rename(columns={"created_at": "valid_from"}),
        "products.csv": pd.DataFrame({"sku": ["a", "b"], "price": [1, 2]}),
    }
    config, text, said = init(tmp_path, tables)
    sources = config["sources"]
    assert config["churn"] == {"definition": "subscription", "source": "subscriptions", "window": "1 month"}
    assert (sources["subscriptions"]["static"], sources["subscriptions"]["ignore"]) == ([], ["price"])
    assert sources["usage"] == {
        "noun": "usage event",
        "kind": "events",
        "path": "usage/[0-9]*.csv",
        "customer": "user",
        "time": "created_at",
        "ignore": ["status"],
    }
    assert (sources["accounts"]["customer"], sources["accounts"]["static"]) == ("id", ["country"])
    assert (sources["calls"]["kind"], sources["seats"]["valid_from"]) == ("contacts", "valid_from")
    assert "Left out products" in said
    assert "campaign" not in config
    assert "# control_share = 0.2" in text


def test_a_placeholder_end_and_endings_that_may_not_be_churn(tmp_path, rng, subs):
    reason = np.where(subs.ended_at.isna(), "In force", rng.choice(["Surrender", "Death"], CUSTOMERS))
    config, text, said = init(tmp_path, {"policies.csv": subs.fillna(LAST_DAY).assign(reason=reason)}, loads=False)
    policies = config["sources"]["policies"]
    assert (policies["no_end"], policies["complete_through"]) == ([date(2024, 1, 1)], date(2023, 12, 31))
    assert """# counts_when = '''"reason" not in ('Death')'''""" in text
    assert "Question: Are endings with reason Death churn?" in said
    assert "Are endings with reason Death churn?" in refusal(Project.open, tmp_path)
    (tmp_path / "churn.toml").write_text(text.replace("# counts_when", "counts_when", 1))
    assert Project.open(tmp_path).config.churn.counts_when == """"reason" not in ('Death')"""


def test_inclusive_periods(tmp_path):
    rows = "".join(f"s{who},{who},2024-01-05,2024-02-04\ns{who},{who},2024-02-05,2024-03-0{who}\n" for who in "123")
    config, _, _ = init(tmp_path, {"a.csv": pd.read_csv(io.StringIO("id,member,valid_from,valid_to\n" + rows))})
    assert config["sources"]["a"]["end_inclusive"] is True
    assert "id" not in config["sources"]["a"]


def test_stripe(tmp_path, subs):
    export = {
        "id": "sub_" + subs.customer_id,
        "Customer ID": subs.customer_id,
        "Customer Email": subs.customer_id + "@example.com",
        "Plan": subs.plan,
        "Amount": "1,200.00",
        "Status": np.where(subs.ended_at.isna(), "active", "canceled"),
        "Created (UTC)": subs.started_at,
        "Start Date (UTC)": subs.started_at,
        "Current Period End (UTC)": subs.ended_at.fillna(LAST_DAY),
        "Canceled At (UTC)": subs.ended_at - days(10),
        "Ended At (UTC)": subs.ended_at,
    }
    config, _, _ = init(tmp_path, {"export.csv": pd.concat([pd.DataFrame(export)] * 2)})
    [source] = config["sources"].values()
    assert source == {
        "kind": "subscriptions",
        "path": "export.csv",
        "customer": "Customer ID",
        "start": "Start Date (UTC)",
        "end": "Ended At (UTC)",
        "end_known_at": "Canceled At (UTC)",
        "id": "id",
        "static": [],
        "ignore": ["Customer Email"],
    }
    assert config["export"]["columns"] == [
        "Customer Email",
        "Canceled At (UTC)",
        "Ended At (UTC)",
        "Current Period End (UTC)",
    ]
    assert config["revenue"]["renews_on"] == "Current Period End (UTC)"


def test_a_dated_export_becomes_a_glob_that_finds_next_months(tmp_path, subs):
    config, _, _ = init(tmp_path, {"billing_2024-06-02.csv": subs})
    assert config["sources"]["billing"]["path"] == "billing_[0-9]*.csv"


def test_revenue_puts_yearly_plans_on_a_monthly_footing(tmp_path, subs):
    is_yearly = subs.index % 3 == 0
    rows = subs.assign(Amount=np.where(is_yearly, 240, 20), Interval=np.where(is_yearly, "year", "month"))
    config, _, _ = init(tmp_path / "one", {"subs.csv": rows.assign(currency="eur")})
    assert duckdb.from_df(rows).select(config["revenue"]["amount"]).distinct().fetchall() == [(20,)]
    config, _, said = init(tmp_path / "two", {"subs.csv": rows.assign(currency=np.resize(["eur", "jpy"], CUSTOMERS))})
    assert "revenue" not in config and "several currencies" in said


def test_a_log_of_seat_changes_and_an_owner_are_proposed(tmp_path, subs):
    log = subs[["customer_id"]].assign(changed_at=subs.started_at + days(1), old_seats=1, new_seats=2)
    tables = {"subs.csv": subs.assign(mrr=9, account_owner="Ana"), "seat_changes.csv": pd.concat([log, log[:50]])}
    config, text, _ = init(tmp_path, tables, loads=False)
    assert config["revenue"]["changes"] == {"source": "seat_changes", "old": "old_seats", "new": "new_seats"}
    assert '# owner = "subs_account_owner"' in text


def test_a_large_log_is_known_by_its_newest_files_and_a_large_table_by_some_customers(
    tmp_path, monkeypatch, subs, orders
):
    monkeypatch.setattr("churn_pipeline.init.tables.EXCERPT_BYTES", 1)
    monkeypatch.setattr("churn_pipeline.init.profile.SAMPLE_ROWS", 150)
    logs = {f"usage/{day}.csv": orders[["user", "created_at"]][day::16] for day in range(1, 5)}
    config, text, _ = init(
        tmp_path, {"subs.csv": subs.sort_values("ended_at", na_position="first"), **logs}, loads=False
    )
    assert (config["sources"]["subs"]["end"], config["sources"]["usage"]["path"]) == ("ended_at", "usage/[0-9]*.csv")
    assert "QUESTION" not in text


def test_the_items_of_a_subscription_all_count(tmp_path, subs):
    plans = subs[["customer_id", "started_at", "ended_at"]].assign(id="sub_" + subs.customer_id, plan="main", price=90)
    config, _, _ = init(tmp_path, {"subs.csv": pd.concat([plans.assign(plan="storage", price=10), plans])})
    assert "id" not in config["sources"]["subs"]
    assert set(training_table(subs.started_at.median().date(), tmp_path).subs_live_count) == {2}


def test_a_plan_is_static_only_where_its_changes_start_new_rows(tmp_path, subs):
    upgrades = subs[:100].dropna().assign(started_at=subs.ended_at, ended_at=pd.NaT, plan="max")
    config, _, _ = init(tmp_path, {"subs.csv": pd.concat([subs, upgrades]).assign(seats=3, country="DE")})
    assert config["sources"]["subs"]["static"] == ["plan", "country"]


def test_an_events_name_and_device_are_no_personal_details(tmp_path, orders):
    kinds = {"name": np.resize(["search", "checkout"], len(orders)), "is_mobile": orders.index % 3 == 0}
    config, _, _ = init(tmp_path, {"events.csv": orders[["user", "created_at"]].assign(**kinds)})
    assert "ignore" not in config["sources"]["events"]


def test_shopify(tmp_path, orders):
    export = {
        "Name": [f"#{number}" for number in orders.index],
        "Email": orders.user + "@Example.com",
        "Financial Status": "paid",
        "Total": orders.amount,
        "Created at": orders.created_at.dt.strftime("%Y-%m-%d 15:30:00 -0400"),
        "Cancelled at": orders.created_at[:50] + days(9),
        "Lineitem quantity": 1,
        "Lineitem price": 5.5,
    }
    config, _, _ = init(tmp_path, {"orders_export_1.csv": pd.DataFrame(export)})
    source = config["sources"]["orders"]
    assert (source["customer"], source["time"], source["lowercase_ids"]) == ("Email", "Created at", True)
    assert set(source["ignore"]) == {"Name", "Financial Status", "Cancelled at"}
    assert source["void_when"] == '"Cancelled at" is not null'
    assert (config["churn"]["window"], config["churn"]["active_within"]) == ("2 months", "4 months")


def test_a_labelled_table_and_one_to_score(tmp_path, rng):
    table = pd.DataFrame({"age": rng.integers(18, 80, 50), "Exited": rng.integers(0, 2, 50), "Churn Reason": "x"})
    table["monthly_fee"] = 9.5
    config, _, _ = init(tmp_path, {"past.csv": table, "current.csv": table[["age", "monthly_fee"]]})
    assert config["revenue"] == {"amount": '"monthly_fee"'}
    assert config["churn"] == {
        "definition": "labelled",
        "source": "past",
        "label": "Exited",
        "churned": "1",
        "score": "current",
    }
    assert config["sources"]["past"]["ignore"] == ["Churn Reason"]


def test_ambiguous_dates_become_a_question(tmp_path, orders):
    orders["created_at"] = orders.created_at.dt.strftime("02.%m.%Y")
    config, text, said = init(tmp_path, {"orders.csv": orders}, loads=False)
    assert "date_format" not in config["sources"]["orders"]
    assert '# date_format = "%d.%m.%Y"' in text
    assert "Question: orders.csv" in said
    assert "day or the month first" in said


def test_files_with_the_same_columns_are_one_source(tmp_path, orders):
    config, _, _ = init(tmp_path, {"sales/north.csv": orders[:500], "sales/south.csv": orders[500:900]})
    assert {name: source["path"] for name, source in config["sources"].items()} == {"sales": "sales/*.csv"}


def test_refusals(tmp_path):
    (tmp_path / "people.csv").write_text("customer,city\nA,Oslo\nB,Rome\n")
    assert "None holds dates" in refusal(write_config, tmp_path, [str(tmp_path)])
    assert "There is no file" in refusal(write_config, tmp_path, [str(tmp_path / "absent.csv")])
    assert not (tmp_path / "churn.toml").exists()
    (tmp_path / "churn.toml").write_text("mine")
    assert "never overwritten" in refusal(write_config, tmp_path, [str(tmp_path)])
    assert (tmp_path / "churn.toml").read_text() == "mine"


def test_a_workbook_of_several_sheets(tmp_path, subs, orders):
    with pd.ExcelWriter(tmp_path / "all.xlsx") as book:
        subs.to_excel(book, sheet_name="Contracts")
        orders[:500].to_excel(book, sheet_name="Logins", index=False)
    config, _, _ = init(tmp_path, {})
    assert [source["sheet"] for source in config["sources"].values()] == ["Contracts", "Logins"]


def test_a_sqlite_file(tmp_path, orders):
    orders.to_sql("orders", f"sqlite:///{tmp_path}/shop.db", index=False)
    config, _, _ = init(tmp_path, {}, [str(tmp_path / "shop.db")])
    assert config["sources"]["orders"]["url"] == "sqlite:///shop.db"


def test_a_password_is_never_written(tmp_path, postgres_url, monkeypatch, subs):
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute("create database proposed")
    url = postgres_url.removesuffix("postgres") + "proposed"
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    subs.to_sql("subscriptions", engine, index=False)
    monkeypatch.setenv("CHURN_DB_PASSWORD", PASSWORD)
    _, text, said = init(tmp_path, {}, [url])
    assert PASSWORD not in text + said
    assert "Set CHURN_DB_PASSWORD" in said


def test_partitions_are_one_table_and_materialized_views_count(tmp_path, postgres_url, monkeypatch):
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute("create database partitioned")
    url = postgres_url.removesuffix("postgres") + "partitioned"
    with psycopg.connect(url) as db:
        db.execute(
            """create table orders (customer_id text, ordered_on date) partition by range (ordered_on);
            create table early partition of orders for values from ('2023-01-01') to ('2023-07-01');
            create table late partition of orders default;
            insert into orders select 'c' || n % 97, date '2023-01-01' + n % 365 from generate_series(1, 900) as n;
            create materialized view customers as select distinct customer_id, 'north' as region from orders"""
        )
    monkeypatch.setenv("CHURN_DB_PASSWORD", PASSWORD)
    config, text, _ = init(tmp_path, {}, [url])
    assert list(config["sources"]) == ["orders", "customers"] and "early" not in text


def test_secrets_in_options_and_variables():
    assert (
        without_secrets("x://me@host:1/db?password=abc&ssl=1")[0]
        == "x://me@host:1/db?password=${CHURN_DB_PASSWORD}&ssl=1"
    )
    assert without_secrets("x://me:${MINE}@host/db") == ("x://me:${MINE}@host/db", "")
