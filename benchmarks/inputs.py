"""Projects to measure on: the demo's business at any size, exported as Parquet month by month."""

import shutil
from datetime import date
from pathlib import Path

import pandas as pd

from churn_pipeline.demo.business import business_until

FIRST, NEXT, KNOWN_UNTIL = date(2025, 8, 1), date(2025, 9, 1), date(2025, 12, 1)
CONFIG = """\
[churn]
definition = "subscription"
source = "subscriptions"
window = "3 months"

[sources.subscriptions]
kind = "subscriptions"
path = "data/subscriptions.parquet"
customer = "customer_id"
start = "started_at"
end = "ended_at"
static = ["plan", "price"]

[sources.logins]
kind = "events"
path = "data/logins/*.parquet"
customer = "customer_id"
time = "logged_in_at"

[sources.tickets]
kind = "events"
path = "data/tickets.parquet"
customer = "customer_id"
time = "opened_at"

[campaign]
customer_value = "6 * subscriptions_price"
offer_cost = 40
save_rate = 0.3
"""


def simulate(folder: Path, customers: int) -> None:
    business = business_until(KNOWN_UNTIL, customers, seed=11, months=21)
    (folder / "logins").mkdir(parents=True)
    for month, logins in business.logins.items():
        logins.sort_values("logged_in_at").to_parquet(
            folder / f"logins/{month}.parquet", index=False, row_group_size=122_880
        )
    pd.concat(business.tickets).to_parquet(folder / "tickets.parquet", index=False, row_group_size=122_880)
    business.subscriptions().to_parquet(folder / "subscriptions.parquet", index=False)


def export(history: Path, project: Path, cutoff: date) -> None:
    """What the company would have exported on that day."""
    data, moment = project / "data", pd.Timestamp(cutoff)
    (data / "logins").mkdir(parents=True, exist_ok=True)
    (project / "churn.toml").write_text(CONFIG)
    for file in (history / "logins").iterdir():
        if file.stem < str(cutoff) and not (data / "logins" / file.name).exists():
            shutil.copy(file, data / "logins")
    tickets, subscriptions = (pd.read_parquet(history / f"{name}.parquet") for name in ("tickets", "subscriptions"))
    tickets[tickets.opened_at < moment].to_parquet(data / "tickets.parquet", index=False, row_group_size=122_880)
    subscriptions["ended_at"] = subscriptions.ended_at.where(subscriptions.ended_at < moment)
    subscriptions[subscriptions.started_at < moment].to_parquet(data / "subscriptions.parquet", index=False)
