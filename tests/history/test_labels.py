"""Labels against a naive version that walks the calendar day by day."""

import histories
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, labels, table_of

from churn_pipeline.errors import ChurnError

DAY = pd.Timedelta(days=1)
COMPLETE_UNTIL = pd.Timestamp("2024-06-02")


def is_served(rows, day):
    return any(row.start <= day and not row.end <= day for row in rows)


def naive_subscription_label(rows, cutoff, starts, ends, grace):
    if not any(row.start < cutoff and not row.end < cutoff for row in rows):
        # Active only because the end was not yet known: the spell must really reach the cutoff.
        last_end = max(row.end for row in rows if row.start < cutoff)
        if not any(is_served(rows, last_end + step * DAY) for step in range(grace + 1)):
            return None
        day = last_end
    else:
        day = cutoff
    while day < ends and any(is_served(rows, day + step * DAY) for step in range(grace + 1)):
        day += DAY
    if day >= ends:
        return 0
    last = max((row for row in rows if row.end == day), key=lambda row: row.start)
    return None if day < starts or last.reason == "deceased" else 1


@pytest.mark.parametrize("seed", range(6))
def test_subscription_labels_match_a_walk_through_the_days(tmp_path, seed):
    rows, cutoff = (histories.subscriptions(seed), pd.Timestamp(["2024-03-01", "2024-01-31", "2024-02-15"][seed % 3]))
    lead, window, grace, has_notice = ([0, 10][seed % 2], [31, 14, 60][seed % 3], [7, 0, 3][seed // 2], seed >= 3)
    churn = {"window": f"{window} days", "lead": f"{lead} days", "grace": f"{grace} days"}
    source = {"end_inclusive": False, "end_known_at": "notice" if has_notice else None}
    table = table_of(
        tmp_path, SUBSCRIPTION, {"subs.csv": rows}, cutoff.date(),
        churn=churn | {"counts_when": "reason <> 'deceased'"}, sources={"subs": source},
    )  # fmt: skip

    expected, starts = {}, cutoff + lead * DAY
    for customer, frame in rows.groupby("customer"):
        own = list(frame.itertuples())
        if any(row.start < cutoff and (not row.end < cutoff or (has_notice and row.notice >= cutoff)) for row in own):
            expected[customer] = naive_subscription_label(own, cutoff, starts, starts + window * DAY, grace)
    assert set(expected.values()) == {0, 1, None}
    assert labels(table) == expected


@pytest.mark.parametrize("seed", range(4))
def test_inactivity_labels_match_a_plain_filter(tmp_path, seed):
    rows, cutoff = histories.orders(seed), pd.Timestamp(["2024-03-01", "2024-01-30"][seed % 2])
    lead, window, within = [(0, 30, 60), (5, 7, 20), (20, 45, 3), (0, 1, 100)][seed]
    churn = {"window": f"{window} days", "lead": f"{lead} days", "active_within": f"{within} days"}
    table = table_of(
        tmp_path, INACTIVITY, {"orders.csv": rows}, cutoff.date(),
        churn=churn | {"counts_when": "amount > 0"}, sources={"orders": {"known_at": "loaded"}},
    )  # fmt: skip
    counted, starts = rows[rows.amount > 0], cutoff + lead * DAY
    active = counted[counted.time.between(cutoff - within * DAY, cutoff, "left") & (counted.loaded < cutoff)]
    returned = set(counted.customer[counted.time.between(starts, starts + window * DAY, "left")])
    assert labels(table) == {customer: int(customer not in returned) for customer in active.customer}


def test_a_window_is_open_until_its_grace_is_over(tmp_path):
    files = {"subs.csv": "customer,start,end\nA,2024-01-01,2024-03-30\n"}
    for through, label in (("2024-04-06", None), ("2024-04-07", 1)):
        table = table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": {"complete_through": through}})
        assert labels(table) == {"A": label}


def test_a_replaced_row_applies_from_when_it_was_known(tmp_path):
    rows = (
        "id,customer,start,end,plan,written\n"
        "1,A,2024-01-01,2024-03-20,free,2024-03-21\n1,A,2024-01-01,,basic,2024-01-01\n1,A,2024-01-01,,pro,2024-02-10\n"
    )
    source = {"id": "id", "known_at": "written", "static": ["plan"]}
    table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": source})
    assert table.loc["A", ["churned", "subs_plan", "subs_count_all"]].tolist() == [1, "pro", 1]


def test_an_undated_later_row_changes_only_the_ending(tmp_path):
    rows = "id,customer,start,end,plan\n1,A,2024-01-01,2024-03-05,pro\n1,A,2024-02-01,,free\n"
    table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": {"id": "id", "static": ["plan"]}})
    assert table.loc["A", ["churned", "subs_plan", "tenure_days"]].tolist() == [0, "pro", 60]


@pytest.mark.parametrize("known_at", [None, "written"])
def test_periods_under_one_id_replace_nothing(tmp_path, known_at):
    rows = (
        "id,customer,start,end,written\n"
        "1,renews,2024-02-10,2024-03-10,2024-02-10\n1,renews,2024-03-10,2024-04-10,2024-02-20\n"
        "2,returns,2023-01-01,2023-06-01,2023-01-01\n2,returns,2024-05-01,,2024-05-01\n"
    )
    table = table_of(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": {"id": "id", "known_at": known_at}})
    assert labels(table) == {"renews": 0}


def test_last_days_served_must_be_declared(tmp_path):
    files = {"subs.csv": "customer,start,end\nA,2024-02-01,2024-02-29\nA,2024-03-01,2024-03-30\n"}
    with pytest.raises(ChurnError, match="end_inclusive"):
        table_of(tmp_path, SUBSCRIPTION, files)
    assert labels(table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": {"end_inclusive": True}})) == {"A": 1}


def test_swapped_dates_are_refused(tmp_path):
    with pytest.raises(ChurnError, match=r"1 of 1 rows `end` is before `start`.*customer A"):
        table_of(tmp_path, SUBSCRIPTION, {"subs.csv": "customer,start,end\nA,2024-02-01,2024-01-01\n"})


LABELLED = {
    "churn": {"definition": "labelled", "source": "people", "label": "left", "churned": "Yes"},
    "sources": {"people": {"kind": "attributes", "path": "people.csv"}},
}


def test_a_labelled_table_without_ids_is_numbered_by_row(tmp_path):
    table = table_of(tmp_path, LABELLED, {"people.csv": "age,left\n30,YES\n40,no\n50,\n"})
    assert labels(table) == {"1": 1, "2": 0, "3": None}
    assert table.people_age.tolist() == [30, 40, 50]


@pytest.mark.parametrize(("values", "says"), [("gone here", "Set `churned`"), ("Yes No Maybe", "two values")])
def test_unclear_labels_are_refused(tmp_path, values, says):
    with pytest.raises(ChurnError, match=says):
        table_of(tmp_path, LABELLED, {"people.csv": pd.DataFrame({"age": 1, "left": values.split()})})
