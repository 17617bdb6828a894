from datetime import date

import numpy as np
import pandas as pd
import pytest
from projects import INACTIVITY, SUBSCRIPTION, score, table_of, write_project
from raw_facts import RawFacts
from scipy.special import expit
from tables import contest, project_with, training_table

from churn_pipeline import query
from churn_pipeline.features.feature import REASON_FACTS, Feature
from churn_pipeline.history.history import load_history
from churn_pipeline.model.reasons import NO_SIGN, importance, reasons
from churn_pipeline.training import base_to_score, table_at

CUTOFF, DAY = pd.Timestamp("2025-01-01"), pd.Timedelta(days=1)


def told(tmp_path, table, log_odds):
    churned = np.random.default_rng(1).random(len(table)) < expit(log_odds)
    model, buckets = contest(project_with(tmp_path), training_table(table, churned)).model, np.zeros(len(table))
    units = {name: "category" if table[name].dtype == "str" else "number" for name in table}
    features = {name: Feature(name, name, name, name, "", units[name]) for name in table}
    return reasons(model, features, table, buckets), importance(model, features, table, buckets).set_index("feature")


def test_a_value_that_only_offsets_another_is_no_reason(tmp_path):
    random = np.random.default_rng(0)
    visits = random.normal(50, 10, 3000)
    table = pd.DataFrame({"visits": visits, "pages": visits + random.normal(0, 5, 3000)})
    texts, weights = told(tmp_path, table, (table.pages - 50) / 10 - (visits - 50) / 4 - 1)
    is_busy = (table.pages > 60) & (visits > 60)
    assert set(texts.reason_1[is_busy]) == {NO_SIGN} and texts.reason_1[visits < 35].str.startswith("visits").all()
    assert weights.direction.to_dict() == {"visits": "lower is riskier", "pages": "mixed"}


def test_a_rare_sign_comes_before_one_that_most_share(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"autopay": (random.random(4000) > 0.07) * 1.0, "term": random.choice(["month", "year"], 4000, p=[0.6, 0.4])}
    )
    is_monthly, is_manual = table.term == "month", table.autopay == 0
    texts, _ = told(tmp_path, table, -4 + 4 * is_monthly + 1.2 * is_manual)
    assert set(map(tuple, texts[is_monthly & is_manual].values[:, :2])) == {("autopay: 0 (typical: 1)", "term: month")}


def test_a_high_risk_always_has_a_reason(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["a", "b"])
    for log_odds in (3 * np.sign(table.a * table.b) - 1, 3 + table.a / 2):
        texts, _ = told(tmp_path, table, log_odds)
        assert texts.reason_1[(log_odds > 1) & (table.abs().min(axis=1) > 0.3)].str.match("[ab]: ").all()


def annual_contracts(folder):
    """Accounts whose users drift away, and who can leave only when a term ends. The export runs past the cutoff."""
    random, rows = np.random.default_rng(0), {name: [] for name in ("subs", "invoices", "logins", "seats")}
    for number in range(450):
        who, users, mood = f"A{number}", random.integers(2, 7), random.normal()
        start, seats = CUTOFF - random.uniform(0, 1100) * DAY, users
        while start < CUTOFF + 60 * DAY:
            end = start + pd.DateOffset(years=1)
            rows["invoices"].append((who, start, 300 * seats, start.month))
            rows["seats"].append((who, start, seats))
            for month in range(12):
                mood = 0.9 * mood + random.normal(0, 0.45)
                active = np.flatnonzero(random.random(users) < expit(2 * mood))
                rows["logins"] += [(who, start + 30 * (month + random.random()) * DAY, f"{who}-{n}") for n in active]
            leaves = random.random() < expit(-1.2 - mood)
            rows["subs"].append((who, start, end, end - 50 * DAY if leaves and number % 9 == 0 else start))
            start, seats = CUTOFF + 99 * DAY if leaves else end, max(1, seats + random.integers(-1, 2))
    columns = {"subs": "start end known", "invoices": "time amount month", "logins": "time user", "seats": "time seats"}
    frames = {name: pd.DataFrame(rows[name], columns=["customer", *columns[name].split()]) for name in rows}
    events = {"kind": "events", "customer": "customer", "time": "time"}
    sources = {
        "subs": {"end_known_at": "known", "complete_through": None},
        "invoices": events | {"path": "invoices.csv"},
        "logins": events | {"path": "logins.csv", "user": "user", "noun": ["sign-in", "sign-ins"]},
        "seats": {"kind": "attributes", "path": "seats.csv", "customer": "customer", "valid_from": "time"},
    }
    files = {f"{name}.csv": frame.to_csv(index=False, date_format="%F %T") for name, frame in frames.items()}
    project = write_project(folder, SUBSCRIPTION, files, churn={"window": "3 months"}, sources=sources)
    return project, RawFacts(
        CUTOFF,
        {"invoice": frames["invoices"], "sign-in": frames["logins"]},
        subscriptions=frames["subs"],
        values=frames["seats"],
    )


def shop(folder):
    """Orders of several lines, some from yearly buyers, and refunds that are no orders."""
    random, rows = np.random.default_rng(0), []
    for number in range(500):
        first = CUTOFF - random.uniform(0, 1200) * DAY
        gaps = random.normal(365, 12, 3) if number % 3 == 0 else random.exponential(random.uniform(15, 200), 30)
        for time in first + np.append(0, gaps.cumsum())[: random.geometric(0.15)] * DAY:
            for _ in range(random.integers(1, 4)):
                rows.append((f"c{number}", time, random.integers(100, 5000) / 100, random.choice(["web", "shop"]), "x"))
            if random.random() < 0.15:
                rows.append((f"c{number}", time + 20 * DAY, -5.0, "shop", "x"))
    lines = pd.DataFrame(rows, columns=["customer", "time", "amount", "channel", "sku"])
    churn = {"window": "3 months", "active_within": "12 months", "counts_when": "amount > 0"}
    files = {"orders.csv": lines.to_csv(index=False, date_format="%F %T")}
    project = write_project(
        folder, INACTIVITY, files, churn=churn, sources={"orders": {"complete_through": "2025-02-01"}}
    )
    return project, RawFacts(CUTOFF, {"order": lines[lines.amount > 0]}, lines={"order": lines})


@pytest.mark.parametrize(
    ("business", "first", "kinds"),
    [(annual_contracts, "renews on|gave notice on", 13), (shop, "bought once|last order|no orders|orders on", 8)],
)
def test_every_reason_holds_against_the_raw_rows(tmp_path, business, first, kinds):
    project, raw = business(tmp_path)
    score(tmp_path, CUTOFF.date())
    listed = query("from risk_scores where reason_1 is not null", tmp_path).set_index("customer_id")
    assert listed.reason_1.head(20).str.match(first).mean() >= 0.8
    said = set(listed.filter(regex="^reason_").stack().dropna().droplevel(1).items())

    # Other data would pick other features, so each one's sentence is held too.
    history = load_history(project, date.max)
    plan, rows = table_at(history, CUTOFF.date())[1], base_to_score(history, CUTOFF.date()).rows[:40]
    facts = plan.compute(rows, [*plan.features, REASON_FACTS])
    for telling in filter(None, (feature.telling for feature in plan.features.values())):
        for who, values in zip(rows.customer_id, facts[list(telling.facts)].to_numpy(object), strict=True):
            said |= {(who, text) for is_high in (True, False) if (text := telling.sentence(is_high, *values))}
    assert len({raw.check(who, text) for who, text in sorted(said)}) >= kinds


def test_calendar_columns_are_not_learned_but_rules_can_still_name_them(tmp_path):
    files = {"orders.csv": "customer,time,week,order_month,days\nA,2024-02-01,5,2,3\nA,2024-02-09,6,2,4\n"}
    table = table_of(tmp_path, INACTIVITY, files)
    assert list(table.filter(like="_mean_all")) == ["orders_days_mean_all"]
    plan = table_at(load_history(write_project(tmp_path, INACTIVITY), date.max), date(2024, 3, 1))[1]
    assert "orders_week_mean_all" in plan.everything
