"""Proposals for a table of events, and for churn as inactivity."""

import math

import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.init.draft import Section
from churn_pipeline.init.naming import best_named, matching, words
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.roles import is_shopify
from churn_pipeline.init.static import PERSONAL, set_ignored
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.source import Source

OVERWRITTEN = (
    "status|refund|cancel|return|resolution|chargeback|disput|updated|modified|satisf|churn"
    + "|"
    + words(
        *("state", "stage", "resolved", "closed", "paid", "fulfilled", "outstanding", "balance", "last", "current"),
        *("lifetime", "csat", "rating", "outcome", "active", "tags"),
    )
)
ARRIVAL = "loaded|ingested|synced|imported|inserted|recorded"
SHOPIFY_KEPT = (
    "^(total|subtotal|shipping|taxes|discount_amount|currency|source|vendor|created_at"
    "|lineitem_(quantity|price|discount)|(payment|shipping)_method|shipping_country)$"
)
QUANTITY = "^(lineitem_)?(quantity|qty|units)$"
AMOUNT = "^(amount|total|revenue|value|sales)$"
SAMPLED_CUSTOMERS = 20_000


def describe_events(profile: Profile, time: str) -> None:
    section = profile.section
    section.set("time", time)
    if profile.sample[time].isna().any():
        section.set("where", f"{identifier(time)} is not null", "Some rows have no time, so they are left out.")
    arrival = best_named([name for name in profile.others() if profile.is_time(name)], [ARRIVAL])
    # A table that is reloaded whole has a load time too, which says nothing about when rows were known.
    if arrival and profile.is_time(time):
        delay = (profile.sample[arrival] - profile.sample[time]).median()
        if pd.Timedelta(0) <= delay <= pd.Timedelta(days=14):
            section.set("known_at", arrival, "Rows count only from when they arrived.")
    if section.values["kind"] != "events":
        set_ignored(profile, {})
        return
    propose_amount(profile)
    others = profile.others()
    # An event's other times are hidden until they pass, but one that keeps moving would still tell.
    settled_times = set(profile.times) - set(matching(others, "updated|modified|last|current"))
    overwritten = [name for name in matching(others, OVERWRITTEN) if name not in settled_times]
    unhelpful = matching(others, PERSONAL) + matching(others, ARRIVAL)
    if is_shopify(profile):
        unhelpful = [name for name in others if not matching([name], SHOPIFY_KEPT)]
    groups = {
        "Columns that are overwritten after the event would show the future.": overwritten,
        "Names, addresses and bookkeeping predict nothing.": [name for name in unhelpful if name not in overwritten],
    }
    set_ignored(profile, groups)


def propose_amount(profile: Profile) -> None:
    quantity = best_named(profile.numbers(), [QUANTITY])
    price = best_named(profile.numbers(), ["^(unit_?)?price$"])
    if quantity and price and not matching(profile.names, AMOUNT):
        amount = f"{identifier(quantity)} * {identifier(price)}"
        profile.section.set("derive", {"amount": amount}, "What each row was worth.")


def define_inactivity(churn: Section, profile: Profile, source: Source | None) -> None:
    churn.set("definition", "inactivity", "Nothing marks an ending, so churn is a window with no event.")
    churn.set("source", profile.table.name)
    if source is None:
        churn.set("window", "3 months")
        churn.set("active_within", "6 months")
        return
    sql = render("init/rhythm", events=source.sql, rows=source.rows, customers=SAMPLED_CUSTOMERS)
    rhythm = profile.query(sql).iloc[0]
    months = rhythm.history_days / DAYS_PER_MONTH
    if pd.isna(rhythm.long_gap_days):
        churn.questions.append(
            f"Is {profile.section.values['customer']} the customer? None has events on two days, so all would churn."
        )
    gap_days = 90 if pd.isna(rhythm.long_gap_days) else rhythm.long_gap_days
    # Training needs several closed windows, so a short history caps both lengths.
    window = max(1, min(math.ceil(gap_days / DAYS_PER_MONTH), round(months / 6), 12))
    why = f"Customers who come back mostly do so within {gap_days:.0f} days. There are {months:.0f} months of history."
    churn.set("window", str(Span(months=window)), why)
    within = max(window, min(2 * window, round(months / 3)))
    churn.set("active_within", str(Span(months=within)), "Customers who were silent for longer are not scored.")
    signed = best_named(profile.numbers(), [QUANTITY, AMOUNT])
    if signed and 0 < (profile.sample[signed] < 0).mean() < 0.25:
        condition = f"coalesce({identifier(signed)}, 0) >= 0"
        churn.set("counts_when", condition, "Negative rows look like refunds, which are no sign of activity.")
