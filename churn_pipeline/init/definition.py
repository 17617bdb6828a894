"""Which table says that a customer left, and so which kind of churn it is."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto

import pandas as pd

from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.column import MONTH, Column
from churn_pipeline.init.customer import over_time, possible_customers
from churn_pipeline.init.labels import Label, find_label
from churn_pipeline.init.links import COVERED, Catalog, Link
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.states import States, find_states
from churn_pipeline.init.subscriptions import Service, find_service
from churn_pipeline.sources import vocabulary

POINTED_TO = 0.8  # the share of the other tables' customers that a table must hold to define their churn
MONTH_HEADER = re.compile(r"[^\W\d]{3,9}[ .'_-]*(20)?\d\d|(\D*_)?20\d\d[-/_.]?[01]\d|[01]?\d/20\d\d")


class Doubt(IntEnum):
    """How little a table says about endings."""

    NONE = auto()
    ENDS_BY_ABSENCE = auto()  # a month or a payment is missing
    UNDATED = auto()  # a label
    UNCONFIRMED = auto()  # a column that only a question can confirm
    ACTIVITY = auto()
    GUESS = auto()


@dataclass(frozen=True)
class Activity:
    is_all: bool  # the table could be nothing but events


@dataclass(frozen=True)
class Candidate:
    """One way to read a table as the definition of churn."""

    profile: Profile
    customers: list[Column]  # those that could name the customer, the likeliest first
    shape: Service | States | Label | Activity

    @property
    def doubt(self) -> Doubt:
        match self.shape:
            case Service(is_sure=True):
                return Doubt.NONE
            case States(is_sure=True, endings=endings):
                return Doubt.NONE if endings else Doubt.ENDS_BY_ABSENCE
            case Label(is_sure=True):
                return Doubt.UNDATED
            case States() | Service(lasts_long=True):
                return Doubt.UNCONFIRMED
            case Activity():
                return Doubt.ACTIVITY
        return Doubt.GUESS

    @property
    def definition(self) -> str:
        return {Label: "labelled", Activity: "inactivity"}.get(type(self.shape), "subscription")

    @property
    def command(self) -> str:
        return f"`churn init` with `--source {self.profile.name} --definition {self.definition}`"

    @property
    def is_plain_log(self) -> bool:
        return self.shape == Activity(is_all=True)


def find_candidates(profile: Profile) -> list[Candidate]:
    named, customers = profile.customers, possible_customers(profile)
    repeated = over_time(profile, customers)
    is_log = profile.event_time and (repeated or profile.is_named("sales_table"))
    found = []
    if states := find_states(profile, repeated[0]) if repeated else None:
        found.append(Candidate(profile, repeated, states))
    # Rows that are valid one after another are no subscriptions, even while it is open what ends them.
    are_states = states and (states.is_sure or "end" in states.keys)
    if customers and not are_states and (service := find_service(profile, customers[0])):
        found.append(Candidate(profile, customers, service))
    label = None if named and (repeated or is_log) else find_label(profile)
    if label and (label.is_sure or not (is_log and profile.is_of_sales)):
        unique = [each for each in customers if not each.repeats and (named or each.fits("any_id"))]
        found.append(Candidate(profile, unique, label))
    if is_log and customers:
        found.append(Candidate(profile, repeated or customers, Activity(is_all=not found)))
    return found


def join_endings(catalog: Catalog) -> None:
    """Joins a table of cancellations to the one that has the starts."""
    for other in list(catalog.tables):
        link = next(filter(None, (_link_to_ends(table, other, catalog) for table in catalog.besides(other))), None)
        if link and (_is_named_for_ends(other) or _nothing_ends(catalog.tables)):
            catalog.join(link, f"{other.name} is taken to say when customers left.")


def _is_named_for_ends(profile: Profile) -> bool:
    return vocabulary.suggests(profile.name, "ending_table")


def _nothing_ends(profiles: list[Profile]) -> bool:
    """Nor are there sales, whose absence would be churn."""
    found = [each for profile in profiles for each in find_candidates(profile)]
    return not any(
        each.doubt < Doubt.ACTIVITY or (each.doubt == Doubt.ACTIVITY and each.profile.is_of_sales) for each in found
    )


def _link_to_ends(table: Profile, other: Profile, catalog: Catalog) -> Link | None:
    """From a table with starts and no ends, to one with a date for some of its rows."""
    is_log = any(each.is_named("event_table") and not _is_named_for_ends(each) for each in (table, other))
    if (
        is_log
        or not (table.times and other.times)
        or table.best("end", table.times)
        or other.plain.rows >= table.plain.rows
    ):
        return None
    links = catalog.links(other, table, [key for key in table.ids if not key.repeats])
    return next((link.reversed() for link in links if link.share > COVERED and link.column.values.is_unique), None)


@dataclass(frozen=True)
class Wish:
    """What the user says of `[churn]` beforehand."""

    source: str | None = None
    definition: str | None = None

    def narrow(self, candidates: list[Candidate]) -> list[Candidate]:
        wished = [each for each in candidates if self.source in (None, each.profile.name)]
        wished = [each for each in wished if self.definition in (None, each.definition)]
        if candidates and not wished:
            possible = dict.fromkeys(f"Run {each.command}." for each in candidates)
            raise ChurnError("No table can define churn in that way. These are the ways that were found.", *possible)
        return wished


def choose_definition(candidates: list[Candidate], wish: Wish, catalog: Catalog, remarks: list[str]) -> Candidate:
    def coverage(candidate: Candidate) -> float | None:
        return catalog.customers_held(candidate.profile, candidate.customers[0]) if candidate.customers else None

    def precedence(candidate: Candidate) -> tuple[object, ...]:
        """The least comes first."""
        profile = candidate.profile
        is_named, is_of_sales = profile.is_named("subscription_table"), profile.is_named("sales_table")
        if isinstance(candidate.shape, Activity):
            # Purchases come before use, and use before the likes of tickets.
            kind = 0 if profile.is_of_sales else 1 if profile.is_of_usage else 2 + profile.is_named("event_table")
            return False, candidate.doubt, not is_named, not profile.customers, kind, not is_of_sales
        # Promotions have a start and an end too, but the other tables' customers are not theirs.
        share, outlived = None if is_named else coverage(candidate), is_outlived(candidate, candidates, catalog)
        is_aside = not is_named and (outlived or (share is not None and share < POINTED_TO))
        return is_aside, candidate.doubt, outlived, not is_named, not is_of_sales

    if not (wished := wish.narrow(candidates)):
        raise ChurnError("No table says that a customer left.", *map(_what_is_missing, catalog.tables), *remarks)
    ranks = list(map(precedence, wished))
    tied = [candidate for candidate, rank in zip(wished, ranks, strict=True) if rank == min(ranks)]
    return max(tied, key=lambda each: (round(coverage(each) or 0, 1), each.profile.plain.rows)) if tied[1:] else tied[0]


def is_outlived(candidate: Candidate, candidates: list[Candidate], catalog: Catalog) -> bool:
    """Whether customers go on buying or using long after their end, which is then that of a newsletter or an add-on."""
    if not isinstance(candidate.shape, Service):
        return False
    customer = candidate.customers[0]
    left_at = candidate.shape.end.dates.fillna(pd.Timestamp.max.floor("D")).groupby(customer.values).transform("max")
    for log in (each.profile for each in candidates if each.is_plain_log):
        seen = catalog.last_seen(log, candidate.profile, customer) if log.is_of_sales or log.is_of_usage else None
        if seen is not None:
            gone = seen.notna() & (left_at < seen.max() - 3 * MONTH)
            if gone.sum() >= FEW and (seen[gone] > left_at[gone] + 2 * MONTH).mean() > 0.5:
                return True
    return False


def wide_months(profile: Profile) -> str | None:
    """What to say about a sheet that has a column for each month."""
    months = [name for name in profile.columns if MONTH_HEADER.fullmatch(name)]
    words = {re.sub(r"[\d\W_]", "", name) for name in months}
    if len(months) < 6 or not (len(words) >= 6 or all("20" in name for name in months)):
        return None
    return (
        f"{profile.name} has a column for each month, from {months[0]} to {months[-1]}. "
        "Export a row for each customer and month instead."
    )


def _what_is_missing(profile: Profile) -> str:
    """Why the table defines no churn: the nearest miss."""
    found = f"{profile.name} has {names.listing(profile.columns, 30)}."
    if faults := list(profile.unreadable.values()):
        return f"{found} {faults[0]}"
    if advice := wide_months(profile):
        return advice
    if len(profile.columns) == 1:
        return f"{found} Its columns could not be told apart: export it with commas, semicolons or tabs."
    if not profile.times:
        if undated := [each for each in profile.unused if each.fits("named_time", "start") and each.filled]:
            example = undated[0].distinct.iloc[0]
            return f"{found} Its {undated[0]}, such as {example!r}, is no date that can be read. Write 2024-02-14."
        return f"{found} None holds dates, and none is a label such as churned, with yes and no."
    if not (customers := profile.customers or profile.ids):
        return f"{found} None holds ids of customers. Add one called customer_id."
    return f"{found} Each {customers[0]} has one row, with neither an end date nor a label such as churned."
