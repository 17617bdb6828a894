from datetime import date

import histories
import numpy as np
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, table_of, write_project

from churn_pipeline import training
from churn_pipeline.errors import ChurnError
from churn_pipeline.features import events
from churn_pipeline.history.cohort import choose_rows
from churn_pipeline.history.history import load_history


@pytest.mark.parametrize("cutoff", ["2024-03-01", "2024-02-17"])
def test_event_features_match_pandas(tmp_path, cutoff):
    rows, moment = histories.orders(4, customers=60), pd.Timestamp(cutoff)
    table = table_of(tmp_path, INACTIVITY, {"orders.csv": rows}, cutoff, sources={"orders": {"known_at": "loaded"}})
    past = rows[rows.loaded < moment].assign(day=rows.time.dt.floor("D"))
    everything = past.groupby("customer")

    def since(**offset):
        return past[past.time >= moment - pd.DateOffset(**offset)].groupby("customer")

    expected = {
        "tenure_days": (moment - everything.time.min()).dt.days,
        "orders_days_since_last": (moment - everything.time.max()).dt.days,
        "orders_usual_gap_days": (everything.day.max() - everything.day.min()).dt.days / (everything.day.nunique() - 1),
        "orders_count_all": everything.size(),
        "orders_count_3m": since(months=3).size(),
        "orders_active_days_1m": since(months=1).day.nunique(),
        "orders_active_days_7d": since(days=7).day.nunique(),
        "orders_amount_sum_all": everything.amount.sum(),
        "orders_amount_mean_3m": since(months=3).amount.mean(),
        "orders_channel_web_share": past.channel.str.lower().eq("web").groupby(past.customer).mean(),
        "orders_shipped_count_all": past[past.shipped < moment].groupby("customer").size(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values.reindex(table.index, fill_value=0), err_msg=name, atol=1e-9)
    assert "orders_channel_app_share" not in table


def test_the_latest_live_subscription_gives_the_static_values(tmp_path):
    rows = (
        "customer,start,end,plan\nA,2022-01-01,2022-06-01,old\nA,2023-03-11,,base\n"
        "A,2023-09-01,,extra\nA,2024-01-01,2024-02-01,trial\n"
    )
    table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": {"static": ["plan"]}})
    names = ["subs_plan", "subs_live_count", "subs_earlier_spells", "tenure_days", "subs_days_to_anniversary"]
    assert table.loc["A", names].tolist() == ["extra", 2, 1, 356, 9]


def test_attributes_need_a_date_to_change(tmp_path):
    files = {
        "subs.csv": "customer,start,end\nA,2024-01-01,\n",
        "crm.csv": "customer,changed,seats\nA,2024-03-01,1\nA,2024-02-29,7\nA,2024-01-05,3\n",
    }
    crm = {"kind": "attributes", "path": "crm.csv", "customer": "customer"}
    assert table_of(tmp_path, SUBSCRIPTION, files, sources={"crm": crm | {"valid_from": "changed"}}).crm_seats["A"] == 7
    with pytest.raises(ChurnError, match="valid_from"):
        table_of(tmp_path, SUBSCRIPTION, files, sources={"crm": crm | {"static": ["seats"]}})


def test_a_value_derived_from_the_end_is_never_a_feature(tmp_path):
    files = {"subs.csv": "customer,start,end,price\nA,2024-01-01,2024-05-01,3\n"}
    source = {"derive": {"leaves": '"end" is not null', "yearly": "12 * price"}, "static": ["leaves", "price"]}
    table = table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": source})
    assert "subs_leaves" not in table and table.subs_yearly["A"] == 36


def test_a_number_too_large_to_sum_is_refused(tmp_path):
    with pytest.raises(ChurnError, match=r"orders.csv.*amount"):
        table_of(tmp_path, INACTIVITY, {"orders.csv": "customer,time,amount\nA,2024-02-01,1.5\nA,2024-02-02,1e35\n"})


def test_nobody_active_gives_an_empty_table(tmp_path):
    files = {"orders.csv": "customer,time\nA,2023-02-01\n", "features/n.sql": "select customer_id, 1 as n from cohort"}
    table = table_of(tmp_path, INACTIVITY, files)
    assert table.empty and "n" in table


def test_features_of_past_years_match_pandas(tmp_path):
    random, moment = np.random.default_rng(0), pd.Timestamp("2024-03-01")
    times = moment - pd.to_timedelta(random.integers(-30, 1500, 900), "D")
    rows = pd.DataFrame({"customer": [f"c{number}" for number in random.integers(0, 80, 900)], "time": times})
    table = table_of(tmp_path, INACTIVITY, {"orders.csv": rows}, churn={"window": "2 months", "lead": "1 month"})
    past = rows[rows.time < moment].drop_duplicates()
    age = (2024 - past.time.dt.year) * 12 + 3 - past.time.dt.month
    year, in_season = (age - 1) // 12, past.time.dt.month.isin([4, 5])

    def each(values):
        return values.groupby(past.customer)

    expected = {
        "active_days_decayed_1y": each(0.5 ** ((age - 1) / 12)).sum(),
        "active_days_decayed_3y": each(0.5 ** ((age - 1) / 36)).sum(),
        "active_days_year_before_last": each(year == 1).sum(),
        "active_years_share": each(year).nunique() / (each(year).max() + 2),
        "same_season_years_share": each(year.where(in_season)).nunique() / (each(year).max() + 2),
        "same_season_share": (each(in_season).sum() + 2 / 12) / (each(age).size() + 1),
        "active_days_same_season_last_year": each(in_season & (year == 0)).sum(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[f"orders_{name}"], values[table.index], err_msg=name, atol=1e-3)
    assert table.orders_month_of_last.equals(each(past.time).max().dt.month_name()[table.index])


def test_a_new_spelling_rebuilds_no_earlier_rollup(tmp_path):
    rows, source = histories.orders(4, customers=60).drop(columns="shipped"), {"orders": {"path": "orders/*.csv"}}
    is_new = rows.time >= "2024-02-01"
    table_of(tmp_path, INACTIVITY, {"orders/1.csv": rows[~is_new]}, "2024-02-01", sources=source)
    before = set((tmp_path / "warehouse/cache/rollups").iterdir())
    newer = rows[is_new].assign(channel=rows.channel.str.upper())
    table = table_of(tmp_path, INACTIVITY, {"orders/2.csv": newer}, sources=source)
    assert len(set((tmp_path / "warehouse/cache/rollups").iterdir())) == 2 * len(before)
    past = rows[rows.time < "2024-03-01"]
    shares = past.channel.str.lower().eq("web").groupby(past.customer).mean()
    np.testing.assert_allclose(table.orders_channel_web_share, shares[table.index])


def test_wide_events_are_summed_in_batches_and_screened_down_to_what_predicts(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), histories.orders(1, customers=900)[["customer", "time", "channel"]]
    rows = rows.join(pd.DataFrame(random.integers(0, 100, (len(rows), 6))).add_prefix("noise_"))
    rows["loyalty"] = rows.groupby("customer").time.transform("size")
    whole = table_of(tmp_path, INACTIVITY, {"orders.csv": rows})
    monkeypatch.setattr(events, "BATCH_COLUMNS", 4)
    pd.testing.assert_frame_equal(table_of(tmp_path, INACTIVITY, {}), whole)

    monkeypatch.setattr(training, "MANY_SUMMARIES", 10)
    monkeypatch.setattr(training, "KEPT_SUMMARIES", 2)
    history, cutoff = load_history(write_project(tmp_path, INACTIVITY), date.max), date(2024, 5, 1)
    sample = choose_rows(history, cutoff)
    kept = training.training_set(training.screened_plan(history, cutoff, sample), sample)[0].features
    assert list(kept.filter(regex="noise|loyalty|channel")) == ["orders_loyalty_mean_all", "orders_loyalty_mean_3m"]
    assert "orders_count_3m" in kept


def test_training_cutoffs_reach_back_to_the_same_season_of_earlier_years(tmp_path):
    times = pd.date_range("2018-01-01", "2024-05-31", freq="4h")
    rows = pd.DataFrame({"customer": np.random.default_rng(0).integers(0, 2000, len(times)), "time": times})
    project = write_project(tmp_path, INACTIVITY, {"orders.csv": rows.to_csv(index=False)})
    cutoffs = choose_rows(load_history(project, date.max), date(2024, 3, 1)).cutoffs
    assert cutoffs[:12] == list(pd.date_range(end="2024-02-01", periods=12, freq="MS").date[::-1])
    assert cutoffs[12:] == list(pd.date_range("2020-03-01", "2022-09-01", freq="6MS").date[::-1])


def test_rules_can_read_the_days_since_the_last_event_that_counts(tmp_path):
    files = {"orders.csv": "customer,time,amount\nA,2024-02-01,5\nA,2024-02-21,-5\n"}
    history = load_history(write_project(tmp_path, INACTIVITY, files, churn={"counts_when": "amount > 0"}), date.max)
    rows, plan = training.base_to_score(history, date(2024, 3, 1)).rows, training.table_at(history, date(2024, 3, 1))[1]
    assert plan.compute(rows, ["orders_days_since_last", "orders_days_since_last_counted"]).values.tolist() == [[9, 29]]
