from datetime import date

import histories
import pytest
from projects import INACTIVITY, churn, edit_config, table_of, write_project

from churn_pipeline.commands.audit import audit_features
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.history import load_history

ORDERS = histories.orders(0, customers=40, rows=600).drop(columns="loaded")
PEEKS = "select customer_id, max(amount) as biggest, count(shipped) as shipped from orders group by all"


def test_users_sql_sees_only_the_past(tmp_path):
    table = table_of(tmp_path, INACTIVITY, {"orders.csv": ORDERS, "features/mine.sql": PEEKS + ";"})
    past = ORDERS[ORDERS.time < "2024-03-01"]
    assert table.biggest.to_dict() == past.groupby("customer").amount.max()[table.index].to_dict()
    assert table.shipped.to_dict() == (past.shipped < "2024-03-01").groupby(past.customer).sum()[table.index].to_dict()


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("select customer as customer_id, count(*) as n from '{folder}/orders.csv' group by all", "as-of views"),
        ("select customer_id, amount from orders", "several rows"),
        ("select 1 as n", "customer_id"),
    ],
)
def test_bad_feature_sql_names_its_file(tmp_path, sql, says):
    with pytest.raises(ChurnError, match=f"(?s)mine.sql.*{says}"):
        table_of(tmp_path, INACTIVITY, {"orders.csv": ORDERS, "features/mine.sql": sql.format(folder=tmp_path)})


def planted(folder, **source):
    files = {"orders.csv": ORDERS.to_csv(index=False), "features/mine.sql": PEEKS}
    return write_project(folder, INACTIVITY, files, sources={"orders": source})


def test_the_audit_passes_clean_features(tmp_path):
    project = planted(tmp_path, derive={"is_shipped": "shipped is not null"})
    assert audit_features(load_history(project, date.max), date(2024, 3, 1))[0] == []


def test_the_audit_finds_a_filter_that_reads_the_future(tmp_path):
    differences, _ = audit_features(
        load_history(planted(tmp_path, where="shipped is not null"), date.max), date(2024, 3, 1)
    )
    assert any(line.startswith("orders_count_all:") for line in differences)


def test_the_audit_names_only_the_leaking_features(tmp_path):
    planted(tmp_path)
    parcels = INACTIVITY["sources"]["orders"] | {"where": "shipped is not null"}
    edit_config(tmp_path, sources={"parcels": parcels})
    said = churn("audit", "--cutoff", "2024-03-01", "--project", tmp_path, exits=1)
    assert "parcels_count_all" in said and "orders_" not in said


def test_a_feature_on_trial_is_used_only_by_the_config_that_names_it(tmp_path):
    files = {
        "orders.csv": "customer,time,amount\nA,2024-02-01,5\nA,2024-02-21,-5\n",
        "trials/one.sql": "select customer_id, 1 as one from cohort",
    }
    assert "one" not in table_of(tmp_path, INACTIVITY, files)
    assert table_of(tmp_path, INACTIVITY, files, model={"features": ["features/*.sql", "trials/*"]}).one["A"] == 1
    with pytest.raises(ChurnError, match="matches no file"):
        table_of(tmp_path, INACTIVITY, files, model={"features": ["trial/one.sql"]})


def test_a_feature_cannot_keep_rows_for_another_cutoff(tmp_path):
    keeps = "create table if not exists kept as from orders; select customer_id, count(*) as n from kept group by all"
    with pytest.raises(ChurnError, match="must be one select"):
        table_of(tmp_path, INACTIVITY, {"orders.csv": ORDERS, "features/keeps.sql": keeps})
