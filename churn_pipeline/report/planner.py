"""The planner's fields, and the customers behind it: figures with no ids, and for a large base a weighted sample.

`allocation.js` makes a list from them as a run would, and `planner.js` shows it.
"""

import base64
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from churn_pipeline.campaign import allocation, assignment
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import ONLY_OFFER
from churn_pipeline.engine import Connection, fetch, render
from churn_pipeline.report.facts import Facts, Row

EMBEDDED_ROWS = 20_000
FEW_OWNERS = 50
CURVE_POINTS = 200
COSTS = {"contact_cost": "Contact cost", "offer_cost": "Offer cost"}
NO_CAMPAIGN: Row = {"save_rate": None, "control_share": 0, "contact_cost": 0, "offer_cost": 0}
LIMITS = {"budget": "Budget", "max_contacts": "Most contacts", "max_contacts_per_owner": "Most for each owner"}


@dataclass(frozen=True)
class Field:
    """One key of `churn.toml`."""

    key: str
    label: str
    value: float | None  # None for no limit, for a save rate that is measured, and for what is yet to be given
    offer: int | None = None  # None where it holds for all offers together
    formula: str | None = None  # of a cost that is SQL; the value is then a multiple of it


@dataclass(frozen=True)
class Planner:
    groups: dict[str, list[Field]]  # by heading
    data: dict[str, Any]  # for the scripts
    profit_curve: list[Row]


def read_planner(db: Connection, facts: Facts, ledger: Ledger) -> Planner | None:
    """None where the record lacks the terms. With no campaign, the planner is where one begins."""
    campaign = facts.config.get("campaign") if facts.has_campaign else NO_CAMPAIGN
    if not campaign or (facts.has_campaign and facts.cutoff["expected_profit"] is None):
        return None
    offers, needs_value = _offers(campaign, facts), not facts.has_campaign and not facts.cutoff["revenue_amount"]
    if (customers := _customers(db, facts, offers, needs_value)) is None:
        return None
    per_owner = campaign.get("max_contacts_per_owner")
    customers["owner"] = pd.factorize(customers.owner, use_na_sentinel=False)[0] * (per_owner is not None)
    customers = _with_draws(customers, campaign, offers, _held(ledger, facts), facts)
    curve = _profit_curve(customers, offers, facts.cutoff["contact_count"]) if facts.has_campaign else []
    is_sampled = len(customers) > EMBEDDED_ROWS
    customers = _sample(customers, offers) if is_sampled else customers.assign(weight=1)
    if any(offer["error"] for offer in offers):
        noise = allocation.offer_noise(customers.customer_id, facts.cutoff["cutoff_date"], _names(offers))
        # Coarse, since in full it would be a hash of the id.
        customers[[f"noise_{place}" for place in range(len(offers))]] = (noise * 256).round() / 256

    groups = {
        "Limits": [Field(key, LIMITS[key], campaign.get(key)) for key in list(LIMITS)[: 2 + (per_owner is not None)]]
    }
    if needs_value:
        groups["Customers"] = [Field("customer_value", "Value of keeping one", None)]
    for place, offer in enumerate(offers):
        heading = f"The offer “{offer['name']}”" if offer["name"] else "The offer"
        groups[heading] = list(_fields(offer, place, campaign["save_rate"] == "measured"))
    data = {
        "size": len(customers),
        "isSampled": is_sampled,
        "columns": {name: _packed(values) for name, values in customers.drop(columns="customer_id").items()},
        "offers": [{key: offer[key] for key in ("name", "ifStays", "assumed", "rate", "error")} for offer in offers],
        "fields": [asdict(field) for fields in groups.values() for field in fields],
        "controlShare": campaign["control_share"],
        "isMeasured": campaign["save_rate"] == "measured",
        "hasCampaign": facts.has_campaign,
        "listed": {
            "contacts": facts.cutoff["contact_count"],
            "controls": facts.cutoff["control_count"],
            "cost": facts.cutoff["expected_cost"],
            "profit": facts.cutoff["expected_profit"],
            "byOffer": [offer["contact_count"] for offer in offers],
        },
        "constants": {
            "testShare": allocation.TEST_SHARE,
            "smallestTest": allocation.SMALLEST_TEST,
            "jitter": assignment.JITTER,
            "temperature": allocation.TEMPERATURE,
            "slack": assignment.SLACK,
            "exactContacts": assignment.EXACT_CONTACTS,
        },
    }
    return Planner(groups, data, curve)


def _offers(campaign: Row, facts: Facts) -> list[Row]:
    """Each offer's terms. With no named offers, the one offer has the costs of [campaign]."""
    stored, offers = {row["offer"]: row for row in facts.offers}, []
    for name, own in (campaign.get("offers") or {None: {}}).items():
        row = stored.get(name, facts.cutoff)
        is_drawn = len(stored) > 1 and campaign["control_share"]
        terms = {
            "name": name,
            "ifStays": row["offer_paid"] == "if_stays",
            "assumed": row["save_rate"] if row["assumed_save_rate"] is None else row["assumed_save_rate"],
            "rate": row["save_rate"],
            "contact_count": row["contact_count"],
            "error": (row.get("save_rate_error") or 0) if is_drawn else 0,
        }
        offers.append({key: campaign[key] for key in COSTS} | own | terms)
    return offers


def _names(offers: list[Row]) -> list[str]:
    return [offer["name"] or ONLY_OFFER for offer in offers]


def _fields(offer: Row, place: int, is_measured: bool) -> Iterator[Field]:
    for key, label in COSTS.items():
        label += ", if they stay" if key == "offer_cost" and offer["ifStays"] else ""
        is_sql = isinstance(offer[key], str)
        yield Field(key, label, 1, place, offer[key]) if is_sql else Field(key, label, offer[key], place)
    yield Field("save_rate", "Save rate", None if is_measured else offer["assumed"], place)
    yield from (Field(key, label, offer[key], place) for key, label in LIMITS.items() if key in offer)


def _customers(db: Connection, facts: Facts, offers: list[Row], needs_value: bool) -> pd.DataFrame | None:
    """With a reduction and two costs for each offer. The reduction is NaN where they cannot have it."""
    cutoff = facts.cutoff["cutoff_date"]
    customers = fetch(db, render("report/candidates", needs_value=needs_value), [cutoff])
    ranks, reduction = customers.pop("risk_rank").to_numpy(), customers.pop("churn_reduction")
    if customers.empty:
        return None
    if len(offers) == 1 and not any(isinstance(offers[0][key], str) for key in COSTS):
        reduction = reduction.fillna(customers.risk * (offers[0]["rate"] or 1))
        return customers.assign(reduction_0=reduction, **{f"{key}_0": offers[0][key] for key in COSTS})
    pairs = fetch(db, render("report/alternatives"), [cutoff, [offer["name"] for offer in offers]]).dropna()
    if pairs.empty:
        return None
    for key in ("reduction", *COSTS):
        by_rank = np.full((len(offers), max(ranks[-1], pairs.risk_rank.max()) + 1), np.nan)
        by_rank[pairs.offer, pairs.risk_rank] = pairs[key]
        for place, values in enumerate(by_rank[:, ranks]):
            # A missing cost is filled so that a constant stays one.
            filler = np.nanmax(values, initial=0) if key in COSTS else np.nan
            customers[f"{key}_{place}"] = np.where(np.isnan(values), filler, values)
    return customers


def _held(ledger: Ledger, facts: Facts) -> pd.DataFrame:
    """The sides and offers that other lists had fixed when this one was made."""
    own = next((each for each in ledger.lists if each.run_id == facts.cutoff["run_id"]), None)
    if not own:  # backfilled
        return ledger.assignments[:0].set_index("customer_id")
    return replace(ledger, assignments=ledger.assignments[ledger.assignments.run_id != own.run_id]).holds(own.window)


def _with_draws(
    customers: pd.DataFrame, campaign: Row, offers: list[Row], held: pd.DataFrame, facts: Facts
) -> pd.DataFrame:
    """`side` has one bit for being a control on the list, and one for being a control in a test."""
    sides, cutoff = np.zeros(len(customers), int), facts.cutoff["cutoff_date"]
    if share := campaign["control_share"]:
        draws = allocation.control_draws(customers.customer_id, cutoff)
        sides = (draws < share) + 2 * (draws < allocation.TEST_CONTROL_SHARE) * (campaign["save_rate"] == "measured")
    if len(held):
        kept = held.reindex(customers.customer_id).set_axis(customers.index)
        sides = np.where(kept.action.isna(), sides, 3 * (kept.action == "control"))
        for place, name in enumerate(names := _names(offers)):
            customers.loc[kept.offer.isin(names) & (kept.offer != name), f"reduction_{place}"] = np.nan
    return customers.assign(side=sides)


def _sample(customers: pd.DataFrame, offers: list[Row]) -> pd.DataFrame:
    """A stratified sample. Whoever is near the top under any terms stands for themselves alone. Further down, one
    stands for a growing run of neighbours, so that a list of any length is known about equally well."""
    count, owners = len(customers), customers.owner.to_numpy()
    depth, ranked_by = np.full(count, count), np.zeros(count, int)
    for number, merit in enumerate(_merits(customers, offers)):
        places = np.empty(count, int)
        places[np.argsort(np.where(np.isnan(merit), np.inf, -merit))] = np.arange(1, count + 1)
        ranked_by[places < depth], depth = number, np.minimum(depth, places)
    least, owner_count = np.zeros(count), owners.max() + 1
    if owner_count > 1:  # each owner's best customers are near the top too
        among_own = pd.Series(depth).groupby(owners).rank(method="first").to_numpy()
        depth, least = np.minimum(depth, among_own * owner_count), 6 / among_own
    whole = float(EMBEDDED_ROWS)
    while np.minimum(1, whole / depth).sum() > EMBEDDED_ROWS:
        whole *= 0.85
    strata = (owners * 64 + ranked_by * (owner_count <= FEW_OWNERS)) * 2 + customers.side.to_numpy() % 2
    order = np.argsort(strata * (depth.max() + 1.0) + depth, kind="stable")
    runs = np.floor(np.minimum(1, np.maximum(whole / depth, least))[order].cumsum())
    starts = np.flatnonzero(np.append(True, (np.diff(runs) > 0) | (np.diff(strata[order]) != 0)))
    sizes = np.diff(starts, append=count)
    middles = starts + (sizes - np.arange(len(sizes)) % 2) // 2
    return customers.iloc[order[middles]].assign(weight=sizes).sort_index()


def _merits(customers: pd.DataFrame, offers: list[Row]) -> Iterator[np.ndarray]:
    """The orders that a list can take: by gain where money is no limit, and by gain for the cost where it is."""
    yield (customers.risk * customers.value).to_numpy()
    for gain, cost in _gains_and_costs(customers, offers):
        yield gain - cost
        if np.nanmax(cost, initial=0) > np.nanmin(cost, initial=np.inf):
            yield gain / cost.clip(1e-9)


def _gains_and_costs(customers: pd.DataFrame, offers: list[Row]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    risk, value = customers.risk.to_numpy(), customers.value.to_numpy()
    for place, offer in enumerate(offers):
        reduction, contact, gift = (customers[f"{key}_{place}"].to_numpy() for key in ("reduction", *COSTS))
        yield reduction * value, allocation.expected_cost(risk, reduction, contact, gift, offer["ifStays"])


def _profit_curve(customers: pd.DataFrame, offers: list[Row], listed: int) -> list[Row]:
    """Forecast profit against list size if there were no limits, at some sizes that include the best."""
    best = np.fmax.reduce([gain - cost for gain, cost in _gains_and_costs(customers, offers)])
    profits = -np.sort(-best[(customers.side.to_numpy() % 2 == 0) & ~np.isnan(best)])
    paying, totals = int((profits > 0).sum()), profits.cumsum()
    # Far enough to show the fall, but not so far that the losses flatten the peak.
    longest = min(len(profits), max(2 * paying, len(profits) // 10, 20))
    sizes = sorted({*range(1, longest, longest // CURVE_POINTS + 1), listed, paying, longest})
    return [{"list_size": size, "profit": float(totals[size - 1])} for size in sizes if 0 < size <= longest]


def _packed(values: pd.Series) -> float | str:
    """One number where all are equal, and else 32-bit floats in base 64."""
    numbers = values.to_numpy(float)
    if (numbers == numbers[0]).all():
        return float(numbers[0])
    return base64.b64encode(numbers.astype("<f4").tobytes()).decode()
