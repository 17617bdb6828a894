"""The rules of the record, on given rows."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import pandas as pd
import pytest

from churn_pipeline.campaign.ledger import ASSIGNMENT_TYPES, CallList, Ledger
from churn_pipeline.config import Churn
from churn_pipeline.errors import ChurnError

NOW, MAY, JUNE, JULY = datetime(2025, 5, 1, 6), *(date(2025, month, 1) for month in (5, 6, 7))


def churn(window="2 months"):
    return Churn(definition="subscription", source="subs", window=window)


def made(run_id, cutoff=MAY, data_until=None):
    return CallList.made(run_id, churn(), cutoff, NOW, data_until or cutoff)


def ledger_of(first, control_share=0.2):
    rows = pd.DataFrame({"customer_id": ["a", "b"], "action": ["contact", "control"], "offer": None})
    terms = {"control_share": control_share, "is_carried_over": False, "churn_probability": 0.5}
    rows = rows.assign(**terms, run_id=first.run_id, drawn_by=first.run_id, cutoff=pd.Timestamp(first.cutoff_date))
    return Ledger((first,), rows.astype(ASSIGNMENT_TYPES), first.run_id)


@pytest.mark.parametrize(
    ("first", "hours", "second", "status"),
    [
        (made("1"), 2, made("2"), "draft"),
        (made("1"), 24, made("2"), "sent"),
        (made("1").sent(NOW, "export"), 0, made("2"), "sent"),
        (made("1"), 0, made("2", JUNE), "sent"),  # a month of data has come in between
        (made("1", data_until=JUNE), 0, made("2", JUNE), "draft"),
        (made("1", data_until=JULY).sent(NOW, "export"), 24, made("2", JULY), "replay"),
    ],
)
def test_what_becomes_of_a_list_that_is_replaced(first, hours, second, status):
    ledger = ledger_of(first).as_of(NOW + timedelta(hours=hours)).followed_by(second)
    assert ledger.lists[0].status == status
    traces = ledger.contacts(JULY), ledger.holds(second.window), ledger.randomised(churn(), date.max)
    assert [len(each) > 0 for each in traces] == [status == "sent"] * 3


def test_an_arm_is_held_until_its_window_ends_and_only_if_it_was_drawn():
    def held(cutoff, **terms):
        return list(ledger_of(made("1"), **terms).holds(churn().window_at(cutoff)).index)

    assert (held(JUNE), held(JULY)) == (["a", "b"], [])
    assert (held(MAY, control_share=0), held(JUNE, control_share=0)) == (["a", "b"], [])


def test_evidence_comes_only_from_closed_lists_with_todays_window():
    ledger, closes = ledger_of(made("1")), date(2025, 7, 8)
    assert len(ledger.randomised(churn(), closes)) == 2
    assert ledger.randomised(churn(), JULY).empty and ledger.randomised(churn("1 month"), closes).empty


def test_a_late_list_contacts_nobody_before_it_was_made():
    assert ledger_of(made("1", data_until=date(2025, 5, 20))).contacts(JUNE).listed_on.dt.day.tolist() == [20]


def test_a_withdrawn_list_counts_nowhere_and_only_once():
    ledger = ledger_of(replace(made("1"), status="sent")).without("1")
    assert ledger.assignments.empty and ledger.lists[0].status == "withdrawn"
    for run_id, says in (("1", "already"), ("2", "No list")):
        with pytest.raises(ChurnError, match=says):
            ledger.without(run_id)


def test_a_change_of_window_is_noticed_at_the_next_list():
    ledger = ledger_of(made("1"))
    assert ledger.before_change(churn("1 month"), JUNE).run_id == "1"
    assert not ledger.before_change(churn(), JUNE) and not ledger.before_change(churn("1 month"), MAY)
