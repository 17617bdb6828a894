from datetime import UTC, date, datetime

import histories
import pandas as pd
from businesses import members
from projects import SUBSCRIPTION, edit_config, table_of, write_project

from churn_pipeline import training_table
from churn_pipeline.history.history import load_history
from churn_pipeline.history.snapshots import record_snapshots
from churn_pipeline.project import Project

CRM = {"kind": "attributes", "path": "crm.csv", "customer": "customer"}


def read_at(folder, day, health):
    subscriptions = histories.subscriptions(0)[["customer", "start", "end"]].to_csv(index=False) + "A,2023-10-01,\n"
    files = {"subs.csv": subscriptions, "crm.csv": f"customer,health\nA,{health}\n"}
    project = write_project(folder, SUBSCRIPTION, files, sources={"crm": CRM, "subs": {"end_inclusive": False}})
    record_snapshots(load_history(project, date.max), datetime.fromisoformat(day).replace(tzinfo=UTC))


def test_an_undated_column_becomes_a_feature_as_it_was_read(tmp_path):
    for day, health in (("2023-12-15", 9), ("2024-04-20", 5), ("2024-04-25", 5), ("2024-05-01 06:00", 1)):
        read_at(tmp_path, day, health)
    assert len(list(tmp_path.glob("warehouse/snapshots/crm/*"))) == 3
    assert "crm_health" not in training_table("2024-04-01", tmp_path)
    assert training_table("2024-05-01", tmp_path).set_index("customer_id").crm_health["A"] == 5


def test_a_renamed_source_keeps_its_snapshots(tmp_path):
    for day, health in (("2023-12-15", 9), ("2024-04-20", 5)):
        read_at(tmp_path, day, health)
    project = edit_config(tmp_path, sources={"crm": None, "people": CRM})
    assert training_table("2024-05-01", tmp_path).set_index("customer_id").people_health["A"] == 5
    record_snapshots(load_history(project, date.max), datetime(2024, 5, 2, tzinfo=UTC))
    assert [file.parent.name for file in tmp_path.glob("warehouse/snapshots/*/*")] == ["people"] * 2


def test_a_static_column_that_changes_is_no_longer_a_feature(tmp_path):
    rows = members().assign(seats=9, country="DE")
    keys = {"subs": {"static": ["seats", "country"], "derive": {"fee": "5 * seats"}}}
    assert {"subs_seats", "subs_fee"} < set(table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources=keys))
    record_snapshots(load_history(Project.open(tmp_path), date.max), datetime(2024, 5, 1, tzinfo=UTC))

    upgrades = rows[:50].assign(start="2024-05-20", end=None, seats=20)
    assert "subs_seats" in table_of(tmp_path, SUBSCRIPTION, {"subs.csv": pd.concat([rows, upgrades])}, sources=keys)
    rows.loc[:9, "seats"] = 1
    for month in (6, 7):
        table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources=keys)
        assert "subs_country" in table and not table.filter(regex="seats|fee").size
        record_snapshots(load_history(Project.open(tmp_path), date.max), datetime(2024, month, 1, tzinfo=UTC))
