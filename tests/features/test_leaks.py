from datetime import date

import numpy as np
import pandas as pd
import pytest
from projects import SUBSCRIPTION, score, table_of, write_project

from churn_pipeline.errors import ChurnError
from churn_pipeline.features.leaks import names_rows, screen_labels, screen_subscriptions


@pytest.mark.parametrize(("seed", "size"), [(0, 600), (1, 5000), (2, 30_000)])
def test_leaks_are_told_from_strong_predictors(seed, size):
    random = np.random.default_rng(seed)
    left = random.random(size) < 0.25
    honest = {
        "strong": random.normal(2 * left, 1),
        "contract": np.where(random.random(size) < np.where(left, 0.02, 0.5), "two years", "monthly"),
        "complained": (random.random(size) < np.where(left, 0.6, 0.03)).astype(float),
        "city": random.integers(0, size // 4, size).astype(str),
        "mostly_blank": np.where(random.random(size) < 0.9, np.nan, 1),
    }
    leaks = {
        "copy": (left ^ (random.random(size) < 0.01)).astype(float),
        "reason": np.where(left & (random.random(size) < 0.6), "price", None),
        "vendor_score": np.where(left, random.integers(65, 101, size), random.integers(5, 81, size)),
        "status": np.where(left, random.choice(["lost", "lapsed"], size), random.choice(["new", "active"], size)),
        "cancelled_on": np.where(left ^ (random.random(size) < 0.006), random.random(size), np.nan),
        "balance": np.where(left, 0, random.lognormal(3, 1, size)),
    }
    assert set(screen_labels(pd.DataFrame(honest | leaks), pd.Series(left))) == set(leaks)


def subscriptions(size=3000):
    random = np.random.default_rng(0)
    start = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 780, size), "D")
    is_loyal = random.random(size) < 0.4
    end = pd.Series(start + pd.to_timedelta(np.ceil(random.exponential(np.where(is_loyal, 4000, 400))), "D"))
    end = end.where(end < "2024-06-01")
    columns = {
        "plan": np.where(start > "2024-02-10", "just launched", np.where(is_loyal, "yearly", "monthly")),
        "status": np.where(end.isna(), "active", "cancelled"),
        "reason": np.where(end.isna(), None, "price"),
        "mrr": np.where(end.isna(), random.lognormal(4, 1, size), 0),
        "index_at_end": end.dt.day_of_year.fillna(pd.Series(random.random(size))),
    }
    return pd.DataFrame({"customer": np.arange(size), "start": start, "end": end} | columns)


def test_columns_that_show_endings_are_found():
    frame = subscriptions().drop(columns="customer").rename(columns={"start": "_time", "end": "_end"})
    assert set(screen_subscriptions(frame, date(2024, 3, 1))) == {"status", "reason", "mrr", "index_at_end"}


def test_trust_lets_a_column_back_in(tmp_path):
    files, source = ({"subs.csv": subscriptions()}, {"static": ["plan", "status", "reason"], "trust": ["reason"]})
    table = table_of(tmp_path, SUBSCRIPTION, files, sources={"subs": source})
    assert {"subs_plan", "subs_status", "subs_reason"} & set(table) == {"subs_plan", "subs_reason"}


def test_row_numbers_and_unique_text_are_no_features():
    random = np.random.default_rng(0)
    assert names_rows(pd.Series(random.permutation(1000)[:700], dtype=float))
    assert names_rows(pd.Series([f"user{number}@example.com" for number in range(200)]))
    assert not names_rows(pd.Series(random.integers(20_000, 900_000, 700), dtype=float))


@pytest.mark.parametrize("is_overwritten", [True, False])
def test_a_term_end_that_each_renewal_overwrites_stops_the_list(tmp_path, is_overwritten):
    """Stayers always seemed far from their end, so the model takes everyone who is due today for a leaver."""
    random, cutoff = np.random.default_rng(0), pd.Timestamp("2024-06-01")
    rows = []
    for customer in range(1500):
        start = cutoff - pd.Timedelta(days=int(random.integers(1, 700)))
        starts = [each for n in range(random.geometric(0.2)) if (each := start + pd.Timedelta(days=91 * n)) < cutoff]
        terms = [(customer, each, each + pd.Timedelta(days=91), each) for each in starts]
        rows += [(customer, start, *terms[-1][2:])] if is_overwritten else terms
    files = {"subs.csv": pd.DataFrame(rows, columns=["customer", "start", "end", "known"]).to_csv(index=False)}
    write_project(tmp_path, SUBSCRIPTION, files, sources={"subs": {"end_known_at": "known", "confirmed": ["known"]}})
    if is_overwritten:
        with pytest.raises(ChurnError, match=r"main cause is `subs_days_until_end`.*--accept-changes"):
            score(tmp_path, "2024-06-01")
    said = str(score(tmp_path, "2024-06-01", accept_changes=is_overwritten))
    assert ("The forecast is that" in said) == is_overwritten
