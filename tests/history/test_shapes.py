"""States, links, lookups, orders, trials and pauses, against answers worked out by hand."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from loading import refusal
from projects import INACTIVITY, SUBSCRIPTION, labels, overlay, table_of

from churn_pipeline.commands.audit import audit_features
from churn_pipeline.history.history import load_history
from churn_pipeline.project import Project

STATES = overlay(SUBSCRIPTION, {"sources": {"subs": {"kind": "states", "start": None, "end": None, "time": "time"}}})
THROUGH = {"complete_through": "2024-06-01"}


def states(folder, rows, cutoff="2024-03-01", files=None, **keys):
    return table_of(folder, STATES, {"subs.csv": rows} | (files or {}), cutoff, sources={"subs": keys})


def leaks(folder):
    return audit_features(load_history(Project.open(folder), date.max), date(2024, 3, 1))[0]


LOG = """customer,time,plan,seats
stays,2024-01-01,pro,9
stays,2024-02-10,basic,4
stays,2024-03-10,pro,20
leaves,2024-01-05,pro,2
leaves,2024-03-20,churn,
gone,2024-01-05,pro,2
gone,2024-02-05,churn,
back,2023-10-01,pro,2
back,2023-11-01,churn,
back,2024-02-20,pro,2
pauses,2024-01-05,pro,2
pauses,2024-03-05,paused,
on_trial,2024-02-25,trial,1
"""


def test_a_log_gives_labels_and_dated_features(tmp_path):
    table = states(tmp_path, LOG, ended_when="plan = 'churn'", paused_when="plan in ('paused', 'trial')")
    assert labels(table) == {"stays": 0, "leaves": 1, "back": 0, "pauses": None}
    wanted = {"subs_plan": "basic", "subs_plan_previous": "pro", "subs_seats": 4, "subs_seats_decreases": 1}
    wanted |= {"subs_seats_change_3m": -5, "subs_seats_days_since_change": 20, "tenure_days": 60}
    assert table.loc["stays", list(wanted)].to_dict() == wanted
    assert table.tenure_days["back"] == 10
    assert leaks(tmp_path) == []


@pytest.mark.parametrize("keys", [{}, {"every": "month"}, {"end": "until", "end_known_at": "time"}], ids=str)
def test_states_give_the_same_features_without_the_future_and_in_any_order(tmp_path, keys):
    random, size = np.random.default_rng(0), 900
    time = pd.Timestamp("2023-11-01") + pd.to_timedelta(random.integers(0, 210, size), "D")
    rows = pd.DataFrame({"customer": random.integers(0, 120, size), "time": time, "seats": random.integers(1, 4, size)})
    rows["plan"] = random.choice(["a", "b", "churn"], size)
    rows["until"] = time + pd.to_timedelta(random.integers(5, 60, size), "D")
    keys = keys | {"ended_when": "plan = 'churn'", "end_inclusive": False}
    whole = states(tmp_path / "whole", rows, **keys)
    past = states(tmp_path / "past", rows[rows.time < "2024-03-01"].sample(frac=1, random_state=0), **keys)
    assert len(whole) > 30 and whole.subs_seats_decreases.any()
    pd.testing.assert_frame_equal(whole.drop(columns="churned"), past.drop(columns="churned"), check_exact=True)


def panel(**seats_by_month):
    rows = [
        (who, f"2024-{month:02}", seats) for who, own in seats_by_month.items() for month, seats in enumerate(own, 1)
    ]
    return pd.DataFrame(rows, columns=["customer", "time", "seats"]).dropna()


def test_a_month_is_known_once_it_is_over(tmp_path):
    rows = panel(stays=[5, 6, 99, 7], vanishes=[1, 1], flagged=[1, 1, 0], joins=[None, None, 1, 1])
    keys = {"every": "month", "ended_when": "seats = 0"}
    table = states(tmp_path, rows, **keys)
    assert labels(table) == {"stays": 0, "vanishes": 1, "flagged": 1} and table.subs_seats["stays"] == 6
    assert states(tmp_path, rows, "2024-03-15", **keys).subs_seats["stays"] == 6


def test_a_panel_with_a_month_missing_or_half_there_is_refused(tmp_path):
    keys = {"every": "month", "complete_through": None}
    assert "no rows for 2024-02" in refusal(states, tmp_path, panel(a=[1, None, 1]), **keys)
    assert "1 rows for 2024-03" in refusal(states, tmp_path, panel(a=[1, 1, 1], b=[1, 1], c=[1, 1]), **keys)
    assert "ends on 2024-01-31" in refusal(states, tmp_path, panel(a=[1]), **keys)


def test_a_later_payment_replaces_the_paid_through_date(tmp_path):
    rows = """customer,time,until
    late,2024-02-10,2024-03-10
    late,2024-03-14,2024-04-14
    lapses,2024-02-10,2024-03-10
    cut_short,2024-01-10,2025-01-10
    cut_short,2024-03-05,2024-03-06
    """
    table = states(tmp_path, rows, end="until", end_known_at="time")
    assert labels(table) == {"late": 0, "lapses": 1, "cut_short": 1}
    assert table.subs_days_until_end.to_dict() == {"late": 9, "lapses": 9, "cut_short": 315}


def test_snapshots_hide_when_a_row_stops_being_valid(tmp_path):
    rows = """customer,time,valid_to,is_current
    changes,2024-01-01,2024-03-10,false
    changes,2024-03-10,,true
    deleted,2024-01-01,2024-03-10,false
    stays,2024-01-01,,true
    """
    table = states(tmp_path, rows, end="valid_to")
    assert labels(table) == {"changes": 0, "deleted": 1, "stays": 0}
    assert len(table.drop(columns="churned").drop_duplicates()) == 1


def test_a_lookup_gives_columns_to_conditions_and_features(tmp_path):
    rows = "customer,time,plan_id\nA,2024-01-01,1\nA,2024-03-10,4\nB,2024-01-01,2\n"
    keys = {"ended_when": "name = 'churn'", "lookups": {"plans": {"path": "plans.csv", "on": "plan_id", "key": "id"}}}
    plans = "id,name,price\n1,basic,9\n2,pro,19\n4,churn,\n"
    table = states(tmp_path, rows, files={"plans.csv": plans}, **keys)
    assert labels(table) == {"A": 1, "B": 0} and table.subs_price.to_dict() == {"A": 9, "B": 19}
    assert 'several rows for "2"' in refusal(states, tmp_path, rows, files={"plans.csv": plans + "2,max,29\n"}, **keys)


def test_an_end_can_be_looked_up_but_its_reason_is_no_feature(tmp_path):
    files = {
        "subs.csv": "customer,start\nA,2024-01-01\nB,2024-01-01\n",
        "ends.csv": "customer,end,why\nA,2024-03-09,x\n",
    }
    keys = {"lookups": {"ends": {"path": "ends.csv", "on": "customer"}}}
    table = table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": keys})
    assert labels(table) == {"A": 1, "B": 0} and "subs_why" not in table and leaks(tmp_path) == []


def test_events_reach_whoever_their_user_belonged_to(tmp_path):
    files = {
        "subs.csv": "customer,start,end\nA,2023-10-01,\nB,2023-10-01,\n",
        "users.csv": "id,customer,since,role\nann,A,2023-10-01,x\nann,B,2024-03-05,x\nbob,A,2023-10-01,y\n"
        "bob,B,2024-02-01,y\ncy,A,2024-04-01,z\n",
        "devices.csv": "device,user\nd1,ann\nd2,bob\nd3,cy\n",
        "pings.csv": "device,time\nd1,2024-01-10\nd1,2024-02-10\nd2,2024-01-10\nd2,2024-02-10\nd3,2024-02-10\n",
    }
    sources = {
        "users": {"kind": "attributes", "path": "users.csv", "customer": "customer", "valid_from": "since"},
        "devices": {"kind": "attributes", "path": "devices.csv", "via": {"source": "users", "on": "user", "key": "id"}},
        "pings": {"kind": "events", "path": "pings.csv", "time": "time", "via": {"source": "devices", "on": "device"}}
        | THROUGH,
    }
    table = table_of(tmp_path, SUBSCRIPTION, files, sources=sources)
    assert table.pings_count_all.to_dict() == {"A": 3, "B": 1}
    assert table.filter(like="pings_active_users").loc["A"].tolist() == [1, 2, 0.5, pytest.approx(2 / (2 / 3 + 1))]
    assert "users_role" not in table and leaks(tmp_path) == []


def test_a_link_must_lead_to_a_customer(tmp_path):
    loop = {"subs": {"customer": None, "via": {"source": "subs", "on": "customer"}}}
    assert "via must name another source" in refusal(table_of, tmp_path, SUBSCRIPTION, {}, sources=loop)


def test_lines_are_one_order_and_void_orders_are_none(tmp_path):
    rows = """customer,time,order,status,total,quantity
    A,2024-02-10,1,paid,30,1
    A,2024-02-10,1,,30,2
    A,2024-03-10,2,voided,8,1
    A,2024-03-10,2,,8,1
    """
    keys = {"id": "order", "per_order": ["total"], "void_when": "status = 'voided'", "derive": {"net": "total / 2"}}
    table = table_of(tmp_path, INACTIVITY, {"orders.csv": rows}, sources={"orders": keys})
    wanted = ["churned", "orders_count_all", "orders_total_sum_all", "orders_net_sum_all", "orders_quantity_sum_all"]
    assert table.loc["A", wanted].tolist() == [1, 1, 30, 15, 3]


def test_trials_and_pauses_are_no_churn(tmp_path):
    rows = """customer,start,end,trial,paused,resumed
    converted,2024-02-01,2024-03-20,2024-02-15,,
    on_trial,2024-02-25,,2024-03-10,,
    never_paid,2024-01-01,2024-01-15 09:00,2024-01-15,,
    never_paid,2024-02-20,,,,
    resting,2024-01-01,,,2024-02-01,2024-04-01
    pauses,2024-01-01,,,2024-03-10,
    resumed,2023-01-01,2024-03-10,,2023-06-01,2024-02-01
    """
    keys = {"trial_end": "trial", "paused_at": "paused", "resumed_at": "resumed"}
    table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": keys})
    assert labels(table) == {"converted": 1, "never_paid": 0, "pauses": None, "resumed": 1}
    assert table.tenure_days["converted"] == 15 and table.subs_earlier_spells["never_paid"] == 0
    assert leaks(tmp_path) == []
