import tempfile
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loading import events, refusal, subscriptions, with_column

from churn_pipeline.sources import survey

NOON = datetime(2024, 2, 14, 12, 5)
DAY = datetime(2024, 2, 14)


def times(values):
    return "customer,time\n" + "".join(f'A,"{value}"\n' for value in values)


def test_ids_are_text_as_written(tmp_path):
    written = ["007", "7", "12E3", "90071992547409930001", "17850.0", " a b ", "cus_1\t", '="0042"', "1.10", "NA"]
    content = "customer,time\n" + "".join(f"{id},2024-01-01\n" for id in [*written, "", "NULL"])
    loaded = events(tmp_path, content)
    assert loaded["_customer"] == [*written[:4], "17850", "a b", "cus_1", "0042", "1.10", "NA"]
    assert loaded.source.notes == ("orders: skipped 2 row(s) with no customer.",)


def test_na_among_numeric_ids_is_no_customer(tmp_path):
    assert events(tmp_path, "customer,time\n17850,2024-01-01\nNA,2024-01-01\n")["_customer"] == ["17850"]


@pytest.mark.parametrize("id", ["1.03293E+19", "1E+19", "1,03293e+19"])
def test_rounded_ids_are_refused_however_deep(tmp_path, id):
    content = "customer,time\n" + "10000001,2024-01-01\n" * 5000 + f'"{id}",2024-01-01\n'
    assert f"1 row(s) hold ids that were rounded as numbers, such as '{id}'" in refusal(events, tmp_path, content)


@pytest.mark.parametrize(
    "spellings",
    [
        {"$1,200.50": 1200.5, "(3.25)": -3.25, "4.5-": -4.5, "−2": -2, "-$7": -7, "($8.00)": -8, "12.5%": 0.125},
        {"1'200.5": 1200.5, "1,23,456.5": 123456.5, "1e-3": 0.001, "+5": 5, ".5": 0.5, "USD 9": 9, "1,000": 1000},
        {"1.234,50 €": 1234.5, "7,25": 7.25, "1\u202f200,5": 1200.5, "1.200": 1200, "-0,125": -0.125},
        {"5": 5, "N/A": None, "NULL": None, "-": None, "NaN": None, "#N/A": None, "NA": None, "inf": None},
    ],
)
def test_numbers(tmp_path, spellings):
    assert events(tmp_path, with_column("amount", spellings))["amount"] == list(spellings.values())


def test_a_stray_leading_zero_does_not_turn_counts_into_codes(tmp_path):
    assert events(tmp_path, with_column("seats", [7] * 200 + ["05"]))["seats"][-2:] == [7, 5]
    assert events(tmp_path, with_column("branch", [7] * 20 + ["05"]))["branch"][-2:] == ["7", "05"]


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        (["2024-02-14 03:05", "2024-02-14T05:05:00+02:00", "1707879900", "2/14/2024 3:05 AM"], {}),
        (["20240214030500", "14Feb2024:03:05:00", "2024-02-14 03:05:00Z", "14 Feb 2024 03:05 UTC"], {}),
        (["14|02|2024 03:05"], {"date_format": "%d|%m|%Y %H:%M"}),
    ],
)
def test_a_header_that_says_utc_is_believed(tmp_path, written, keys):
    content = times([*written, "2024-02-14"]).replace("time", "Created (UTC)")
    loaded = events(tmp_path, content, time="Created (UTC)", timezone="America/New_York", **keys)
    assert loaded["_time"] == [datetime(2024, 2, 13, 22, 5)] * len(written) + [DAY]


def test_a_mark_that_could_be_either_needs_evidence_or_the_key(tmp_path):
    content = with_column("amount", ["1.200", "5"], ";")
    assert "sources.orders.decimal" in refusal(events, tmp_path, content)
    assert events(tmp_path, content, decimal=",")["amount"] == [1200, 5]
    assert events(tmp_path, "customer;time;amount;tax\nA;2024-01-01;1.200;0,5\n")["amount"] == [1200]
    assert events(tmp_path, with_column("amount", ["1.200", "1,200"]))["amount"] == [1.2, 1200]
    assert "'1,5'" in refusal(events, tmp_path, with_column("amount", ["2.5", "3.5", "1,5"]))


def test_a_few_unreadable_numbers_are_refused_unless_settled(tmp_path):
    content = with_column("amount", [*range(3000), "about 5"])
    message = refusal(events, tmp_path, content)
    assert "orders.csv, column \"amount\": 1 row(s) are not numbers, such as 'about 5'" in message
    assert "sources.orders.types" in message
    assert events(tmp_path, content, types={"Amount": "text"})["amount"][-2:] == ["2999", "about 5"]
    assert events(tmp_path, content, ignore=["amount"])["amount"][-1] == "about 5"


@pytest.mark.parametrize("tall_rows", [0, 100], ids=["a scan for each column", "one scan"])
def test_kinds(tmp_path, monkeypatch, tall_rows):
    monkeypatch.setattr(survey, "TALL_ROWS", tall_rows)
    columns = {
        "InvoiceNo": ["536365", "536366", "C536367"],
        "zip": ["90003", "90005", "10001"],
        "branch": ["007", "12", "9"],
        "children": ["1", "2", "3+"],
        "partner": ["Yes", "No", "None"],
        "paid": ["TRUE", "false", ""],
        "nothing": ["", "N/A", ""],
        "version": ["1.2.10", "1.3.11", "2.0.12"],
        "closed_at": ["1707912300", "0", "1707912300"],
        "shipped": ["14 Feb 2024", "", "0000-00-00"],
    }
    rows = [f"A,2024-01-01,{','.join(row)}\n" for row in zip(*columns.values(), strict=True)]
    loaded = events(tmp_path, f"customer,time,{','.join(columns)}\n" + "".join(rows))
    for name in ("zip", "branch", "children", "partner", "version"):
        assert loaded[name] == columns[name]
    assert [key for key, column in loaded.columns.items() if column.is_identifier] == ["invoice_no", "zip"]
    assert loaded["paid"] == [True, False, None]
    assert loaded["nothing"] == [None] * 3
    assert loaded["closed_at"] == [NOON, None, NOON]
    assert loaded["shipped"] == [DAY, None, None]


def test_time_spellings(tmp_path):
    days = ["2024/2/14", "14-Feb-24", "February 14th, 2024", "Wed, 14 Feb 2024", "14. Februar 2024", "20240214"]
    days += ["45336", "2024年2月14日", "14.02.2024", "14/2/24", "14FEB2024"]
    noons = ["2024-02-14T12:05", "14/02/2024 12:05 pm", "Feb 14, 2024 at 12:05:00 PM", "45336.503472222"]
    noons += ["1707912300", "1707912300000", "20240214120500", "20240214T120500Z", "2024-02-14 12:05:00 UTC"]
    noons += ["Wed Feb 14 2024 13:05:00 GMT+0100 (Central European Standard Time)", "45336.50347222"]
    assert events(tmp_path, times(days + noons))["_time"] == [DAY] * len(days) + [NOON] * len(noons)


def test_offsets_are_converted_and_other_times_are_local(tmp_path):
    written = ["2024-02-14T17:05:00Z", "2024-02-14 18:05:00 +0100", "2024-02-14 12:05", "1707930300"]
    written += ["2024-02-14T22:35:00+05:30", "2/14/2024 9:05 AM -08:00"]
    assert set(events(tmp_path, times(written), timezone="America/New_York")["_time"]) == {NOON}


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    content = times(["01/02/2024", "03/02/2024 10:00"])
    assert 'sources.orders.date_format to "%d/%m/%Y" or "%m/%d/%Y"' in refusal(events, tmp_path, content)
    assert events(tmp_path, content, date_format="%m/%d/%Y")["_time"][1] == datetime(2024, 3, 2, 10)
    assert "date_format" in refusal(events, tmp_path, times(["14/02/2024", "15/02/2024", "02/16/2024"]))
    other_column = "customer,start,end\nA,01/02/2024,14/03/2024\n"
    assert subscriptions(tmp_path, other_column)["_time"] == [datetime(2024, 2, 1)]


def test_a_short_year_that_may_come_first_is_refused(tmp_path):
    content = times(["24/02/14", "24/02/28"])
    assert "%y/%m/%d" in refusal(events, tmp_path, content)
    assert events(tmp_path, content, date_format="%y/%m/%d")["_time"][0] == DAY
    assert "strptime" in refusal(events, tmp_path, content, date_format="YY/MM/DD")


@pytest.mark.parametrize("value", ["2024-02-31", "2024-02-14 25:00", "2024-02-14 12:00 EST", "soon", "2024"])
def test_an_unreadable_time_is_refused(tmp_path, value):
    assert f"1 row(s) are not dates, such as '{value}'" in refusal(events, tmp_path, times([DAY, value]))


def test_ways_to_say_no_end_yet(tmp_path):
    ends = ["", "Active", "n/a", "9999-12-31", "31/12/9999", "0000-00-00", "1900-01-01", "1970-01-01", "0"]
    ends += ["2030-01-01", "läuft", "2024-02-14"]
    content = "customer,start,end\n" + "".join(f"A,2024-01-01,{end}\n" for end in ends)
    assert "sources.subs.no_end" in refusal(subscriptions, tmp_path, content)
    assert subscriptions(tmp_path, content, no_end=["2030-01-01", "Läuft"])["_end"] == [None] * 11 + [DAY]


@settings(max_examples=6)
@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)), max_size=30),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%m-%d-%Y %I:%M:%S %p", "%B %d, %Y %H:%M:%S", "%Y.%m.%d %H:%M:%S"]),
    st.lists(st.integers(-(10**12), 10**12), min_size=31, max_size=31),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_spelt_values_come_back_exactly(moments, spelling, cents, marks):
    moments = [NOON, *(moment.replace(microsecond=0) for moment in moments)]
    amounts = [cent / 100 for cent in cents[: len(moments)]]
    spelt = [f"{amount:,.2f}".translate(str.maketrans(",.", marks)) for amount in amounts]
    rows = [f"A;{moment:{spelling}};{amount}\n" for moment, amount in zip(moments, spelt, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        loaded = events(Path(folder), "customer;time;amount\n" + "".join(rows))
    assert (loaded["_time"], loaded["amount"]) == (moments, amounts)


def test_monthly_dates_are_not_days_of_january(tmp_path):
    rows = "customer,time,due\nA,02-01-2019,25-03-2019\nA,03-01-2019,\n"
    assert '{ time = "%m-%d-%Y" }' in refusal(events, tmp_path, rows)
    assert [time.month for time in events(tmp_path, rows + "A,04-01-2020,\n")["_time"]] == [2, 3, 4]


def test_each_column_can_have_its_own_format(tmp_path):
    loaded = events(
        tmp_path, "customer,time,due\nA,02/03/2019,02/03/2019\n", date_format={"Time": "%m/%d/%Y", "due": "%d/%m/%Y"}
    )
    assert (loaded["_time"][0].month, loaded["due"][0].month) == (2, 3)
