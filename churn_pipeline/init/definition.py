"""Which table says that a customer left, and so which kind of churn it is."""

import math
import re

import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.errors import ChurnError
from churn_pipeline.init import campaign, roles, subscriptions
from churn_pipeline.init.profile import Profile, best_named, listing, matching, words
from churn_pipeline.init.proposal import Proposal, Section, asking
from churn_pipeline.init.roles import is_shopify
from churn_pipeline.init.static import PERSONAL, propose_static, set_ignored
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.source import Source

ACTIVITY = ("order|purchase|transaction|sale|invoice", "usage|login|session|visit|event|activity", "^(?!.*ticket)")


def define_churn(proposal: Proposal, profiles: list[Profile]) -> tuple[Profile, Source | None]:
    """The table that defines churn, and its rows if they can be read yet."""
    by_name = {profile.table.name: profile for profile in sorted(profiles, key=lambda each: -each.rows)}
    customers = {name: next(iter(roles.customer_candidates(each)), None) for name, each in by_name.items()}
    base = None

    periods = {name: period for name, each in by_name.items() if (period := roles.service_period(each))}
    if name := best_named(periods, ["subscri|contract|polic|member", ""]):
        profile = by_name[name]
        roles.set_location(profile, "subscriptions", customers[name] or guess_customer(profile))
        subscriptions.describe_subscriptions(profile, *periods[name])
        campaign.propose_monthly_amount(profile)
        with asking(profile.section):
            subscriptions.propose_endings(profile)
            base = profile.load()
        propose_static(profile, base)
        subscriptions.define_subscription_churn(proposal.churn, profile, base)
        return profile, base

    for name, profile in by_name.items():
        label, customer = find_label(profile), customers[name]
        if label and (not customer or profile.repeats(customer) <= 1.02):
            roles.set_location(profile, "attributes", customer)
            define_labelled(proposal.churn, profile, label)
            ignore_outcomes(profile, label)
            with asking(profile.section):
                base = profile.load()
            return profile, base

    logs = [
        name
        for name, each in by_name.items()
        for customer in [customers[name] or next(iter(repeated_ids(each)), None)]
        if customer and roles.dated_kind(each, customer) == "events"
    ]
    if name := best_named(logs, [*ACTIVITY, ""]):
        profile = by_name[name]
        roles.set_location(profile, "events", customers[name] or guess_customer(profile, repeated_ids(profile)))
        describe_events(profile, roles.event_time(profile) or "")
        with asking(profile.section):
            base = profile.load()
        define_inactivity(proposal.churn, profile, base)
        return profile, base

    raise ChurnError(
        "What says that a customer left? It takes one of: subscriptions with a start and an end date; "
        "dated events, several per customer; or a column with two values, called churned or the like.",
        *(f"{name} has: {listing(each.names, 30)}." for name, each in by_name.items()),
        *proposal.remarks,
    )


def repeated_ids(profile: Profile) -> list[str]:
    return [name for name in roles.id_like(profile) if profile.repeats(name) > 1.02]


def guess_customer(profile: Profile, candidates: list[str] | None = None) -> str:
    candidates = candidates or roles.id_like(profile)
    if not candidates:
        raise ChurnError(
            f"Which column of {profile.table.name} names the customer? Add one called customer_id. "
            f"It has: {listing(profile.names, 30)}."
        )
    profile.section.questions.append(
        f"Does {candidates[0]} name the customer? No column is called that. "
        f"If not, set {profile.section.title}.customer."
    )
    return candidates[0]


OUTCOME = "churn|attrit|" + words("exited", "left", "cancell?ed", "lost", "lapsed", "terminated")
LABEL = ("^((is|has)_)?churn(ed)?(_label|_flag)?$", OUTCOME, "^(target|label|class|y)$")
KEPT = words("retained", "active", "stayed", "renewed")
YES = re.compile(r"(?i)yes|y|true\.?|t|1|ja")
GONE = re.compile(r"(?i)(churn(ed|er)?|attrited|exited|left|lost|cancell?ed|closed|inactive)( customer)?")


def label_values(profile: Profile, name: str) -> list[str]:
    """As `_label` will hold them, the rarest first."""
    values = profile.sample[name].dropna().value_counts(ascending=True).index
    if profile.is_number(name):
        return [f"{value:g}" for value in values]
    return [str(value).lower() if pd.api.types.is_bool(value) else str(value) for value in values]


def find_label(profile: Profile) -> str | None:
    two_valued = [
        name
        for name in profile.names
        if profile.sample[name].astype(str).str.lower()[profile.sample[name].notna()].nunique() == 2
    ]
    telling = [name for name in two_valued if any(map(GONE.fullmatch, label_values(profile, name)))]
    return best_named(two_valued, LABEL) or next(iter(telling), None) or best_named(two_valued, [KEPT])


def define_labelled(churn: Section, profile: Profile, label: str) -> None:
    churn.set("definition", "labelled", "The table says who churned, and not when.")
    churn.set("source", profile.table.name)
    churn.set("label", label)
    values = label_values(profile, label)
    gone = [value for value in values if GONE.fullmatch(value)]
    yes = [value for value in values if YES.fullmatch(value)]
    if gone:
        churn.set("churned", gone[0])
    elif yes and matching([label], KEPT):
        other = next(value for value in values if value not in yes)
        churn.set("churned", other, f"{label} says who stayed.")
    elif yes:
        churn.set("churned", yes[0])
    else:
        churn.set("churned", values[0], "The rarer of the two values.")
        churn.questions.append(
            f'Does "{values[0]}" in {label} mean churned? If "{values[-1]}" does, set churn.churned.'
        )


def ignore_outcomes(profile: Profile, label: str) -> None:
    related = [name for name in matching(profile.others(), OUTCOME) if name != label]
    profile.unreadable.pop(label, None)
    set_ignored(profile, {"Named after the outcome, so probably written after it.": related})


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
