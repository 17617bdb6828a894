"""The future, row order, file layout, shards, the cache and the host's zone change nothing."""

import os
import shutil
import subprocess
from unittest import mock

import duckdb
import histories
import pandas as pd
import pytest
import simulations
from processes import CHURN
from projects import INACTIVITY, SUBSCRIPTION, edit_config, overlay, score, table_of, write_project

from churn_pipeline import query, training_table
from churn_pipeline.demo.business import business_until
from churn_pipeline.engine import connect
from churn_pipeline.history import streams

CUTOFF, REVENUE_CUTOFF = "2024-03-01", "2019-10-01"
ORDERS = INACTIVITY["sources"]["orders"] | {
    "known_at": "loaded",
    "derive": {"is_shipped": "shipped is not null", "doubled": "2 * amount"},
}
SOURCES = {"subs": {"static": ["plan"], "end_known_at": "notice", "end_inclusive": False}, "orders": ORDERS}


def features(folder, subscriptions, orders, **changes):
    table = table_of(
        folder, SUBSCRIPTION, {"subs.csv": subscriptions, "orders.csv": orders}, sources=SOURCES, **changes
    )
    return table.drop(columns="churned")


@pytest.mark.parametrize("seed", range(3))
def test_features_are_the_same_without_the_future_and_in_any_order(tmp_path, seed):
    subscriptions, orders = histories.subscriptions(seed), histories.orders(seed)
    whole = features(tmp_path / "whole", subscriptions, orders)

    subscriptions, orders = (subscriptions[subscriptions.start < CUTOFF].copy(), orders[orders.loaded < CUTOFF].copy())
    subscriptions.loc[~(subscriptions.notice.fillna(subscriptions.end) < CUTOFF), ["end", "notice", "reason"]] = None
    orders["shipped"] = orders.shipped.where(orders.shipped < CUTOFF)
    shuffled = (rows.sample(frac=1, random_state=seed) for rows in (subscriptions, orders))
    past = features(tmp_path / "past", *shuffled, run={"shards": 3})
    assert whole.shape[1] > 50 and whole.subs_days_until_end.notna().any()
    pd.testing.assert_frame_equal(whole, past, check_exact=True)


def test_files_that_share_days_give_the_features_of_one_file(tmp_path):
    orders = histories.orders(1, customers=30).drop(columns="loaded")
    one = table_of(tmp_path / "one", INACTIVITY, {"orders.csv": orders})
    files = {f"parts/{part}.csv": orders[part::3] for part in range(3)}
    several = table_of(tmp_path / "several", INACTIVITY, files, sources={"orders": {"path": "parts/*.csv"}})
    pd.testing.assert_frame_equal(one, several, check_exact=True)


def test_files_that_are_rolled_up_side_by_side_give_the_features_of_one_file(tmp_path, monkeypatch):
    orders = histories.orders(1, customers=30)[["customer", "time", "amount"]]
    one = table_of(tmp_path / "one", INACTIVITY, {"orders.csv": orders})
    monkeypatch.setattr("churn_pipeline.sources.inputs.BUNDLE_FILES", 1)
    monkeypatch.setattr("churn_pipeline.parallel.CORES", 2)
    monkeypatch.setattr("churn_pipeline.parallel.JOBS_PER_THREAD", 1)
    monkeypatch.setattr(streams, "one_thread_per_query", limit := mock.Mock(wraps=streams.one_thread_per_query))
    files = {f"parts/{part}.csv": orders[part::3] for part in range(3)}
    several = table_of(tmp_path / "several", INACTIVITY, files, sources={"orders": {"path": "parts/*.csv"}})
    pd.testing.assert_frame_equal(one, several, check_exact=True)
    threads = "select current_setting('threads')"
    assert connect(*limit.call_args.args).sql(threads).fetchall() == duckdb.sql(threads).fetchall()


def test_the_cache_notices_a_corrected_old_row(tmp_path):
    orders = histories.orders(2).drop(columns="loaded")
    before = table_of(tmp_path / "kept", INACTIVITY, {"orders.csv": orders})
    orders.loc[orders.time < "2023-11-01", "amount"] += 1
    cached, fresh = (table_of(tmp_path / name, INACTIVITY, {"orders.csv": orders}) for name in ("kept", "fresh"))
    pd.testing.assert_frame_equal(cached, fresh, check_exact=True)
    assert not cached.equals(before)


def test_the_cache_notices_each_change_of_config(tmp_path):
    orders = histories.orders(2, customers=60, rows=500)
    files = {"orders.csv": orders.assign(time=orders.time.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))}
    changes = [
        {"churn": {"counts_when": "amount > 20"}},
        {"timezone": "Asia/Tokyo"},
        {"sources": {"orders": {"where": "amount > 0", "known_at": "loaded"}}},
    ]
    before = table_of(tmp_path / "kept", INACTIVITY, files)
    for number, change in enumerate(changes):
        cached, fresh = (table_of(tmp_path / name, INACTIVITY, files, **change) for name in ("kept", str(number)))
        pd.testing.assert_frame_equal(cached, fresh, check_exact=True)
        assert not cached.equals(before)


def test_the_hosts_time_zone_changes_nothing(tmp_path):
    orders = histories.orders(3)[["customer", "time"]]
    orders["time"] = orders.time.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    write_project(tmp_path, INACTIVITY, {"orders.csv": orders.to_csv(index=False)}, timezone="America/Chicago")
    command = [*CHURN, "training-table", "--cutoff", CUTOFF, "--out", "t.parquet"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"TZ": "Asia/Tokyo"}, check=True)
    shutil.rmtree(tmp_path / "warehouse")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), training_table(CUTOFF, tmp_path))


def test_scores_are_the_same_with_a_warm_cache_a_future_and_shards(tmp_path):
    business = business_until(pd.Timestamp("2025-01-01").date(), 1500, seed=5, months=7, months_ahead=3)
    business.write(tmp_path / "past")
    shutil.copytree(tmp_path / "past", tmp_path / "whole")
    training_table("2024-12-01", tmp_path / "whole")
    for _ in range(3):
        business.advance()
    business.write(tmp_path / "whole")
    model = {"max_training_rows": 2000}
    edit_config(tmp_path / "past", model=model)
    edit_config(tmp_path / "whole", model=model, run={"shards": 2})
    lists = []
    for name in ("past", "whole"):
        score(tmp_path / name, "2025-01-01")
        lists.append(query("select * exclude (run_id, model_id) from risk_scores", tmp_path / name))
    assert lists[0].churn_probability.nunique() > 500
    pd.testing.assert_frame_equal(*lists, check_exact=True)


def subscribers_whole_and_past():
    rows = simulations.subscriptions(1500, simulations.churn_levels(30, 0, drift=0.1), seed=1, growth=0.01)
    past = rows[rows.start < REVENUE_CUTOFF].copy()
    past.loc[~(past.known < REVENUE_CUTOFF), ["end", "known"]] = None
    return simulations.SUBSCRIPTIONS, rows, past


def shoppers_whole_and_past():
    rows = simulations.shop(1500, 2.5, seed=1)
    rows["loaded"] = rows.time + pd.to_timedelta(rows.index % 7 // 6 * 40, "D")
    config = overlay(simulations.SHOP, {"sources": {"orders": {"known_at": "loaded"}}})
    return config, rows, rows[rows.loaded < REVENUE_CUTOFF]


@pytest.mark.parametrize("business", [subscribers_whole_and_past, shoppers_whole_and_past])
def test_revenue_is_the_same_without_the_future_in_any_order_and_on_shards(tmp_path, business, monkeypatch):
    monkeypatch.setattr("churn_pipeline.revenue.past.MAX_CUSTOMER_MONTHS", 8000)  # so that customers are sampled
    config, whole, past = business()
    [source] = config["sources"].values()
    queries = [
        "select * exclude (run_id, model_id) from risk_scores",
        "select columns('^(month|customer_count|revenue.*)$') from revenue_forecast",
        "select columns('^expected_') from cutoffs",
        "select customer_id, unnest(revenue) as revenue, unnest(retention) as retention from revenue_curves",
        *(f"from {table}" for table in ("renewals", "revenue_segments", "cohort_retention")),
    ]
    results = []
    for shards, rows in ((1, whole), (3, past.sample(frac=1, random_state=0))):
        folder = tmp_path / str(shards)
        write_project(folder, config, campaign={"save_rate": 0.3, "offer_cost": 5}, run={"shards": shards})
        rows.to_parquet(folder / source["path"], index=False)
        score(folder, REVENUE_CUTOFF)
        results.append([query(f"from ({sql}) order by all", folder) for sql in queries])
    assert results[0][0].expected_revenue.nunique() > 300
    for one, other in zip(*results, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)
