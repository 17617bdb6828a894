import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from projects import INACTIVITY, write_project

from churn_pipeline.engine import connect
from churn_pipeline.history.shapes import source_loader
from churn_pipeline.sources import forgotten

ROWS = pd.DataFrame({"customer": [" Ann7", "Bob", "ann7"], "time": "2024-02-14", "plan": ["a", "Ann7", "a"]})
PLANS = {"plans": {"path": "plans.csv", "on": "plan"}}


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"lookups": PLANS}, ["Bob", "ann7"]),
        ({"lowercase_ids": True}, ["bob"]),
        ({"path": "orders.parquet"}, ["Bob", "ann7"]),
        ({"path": None, "url": "sqlite:///shop.db", "table": "orders"}, ["Bob", "ann7"]),
        ({"customer": "who", "derive": {"who": "trim(customer)"}}, ["Bob", "ann7"]),
    ],
)
def test_forgotten_customers_are_not_loaded_from_any_kind_of_table(tmp_path, keys, left):
    files = {"orders.csv": ROWS.to_csv(index=False), "plans.csv": "plan,fee\na,1\nAnn7,2\n"}
    project = write_project(tmp_path, INACTIVITY, files, sources={"orders": keys})
    ROWS.to_parquet(tmp_path / "orders.parquet")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        ROWS.to_sql("orders", db, index=False)
    assert source_loader(project)("orders").rows == 3
    forgotten.add(project, ["Ann7"])
    rows = connect(project).sql(source_loader(project)("orders").sql).df()
    assert sorted(rows["_customer"]) == left and rows.notna().all(axis=None)
    assert "ann7" not in (tmp_path / "warehouse/forgotten.json").read_text().lower()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_that_lead_to_a_forgotten_customer_stay_out_of_the_cache(tmp_path, suffix):
    tables = {
        "users": {"customer": ["Ann", "Ann", "Bob", "Bob"], "user": ["secret1", "both", "both", "bob"]},
        "devices": {"user": ["secret1", "both", "bob"], "device": ["secret2", "d1", "d2"]},
        "orders": {"device": ["secret2", "d1", "d2"], "time": "2024-02-14", "note": ["secret3", "a", "b"]},
    }
    for name, columns in tables.items():
        getattr(pd.DataFrame(columns), f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    keys = {
        "users": {"kind": "attributes", "customer": "customer"},
        "devices": {"kind": "attributes", "via": {"source": "users", "on": "user"}},
        "orders": {"customer": None, "via": {"source": "devices", "on": "device"}},
    }
    sources = {name: own | {"path": f"{name}.{suffix}"} for name, own in keys.items()}
    project = write_project(tmp_path, INACTIVITY, sources=sources)
    forgotten.add(project, ["Ann"])
    orders = source_loader(project)("orders")
    assert sorted(connect(project).sql(orders.sql).df().note) == ["a", "b"] and not orders.notes
    assert not [file for file in project.cache.rglob("*.json") if "secret" in file.read_text()]
    assert not [file for file in project.cache.rglob("*.parquet") if "secret" in pd.read_parquet(file).to_csv()]
