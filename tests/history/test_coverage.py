from collections import Counter
from datetime import date

import numpy as np
import pandas as pd
import pytest
from projects import SUBSCRIPTION, table_of, write_project

from churn_pipeline.errors import ChurnError
from churn_pipeline.history.coverage import Coverage
from churn_pipeline.history.history import load_history


def feed(days, rows=100, extra=()):
    counts = dict.fromkeys((day.date() for day in days), rows) | dict.fromkeys(extra, 1)
    return Coverage(dict(sorted(counts.items())), None)


def test_a_stalled_daily_feed_is_caught_despite_stray_rows():
    days = pd.date_range("2023-06-01", "2024-02-14")
    for strays in ([], [date(2099, 1, 1)], [date(2024, 2, 29)], [date(2024, 2, 20), date(2024, 2, 28)]):
        assert feed(days, extra=strays).quiet_since(date(2024, 3, 1)) == date(2024, 2, 14)
        assert feed(days, extra=strays).complete_until() == date(2024, 2, 15)


@pytest.mark.parametrize(
    ("days", "cutoff"),
    [
        (pd.bdate_range("2023-06-01", "2024-03-28"), date(2024, 4, 1)),  # Easter
        (pd.bdate_range("2023-06-01", "2023-12-20"), date(2024, 1, 1)),  # a first Christmas
        (pd.date_range("2023-01-02", "2023-12-18", freq="7D"), date(2024, 1, 1)),
        (pd.date_range("2022-01-01", "2024-02-01", freq="MS"), date(2024, 3, 1)),  # monthly billing
        ([day for day in pd.bdate_range("2022-09-01", "2024-08-30") if day.month != 8], date(2024, 9, 1)),
    ],
)
def test_holidays_and_monthly_feeds_are_no_stall(days, cutoff):
    assert feed(days).quiet_since(cutoff) is None


@pytest.mark.parametrize(
    ("last", "cutoff"), [(date(2024, 4, 24), date(2024, 5, 1)), (date(2023, 12, 20), date(2024, 1, 1))]
)
def test_a_weekday_feed_is_judged_in_working_days(last, cutoff):
    days = [day for day in pd.bdate_range("2022-06-01", last) if f"{day:%m-%d}" not in ("12-25", "12-26")]
    assert feed(days).quiet_since(cutoff) == last


def test_a_closure_with_a_few_rows_a_day_is_no_stall_in_its_second_year():
    days = pd.date_range("2022-09-01", "2023-12-31")
    is_closed = (days.day_of_week > 4) | (days.strftime("%m%d") > "1223")
    assert not Coverage(dict(zip(days.date, np.where(is_closed, 3, 100), strict=True)), None).quiet_since(
        date(2024, 1, 1)
    )


def test_sparse_sources_rarely_seem_stalled():
    random, alarms = np.random.default_rng(0), 0
    for mean_gap in np.tile([0.3, 1, 3, 12], 100):
        days = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.sort(random.integers(0, 425, int(425 / mean_gap))), "D")
        alarms += Coverage(Counter(days.date), None).quiet_since(date(2024, 3, 1)) is not None
    assert alarms <= 2


def test_the_refusal_names_the_source_and_the_key(tmp_path):
    usage = pd.DataFrame({"customer": "A", "time": pd.date_range("2023-10-01", "2024-02-10", freq="h")})
    files = {"subs.csv": "customer,start,end\nA,2024-01-01,\n", "usage.csv": usage}
    source = {"kind": "events", "path": "usage.csv", "customer": "customer", "time": "time"}
    with pytest.raises(ChurnError, match=r"`usage` goes quiet after 2024-02-\d+.*complete_through"):
        table_of(tmp_path, SUBSCRIPTION, files, sources={"usage": source})
    table = table_of(tmp_path, SUBSCRIPTION, files, sources={"usage": source | {"complete_through": "2024-02-29"}})
    assert table.usage_days_since_last["A"] == 20


def test_a_thin_source_that_ends_just_short_of_this_month_still_covers_it(tmp_path):
    def latest_cutoff(last_start, every="2D"):
        starts = pd.date_range(end=last_start, periods=80, freq=every)
        rows = pd.DataFrame({"start": starts, "end": None}).rename_axis("customer")
        undeclared = {"subs": {"complete_through": None}}
        project = write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows.to_csv()}, sources=undeclared)
        return load_history(project, date(2024, 3, 2)).latest_cutoff()

    assert (latest_cutoff("2024-02-27"), latest_cutoff("2024-02-20")) == (date(2024, 3, 1), date(2024, 2, 1))
    assert latest_cutoff("2024-02-27", every="D") == date(2024, 2, 1)


def test_a_low_season_is_no_stall_but_a_lone_row_hides_none():
    days = pd.date_range("2021-05-01", "2024-02-29")
    seasons = Coverage({day.date(): 200 if 3 < day.month < 11 else 6 for day in days}, None)
    assert seasons.quiet_since(date(2024, 3, 1)) is None
    assert feed(days[:-16], rows=1, extra=[date(2024, 2, 29)]).quiet_since(date(2024, 3, 1)) == date(2024, 2, 13)


def test_a_young_feeds_silences_are_no_outage():
    young = pd.date_range("2021-01-01", "2022-01-01", freq="9D")
    days = [*young, *pd.date_range("2022-01-02", "2023-06-01"), *pd.date_range("2023-06-20", "2024-01-01")]
    assert feed(days).gaps(date.max) == [(date(2023, 6, 2), date(2023, 6, 19))]


def test_a_pause_that_ends_after_the_export_does_not_move_the_cutoff(tmp_path):
    rows = pd.DataFrame({"start": pd.date_range(end="2024-02-15", periods=80), "end": None}).rename_axis("customer")
    rows["paused"] = pd.Series(pd.Timestamp("2024-02-01"), range(12))
    rows["resumed"] = pd.Series(pd.date_range("2024-03-05", periods=12))
    keys = {"complete_through": None, "paused_at": "paused", "resumed_at": "resumed"}
    project = write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows.to_csv()}, sources={"subs": keys})
    assert load_history(project, date(2024, 4, 2)).latest_cutoff() == date(2024, 2, 1)
