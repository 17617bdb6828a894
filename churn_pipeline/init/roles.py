"""What kind of source a table is, and which columns name its customers and times."""

import re

import pandas as pd

from churn_pipeline.init.profile import Profile, best_named, matching, words
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import is_identifier, snake_case
from churn_pipeline.sources.source import Source

PARTY = "(customer|cust|client|kunden?|user|account|member|subscriber|company|org|organi[sz]ation|tenant|donor)"
NUMBERED = "_?(id|uuid|no|nr|num|number|nummer|key|code|ref)"
CUSTOMER = (
    *(f"^{party}{NUMBERED}$" for party in ("(customer|cust|client|kunden?)", PARTY)),
    f"^{PARTY}$",
    f"_{PARTY}{NUMBERED}$",
    "(^|_)e_?mail(_address)?$",
    f"^(policy|contract|subscription|membership){NUMBERED}$",
    f"^{PARTY}_name$",
)
START = (
    "^(subscription_|contract_)?(start|begin)",
    words("start(ed)?", "issued?", "activat(ed|ion)", "subscribed", "inception", "effective", "from"),
    "sign_?up|signed_up|join|created|opened|regist|since",
)
END = (
    words("ended"),
    "terminat|churn|lapse|deactivat|unsubscrib",
    words("ends?", "ende", "enddate", "until", "to", "left", "stop(ped)?"),
    "cancel",
    "expir",
)
NOT_THE_SERVICE = "trial|current_period|promo|discount|card|birth"
TIME = (
    "^(time|date|timestamp|ts|datetime|day)$",
    "^(order|invoice|event|purchase|transaction)_?(date|time|timestamp)",
    "occurred|created|opened|ordered|placed|start",
    "^(?!.*(updated|modified|loaded|synced|closed|resolved|cancel|refund|ship|deliver|due|birth))",
)
VALID_FROM = "valid_from|changed|effective|as_of|snapshot"
EVENT_TABLES = "order|purchase|transaction|sale|payment|session|ticket|booking|event|usage|visit|login"
CONTACT_TABLES = "^(contacts?|contacted|outreach|(retention|campaign)_\\w+|calls_made|calls?(_log)?)$"
SHORTEST_SUBSCRIPTION = pd.Timedelta(days=3)
# The share of a column's values that must be known customers for it to be the link to them.
LINKED_SHARE = 0.3


def is_shopify(profile: Profile) -> bool:
    return {"email", "created_at", "lineitem_quantity"} <= set(map(snake_case, profile.names))


def customer_candidates(profile: Profile) -> list[str]:
    """The likeliest first."""
    names = [name for name in profile.names if name not in profile.times and profile.sample[name].count()]
    patterns = ["^email$"] if is_shopify(profile) else list(CUSTOMER)
    patterns.insert(2 if re.fullmatch(f"{PARTY}s?", profile.table.name) else len(patterns), "^id$")
    return list(dict.fromkeys(name for pattern in patterns for name in matching(names, pattern)))


def id_like(profile: Profile) -> list[str]:
    """Columns that could hold ids, whatever they are called."""
    enough = min(50, len(profile.sample) / 4)
    return [
        name
        for name in profile.names
        if name not in profile.times
        and (is_identifier(name) or not profile.is_number(name) or name == profile.names[0])
        and profile.sample[name].nunique() >= max(enough, 3)
    ]


def link_to(profile: Profile, base: Source) -> tuple[str, float] | None:
    """The column that holds the base's customers, and the share of its values that do."""
    plain = profile.load_plain()
    columns = {column.name: column for column in plain.columns}
    unnamed = [name for name in id_like(profile) if not profile.is_number(name) and not is_counter(profile, name)]
    for name in dict.fromkeys([*customer_candidates(profile), *unnamed]):
        value = identifier(columns[name].key) + ("::hugeint" if profile.is_number(name) else "")
        some = f"select lower({value}::varchar) as id from ({plain.sql}) where {value} is not null limit 20000"
        known = f"select lower(_customer) from ({base.sql})"
        share = profile.query(f"select avg((id in ({known}))::int) from ({some})").iloc[0, 0]
        if share >= LINKED_SHARE:
            return name, float(share)
    return None


def is_counter(profile: Profile, name: str) -> bool:
    """Small whole numbers match the customers' by chance."""
    return bool(profile.sample[name].dropna().astype(str).str.fullmatch(r"\d{1,5}").all())


def service_period(profile: Profile) -> tuple[str, str] | None:
    """The start and end columns, if the rows are subscriptions."""
    if is_shopify(profile) or re.search(EVENT_TABLES, profile.table.name):
        return None
    times = [name for name in profile.times if not matching([name], NOT_THE_SERVICE)]
    start = best_named(times, START)
    end = best_named([name for name in times if name != start], END)
    if not start or not end:
        return None
    if profile.is_time(start) and profile.is_time(end):
        lengths = profile.sample[end] - profile.sample[start]
        if lengths[lengths >= pd.Timedelta(0)].median() < SHORTEST_SUBSCRIPTION:
            return None
    return start, end


def event_time(profile: Profile) -> str | None:
    filled = [name for name in profile.times if profile.sample[name].notna().mean() > 0.9]
    return best_named(filled, ["^created_at$"] if is_shopify(profile) else TIME) or next(iter(filled), None)


def dated_kind(profile: Profile, customer: str) -> str:
    """The kind of a table that is not the subscriptions. "history" is attributes with `valid_from`."""
    time, name = event_time(profile), profile.table.name
    if not time:
        return "attributes"
    is_metered = matching(profile.names, "duration|minutes|seconds|created|sign_?up")
    if matching([time], "contacted|outreach") or (re.search(CONTACT_TABLES, name) and not is_metered):
        return "contacts"
    if profile.repeats(customer) > 1 and matching(profile.times, VALID_FROM):
        return "history"
    is_log = profile.repeats(customer) > 1.02 or re.search(EVENT_TABLES, name) or is_shopify(profile)
    return "events" if is_log else "attributes"


def set_location(profile: Profile, kind: str, customer: str | None, why: str = "") -> None:
    section = profile.section
    section.set("kind", kind, "It is a Shopify export of orders, with a row per item." * is_shopify(profile))
    for key, value in profile.table.written.items():
        section.set(key, value, profile.table.advice if key == "url" else "")
    for key, answer in profile.assumed.items():
        section.offer(key, answer, "See the question above.")
    if customer is None:
        return
    section.set("customer", customer, why)
    if profile.sample[customer].dropna().astype(str).str.contains("@").mean() > 0.9:
        section.set("lowercase_ids", True, "The ids are email addresses, whose letter case varies.")
