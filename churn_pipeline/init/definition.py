"""Which table says that a customer left, and so which kind of churn it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

import pandas as pd

from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import labels, names
from churn_pipeline.init.events import are_sales, event_time, is_usage, months_to_next
from churn_pipeline.init.links import Link, Linker, join_lookup
from churn_pipeline.init.profile import REPEATED, Profile, per_sample
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.states import States, find_states
from churn_pipeline.init.subscriptions import MONTH, Service, find_service
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import fold, is_identifier

SAME_CUSTOMERS = 0.95  # a table with a smaller share of its ids in another has customers of its own
POINTED_TO = 0.8  # the share of the other tables' customers that a table must hold to define their churn


class Doubt(IntEnum):
    """How little a table says about endings."""

    NONE = auto()
    ENDS_BY_ABSENCE = auto()  # a month or a payment is missing
    UNDATED = auto()  # a label
    UNCONFIRMED = auto()  # a column that only a question can confirm
    ACTIVITY = auto()
    GUESS = auto()


@dataclass(frozen=True)
class Label:
    column: str | None  # None where only a question can find it


@dataclass(frozen=True)
class Activity:
    pass


@dataclass(frozen=True)
class Candidate:
    profile: Profile
    customers: list[str]  # the columns that could name the customer, the likeliest first
    shape: Service | States | Label | Activity

    @property
    def doubt(self) -> Doubt:
        match self.shape:
            case Service(is_sure=True):
                return Doubt.NONE
            case States(is_sure=True, endings=endings):
                return Doubt.NONE if endings else Doubt.ENDS_BY_ABSENCE
            case Label(column=str()):
                return Doubt.UNDATED
            case States() | Service(lasts_long=True):
                return Doubt.UNCONFIRMED
            case Activity():
                return Doubt.ACTIVITY
        return Doubt.GUESS


def join_lookups(profiles: list[Profile], linker: Linker) -> list[Profile]:
    """Joins tables of plans, and of cancellations, to those that point to them. Returns the other tables."""
    left = list(profiles)
    for other in profiles:
        links = [link for table in left if table is not other and (link := linker.lookup(table, other))]
        for link in links:
            join_lookup(link, f"{other.name} describes each {link.column}.")
        if links:
            left.remove(other)
    for other in list(left):
        found = (_link_to_ends(table, other, linker) for table in left if table is not other)
        if (link := next(filter(None, found), None)) and (_is_named_for_ends(other) or _nothing_ends(left)):
            join_lookup(link, f"{other.name} is taken to say when customers left.")
            left.remove(other)
    return left


def _is_named_for_ends(profile: Profile) -> bool:
    return vocabulary.suggests(profile.name, "ending_table")


def _nothing_ends(profiles: list[Profile]) -> bool:
    """Nor are there sales, whose absence would be churn."""
    found = [candidate for profile in profiles for candidate in _candidates(profile)]
    return not any(
        each.doubt < Doubt.ACTIVITY or (each.doubt == Doubt.ACTIVITY and are_sales(each.profile)) for each in found
    )


def _link_to_ends(table: Profile, other: Profile, linker: Linker) -> Link | None:
    """From a table with starts and no ends, to one with a date for some of its rows."""
    is_log = any(each.is_named("event_table") and not _is_named_for_ends(each) for each in (table, other))
    if is_log or not (table.times and other.times) or table.best("end", table.times):
        return None
    keys = [name for name in table.id_like() if table.repeats(name) <= REPEATED]
    for link in linker.links(other, table, keys) if other.plain.rows < table.plain.rows else []:
        if link.share > 0.9 and other.sample[link.column].is_unique:
            return link.reversed()
    return None


def choose_definition(profiles: list[Profile], linker: Linker, remarks: list[str]) -> Candidate:
    def reach(candidate: Candidate) -> float | None:
        return linker.reach(candidate.profile, candidate.customers[0], profiles) if candidate.customers else None

    def precedence(candidate: Candidate) -> tuple[object, ...]:
        """The least comes first."""
        profile = candidate.profile
        is_named, is_of_sales = profile.is_named("subscription_table"), profile.is_named("sales_table")
        if isinstance(candidate.shape, Activity):
            # Purchases come before use, and use before the likes of tickets.
            kind = 0 if are_sales(profile) else 1 if is_usage(profile) else 2 + profile.is_named("event_table")
            return False, candidate.doubt, not is_named, not profile.named_customers(), kind, not is_of_sales
        # Promotions have a start and an end too, but the other tables' customers are not theirs.
        share, is_outlived = None if is_named else reach(candidate), _is_outlived(candidate, profiles, linker)
        is_aside = not is_named and (is_outlived or (share is not None and share < POINTED_TO))
        return is_aside, candidate.doubt, is_outlived, not is_named, not is_of_sales

    candidates = [candidate for profile in profiles for candidate in _candidates(profile)]
    if not candidates:
        raise ChurnError("No table says that a customer left.", *map(_what_is_missing, profiles), *remarks)
    first = min(map(precedence, candidates))
    tied = [candidate for candidate in candidates if precedence(candidate) == first]
    return max(tied, key=lambda each: (round(reach(each) or 0, 1), each.profile.plain.rows)) if tied[1:] else tied[0]


def _is_outlived(candidate: Candidate, profiles: list[Profile], linker: Linker) -> bool:
    """Whether customers go on buying or using long after their end, which is then that of a newsletter or an add-on."""
    table, service = candidate.profile, candidate.shape
    if not isinstance(service, Service):
        return False
    customer = candidate.customers[0]
    left_at = (
        table.dates(service.end).fillna(pd.Timestamp.max.floor("D")).groupby(table.sample[customer]).transform("max")
    )
    for log in profiles:
        is_use = are_sales(log) or is_usage(log)
        seen = linker.last_seen(log, event_time(log) or "", table, customer) if is_use and is_plain_log(log) else None
        if seen is not None:
            gone = seen.notna() & (left_at < seen.max() - 3 * MONTH)
            if gone.sum() >= FEW and (seen[gone] > left_at[gone] + 2 * MONTH).mean() > 0.5:
                return True
    return False


def is_plain_log(profile: Profile) -> bool:
    """Whether it is a table of events and could be nothing else."""
    return [type(each.shape) for each in _candidates(profile)] == [Activity]


def is_rest_of(profile: Profile, chosen: Candidate, linker: Linker) -> bool:
    """Whether it may hold more of the rows that define churn, as another system's export or another sheet does."""
    defining = chosen.profile
    own, theirs = (set(map(fold, each.names)) for each in (profile, defining))
    if own == theirs:
        return True
    if isinstance(chosen.shape, Label) or not profile.times or not chosen.customers:
        return False
    if isinstance(chosen.shape, Activity):
        is_alike = are_sales(defining) and are_sales(profile) and is_plain_log(profile)
    else:
        is_named = profile.is_named("subscription_table") and not profile.is_named("party_table")
        has_ends = any(each.doubt == Doubt.NONE for each in _candidates(profile))
        is_alike = has_ends or (is_named and len(profile.times) > 1) or (own < theirs and len(own) > len(theirs) / 2)
    keys = [*chosen.customers, *defining.id_like()]
    return is_alike and linker.share(profile, defining, keys) < SAME_CUSTOMERS


def ask_about_inactivity(churn: Section, events: Profile, hints: list[str]) -> None:
    """Any table of events gives some list, so it defines churn unasked only if nothing hints at real endings."""
    if hints:
        question = (
            f"Is churn to be a time with no rows in {events.name}? {' '.join(hints)} If customers cancel, export a "
            "table with the start and any end of each customer's service, and run `churn init` again."
        )
        churn.ask_for("definition", question, {"it is": "inactivity"})


def hints_at_endings(events: Profile, profiles: list[Profile], linker: Linker) -> Iterator[str]:
    is_shop = are_sales(events)
    time = event_time(events) or ""
    moments = events.dates(time).groupby(events.sample[events.owner]).nunique()
    if events.repeats(events.owner) > 2 and (moments > 1).mean() < 0.02:
        yield f"All rows of a customer have the same {time}. If they are lists of members, each needs its own date."
    months = months_to_next(events, events.owner, time)
    if len(months) > len(events.sample) / 4 and (months > 0).mean() > 0.7:
        yield "They recur as bills do, but none says until when it pays."
    for name in events.numbers():
        by_customer = events.sample[name].groupby(events.sample[events.owner])
        if ((by_customer.sum().abs() < 0.005) & (by_customer.min() < 0)).mean() > 0.15:
            yield f"For many customers {name} adds up to zero, as changes in a fee do once they have left."
    for profile in profiles:
        endings = [each for each in _candidates(profile) if each.doubt < Doubt.ACTIVITY]
        is_named = profile.is_named("subscription_table") and not profile.is_named("event_table")
        has_fees = profile is not events and profile.best("monthly_fee", profile.numbers())
        is_of_contracts = has_fees or (is_named and not (is_shop and profile.is_named("party_table")))
        if profile.month_columns():
            yield _what_is_missing(profile)
        elif is_shop and not is_of_contracts:
            continue  # a shop has members and promotions too
        elif any(_is_outlived(each, profiles, linker) for each in endings):
            yield f"{profile.name} has ends, but customers go on long after them."
        elif endings:
            yield f"{profile.name} says who left, but lacks many of the customers."
        elif is_of_contracts:
            yield f"{profile.name} looks like subscriptions, but no column says when they end."
        elif profile.times and profile is not events and not is_plain_log(profile):
            yield f"They are no purchases, and {profile.name} may say who has left."


@per_sample
def _candidates(profile: Profile) -> list[Candidate]:
    named = profile.named_customers()
    unnamed = [name for name in profile.id_like() if not names.fits(name, "thing")]
    if not named and (agreements := profile.candidates("agreement_id", unnamed)):
        # Other ids beside a subscription's own may be of its customer.
        others = [name for name in unnamed if name not in agreements and profile.repeats(name) < 20]
        unnamed = [agreements[0], *others]
    customers = named[:1] or unnamed
    repeated = [name for name in customers if profile.repeats(name) > REPEATED]
    found = []
    if repeated and (states := find_states(profile, repeated[0])):
        found.append(Candidate(profile, repeated, states))
    # Rows that are valid one after another are no subscriptions, even while it is open what ends them.
    is_settled = any(
        each.doubt < Doubt.UNDATED or (isinstance(each.shape, States) and "end" in each.shape.keys) for each in found
    )
    if customers and not is_settled and (service := find_service(profile, customers[0])):
        found.append(Candidate(profile, customers, service))
    is_log = bool(event_time(profile)) and (bool(repeated) or profile.is_named("sales_table"))
    if not (named and repeated) and not (is_log and named):
        label = labels.find_label(profile)
        if label or (labels.possible_labels(profile) and not (is_log and are_sales(profile))):
            unique = [name for name in customers if name not in repeated and (named or names.fits(name, "any_id"))]
            found.append(Candidate(profile, unique, Label(label)))
    if is_log and customers:
        found.append(Candidate(profile, repeated or customers, Activity()))
    return found


def rival_customers(profile: Profile, named: str) -> list[str]:
    """Ids with no telling name that are far more, and cut across the named ones, as buyers do across salespeople."""
    if names.fits(named, "buyer_id"):
        return []
    unnamed = [name for name in profile.id_like() if is_identifier(name) and not names.fits(name, "thing")]
    more = [name for name in unnamed if profile.distinct(name) > 3 * profile.distinct(named)]
    return [name for name in more if (profile.sample.groupby(name)[named].nunique() > 1).mean() > 0.3]


def _what_is_missing(profile: Profile) -> str:
    """Why the table defines no churn: the nearest miss."""
    customer = next(iter(profile.named_customers() or profile.id_like()), None)
    found = f"{profile.name} has {names.listing(profile.names, 30)}."
    if faults := list(profile.unreadable.values()):
        return f"{found} {faults[0]}"
    if months := profile.month_columns():
        return (
            f"{profile.name} has a column for each month, from {months[0]} to {months[-1]}. "
            "Export a row for each customer and month instead."
        )
    if len(profile.names) == 1:
        return f"{found} Its columns could not be told apart: export it with commas, semicolons or tabs."
    if not profile.times:
        undated = [name for name in profile.names if names.fits(name, "named_time") or names.fits(name, "start")]
        if undated and profile.sample[undated[0]].count():
            example = profile.text(undated[0]).dropna().iloc[0]
            return f"{found} Its {undated[0]}, such as {example!r}, is no date that can be read. Write 2024-02-14."
        return f"{found} None holds dates, and none is a label such as churned, with yes and no."
    if not customer:
        return f"{found} None holds ids of customers. Add one called customer_id."
    return f"{found} Each {customer} has one row, with neither an end date nor a label such as churned."
