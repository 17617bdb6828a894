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
