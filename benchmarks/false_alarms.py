"""How often the gate stops a healthy month, and how often it stops a broken one. Nothing is trained.

    python benchmarks/false_alarms.py --customers 500 [--months 200] [--seed 0]

Each simulated business has seasons, growth, weekly rhythms, holidays and random good and bad months. Its exports
have late rows, erased customers and leavers who return, and some keep only their last months. The gate judges it
monthly from its fifth month on, so most of its first seasons come as a surprise.
"""

import argparse
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

from churn_pipeline.config import Config
from churn_pipeline.errors import ChurnError
from churn_pipeline.history import gate
from churn_pipeline.history.history import load_history
from churn_pipeline.project import Project

MONTHS, FIRST_JUDGED, BROKEN_AT = 29, 4, (9, 20)
DAY = pd.Timedelta(days=1)
USAGE = """
[sources.usage]
kind = "events"
path = "usage/*.parquet"
customer = "customer"
time = "time"
[sources.crm]
kind = "attributes"
path = "crm.parquet"
customer = "customer"
static = ["region"]
[campaign]
customer_value = 100
save_rate = 0.3
exclude_when = "crm_opted_out"
"""
SHOP = '[churn]\ndefinition = "inactivity"\nsource = "usage"\nwindow = "2 months"\nactive_within = "3 months"' + USAGE
SERVICE = f"""[churn]
definition = "subscription"
source = "subscriptions"
window = "1 month"
[sources.subscriptions]
kind = "subscriptions"
path = "subscriptions.parquet"
customer = "customer"
start = "start"
end = "end"
static = ["plan"]
{USAGE}"""

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Business:
    is_shop: bool
    months: pd.DatetimeIndex
    customers: pd.DataFrame
    usage: pd.DataFrame
    kept_months: int

    def export(self, cutoff: pd.Timestamp) -> Tables:
        customers = self.customers[(self.customers.start < cutoff) & ~(self.customers.erased < cutoff)]
        usage = self.usage[(self.usage.arrives < cutoff) & ~(self.usage.erased < cutoff)]
        usage = usage[usage.time >= cutoff - pd.DateOffset(months=self.kept_months)]
        has_ended = (customers.end < cutoff) & ~(customers.returns < cutoff)
        return {
            "subscriptions": customers[["customer", "start", "plan"]].assign(end=customers.end.where(has_ended)),
            "usage": usage[["customer", "time", "channel", "amount"]],
            "crm": customers[["customer", "region", "opted_out"]],
        }


def simulate(size: int, seed: int) -> Business:
    random, kind = np.random.default_rng(seed), ("service", "shop", "office")[seed % 3]
    months = pd.date_range(f"2021-{random.integers(1, 13)}-01", periods=MONTHS + 1, freq="MS")
    days = pd.date_range(months[0], months[-1] - DAY)
    month_of = np.searchsorted(months, days, "right") - 1

    def good_and_bad_months(deviation: float) -> np.ndarray:
        return np.exp(random.normal(0, deviation, MONTHS))[month_of]

    pace = 1 + random.uniform(0.05, 0.3) * np.sin(2 * np.pi * (days.day_of_year.to_numpy() / 365 + random.random()))
    if kind == "shop":
        pace *= np.where(days.month == 12, random.uniform(1.5, 2.5), np.where(days.month == 11, 1.3, 1))
        pace *= np.where((days.month == 11) & (days.day > 24), 2, 1)
    if kind == "office":
        easter = np.isin(
            days, [date(year, 1, 1) + pd.offsets.Easter() + n * DAY for year in range(2021, 2025) for n in (-2, 1)]
        )
        is_closed = (days.day_of_week > 4) | easter | (days.strftime("%m%d") > "1223") | (days.day_of_year == 1)
        pace *= np.where(is_closed, 0.03, 1) * np.where(days.month == 8, 0.75, 1)

    joining = pace * (1 + random.uniform(0, 0.08)) ** month_of * good_and_bad_months(0.12)
    first = random.choice(len(days), size, p=joining / joining.sum())
    first[: size // 3] = random.integers(-500, 0, size // 3)
    hazard = np.cumsum(random.uniform(0.02, 0.06) / 30 * good_and_bad_months(0.12) * np.where(days.month == 1, 1.4, 1))
    last = np.searchsorted(hazard, hazard[np.maximum(first, 0)] + random.exponential(1, size)) + 1

    def some_time_after(day: np.ndarray, share: float, mean_days: float) -> pd.Series:
        later = days[0] + pd.to_timedelta(day + random.exponential(mean_days, size).round(), "D")
        return pd.Series(later).where(random.random(size) < share)

    customers = pd.DataFrame(
        {
            "customer": [f"C{number:06}" for number in random.permutation(size)],
            "start": days[0] + pd.to_timedelta(first, "D"),
            "end": days[0] + pd.to_timedelta(last, "D"),
            "returns": some_time_after(last, 0.08, 30),
            "erased": some_time_after(last, 0.03, 90),
            "plan": random.choice(["basic", "plus", "pro"], size, p=[0.6, 0.3, 0.1]),
            "region": random.choice(["north", "south", "east"], size),
            "opted_out": random.random(size) < 0.15,
        }
    )

    activity = np.concatenate([[0], np.cumsum(pace * good_and_bad_months(0.06))]) / 30
    since, until = activity[np.maximum(first, 0)], activity[np.minimum(last, len(days))]
    appetite = (1 if kind == "shop" else 3) * random.lognormal(-0.3, 0.8, size)
    who = np.repeat(np.arange(size), random.poisson(appetite * (until - since)))
    moments = np.interp(random.uniform(since[who], until[who]), activity, np.arange(len(activity)))
    time = days[0] + pd.to_timedelta((moments * 86_400).astype(int), "s")
    # Customers have a usual channel, and slowly move from the web to the apps.
    taste = np.where(random.random(len(who)) < 0.7, random.random(size)[who], random.random(len(who)))
    usage = pd.DataFrame(
        {
            "customer": customers.customer.array[who],
            "time": time,
            "arrives": time + pd.to_timedelta(np.where(random.random(len(who)) < 0.05, 3, 0), "D"),
            "erased": customers.erased.array[who],
            "channel": pd.array(["web", "ios", "android"], "str")[np.digitize(taste + moments / 6000, [0.55, 0.85])],
            "amount": np.where(random.random(len(who)) < 0.95, random.lognormal(3, 0.8, len(who)).round(2), np.nan),
        }
    )
    return Business(kind == "shop", months, customers, usage.sort_values("time"), random.choice([100, 100, 13, 6]))


def within(rows: pd.DataFrame, cutoff: pd.Timestamp, first: int, last: int = 0) -> pd.Series:
    """From `first` to `last` days before the cutoff."""
    return rows.time.between(cutoff - first * DAY, cutoff - last * DAY, "left")


def newest(rows: pd.DataFrame, cutoff: pd.Timestamp) -> pd.Series:
    return within(rows, cutoff, (cutoff - DAY).day)


def every(rows: pd.DataFrame, nth: int) -> np.ndarray:
    return np.arange(len(rows)) % nth == 0


FAULTS: dict[str, tuple[str, Callable[[pd.DataFrame, pd.Timestamp], pd.DataFrame]]] = {
    "CRM cut in half": ("crm", lambda rows, _: rows[: len(rows) // 2]),
    "CRM loses a tenth": ("crm", lambda rows, _: rows[~every(rows, 10)]),
    "opt-outs reset": ("crm", lambda rows, _: rows.assign(opted_out=False)),
    "CRM ids in lower case": ("crm", lambda rows, _: rows.assign(customer=rows.customer.str.lower())),
    "subscriptions cut in half": ("subscriptions", lambda rows, _: rows[: len(rows) // 2]),
    "leavers purged after 45 days": ("subscriptions", lambda rows, day: rows[~(rows.end < day - 45 * DAY)]),
    "no endings last month": (
        "subscriptions",
        lambda rows, day: rows.assign(end=rows.end.where(rows.end < day - 31 * DAY)),
    ),
    "a fifth ended at once": (
        "subscriptions",
        lambda rows, day: rows.assign(end=rows.end.mask(every(rows, 5) & rows.end.isna(), day - DAY)),
    ),
    "half of last month missing": ("usage", lambda rows, day: rows[~(newest(rows, day) & every(rows, 2))]),
    "a week's hole": ("usage", lambda rows, day: rows[~within(rows, day, 20, 13)]),
    "an old month missing": ("usage", lambda rows, day: rows[~within(rows, day, 120, 90)]),
    "one app silent for a month": ("usage", lambda rows, day: rows[~newest(rows, day) | (rows.channel != "ios")]),
    "one app silent for ten days": ("usage", lambda rows, day: rows[~within(rows, day, 10) | (rows.channel != "ios")]),
    "last month loaded twice": ("usage", lambda rows, day: pd.concat([rows, rows[newest(rows, day)]])),
    "a column blank last month": ("usage", lambda rows, day: rows.assign(amount=rows.amount.mask(newest(rows, day)))),
    "cents since last month": (
        "usage",
        lambda rows, day: rows.assign(amount=rows.amount * np.where(newest(rows, day), 100, 1)),
    ),
    "new ids since last month": (
        "usage",
        lambda rows, day: rows.assign(customer=rows.customer.mask(newest(rows, day), "u" + rows.customer)),
    ),
}


def write(folder: Path, name: str, rows: pd.DataFrame) -> None:
    file = folder / ("usage/all.parquet" if name == "usage" else f"{name}.parquet")
    file.parent.mkdir(exist_ok=True)
    rows.to_parquet(file, index=False)


def judged_months(business: Business, stopped: Counter, tried: Counter) -> Iterator[list[str]]:
    """The problems of each healthy month. Broken ones are counted on the way."""
    with tempfile.TemporaryDirectory() as scratch:
        config = Config.model_validate(tomllib.loads(SHOP if business.is_shop else SERVICE))
        project, last = Project(Path(scratch), config), None
        for month, cutoff in islice(enumerate(business.months), FIRST_JUDGED, None):
            tables, day = business.export(cutoff), cutoff.date()
            for name, rows in tables.items():
                write(project.folder, name, rows)
            for fault, (name, spoil) in FAULTS.items() if month in BROKEN_AT else ():
                if name in config.sources:
                    write(project.folder, name, spoil(tables[name], cutoff))
                    try:
                        is_stopped = name in gate.judge(load_history(project, day), day, last).changes
                    except ChurnError:
                        is_stopped = True
                    stopped[fault] += is_stopped
                    tried[fault] += 1
                    write(project.folder, name, tables[name])
            history = load_history(project, day)
            verdict = gate.judge(history, day, last)
            if last:
                yield [f"{day}: {line}" for lines in verdict.changes.values() for line in lines]
            gate.record(project, verdict, str(day), "(select '' as customer_id, '' as exclusion_reason)")
            last = gate.LastRun(str(day), day, list)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--customers", type=int, default=500)
    parser.add_argument("--months", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first business")
    parser.add_argument("--healthy-only", action="store_true")
    args = parser.parse_args()
    if args.healthy_only:
        FAULTS.clear()
    stopped, tried, alarms = Counter(), Counter(), 0
    businesses = (simulate(args.customers, seed) for seed in count(args.seed))
    for problems in islice((each for one in businesses for each in judged_months(one, stopped, tried)), args.months):
        alarms += bool(problems)
        print(*problems, sep="\n", end="\n" * bool(problems), flush=True)
    print(f"False alarms: {alarms} in {args.months} healthy months, at {args.customers:,} customers.")
    for fault in tried:
        print(f"{fault:32} stopped {stopped[fault]} of {tried[fault]}")
