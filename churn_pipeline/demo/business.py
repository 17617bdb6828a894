"""A simulated subscription business whose true chances of churn, and true effect of contact, are known."""

from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from scipy.special import expit

from churn_pipeline import layout
from churn_pipeline.dates import Span, months_before

TRUE_SAVE_RATE = 0.5  # of the leavers whom a call reaches
CALLING_DAYS = 12
PLANS = {"starter": 29.0, "team": 79.0, "business": 199.0}


class Business:
    """Runs a month at a time. `today` is always a 1st, and the data hold everything before it."""

    def __init__(self, customers: int, seed: int, opens: date, months: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.timing = np.random.default_rng([seed, 1])
        self.today, self.month = opens, 0
        self.joins_in = np.maximum(random.integers(-months // 2, months, customers), 0)
        self.plan = random.choice(len(PLANS), customers, p=[0.5, 0.35, 0.15])
        self.engagement, self.appetite = random.normal(0, 0.8, customers), random.normal(0, 0.4, customers)
        never = np.full(customers, np.datetime64("NaT"), "datetime64[s]")
        self.started, self.ended, self.last_login = never.copy(), never.copy(), never.copy()
        self.logins_last_month, self.tickets_by_month = np.zeros(customers), np.zeros((3, customers))
        self.ids = np.array([f"C{number:05}" for number in range(1, customers + 1)])
        self.crm = pd.DataFrame(
            {
                "customer_id": self.ids,
                "name": [f"Account {number}" for number in range(1, customers + 1)],
                "phone": [f"+1 202 555 01{number % 100:02}" for number in range(customers)],
                "region": random.choice(["north", "south", "east", "west"], customers),
                "do_not_contact": random.random(customers) < 0.02,
            }
        )
        self.logins: dict[date, pd.DataFrame] = {}
        self.tickets: list[pd.DataFrame] = []
        self.calls: list[pd.DataFrame] = []
        self.saved: dict[date, list[str]] = {}
        self.put_off: dict[date, int] = {}

    def true_risk(self) -> pd.Series:
        """Each active customer's chance of leaving in the coming month, if nobody calls."""
        now, day = pd.Timestamp(self.today).to_datetime64(), np.timedelta64(1, "D")
        tenure_days = (now - self.started) / day
        idle_days = (now - np.where(np.isnat(self.last_login), self.started, self.last_login)) / day
        log_odds = (
            -2.5
            + 0.8 * (tenure_days < 90)
            - 0.6 * np.log1p(self.logins_last_month)
            + 0.03 * np.minimum(idle_days, 45)
            + 0.75 * np.minimum(self.tickets_by_month.sum(axis=0), 3)
            - 0.3 * self.plan
        )
        return pd.Series(expit(log_odds), self.ids)[~np.isnat(self.started) & np.isnat(self.ended)]

    def advance(self, contacted: Collection[str] = ()) -> None:
        random, following = self.random, Span(months=1).after(self.today)
        begins, ends = (np.full(len(self.ids), np.datetime64(day, "s")) for day in (self.today, following))
        would_leave = random.random(len(self.ids)) < self.true_risk().reindex(self.ids).to_numpy()
        # Calls are spread over some days, and cannot reach those who have left by then.
        called_at = self.moments(begins, begins + np.timedelta64(CALLING_DAYS, "D"), self.timing)
        leaves_at = self.moments(begins, ends, self.timing)
        is_listed = np.isin(self.ids, list(contacted))
        is_called = is_listed & ~(would_leave & (leaves_at <= called_at))
        luck, (saves, puts_off) = random.random(len(self.ids)), self.responses(contacted)
        is_saved = would_leave & is_called & (luck < saves)
        is_put_off = ~would_leave & is_called & (leaves_at > called_at) & (luck < puts_off)
        self.put_off[self.today] = int(is_put_off.sum())
        self.saved[self.today] = self.ids[is_saved].tolist()
        self.calls.append(pd.DataFrame({"customer_id": self.ids[is_called], "called_at": called_at[is_called]}))

        joins, leaves = self.joins_in == self.month, (would_leave & ~is_saved) | is_put_off
        self.started[joins] = begins[joins] = self.moments(begins[joins], ends[joins])
        is_here = ~np.isnat(self.started) & np.isnat(self.ended)
        unlisted_at = self.moments(begins[leaves], ends[leaves])
        self.ended[leaves] = ends[leaves] = np.where(is_listed[leaves], leaves_at[leaves], unlisted_at)
        share = is_here * (ends - begins).astype(int) / (30 * 86_400)

        self.engagement = 0.85 * self.engagement + random.normal(0, 0.45, len(self.ids))
        self.logins_last_month = random.poisson(4 * share * np.exp(self.appetite + self.engagement))
        who = np.repeat(np.arange(len(self.ids)), self.logins_last_month)
        times = self.moments(begins[who], ends[who])
        np.fmax.at(self.last_login, who, times)
        minutes = random.lognormal(2.5, 0.7, len(who)).round(1)
        self.logins[self.today] = pd.DataFrame(
            {"customer_id": self.ids[who], "logged_in_at": times, "minutes": minutes}
        )

        tickets = random.poisson(0.15 * share)
        self.tickets_by_month[self.month % 3] = tickets
        who = np.repeat(np.arange(len(self.ids)), tickets)
        times, topics = (self.moments(begins[who], ends[who]), random.choice(["billing", "bug", "how-to"], len(who)))
        self.tickets.append(pd.DataFrame({"customer_id": self.ids[who], "opened_at": times, "topic": topics}))
        self.today, self.month = following, self.month + 1

    def responses(self, contacted: Collection[str]) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The chances that a call which comes in time keeps a leaver, and that it drives a stayer away."""
        return TRUE_SAVE_RATE, 0

    def configure(self, config: Any) -> None:
        config["campaign"]["max_contacts"] = max(10, len(self.ids) // 20)

    def moments(self, after: np.ndarray, before: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        shares = (random or self.random).random(len(after))
        return after + ((before - after).astype(int) * shares).astype("timedelta64[s]")

    def subscriptions(self) -> pd.DataFrame:
        columns = {
            "customer_id": self.ids,
            "started_at": self.started,
            "ended_at": self.ended,
            "plan": np.array(list(PLANS))[self.plan],
            "price": np.array(list(PLANS.values()))[self.plan],
        }
        return pd.DataFrame(columns).dropna(subset="started_at")

    def export(self, data: Path) -> None:
        has_joined = ~np.isnat(self.started)
        (data / "logins").mkdir(parents=True, exist_ok=True)
        self.subscriptions().to_csv(data / "subscriptions.csv", index=False)
        self.crm[has_joined].to_csv(data / "crm.csv", index=False)
        pd.concat(self.tickets).to_csv(data / "tickets.csv", index=False)
        for month, logins in self.logins.items():
            if not (file := data / "logins" / f"{month:%Y-%m}.csv").exists():
                logins.to_csv(file, index=False)

    def write(self, folder: Path) -> None:
        """Exports the data as they stand, with the log of calls and a config."""
        self.export(folder / "data")
        if len(calls := pd.concat(self.calls)):
            calls.to_csv(folder / "data" / "calls.csv", index=False)
        config: Any = tomlkit.parse(Path(__file__).with_name(layout.CONFIG).read_text())
        self.configure(config)
        if calls.empty:
            del config["sources"]["calls"]
        (folder / layout.CONFIG).write_text(tomlkit.dumps(config))


def business_until(today: date, customers: int, seed: int, months: int = 14, months_ahead: int = 0) -> Business:
    business = Business(customers, seed, months_before(today, months), months + months_ahead)
    for _ in range(months):
        business.advance()
    return business
