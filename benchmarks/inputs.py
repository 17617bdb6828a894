"""Projects to measure on: the demo's business at any size, in every kind of source and every format."""

import shutil
from collections.abc import Callable
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import tomli_w

from churn_pipeline.demo.business import business_until

FIRST, NEXT, KNOWN_UNTIL = date(2025, 8, 1), date(2025, 9, 1), date(2025, 12, 1)
WIDE_COLUMNS = 800

BY_SUBSCRIPTION = {"definition": "subscription", "source": "subscriptions", "window": "3 months"}
BY_INACTIVITY = {"definition": "inactivity", "source": "logins", "window": "1 month", "active_within": "2 months"}
CAMPAIGN = {"customer_value": "6 * subscriptions_price", "offer_cost": 40, "save_rate": 0.3}


def source(kind: str, path: str, **keys: object) -> dict:
    return {"kind": kind, "path": f"data/{path}", "customer": "customer_id"} | keys


SUBSCRIPTIONS = source(
    "subscriptions", "subscriptions.parquet", start="started_at", end="ended_at", static=["plan", "price"]
)
LOGINS = source("events", "logins/*.parquet", time="logged_in_at")
TICKETS = source("events", "tickets.parquet", time="opened_at")


def configure(project: Path, **config: object) -> None:
    (project / "churn.toml").write_text(tomli_w.dumps(config))


def write_parquet(rows: pd.DataFrame, file: Path) -> None:
    rows.to_parquet(file, index=False, row_group_size=122_880)


def simulate(folder: Path, customers: int) -> None:
    business = business_until(KNOWN_UNTIL, customers, seed=11, months=21)
    (folder / "logins").mkdir(parents=True)
    for month, logins in business.logins.items():
        write_parquet(logins.sort_values("logged_in_at"), folder / f"logins/{month}.parquet")
    write_parquet(pd.concat(business.tickets), folder / "tickets.parquet")
    write_parquet(business.subscriptions(), folder / "subscriptions.parquet")


def multiply(history: Path, folder: Path, copies: int) -> None:
    """Each customer several times under new ids, which takes far less memory than simulating as many."""
    (folder / "logins").mkdir()
    for file in [*history.glob("logins/*"), history / "tickets.parquet", history / "subscriptions.parquet"]:
        rows = "select own.* replace (range || customer_id as customer_id) from read_parquet($1) as own, range($2)"
        duckdb.sql(rows, params=[str(file), copies]).write_parquet(str(folder / file.relative_to(history)))


def export(history: Path, project: Path, cutoff: date, **settings: object) -> None:
    """What the company would have exported on that day."""
    data, moment = project / "data", pd.Timestamp(cutoff)
    (data / "logins").mkdir(parents=True, exist_ok=True)
    sources = {"subscriptions": SUBSCRIPTIONS, "logins": LOGINS, "tickets": TICKETS}
    configure(project, churn=BY_SUBSCRIPTION, sources=sources, campaign=CAMPAIGN, **settings)
    for file in (history / "logins").iterdir():
        if file.stem < str(cutoff) and not (data / "logins" / file.name).exists():
            shutil.copy(file, data / "logins")
    tickets, subscriptions = (pd.read_parquet(history / f"{name}.parquet") for name in ("tickets", "subscriptions"))
    write_parquet(tickets[tickets.opened_at < moment], data / "tickets.parquet")
    subscriptions["ended_at"] = subscriptions.ended_at.where(subscriptions.ended_at < moment)
    write_parquet(subscriptions[subscriptions.started_at < moment], data / "subscriptions.parquet")


# Each kind of source takes an exported project's data and subscriptions, writes its own table and gives its config.


def beside_subscriptions(**sources: dict) -> dict:
    return {"churn": BY_SUBSCRIPTION, "sources": {"subscriptions": SUBSCRIPTIONS, **sources}}


def with_attributes(data: Path, subscriptions: pd.DataFrame) -> dict:
    random, size = np.random.default_rng(0), len(subscriptions)
    crm = subscriptions[["customer_id"]].assign(region=random.choice(list("nesw"), size), age=random.poisson(40, size))
    write_parquet(crm, data / "crm.parquet")
    return beside_subscriptions(crm=source("attributes", "crm.parquet", static=["region"]))


def with_states(data: Path, subscriptions: pd.DataFrame) -> dict:
    starts = subscriptions.assign(changed_at=subscriptions.started_at)
    ends = subscriptions.dropna().assign(changed_at=subscriptions.ended_at, plan="churn")
    write_parquet(pd.concat([starts, ends])[["customer_id", "changed_at", "plan"]], data / "states.parquet")
    states = source("states", "states.parquet", time="changed_at", ended_when="plan = 'churn'")
    return {"churn": BY_SUBSCRIPTION, "sources": {"subscriptions": states}}


def with_via(data: Path, subscriptions: pd.DataFrame) -> dict:
    """Each customer has two users."""
    ids = subscriptions[["customer_id"]]
    write_parquet(pd.concat(ids.assign(user_id=ids.customer_id + end) for end in "ab"), data / "users.parquet")
    for file in (data / "logins").iterdir():
        logins = pd.read_parquet(file)
        write_parquet(logins.assign(user_id=logins.pop("customer_id") + np.resize(["a", "b"], len(logins))), file)
    via = {key: value for key, value in LOGINS.items() if key != "customer"}
    via["via"] = {"source": "users", "on": "user_id"}
    return beside_subscriptions(users=source("attributes", "users.parquet"), logins=via)


def with_contacts(data: Path, subscriptions: pd.DataFrame) -> dict:
    """A tenth of the base was drawn into a random test each month."""
    draws = []
    for seed, day in enumerate(pd.date_range(end=FIRST, periods=12, freq="MS")[:-1]):
        is_live = (subscriptions.started_at < day) & ~(subscriptions.ended_at < day)
        drawn = subscriptions.loc[is_live, ["customer_id"]].sample(frac=0.1, random_state=seed)
        draws.append(drawn.assign(drawn_on=day, arm=np.resize(["call", "holdout"], len(drawn))))
    write_parquet(pd.concat(draws), data / "tests.parquet")
    tests = source("contacts", "tests.parquet", time="drawn_on", offer="arm", control="holdout")
    return beside_subscriptions(tests=tests) | {
        "campaign": CAMPAIGN | {"save_rate": "measured", "assumed_save_rate": 0.3}
    }


def with_labels(data: Path, subscriptions: pd.DataFrame) -> dict:
    usage = pd.read_parquet(data / "logins").groupby("customer_id").minutes.agg(logins="size", minutes="mean")
    table = subscriptions.join(usage, on="customer_id").assign(churned=subscriptions.ended_at.notna())
    write_parquet(table.drop(columns=["started_at", "ended_at"]), data / "customers.parquet")
    churn = {"definition": "labelled", "source": "customers", "label": "churned"}
    return {"churn": churn, "sources": {"customers": source("attributes", "customers.parquet")}}


KINDS: dict[str, Callable[[Path, pd.DataFrame], dict]] = {
    "subscriptions": lambda *_: beside_subscriptions(),
    "events": lambda *_: {"churn": BY_INACTIVITY, "sources": {"logins": LOGINS}},
    "attributes": with_attributes,
    "states": with_states,
    "via": with_via,
    "contacts": with_contacts,
    "labelled": with_labels,
}


def write_table(rows: pd.DataFrame, file: Path) -> None:
    match file.suffix:
        case ".parquet":
            write_parquet(rows, file)
        case ".csv":
            rows.to_csv(file, index=False)
        case ".jsonl":
            rows.to_json(file, orient="records", lines=True, date_format="iso")
        case ".xlsx":
            rows.to_excel(file, index=False, engine="xlsxwriter")


def write_series(rows: pd.DataFrame, folder: Path, suffix: str, period: str) -> None:
    """A file for each period that has none yet."""
    for start, own in rows.groupby(rows.logged_in_at.dt.floor(period)):
        if not (file := folder / f"{start:%Y-%m-%d-%H}{suffix}").exists():
            write_table(own, file)


def widened(rows: pd.DataFrame) -> pd.DataFrame:
    """One row in a hundred, with many more columns."""
    rows = rows.iloc[::100].reset_index(drop=True)
    numbers = np.random.default_rng(0).integers(0, 100, (len(rows), WIDE_COLUMNS))
    return rows.join(pd.DataFrame(numbers).add_prefix("metric_"))
