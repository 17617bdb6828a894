import histories
import numpy as np
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, table_of

from churn_pipeline.errors import ChurnError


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
