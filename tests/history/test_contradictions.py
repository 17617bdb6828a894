"""Each contradiction stops a hand-written config, and its remedy gives the true labels."""

import numpy as np
import pandas as pd
import pytest
from businesses import CUTOFF, DAY, EXPORTED, members, members_labels, purchases, purchases_labels
from loading import refusal
from projects import INACTIVITY, SUBSCRIPTION, churn, labels, table_of, write_project

from churn_pipeline.history.columns import todays_columns
from churn_pipeline.history.contradictions import find_contradictions
from churn_pipeline.history.history import load_sources

ROWS, ORDERS = members(), purchases()
HAS_LEFT = ROWS.end.notna()
NO_END = ROWS.assign(end=ROWS.end.mask(ROWS.index % 4 == 0), period_end=ROWS.end.fillna(EXPORTED))
CRM = {"crm": {"kind": "attributes", "path": "crm.csv", "customer": "customer"}}
MOVED_ON = pd.Timestamp("2024-04-17")
SURVIVORS = ROWS[(ROWS.start < MOVED_ON) & (ROWS.end.fillna(EXPORTED) > MOVED_ON)]
CLOSED = ROWS.assign(end=ROWS.end.mask(ROWS.index.isin(SURVIVORS.index), MOVED_ON))


def subscribed(folder, rows, **keys):
    return table_of(folder, SUBSCRIPTION, {"subs.csv": rows}, sources={"subs": keys})


def ordered(folder, rows, **keys):
    return table_of(folder, INACTIVITY, {"orders.csv": rows}, sources={"orders": keys})


def found(folder, base, files, **sources):
    """The contradictions alone, which is much quicker than a training table."""
    project = write_project(
        folder, base, {name: rows.to_csv(index=False) for name, rows in files.items()}, sources=sources
    )
    return find_contradictions(project, load_sources(project)[0])


@pytest.mark.parametrize(
    ("column", "live", "dead"),
    [("status", "active", "unpaid"), ("state", "laufend", "verstummt"), ("is_active", True, False), ("churn", 0, 1)],
)
def test_a_dead_row_with_no_end(tmp_path, column, live, dead):
    rows = NO_END.assign(**{column: np.where(HAS_LEFT, dead, live)})
    if dead == "verstummt":
        rows[column] = rows[column].mask(rows.end.notna(), "vorbei")
    said = refusal(subscribed, tmp_path, rows)
    assert (
        f"{HAS_LEFT[::4].sum()} row(s) have" in said and f"in `{column}`" in said and "they ended at period_end" in said
    )
    ends = {"derive": {"left": f"""if("{column}"::varchar <> "live"::varchar, period_end, null)"""}, "end": "left"}
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": rows.assign(live=live)}, subs=ends)
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, subs={"confirmed": [column]})


def test_check_gives_the_same_verdict(tmp_path):
    refusal(subscribed, tmp_path, NO_END.assign(status=np.where(HAS_LEFT, "expired", "active")))
    assert "Problem: Source `subs`" in churn("check", "--project", tmp_path, exits=2)


def test_a_live_status_with_an_old_end(tmp_path):
    rows = ROWS.assign(end=ROWS.end.fillna(ROWS.start + 90 * DAY), status=np.where(HAS_LEFT, "ended", "active"))
    assert "says that they left months ago" in refusal(subscribed, tmp_path, rows)


def test_a_churn_flag_or_a_table_of_cancellations_elsewhere(tmp_path):
    files = {"subs.csv": NO_END, "crm.csv": ROWS[["customer"]].assign(churned=HAS_LEFT)}
    assert "`subs` has them as active" in refusal(table_of, tmp_path, SUBSCRIPTION, files, sources=CRM)
    assert not found(tmp_path, SUBSCRIPTION, files | {"subs.csv": ROWS}, **CRM)
    log = {"cancellations": {"kind": "events", "path": "log.csv", "customer": "customer", "time": "end"}}
    files = {"subs.csv": ROWS.assign(end=ROWS.end.where(ROWS.index % 2 == 0)), "log.csv": ROWS.dropna()}
    assert "still open months later" in refusal(table_of, tmp_path, SUBSCRIPTION, files, sources=log)


def test_one_id_with_a_fifth_of_all_orders(tmp_path):
    rows = pd.concat([ORDERS, ORDERS[::4].assign(customer=4711)])
    assert "the id 4711 has 20% of all rows" in refusal(ordered, tmp_path, rows)
    assert labels(ordered(tmp_path, rows, where="customer <> '4711'")) == purchases_labels(ORDERS)
    assert not found(tmp_path, INACTIVITY, {"orders.csv": rows}, orders={"confirmed": ["4711"]})


def test_one_email_with_many_ids(tmp_path):
    rows = ORDERS.assign(email=ORDERS.customer.astype(str) + "@example.com", customer=ORDERS.index)
    assert "share their email in `email`" in refusal(ordered, tmp_path, rows)


def test_ids_that_match_nobody(tmp_path):
    files = {"subs.csv": ROWS, "crm.csv": pd.DataFrame({"customer": range(50)})}
    assert "match none of the customers in `subs`" in refusal(table_of, tmp_path, SUBSCRIPTION, files, sources=CRM)


@pytest.mark.parametrize(
    ("rows", "remedy", "keys"),
    [
        (pd.concat([CLOSED, SURVIVORS]), "migrated_on = 2024-04-17", {"migrated_on": "2024-04-17"}),
        (
            pd.concat([CLOSED.assign(created=CLOSED.start), SURVIVORS.assign(created=MOVED_ON)]),
            'known_at = "created"',
            {"known_at": "created"},
        ),
    ],
    ids=["undated", "dated"],
)
def test_copies_of_survivors_with_their_old_start(tmp_path, rows, remedy, keys):
    assert remedy in refusal(subscribed, tmp_path, rows)
    table = subscribed(tmp_path, rows, **keys)
    assert labels(table) == members_labels(ROWS) and set(table.subs_count_all) == {1}


def test_no_endings_for_years_and_then_many(tmp_path):
    rows = members(1500)
    is_purged = rows.end < "2023-10-01"
    [note] = found(tmp_path, SUBSCRIPTION, {"subs.csv": rows[~is_purged]})
    assert "none end before 2023-10" in note.found and not note.stops
    with_strays = rows[~is_purged | (rows.index % 60 == 0)]
    assert "complete_from = 2023-10" in refusal(subscribed, tmp_path, with_strays)
    assert labels(subscribed(tmp_path, with_strays, complete_from="2023-10-01")) == members_labels(rows)


def test_a_minimum_term_explains_a_late_first_ending(tmp_path):
    rows = members(3000)
    end = rows.end + 400 * DAY
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": rows.assign(end=end.where(end < EXPORTED))})


MISSED, BACK = ROWS.end.where(ROWS.index % 4 == 0), (ROWS.end + 60 * DAY).where(ROWS.index % 5 == 0)
BACK = BACK.where(BACK < EXPORTED)
PARTLY_ENDED = NO_END.drop(columns="period_end")
REMEDIED = {
    "lies ahead until they leave": (PARTLY_ENDED.assign(x=ROWS.end.fillna(EXPORTED + 9 * DAY)), ROWS),
    "which those with an end lack": (PARTLY_ENDED.assign(x=MISSED), ROWS),
    "may have come back": (
        ROWS.assign(x=BACK),
        pd.concat([ROWS, ROWS.assign(start=BACK, end=pd.NaT).dropna(subset="start")]),
    ),
    "marked as tests": (ROWS.assign(livemode=ROWS.index > 40), ROWS[41:]),
    "marked as deleted": (ROWS.assign(_fivetran_deleted=ROWS.index <= 40), ROWS[41:]),
    "have 3.0 in `x`": (PARTLY_ENDED.assign(x=np.select([MISSED.notna(), HAS_LEFT], [3, 2], 1)), ROWS[MISSED.isna()]),
}


@pytest.mark.parametrize("words", REMEDIED)
def test_a_column_that_the_config_does_not_account_for(tmp_path, words):
    rows, truth = REMEDIED[words]
    [contradiction] = found(tmp_path, SUBSCRIPTION, {"subs.csv": rows})
    assert words in contradiction.found and contradiction.stops
    assert labels(subscribed(tmp_path, rows, **contradiction.remedies[0].keys)) == members_labels(truth)


def test_ordinary_dates_contradict_nothing(tmp_path):
    updated = ROWS.end.fillna(ROWS.start + DAY)
    rows = ROWS.assign(a=updated, b=ROWS.start + 700 * DAY, c=(ROWS.start + 9 * DAY)[::7], d=ROWS.end.fillna(EXPORTED))
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": rows, "crm.csv": ROWS[["customer"]].assign(a=updated)}, **CRM)


def test_the_old_period_start_of_an_annual_plan_is_no_lapse(tmp_path):
    is_annual = (ROWS.index % 3 == 0) & ~HAS_LEFT
    began = (ROWS.end.fillna(EXPORTED + 19 * DAY) - 20 * DAY).mask(is_annual, EXPORTED - 100 * DAY)
    rows = ROWS.assign(a=began, b=ROWS.end.fillna(began + np.where(is_annual, 365, 30) * DAY))
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": rows})
    assert found(tmp_path, SUBSCRIPTION, {"subs.csv": rows.assign(b=rows.b.mask(is_annual, began))})


def test_dates_elsewhere_that_fall_on_the_ends(tmp_path):
    files = {"subs.csv": PARTLY_ENDED, "crm.csv": ROWS[["customer"]].assign(x=ROWS.end)}
    assert "still open months later" in found(tmp_path, SUBSCRIPTION, files, **CRM)[0].found


def test_a_date_after_which_nobody_orders(tmp_path):
    closed = pd.Series(EXPORTED - np.arange(1, 51) * 4 * DAY, range(1, 51), name="x").rename_axis("customer")
    orders = ORDERS[~(ORDERS.time >= ORDERS.customer.map(closed))]
    files = {"orders.csv": orders, "crm.csv": closed.reset_index()}
    assert "once their `x` has passed" in found(tmp_path, INACTIVITY, files, **CRM)[0].found
    assert not found(tmp_path, INACTIVITY, files | {"orders.csv": ORDERS}, **CRM)


@pytest.mark.parametrize(
    ("rows", "known_at", "words"),
    [
        (ROWS, "start", "each end is known from the start"),
        (
            ROWS.assign(end=ROWS.end.fillna(EXPORTED + 9 * DAY), term=lambda each: each.end - 28 * DAY),
            "term",
            "moves on",
        ),
    ],
    ids=["filled in later", "overwritten"],
)
def test_ends_that_were_not_known_when_the_config_says(tmp_path, rows, known_at, words):
    assert words in found(tmp_path, SUBSCRIPTION, {"subs.csv": rows}, subs={"end_known_at": known_at})[0].found


def test_rows_whose_first_versions_are_gone_are_not_hidden_unasked(tmp_path):
    amended = ROWS.start + (ROWS.end.fillna(EXPORTED) - ROWS.start) * 0.9
    files = {"subs.csv": ROWS.assign(created=amended.dt.normalize())}
    late = found(tmp_path, SUBSCRIPTION, files)[-1]
    assert late.stops and not late.is_settled
    [hidden] = found(tmp_path, SUBSCRIPTION, files, subs={"known_at": "created"})
    assert "earlier months would lack them" in hidden.found and hidden.stops
    assert not found(tmp_path, SUBSCRIPTION, files, subs=late.remedies[0].keys)


def test_only_dates_that_the_rows_have_are_offered_as_their_end(tmp_path):
    is_resting = ~HAS_LEFT & (ROWS.index % 5 == 0)
    rows = ROWS.assign(status=np.select([HAS_LEFT, is_resting], ["ended", "paused"], "active"))
    rows = rows.assign(next_bill=pd.Series(EXPORTED, ROWS.index)[~is_resting], changed=ROWS.start + DAY)
    [contradiction] = found(tmp_path, SUBSCRIPTION, {"subs.csv": rows})
    assert "they paused at changed" in str(contradiction) and "next_bill" not in str(contradiction)
    table = subscribed(tmp_path, rows, **contradiction.remedies[0].keys)
    assert labels(table) == members_labels(ROWS[~is_resting | (ROWS.start + DAY >= CUTOFF)])


VISITS = ROWS.merge(pd.DataFrame({"time": pd.date_range(ROWS.start.min(), EXPORTED, freq="14D")}), how="cross")
VISITS = VISITS[(VISITS.start <= VISITS.time) & ~(VISITS.end < VISITS.time)][["customer", "time"]]
SOME = ROWS.index % 3 == 0
MISREAD = {
    "still have new rows": ROWS.assign(end=ROWS.end.mask(SOME & ~HAS_LEFT, ROWS.start + 9 * DAY)),
    "no rows here for months": ROWS.assign(end=ROWS.end.mask(SOME)),
    "months before their": ROWS.assign(start=ROWS.start.mask(SOME & ~HAS_LEFT, EXPORTED - 9 * DAY)),
}


@pytest.mark.parametrize("words", MISREAD)
def test_what_customers_do_contradicts_their_dates(tmp_path, words):
    def doubts(rows, **keys):
        visits = {"kind": "events", "path": "visits.csv", "customer": "customer", "time": "time"} | keys
        faults = found(tmp_path, SUBSCRIPTION, {"subs.csv": rows, "visits.csv": VISITS}, visits=visits)
        return [(each.found, each.stops) for each in faults]

    [(said, is_stopped)] = doubts(MISREAD[words])
    assert words in said and is_stopped == ("no rows here" not in words)
    assert not doubts(MISREAD[words], confirmed=["visits"]) and not doubts(ROWS)


def test_dormant_customers_who_log_in_only_to_cancel_contradict_nothing(tmp_path):
    starts = VISITS.customer.map(ROWS.set_index("customer").start)
    is_dormant = VISITS.customer.isin(ROWS.customer[::2]) & (VISITS.time > starts + 60 * DAY)
    visits = pd.concat([VISITS[~is_dormant], ROWS.assign(time=ROWS.end).dropna(subset="time")[["customer", "time"]]])
    keys = {"kind": "events", "path": "visits.csv", "customer": "customer", "time": "time"}
    assert not found(tmp_path, SUBSCRIPTION, {"subs.csv": ROWS, "visits.csv": visits}, visits=keys)


def test_ids_that_a_spreadsheet_rounded(tmp_path):
    cards = 6035710000410000 + 7 * ORDERS.customer
    [fault] = found(tmp_path, INACTIVITY, {"orders.csv": ORDERS.assign(customer=cards // 10 * 10)})
    assert fault.stops and "a spreadsheet has rounded" in fault.found
    assert not found(tmp_path, INACTIVITY, {"orders.csv": ORDERS.assign(customer=cards)})


def test_a_period_that_rolls_on_is_not_offered_as_the_end(tmp_path):
    status = np.select([NO_END.end.notna(), HAS_LEFT], ["cancelled", "unpaid"], "active")
    rows = NO_END.assign(status=status, period_end=NO_END.end.fillna(EXPORTED))
    [fault] = found(tmp_path, SUBSCRIPTION, {"subs.csv": rows})
    assert "export the day" in fault.found and "period_end" not in str(fault)


def test_an_address_that_became_the_id_can_still_be_exported(tmp_path):
    rows = ROWS.assign(email=ROWS.customer + "@example.com")
    files, sources = {"subs.csv": rows.to_csv(index=False)}, {"subs": {"customer": "email"}}
    columns = todays_columns(write_project(tmp_path, SUBSCRIPTION, files, sources=sources), rows.email[:3], ["email"])
    assert columns["email"][1].tolist() == rows.email[:3].tolist()


def test_a_large_source_is_judged_by_a_sample(tmp_path, monkeypatch):
    for module in ("inspection", "behaviour", "endings"):
        monkeypatch.setattr(f"churn_pipeline.history.contradictions.{module}.SAMPLED_ROWS", len(ROWS) * 2 // 3)
    visits = {"kind": "events", "path": "visits.csv", "customer": "customer", "time": "time"}
    files = {"subs.csv": MISREAD["still have new rows"], "visits.csv": VISITS}
    [fault] = found(tmp_path, SUBSCRIPTION, files, visits=visits)
    assert "still have new rows" in fault.found and list(tmp_path.glob("warehouse/cache/contradictions/*.parquet"))
    assert not found(tmp_path, SUBSCRIPTION, files | {"subs.csv": ROWS}, visits=visits)
