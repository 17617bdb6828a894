"""One business, exported in many shapes. From `churn init` alone, each gives the true labels or a question."""

import re
from contextlib import nullcontext
from datetime import date
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from businesses import CUTOFF, DAY, EXPORTED, members, members_labels, purchases, purchases_labels
from loading import refusal
from projects import labels

from churn_pipeline import layout, training_table
from churn_pipeline.history.cohort import ALL_DATA, active_base
from churn_pipeline.history.history import load_history
from churn_pipeline.init.column import Column
from churn_pipeline.init.definition import Wish
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.propose import write_config
from churn_pipeline.project import Project

ROWS, ORDERS = members(300), purchases()
HAS_LEFT = ROWS.end.notna()
PERIOD_END = ROWS.end.fillna(ROWS.start + ((EXPORTED - ROWS.start) // (28 * DAY) + 1) * 28 * DAY)
STATUS = np.where(HAS_LEFT, "Cancelled", "Active")


def init(folder, files, *answers, wish=None):
    """What it prints. `answers` are words of the answers to give at its questions."""
    for name, rows in files.items():
        if name.endswith(".csv"):
            rows.to_csv(folder / name, index=False)
        else:  # quicker to read, where the spelling of values is not the point
            rows.to_parquet(folder / name, index=False)
    given = iter(answers)

    def answer(question, options):
        words = next(given, None)
        return words and next(place for place, option in enumerate(options) if words in option)

    # With the project's cache as its scratch folder, the files are not surveyed again for the labels.
    (cache := folder / layout.CACHE).mkdir(parents=True, exist_ok=True)
    with mock.patch("churn_pipeline.init.propose.TemporaryDirectory", return_value=nullcontext(cache)):
        said = write_config(folder, [str(folder)], answer, wish)
    text = re.sub(r"(?m)^window = .*", 'window = "1 month"', (folder / "churn.toml").read_text())
    (folder / "churn.toml").write_text(re.sub(r"(?m)^active_within = .*", 'active_within = "2 months"', text))
    return "\n".join(said)


def table_from(folder, files, *answers):
    init(folder, files, *answers)
    return training_table(CUTOFF.date(), folder).set_index("customer_id")


def labels_from(folder, files, *answers):
    """Without features, which take as long as all the rest."""
    init(folder, files, *answers)
    history = load_history(Project.open(folder), date.today())
    history.require_reach(CUTOFF.date())
    return labels(active_base(history, CUTOFF.date(), ALL_DATA).rows().set_index("customer_id"))


def changes():
    steps = [ROWS.assign(step=1), ROWS[::3].assign(start=ROWS.start + DAY, step=2), ROWS.assign(start=ROWS.end, step=0)]
    return pd.concat(steps, ignore_index=True).query("start < @EXPORTED").sort_values("start")


def months():
    calendar = pd.DataFrame({"month": pd.date_range("2022-01-01", "2024-05-01", freq="MS")})
    rows = ROWS.merge(calendar.assign(after=calendar.month + pd.DateOffset(months=1)), how="cross")
    return rows[(rows.start < rows.after) & ~(rows.end < rows.after)]


def renewals():
    rows = ROWS.loc[ROWS.index.repeat((PERIOD_END - ROWS.start) // (28 * DAY))]
    paid = rows.start + rows.groupby(level=0).cumcount() * 28 * DAY
    return pd.DataFrame({"member": rows.customer, "paid_on": paid, "good_until": paid + 28 * DAY, "result": "ok"})


def validity():
    rows = changes().rename(columns={"start": "valid_from"})
    rows["valid_to"] = rows.groupby("customer").valid_from.shift(-1)
    return rows[rows.step > 0].drop(columns="end").assign(in_use=lambda each: each.valid_to.isna())


def by_deal(rows):
    return rows.assign(deal="d" + rows.customer).drop(columns="customer")


def app_store():
    paid = renewals().rename(columns={"good_until": "end_time"}).assign(is_trial_period=False, is_sandbox=False)
    first = paid.drop_duplicates("member")
    trials = first.assign(paid_on=first.paid_on - 9 * DAY, end_time=first.paid_on, is_trial_period=True)
    return pd.concat([trials, paid, paid[:200].assign(member="x" + paid.member[:200], is_sandbox=True)])


SUBSCRIBED = {
    "a start that moves": lambda: {
        "billing.parquet": ROWS.assign(start=PERIOD_END - 28 * DAY, created=ROWS.start, current_period_end=PERIOD_END)
    },
    "a notice before the end": lambda: {
        "billing.parquet": ROWS.rename(columns={"end": "expires_on"}).assign(
            cancelled_on=ROWS.end - 9 * DAY, state=STATUS
        )
    },
    "only the period's end": lambda: {
        "billing.parquet": ROWS.drop(columns="end").assign(term_end=PERIOD_END, status=STATUS)
    },
    "names in another language": lambda: {
        "jasenet.parquet": ROWS.set_axis(["numero", "alku", "loppu"], axis=1).assign(
            tila=np.where(HAS_LEFT, "ohi", "on")
        )
    },
    "ends in a table of their own": lambda: {
        "members.parquet": ROWS[["customer", "start"]],
        "cancellations.parquet": ROWS.dropna()[["customer", "end"]],
    },
    "a log whose plans are looked up": lambda: {
        "log.parquet": changes().drop(columns="end").rename(columns={"step": "plan_id"}),
        "plans.parquet": pd.DataFrame({"id": [0, 1, 2], "title": ["Churned", "Small", "Large"]}),
    },
    "a panel": lambda: {"mrr.csv": months()[["customer"]].assign(period=months().month.dt.strftime("%Y%m"), mrr=9)},
    "snapshots": lambda: {"history.parquet": validity()},
    "names that customers share": lambda: {
        "list.parquet": ROWS.rename(columns={"customer": "client_ref"}).assign(
            client=[f"Ann {chr(65 + n % 26)}{chr(97 + n % 5)}" for n in ROWS.index]
        )
    },
    "a log that reaches the customer through two tables": lambda: {
        "log.parquet": moves(("active", ROWS.start), ("cancelled", ROWS.end))["log.parquet"].pipe(by_deal),
        "deals.parquet": pd.DataFrame({"deal": "d" + ROWS.customer, "card": "c" + ROWS.customer, "status": STATUS}),
        "cards.parquet": pd.DataFrame({"card": "c" + ROWS.customer, "customer_id": ROWS.customer}),
    },
    "renewals with trials and a sandbox": lambda: {"payments.parquet": app_store()},
    "renewals": lambda: {"renewals.parquet": renewals()},
}


@pytest.mark.parametrize("kind", SUBSCRIBED)
def test_subscriptions(tmp_path, kind):
    assert labels_from(tmp_path, SUBSCRIBED[kind]()) == members_labels(ROWS)
    source, *_ = Project.open(tmp_path).config.sources.values()
    assert ("in_use" in source.ignore) == (kind == "snapshots")


def test_failed_renewals_pay_for_nothing_and_are_a_feature(tmp_path):
    paid = renewals()
    bounced = pd.concat([paid[::5], paid.drop_duplicates("member", keep="last").pipe(shifted)]).assign(
        result="Declined"
    )
    table = table_from(tmp_path, {"renewals.parquet": pd.concat([paid, bounced[bounced.paid_on < EXPORTED]])})
    assert labels(table) == members_labels(ROWS)
    failures = bounced.member[bounced.paid_on < CUTOFF].value_counts()
    assert table.failed_renewals_count_all.to_dict() == failures.reindex(table.index, fill_value=0).to_dict()


def shifted(rows):
    return rows.assign(paid_on=rows.good_until, good_until=rows.good_until + 28 * DAY)


def test_small_numbers_link_only_where_the_names_agree(tmp_path):
    accounts = ROWS.assign(customer=ROWS.index + 1).rename(columns={"customer": "account_id"})
    users = pd.DataFrame(
        {"id": range(300, 0, -1), "account_id": accounts.account_id, "email": ROWS.customer + "@x.org"}
    )
    logins = ORDERS.rename(columns={"customer": "user_id"})
    staff = pd.DataFrame({"id": range(1, 301), "phone": [f"555 01{n}" for n in range(300)]})
    table = table_from(
        tmp_path,
        {"contracts.parquet": accounts, "users.parquet": users, "logins.parquet": logins, "staff.parquet": staff},
    )
    counts = (301 - logins.user_id[logins.time < CUTOFF]).astype(str).value_counts()
    assert table.logins_count_all.to_dict() == counts.reindex(table.index, fill_value=0).to_dict()
    assert "Left out staff" in (text := (tmp_path / "churn.toml").read_text()) and '"phone"' not in text


LATER = ORDERS[::6].assign(time=ORDERS.time[::6].sample(frac=1, random_state=0).to_numpy())
BOUGHT = {
    "guests": lambda: {"sales.csv": pd.concat([ORDERS, LATER.assign(customer="walk-in")])},
    "failures and refunds": lambda: {
        "sales.parquet": pd.concat(
            [ORDERS.assign(kind="Sale"), LATER.assign(kind=np.resize(["Refund", "Failed"], len(LATER)))]
        )
    },
    "an id for each order": lambda: {
        "sales.parquet": ORDERS.assign(customer=[f"k{n}" for n in ORDERS.index]),
        "people.parquet": pd.DataFrame({"customer": [f"k{n}" for n in ORDERS.index], "person_id": ORDERS.customer}),
    },
    "offers with a start and an end": lambda: {
        "sales.parquet": ORDERS,
        "mailings.parquet": ROWS[:60].assign(customer=range(1, 61)),
    },
}


@pytest.mark.parametrize("kind", BOUGHT)
def test_orders(tmp_path, kind):
    assert labels_from(tmp_path, BOUGHT[kind]()) == purchases_labels(ORDERS)


def test_lines_count_once_and_void_orders_never(tmp_path):
    orders = pd.concat([ORDERS.assign(status="paid"), LATER.assign(status="void")], ignore_index=True)
    orders = orders.rename(columns={"amount": "total"}).assign(receipt_no=orders.index)
    table = table_from(tmp_path, {"sales.parquet": pd.concat([orders, orders.assign(status=None)])})
    assert labels(table) == purchases_labels(ORDERS)
    spent = ORDERS[ORDERS.time < CUTOFF].groupby(ORDERS.customer.astype(str)).amount.sum()
    assert table.sales_total_sum_all.to_dict() == spent[table.index].to_dict()


LAPSED = HAS_LEFT & (ROWS.index % 3 == 0)
ASKED = {
    "unpaid": (
        lambda: ROWS.assign(
            end=ROWS.end.mask(LAPSED), status=np.where(LAPSED, "unpaid", STATUS), paid_until=PERIOD_END
        ),
        "ended at paid_until",
    ),
    "step 0": (lambda: changes().drop(columns="end"), "step 0"),
}


@pytest.mark.parametrize("words", ASKED)
def test_a_question_stops_runs_until_it_is_answered(tmp_path, words):
    rows, answer = ASKED[words]
    assert re.search(f"Question: .*{words}", init(tmp_path, {"billing.parquet": rows()}))
    assert words in refusal(training_table, CUTOFF.date(), tmp_path)
    (tmp_path / "churn.toml").unlink()
    assert labels_from(tmp_path, {}, answer) == members_labels(ROWS)


@pytest.mark.parametrize(
    "label",
    [
        {"dropout": HAS_LEFT.astype(int)},
        {"Status": np.where(HAS_LEFT, "Churned", np.resize(["Stayed", "Joined"], 300))},
    ],
    ids=["dropout", "three values"],
)
def test_labels_whose_dates_give_nothing_away(tmp_path, label):
    rows = ROWS.drop(columns="end").assign(months=(ROWS.end.fillna(EXPORTED) - ROWS.start).dt.days // 30, **label)
    table = table_from(tmp_path, {"gym.parquet": rows})
    assert table.churned.tolist() == HAS_LEFT.tolist()
    assert list(table.columns) == ["cutoff_date", "churned", "gym_months"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ORDERS.assign(time="soon"), "Its time, such as 'soon', is no date"),
        (ROWS.drop(columns="end"), "neither an end date nor a label"),
        (ORDERS.set_axis(["1", "19970101", "11.77"], axis=1), "no names for its columns"),
    ],
    ids=["dates", "ending", "header"],
)
def test_a_refusal_names_its_own_cause(tmp_path, rows, cause):
    assert cause in refusal(init, tmp_path, {"data.csv": rows})


def test_rounded_ids_are_named(tmp_path):
    rows = ORDERS.assign(customer=(1e19 + ORDERS.customer * 1e12).map("{:.5E}".format))
    assert "ids that were rounded" in init(tmp_path, {"orders.csv": rows})


@pytest.mark.parametrize(
    ("file", "columns", "noun"),
    [
        ("deliveries.csv", {}, "delivery"),
        ("export_2024.csv", {"InvoiceNo": range(len(ORDERS))}, "invoice"),
        ("by_day.csv", {}, "purchase"),
    ],
)
def test_events_get_a_noun(tmp_path, file, columns, noun):
    init(tmp_path, {file: ORDERS.assign(**columns)[:300]})
    assert f'noun = "{noun}"' in (tmp_path / "churn.toml").read_text()


def transitions():
    rows = changes().drop(columns="end")
    trials = ROWS[["customer"]].assign(start=ROWS.start - 7 * DAY, step=3)
    rows = pd.concat([trials, rows], ignore_index=True).sort_values("start")
    now = rows.step.map(dict(enumerate(["closed", "live", "overdue", "trial"])))
    return rows.drop(columns="step").assign(was=now.groupby(rows.customer).shift(), now=now)


def versions():
    last = ROWS.assign(written=ROWS.end.fillna(ROWS.start + DAY / 2), status=STATUS)
    rows = pd.concat([ROWS.assign(end=pd.NaT, written=ROWS.start, status="Expired"), last])
    rows = rows.assign(contract_id=[f"v{n}" for n in range(len(rows))], effective=rows.start)
    return rows.assign(contract_name="S-" + rows.customer)


def coded_history():
    rows = changes().drop(columns="end").rename(columns={"start": "d1"})
    return rows.assign(d2=rows.groupby("customer").d1.shift(-1), step=rows.step.map(dict(enumerate("QRS"))))


def tasters():
    rows = pd.concat([ROWS, ROWS[:60].assign(customer="t" + ROWS.customer, end=ROWS.start)], ignore_index=True)
    return rows.assign(start=rows.start - 10 * DAY, pays_as_of=rows.start).rename(columns={"pays_as_of": "d1"})


# Here no name says what the deciding column is.
UNNAMED = {
    "a log with the state before": (lambda: {"log.parquet": transitions()}, ()),
    "versions that expire": (lambda: {"billing.parquet": versions()}, ()),
    "a history in codes": (lambda: {"dim.parquet": coded_history()}, ("Q",)),
    "a trial's end": (lambda: {"members.parquet": tasters()}, ()),
    "invoices with a due date": (
        lambda: {
            "laskut.csv": renewals()
            .rename(columns={"good_until": "voimassa"})
            .assign(erapaiva=renewals().paid_on + 10 * DAY)
        },
        (),
    ),
    "an end beside a renewal": (
        lambda: {"keys.parquet": ROWS.rename(columns={"end": "pulled"}).assign(due=PERIOD_END.where(~HAS_LEFT))},
        ("it is",),
    ),
}


@pytest.mark.parametrize("kind", UNNAMED)
def test_the_data_decide_where_names_say_nothing(tmp_path, kind):
    files, answers = UNNAMED[kind]
    assert labels_from(tmp_path, files(), *answers) == members_labels(ROWS)


def moves(*steps):
    """A log from pairs of a word and each customer's time."""
    logs = [ROWS[["customer"]].assign(time=times, step=word) for word, times in steps]
    return {"log.parquet": pd.concat(logs).dropna().sort_values("time", kind="stable")}


def roster():
    rows = ROWS.merge(pd.DataFrame({"day": pd.date_range("2023-12-01", "2024-04-20")}), how="cross")
    return rows[(rows.start <= rows.day) & ~(rows.end <= rows.day)][["customer", "day"]]


def charges():
    rows = ROWS.merge(pd.DataFrame({"bill": range(30)}), how="cross").query("bill % 3 == 0 or customer < 'm200'")
    paid_on = rows.start.dt.to_period("M").add(rows.bill).dt.start_time + 9 * DAY
    rows = rows.assign(paid_on=paid_on, cycle=np.where(rows.customer < "m200", "a", "b"), amount=9)
    return rows[paid_on < rows.end.fillna(EXPORTED)][["customer", "paid_on", "cycle", "amount"]]


def free_rows():
    return ROWS[::3].assign(start=ROWS.start - 99 * DAY, end=ROWS.start, fee=0), STAFF.assign(fee=0)


def signed_up(rows):
    """Those who never paid were closed after three weeks."""
    created = rows.start.fillna(CUTOFF) - (6 + rows.index % 9) * DAY
    rows = rows.assign(end=rows.end.where(rows.start.notna(), created + 21 * DAY), created=created)
    return rows.rename(columns={"start": "eka"})


def terms():
    rows = ROWS.loc[ROWS.index.repeat(-((ROWS.start - ROWS.end.fillna(EXPORTED)) // (150 * DAY)))]
    since = rows.start + rows.groupby(level=0).cumcount() * 150 * DAY
    until = since + 150 * DAY
    return rows[["customer"]].assign(period_start=since, expires=until, cxl=rows.end.where(rows.end < until))


def last_payments():
    paid = (ROWS.end - pd.DateOffset(months=1)).fillna(PERIOD_END - 28 * DAY).clip(lower=ROWS.start)
    rows = ROWS.assign(end=ROWS.end.where(ROWS.index % 2 == 0), status=STATUS)
    return rows.assign(last_paid=paid, end=rows.end.fillna(ROWS.end.where(paid == ROWS.start)))


STAFF = ROWS[ROWS.start < "2023-01-01"][:40].assign(customer="s" + ROWS.customer, end=pd.NaT)
WRITTEN_OFF = renewals().drop_duplicates("member", keep="last").pipe(shifted).query("paid_on < @EXPORTED")
# No word says what these mean, so each is asked. The answer gives the true labels.
DOUBTED = {
    "a notice or the end": (
        lambda: {"subs.parquet": ROWS.drop(columns="end").assign(cancelled=ROWS.end - 9 * DAY, period_end=PERIOD_END)},
        "it is period_end",
    ),
    "ends in a table with no telling name": (
        lambda: {
            "people.parquet": ROWS[["customer", "start"]],
            "adieux.parquet": ROWS.dropna().set_axis(["customer", "_", "jour"], axis=1).drop(columns="_"),
        },
        "it is",
    ),
    "a second way out": (
        lambda: moves(("active", ROWS.start), (np.where(LAPSED, "zapped", "closed"), ROWS.end)),
        "or zapped",
    ),
    "a notice in a log": (
        lambda: moves(("active", ROWS.start), ("cancelled", ROWS.end - 9 * DAY), ("expired", ROWS.end)),
        "step expired",
    ),
    "months that go on at zero": (
        lambda: {
            "sums.parquet": pd.concat(
                [
                    months().assign(revenue=9),
                    ROWS.dropna().assign(month=ROWS.end.dt.to_period("M").dt.start_time, revenue=0),
                ]
            )[["customer", "month", "revenue"]]
        },
        "revenue 0",
    ),
    "bills that were never paid": (
        lambda: {"renewals.parquet": pd.concat([renewals(), WRITTEN_OFF.assign(result="oninbaar")])},
        "but those",
    ),
    "two dates that could be the start": (
        lambda: {"subs.parquet": ROWS.rename(columns={"start": "d2"}).assign(d1=ROWS.start - ROWS.index % 90 * DAY)},
        "d2",
    ),
    "free periods before the paid ones": (
        lambda: {"subs.parquet": pd.concat([ROWS.assign(fee=9), *free_rows()])},
        "fee 0 are not",
    ),
    "a rare kind that never ends": (
        lambda: {"subs.parquet": pd.concat([ROWS.assign(laji="A"), STAFF.assign(laji="H")])},
        "laji H are not",
    ),
    "a sign-up before the first payment": (
        lambda: {"subs.parquet": pd.concat([ROWS, STAFF.assign(start=pd.NaT)]).pipe(signed_up)},
        "it is eka",
    ),
    "a cancellation long before the term's end": (
        lambda: {"subs.parquet": ROWS.assign(cancelled=ROWS.end, end=ROWS.end + (200 + ROWS.index % 99) * DAY)},
        "it is cancelled",
    ),
    "a term that is cut short": (lambda: {"terms.parquet": terms()}, "ended early on cxl"),
    "a last payment and no end": (lambda: {"subs.parquet": last_payments()}, "a month after last_paid"),
    "an unknown word for a trial": (
        lambda: moves(("koe", ROWS.start - 9 * DAY), ("active", ROWS.start), ("closed", ROWS.end)),
        "not with step koe",
    ),
    "a free plan": (
        lambda: {
            "subs.parquet": pd.concat(
                [ROWS.assign(plan="Pro"), ROWS[:40].assign(customer="f" + ROWS.customer, end=pd.NaT, plan="Free")]
            )
        },
        "Free are not",
    ),
}


@pytest.mark.parametrize("kind", DOUBTED)
def test_what_no_word_explains_is_asked(tmp_path, kind):
    files, answer = DOUBTED[kind]
    assert labels_from(tmp_path, files(), answer) == members_labels(ROWS)


def test_a_daily_list_of_customers(tmp_path):
    assert labels_from(tmp_path, {"list.parquet": roster()}) == members_labels(ROWS)


def test_charges_pay_until_the_next_is_due(tmp_path):
    rows = charges()
    last = rows.drop_duplicates("customer", keep="last").set_index("customer")
    ends = (last.paid_on.dt.to_period("M") + last.cycle.map({"a": 1, "b": 3})).dt.start_time + 9 * DAY
    served = pd.DataFrame({"start": rows.groupby("customer").paid_on.min(), "end": ends}).reset_index()
    assert labels_from(tmp_path, {"charges.parquet": rows}, "they have") == members_labels(served)


def test_a_detour_may_be_a_pause(tmp_path):
    rests = ROWS.start.where(~HAS_LEFT & (ROWS.start < "2024-01-01"))
    steps = [("active", ROWS.start), ("jaassa", rests + DAY), ("active", rests + 9 * DAY), ("closed", ROWS.end)]
    assert "Question: Are customers served while they have step jaassa?" in init(tmp_path, moves(*steps))


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"stav": "vyrizeno"}, {"stav": "zruseno"}),
        ({}, {"peruttu": LATER.time}),
        ({"maksettu": ORDERS.time}, {}),
        ({}, {"syy": "K"}),
    ],
    ids=["a word", "a date", "no date", "a reason"],
)
def test_rows_that_may_be_no_purchases_are_asked_about(tmp_path, good, bad):
    rows = pd.concat([ORDERS.assign(**good), LATER.assign(**bad)])
    assert labels_from(tmp_path, {"sales.parquet": rows}, "but those") == purchases_labels(ORDERS)


VISITS = ORDERS[["customer", "time"]].assign(customer=ORDERS.customer.map("m{:03}".format))
WIDE = pd.DataFrame(1, ROWS.customer, ["Jan-24", "Feb-24", "Mar-24", "Apr-24", "May-24", "Jun-24"]).reset_index()
DELTAS = moves((9, ROWS.start), (-9, ROWS.end))
UNSETTLED = {
    "no column says when they end": {"contracts.parquet": ROWS[["customer", "start"]], "visits.parquet": VISITS},
    "a column for each month": {"sums.parquet": WIDE, "visits.parquet": VISITS},
    "have the same start": {"people.parquet": pd.concat([ROWS[["customer", "start"]]] * 3)},
    "step adds up to zero": DELTAS,
    "sims has a start and an end too": {"deals.parquet": ROWS, "sims.parquet": ROWS.assign(sim=1)},
    "visits may say when it changed": {
        "people.parquet": ROWS[["customer"]].assign(status=STATUS),
        "visits.parquet": VISITS,
    },
    "rows of legacy more of those in subs": {
        "subs.parquet": ROWS[100:],
        "legacy.parquet": ROWS[:100].rename(columns={"start": "begun", "end": "ended"}),
    },
    "rows of sales more of those in orders": {
        "orders.parquet": ORDERS,
        "sales.parquet": ORDERS[:600].assign(customer=ORDERS.customer + 100, till=1),
    },
    "names the customer: user_id, partner_id": {
        "orders.parquet": ORDERS.rename(columns={"customer": "partner_id"}).assign(user_id=ORDERS.index % 30)
    },
}


@pytest.mark.parametrize("words", UNSETTLED)
def test_a_likely_misreading_stops_runs(tmp_path, words):
    init(tmp_path, UNSETTLED[words])
    assert words in refusal(Project.open, tmp_path)


def test_an_end_that_customers_outlive_defines_no_churn(tmp_path):
    people = pd.DataFrame({"customer": range(1, 151), "joined": pd.Timestamp("2022-01-01")})
    people["unsubscribed"] = pd.Series(pd.Timestamp("2023-03-01"), range(50))
    assert 'definition = "inactivity"' in init(tmp_path, {"people.parquet": people, "orders.parquet": ORDERS})


def test_a_label_may_mark_those_who_stayed(tmp_path):
    rows = ROWS[["customer"]].assign(ativo=(~HAS_LEFT).astype(int), lost_card=ROWS.index % 2, age=ROWS.index % 50)
    assert table_from(tmp_path, {"base.parquet": rows}, "ativo 0").churned.tolist() == HAS_LEFT.tolist()


def test_a_later_filter_does_not_answer_an_open_question():
    section = Section("sources.bills")
    section.ask_for("where", "Do they count?", {"they do": "true", "they do not": "paid"})
    section.set("where", "real")
    assert "where" not in section.values and '# where = "paid and real"' in section.as_toml()


def test_a_date_that_follows_from_the_start_is_no_second_end(tmp_path):
    rows = ROWS[["customer", "start", "end"]].assign(price_held_until=ROWS.start + 70 * DAY)
    assert labels_from(tmp_path, {"members.parquet": rows}) == members_labels(ROWS)


def test_small_numbers_with_no_name_are_no_customers(tmp_path):
    columns = {"medlemsnr": ROWS.index + 40_000, "ålder": 19 + ROWS.index % 60, "startdatum": ROWS.start}
    rows = pd.DataFrame(columns).assign(kvar=np.where(HAS_LEFT, "nej", "ja"))
    table = table_from(tmp_path, {"medlemmar.parquet": rows}, "kvar nej")
    assert table.churned.to_dict() == dict(zip(rows.medlemsnr.astype(str), HAS_LEFT, strict=True))


def test_every_month_away_ends_a_state_and_marks_of_the_last_month_are_no_features(tmp_path):
    months = pd.date_range("2023-01-01", "2024-05-01", freq="MS")
    rows = pd.MultiIndex.from_product([range(200), months], names=["customer", "month"]).to_frame(index=False)
    number, leaves = rows.index % len(months), 3 + rows.customer % 20
    is_away = (number >= leaves) & ((rows.customer % 7 > 0) | (number < leaves + 3))
    last = rows.month.where(~is_away).groupby(rows.customer).transform("max")
    rows = rows.assign(change=np.where(number == leaves, "churn", "none"), is_active=~is_away)
    table = table_from(
        tmp_path, {"mrr.parquet": rows.assign(is_first=number == 0, is_final=rows.month == last, final_month=last)}
    )
    assert set(table.index.astype(int)) == set(
        rows.customer[(rows.month == CUTOFF - pd.DateOffset(months=1)) & ~is_away]
    )
    assert table.filter(like="final").empty


PAUSES = ROWS[~HAS_LEFT & (ROWS.start < "2023-10-01")][["customer"]].assign(
    a=lambda rows: CUTOFF - (5 + rows.index % 90) * DAY, b=lambda rows: rows.a + 70 * DAY
)
PAUSED = {
    "columns": (lambda: {"subs.parquet": ROWS.merge(PAUSES, how="left").rename(columns={"end": "z"})}, "it is z"),
    "a table": (lambda: {"subs.parquet": ROWS, "tauot.parquet": PAUSES.rename(columns={"a": "start"})},),
}


@pytest.mark.parametrize("kind", PAUSED)
def test_two_dates_in_the_midst_of_service_may_be_a_pause(tmp_path, kind):
    files, *answers = PAUSED[kind]
    away = ROWS.customer.isin(PAUSES.customer[PAUSES.b >= CUTOFF])
    assert labels_from(tmp_path, files(), *answers, "pause") == members_labels(ROWS[~away])


def test_links_hold_whichever_column_turns_out_to_be_the_customer(tmp_path):
    deals = ROWS.drop(columns="customer").assign(id=ROWS.index + 1, firm=ROWS.index // 2 + 1)
    trips = ORDERS[["customer", "time"]].rename(columns={"customer": "contract_id"})
    init(tmp_path, {"contracts.parquet": deals, "trips.parquet": trips})
    file = tmp_path / "churn.toml"
    file.write_text(file.read_text().replace('# customer = "firm"', 'customer = "firm"'))
    table = training_table(CUTOFF.date(), tmp_path).set_index("customer_id")
    begun = trips[(trips.time < CUTOFF) & trips.contract_id.isin(deals.id[deals.start < CUTOFF])]
    counts = ((begun.contract_id + 1) // 2).astype(str).value_counts()
    assert table.trips_count_all.to_dict() == counts.reindex(table.index, fill_value=0).to_dict()


def test_the_user_can_say_which_table_defines_churn(tmp_path):
    files = {"deals.parquet": ROWS, "sims.parquet": ROWS.assign(sim=1)}
    assert "--source sims --definition subscription" in refusal(lambda: init(tmp_path, files, wish=Wish("deal")))
    said = init(tmp_path, {}, wish=Wish("sims"))
    assert 'source = "sims"' in said and "Question" not in said


def test_the_lines_of_a_receipt_are_no_history(tmp_path):
    lines = ORDERS.loc[ORDERS.index.repeat(ORDERS.index % 3 + 1)]
    lines = lines.assign(a="K" + lines.index.astype(str), b=lines.groupby(level=0).cumcount(), c=lines.customer + 900)
    said = init(tmp_path, {"kassa.parquet": lines[["a", "b", "c", "time", "amount"]]}, "c does")
    assert 'definition = "inactivity"' in said and 'id = "a"' in said


def test_an_outcome_with_several_words_is_a_label(tmp_path):
    words = np.where(HAS_LEFT, np.resize(["Lapsed", "Resigned"], 300), np.resize(["Renewed", "Upgraded"], 300))
    rows = ROWS[["customer"]].assign(gift=ROWS.index % 2, disposition=words)
    assert table_from(tmp_path, {"base.parquet": rows}).churned.tolist() == HAS_LEFT.tolist()


def test_revenue_is_the_fee_and_not_its_change(tmp_path):
    [log] = moves(("active", ROWS.start), ("churn", ROWS.end)).values()
    log = log.assign(mrr_change=np.where(log.step == "churn", -9, 9), new_mrr=np.where(log.step == "churn", 0, 9))
    assert """amount = '"new_mrr"'""" in init(tmp_path, {"log.parquet": log})


def test_a_request_to_cancel_may_have_been_called_off(tmp_path):
    asked = ROWS[HAS_LEFT | (ROWS.index % 5 == 0)]
    requests = asked[["customer"]].assign(
        cancel_date=asked.end.fillna(asked.start + 9 * DAY), tulos=np.where(asked.end.isna(), "jäi", "lähti")
    )
    files = {"people.parquet": ROWS[["customer", "start"]], "cancellations.parquet": requests}
    assert labels_from(tmp_path, files, "tulos jäi stayed") == members_labels(ROWS)


def test_the_ending_in_a_log_of_changes_may_be_the_plan_that_all_start_on(tmp_path):
    files = moves(("Hobby", ROWS.start - 20 * DAY), ("Studio", ROWS.start), ("Hobby", ROWS.end))
    assert labels_from(tmp_path, files, "step Hobby") == members_labels(ROWS)


def test_a_state_with_no_fee_may_be_an_ending(tmp_path):
    is_free = ROWS.index % 2 == 0
    steps = ("Studio", ROWS.start), ("cancelled", ROWS.end.mask(is_free)), ("Hobby", ROWS.end.where(is_free))
    log = pd.concat([*moves(*steps).values(), *moves(("Hobby", ROWS.start[:60] - 50 * DAY)).values()])
    files = {"log.parquet": log.assign(mrr=9 * (log.step == "Studio"))}
    assert labels_from(tmp_path, files, "mrr 0") == members_labels(ROWS)


def test_rows_of_no_known_kind_define_churn_only_once_confirmed(tmp_path):
    assert "Nothing shows that its rows are purchases" in init(tmp_path, {"loki.parquet": ORDERS[["customer", "time"]]})


def test_rows_that_go_on_by_themselves_may_be_no_activity(tmp_path):
    used = ORDERS[(ORDERS.customer % 3 > 0) | (ORDERS.time < "2023-10-01")]
    mailings = used.groupby("customer", as_index=False).time.min().rename(columns={"time": "since"})
    mailings = mailings.merge(pd.DataFrame({"time": pd.date_range(ORDERS.time.min(), ORDERS.time.max(), 12)}), "cross")
    rows = pd.concat([used.assign(type="used"), mailings.query("time > since").assign(type="mailed")])
    files = {"events.parquet": rows[["customer", "time", "type"]]}
    assert labels_from(tmp_path, files, "type mailed") == purchases_labels(used)


def test_zeros_among_dates_are_no_end(tmp_path):
    rows = ROWS[["customer", "start"]].assign(dt_cancelamento=ROWS.end.dt.strftime("%Y%m%d").fillna("00000000"))
    assert labels_from(tmp_path, {"base.csv": rows}) == members_labels(ROWS.assign(end=ROWS.end.dt.normalize()))


def test_dates_that_cannot_be_read_are_no_ids():
    days = pd.Series([f"{day % 28 + 1}/ène/{2000 + day // 28}" for day in range(200)])
    assert not Column("a", "rows", days, has_dates=False).could_be_ids
    assert Column("a", "rows", days.str.replace("/", ""), has_dates=False).could_be_ids


def test_a_year_and_a_month_are_known_by_their_values(tmp_path):
    rows = months()
    rows = rows[["customer"]].assign(yil=rows.month.dt.year, ay=rows.month.dt.month)
    assert 'every = "month"' in init(tmp_path, {"aylik.parquet": rows}, "they are")


def test_each_unknown_value_of_a_label_has_its_own_answer(tmp_path):
    words = np.where(HAS_LEFT, np.resize(["Lapsed", "Poached"], 300), np.resize(["Renewed", "Rolled"], 300))
    files = {"base.parquet": ROWS[["customer"]].assign(gift=ROWS.index % 2, status=words)}
    assert table_from(tmp_path, files, "with Poached churned").churned.tolist() == HAS_LEFT.tolist()


def test_devices_with_a_start_and_an_end_are_no_more_subscriptions(tmp_path):
    sites = ROWS[["customer"]].assign(site_ref="s" + ROWS.customer)
    panels = ROWS[["start", "end"]].assign(serial="p" + ROWS.customer, site_ref=sites.site_ref)
    said = init(tmp_path, {"contracts.parquet": ROWS, "sites.parquet": sites, "panels.parquet": panels})
    assert 'via = { source = "sites"' in said and "Question" not in said


def test_lines_of_invoices_are_no_labelled_customers(tmp_path):
    lines = ORDERS[:900].rename(columns={"customer": "rfc"})[["rfc", "time"]].reset_index(drop=True)
    lines["estatus"] = np.where(lines.index % 9, "Vigente", "Cancelado")
    assert "rfc comes on several dates" in init(tmp_path, {"cfdi.parquet": lines})


def test_a_row_that_only_follows_an_ending_brings_nobody_back(tmp_path):
    back = (ROWS.end + 60 * DAY)[::5]
    back = back[back < EXPORTED]
    files = moves(("alku", ROWS.start), ("cancelled", ROWS.end), ("kysely", ROWS.end[::3] + DAY), ("paluu", back))
    truth = pd.concat([ROWS, ROWS.loc[back.index].assign(start=back, end=pd.NaT)])
    assert labels_from(tmp_path, files, "only step paluu") == members_labels(truth)


def test_a_date_that_only_leavers_have_may_be_the_end_whatever_its_name(tmp_path):
    paid = ROWS.end.fillna(EXPORTED) + 20 * DAY
    rows = ROWS[["customer", "start"]].assign(auszug=ROWS.end, paid_thru=paid)
    assert labels_from(tmp_path, {"units.parquet": rows}, "auszug") == members_labels(ROWS)


def test_periods_that_are_over_when_they_are_billed_look_back(tmp_path):
    paid = renewals()
    bills = paid[["member"]].assign(created=paid.paid_on, period_start=paid.paid_on - 28 * DAY, period_end=paid.paid_on)
    assert labels_from(tmp_path, {"invoices.parquet": bills}, "served from created") == members_labels(ROWS)


def test_a_base_that_collapses_as_the_data_end_is_doubted(tmp_path):
    last_billed = ROWS.end.fillna(ROWS.start.max() - (5 + ROWS.index.to_series() % 28) * DAY)
    rows = ROWS.assign(end=last_billed.clip(lower=ROWS.start))
    assert "fewer are served" in init(tmp_path, {"subscriptions.parquet": rows})


def test_an_order_whose_status_has_another_meaning_is_asked_about(tmp_path):
    rows = ORDERS[["customer", "time"]].assign(status=np.where(np.arange(len(ORDERS)) % 150, "paid", "expired"))
    assert "those with status expired" in init(tmp_path, {"orders.parquet": rows})


def test_an_unknown_ending_is_offered_though_a_survey_often_follows_it(tmp_path):
    files = moves(("alku", ROWS.start), ("loppu", ROWS.end), ("kysely", ROWS.end[::2] + DAY))
    assert labels_from(tmp_path, files, "it is step loppu", "none does") == members_labels(ROWS)
