"""One business, exported in many shapes. From `churn init` alone, each gives the true labels or a question."""

import re

import numpy as np
import pandas as pd
import pytest
from businesses import CUTOFF, DAY, EXPORTED, members, members_labels, purchases, purchases_labels
from loading import refusal
from projects import labels

from churn_pipeline import training_table
from churn_pipeline.init.propose import write_config

ROWS, ORDERS = members(300), purchases()
HAS_LEFT = ROWS.end.notna()
PERIOD_END = ROWS.end.fillna(ROWS.start + ((EXPORTED - ROWS.start) // (28 * DAY) + 1) * 28 * DAY)
STATUS = np.where(HAS_LEFT, "Cancelled", "Active")


def init(folder, files, *answers):
    """What it prints. `answers` are words of the answers to give at its questions."""
    for name, rows in files.items():
        rows.to_csv(folder / name, index=False)
    given = iter(answers)

    def answer(question, options):
        words = next(given, None)
        return words and next(place for place, option in enumerate(options) if words in option)

    said = write_config(folder, [str(folder)], answer)
    text = re.sub(r"(?m)^window = .*", 'window = "1 month"', (folder / "churn.toml").read_text())
    (folder / "churn.toml").write_text(re.sub(r"(?m)^active_within = .*", 'active_within = "2 months"', text))
    return "\n".join(said)


def table_from(folder, files, *answers):
    init(folder, files, *answers)
    return training_table(CUTOFF.date(), folder).set_index("customer_id")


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


SUBSCRIBED = {
    "a start that moves": lambda: {
        "billing.csv": ROWS.assign(start=PERIOD_END - 28 * DAY, created=ROWS.start, current_period_end=PERIOD_END)
    },
    "a notice before the end": lambda: {
        "billing.csv": ROWS.rename(columns={"end": "expires_on"}).assign(cancelled_on=ROWS.end - 9 * DAY, state=STATUS)
    },
    "only the period's end": lambda: {
        "billing.csv": ROWS.drop(columns="end").assign(term_end=PERIOD_END, status=STATUS)
    },
    "names in another language": lambda: {
        "jasenet.csv": ROWS.set_axis(["numero", "alku", "loppu"], axis=1).assign(tila=np.where(HAS_LEFT, "ohi", "on"))
    },
    "ends in a table of their own": lambda: {
        "members.csv": ROWS[["customer", "start"]],
        "cancellations.csv": ROWS.dropna()[["customer", "end"]],
    },
    "a log whose plans are looked up": lambda: {
        "log.csv": changes().drop(columns="end").rename(columns={"step": "plan_id"}),
        "plans.csv": pd.DataFrame({"id": [0, 1, 2], "title": ["Churned", "Small", "Large"]}),
    },
    "a panel": lambda: {"mrr.csv": months()[["customer"]].assign(period=months().month.dt.strftime("%Y%m"), mrr=9)},
    "snapshots": lambda: {"history.csv": validity()},
    "renewals": lambda: {"renewals.csv": renewals()},
}


@pytest.mark.parametrize("kind", SUBSCRIBED)
def test_subscriptions(tmp_path, kind):
    table = table_from(tmp_path, SUBSCRIBED[kind]())
    assert labels(table) == members_labels(ROWS)
    assert not table.filter(like="in_use").size


def test_failed_renewals_pay_for_nothing_and_are_a_feature(tmp_path):
    paid = renewals()
    bounced = pd.concat([paid[::5], paid.drop_duplicates("member", keep="last").pipe(shifted)]).assign(
        result="Declined"
    )
    table = table_from(tmp_path, {"renewals.csv": pd.concat([paid, bounced[bounced.paid_on < EXPORTED]])})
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
        tmp_path, {"contracts.csv": accounts, "users.csv": users, "logins.csv": logins, "staff.csv": staff}
    )
    counts = (301 - logins.user_id[logins.time < CUTOFF]).astype(str).value_counts()
    assert table.logins_count_all.to_dict() == counts.reindex(table.index, fill_value=0).to_dict()
    assert "Left out staff" in (text := (tmp_path / "churn.toml").read_text()) and '"phone"' not in text


LATER = ORDERS[::6].assign(time=ORDERS.time[::6].sample(frac=1, random_state=0).to_numpy())
BOUGHT = {
    "guests": lambda: {"sales.csv": pd.concat([ORDERS, LATER.assign(customer="walk-in")])},
    "failures and refunds": lambda: {
        "sales.csv": pd.concat(
            [ORDERS.assign(kind="Sale"), LATER.assign(kind=np.resize(["Refund", "Failed"], len(LATER)))]
        )
    },
    "an id for each order": lambda: {
        "sales.csv": ORDERS.assign(customer=[f"k{n}" for n in ORDERS.index]),
        "people.csv": pd.DataFrame({"customer": [f"k{n}" for n in ORDERS.index], "person_id": ORDERS.customer}),
    },
    "offers with a start and an end": lambda: {
        "sales.csv": ORDERS,
        "mailings.csv": ROWS[:60].assign(customer=range(1, 61)),
    },
}


@pytest.mark.parametrize("kind", BOUGHT)
def test_orders(tmp_path, kind):
    assert labels(table_from(tmp_path, BOUGHT[kind]())) == purchases_labels(ORDERS)


def test_lines_count_once_and_void_orders_never(tmp_path):
    orders = pd.concat([ORDERS.assign(status="paid"), LATER.assign(status="void")], ignore_index=True)
    orders = orders.rename(columns={"amount": "total"}).assign(receipt_no=orders.index)
    table = table_from(tmp_path, {"sales.csv": pd.concat([orders, orders.assign(status=None)])})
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
    assert re.search(f"Question: .*{words}", init(tmp_path, {"billing.csv": rows()}))
    assert words in refusal(training_table, CUTOFF.date(), tmp_path)
    (tmp_path / "churn.toml").unlink()
    assert labels(table_from(tmp_path, {}, answer)) == members_labels(ROWS)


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
    table = table_from(tmp_path, {"gym.csv": rows})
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
    init(tmp_path, {file: ORDERS.assign(**columns)})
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
    return rows.assign(contract_name="S-" + rows.customer)


def coded_history():
    rows = changes().drop(columns="end").rename(columns={"start": "d1"})
    return rows.assign(d2=rows.groupby("customer").d1.shift(-1), step=rows.step.map(dict(enumerate("QRS"))))


def tasters():
    rows = pd.concat([ROWS, ROWS[:60].assign(customer="t" + ROWS.customer, end=ROWS.start)], ignore_index=True)
    return rows.assign(start=rows.start - 10 * DAY, pays_as_of=rows.start).rename(columns={"pays_as_of": "d1"})


# Here no name says what the deciding column is.
UNNAMED = {
    "a log with the state before": (lambda: {"log.csv": transitions()}, ()),
    "versions that expire": (lambda: {"billing.csv": versions()}, ()),
    "a history in codes": (lambda: {"dim.csv": coded_history()}, ("Q",)),
    "a trial's end": (lambda: {"members.csv": tasters()}, ()),
    "invoices with a due date": (
        lambda: {
            "laskut.csv": renewals()
            .rename(columns={"good_until": "voimassa"})
            .assign(erapaiva=renewals().paid_on + 10 * DAY)
        },
        (),
    ),
    "an end beside a renewal": (
        lambda: {"keys.csv": ROWS.rename(columns={"end": "pulled"}).assign(due=PERIOD_END.where(~HAS_LEFT))},
        ("it is",),
    ),
}


@pytest.mark.parametrize("kind", UNNAMED)
def test_the_data_decide_where_names_say_nothing(tmp_path, kind):
    files, answers = UNNAMED[kind]
    assert labels(table_from(tmp_path, files(), *answers)) == members_labels(ROWS)
