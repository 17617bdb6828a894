"""Which table says that a customer left, and so which kind of churn it is."""

from dataclasses import dataclass

from churn_pipeline.errors import ChurnError
from churn_pipeline.init import labels, names
from churn_pipeline.init.events import event_time
from churn_pipeline.init.links import Linker, join_lookup
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.init.states import States, find_states
from churn_pipeline.init.subscriptions import Service, find_service
from churn_pipeline.sources import vocabulary

POINTED_TO = 0.8  # the share of the other tables' customers that a table must hold to define their churn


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
    def doubt(self) -> int:
        """0 for a table that records endings itself. The higher, the less it says about them."""
        match self.shape:
            case Service(is_sure=True):
                return 0
            case States(is_sure=True, endings=endings):
                return 0 if endings else 1
            case Label(column=str()):
                return 2
            case States() | Service(lasts_long=True):
                return 3
            case Activity():
                return 4
        return 5


def join_lookups(profiles: list[Profile], linker: Linker) -> list[Profile]:
    """Joins tables of plans, and of cancellations, to those that point to them. Returns the other tables."""
    joined = set()
    for other in profiles:
        for table in profiles:
            if table is other or table in joined:
                continue
            if link := linker.lookup(table, other):
                join_lookup(link, f"{other.name} describes each {link.column}.")
                joined.add(other)
            elif _holds_the_ends(other, table):
                keys = [name for name in other.id_like() + other.named_customers() if other.sample[name].is_unique]
                links = [
                    link
                    for link in linker.links(other, table, table.id_like())
                    if link.column in keys and link.share > 0.9
                ]
                for found in links[:1]:
                    if table.repeats(found.key) <= REPEATED:
                        join_lookup(found.reversed(), f"{other.name} says when customers left.")
                        joined.add(other)
    return [profile for profile in profiles if profile not in joined]


def _holds_the_ends(other: Profile, table: Profile) -> bool:
    has_only_starts = table.best("start", table.times) and not table.best("end", table.times)
    return bool(
        vocabulary.suggests(other.name, "ending_table")
        and other.times
        and has_only_starts
        and not names.fits(table.name, "event_table")
    )


def choose_definition(profiles: list[Profile], linker: Linker, remarks: list[str]) -> Candidate:
    candidates = [candidate for profile in profiles for candidate in _candidates(profile)]

    def merit(candidate: Candidate) -> tuple[object, ...]:
        profile, is_activity = candidate.profile, isinstance(candidate.shape, Activity)
        is_named = names.fits(profile.name, "subscription_table")
        reach = (
            linker.reach(profile, candidate.customers[0], profiles) if candidate.customers and candidates[1:] else None
        )
        # Promotions have a start and an end too, but the other tables' customers are not theirs.
        is_aside = not is_activity and not is_named and reach is not None and reach < POINTED_TO
        # Purchases come before use, and use before the likes of tickets.
        kind = (
            0
            if profile.best("amount", profile.numbers()) and profile.named_customers()
            else names.rank(profile.name, "event_table")
        )
        activity = (not profile.named_customers(), {0: 0, 1: 1, None: 2}.get(kind, 3)) if is_activity else (False, 0)
        return (
            is_aside,
            candidate.doubt,
            not is_named,
            *activity,
            names.rank(profile.name, "event_table") != 0,
            -round(reach or 0, 1),
            -profile.plain.rows,
        )

    if not candidates:
        raise ChurnError("No table says that a customer left.", *map(_what_is_missing, profiles), *remarks)
    return min(candidates, key=merit)


def _candidates(profile: Profile) -> list[Candidate]:
    named = profile.named_customers()
    unnamed = [name for name in profile.id_like() if not names.fits(name, "thing")]
    if not named and (agreements := profile.candidates("agreement_id", unnamed)):
        # Other ids beside a subscription's own may be of its customer.
        unnamed = [
            *agreements[:1],
            *(
                name
                for name in unnamed
                if name not in agreements and profile.sample[name].nunique() > len(profile.sample) / 20
            ),
        ]
    customers = named[:1] or unnamed
    repeated = [name for name in customers if profile.repeats(name) > REPEATED]
    found = []
    if repeated and (states := find_states(profile, repeated[0])):
        found.append(Candidate(profile, repeated, states))
    # Rows that are valid one after another are no subscriptions, even while it is open what ends them.
    is_settled = any(each.doubt < 2 or (isinstance(each.shape, States) and "end" in each.shape.keys) for each in found)
    if customers and not is_settled and (service := find_service(profile, customers[0])):
        found.append(Candidate(profile, customers, service))
    is_log = bool(event_time(profile)) and (bool(repeated) or names.rank(profile.name, "event_table") == 0)
    if not (named and repeated) and not (is_log and named):
        label = labels.find_label(profile)
        if label or labels.possible_labels(profile):
            unique = [
                name for name in customers if name not in repeated and (named or names.fits(name, "agreement_id"))
            ]
            found.append(Candidate(profile, unique, Label(label)))
    if is_log and customers:
        found.append(Candidate(profile, repeated or customers, Activity()))
    return found


def _what_is_missing(profile: Profile) -> str:
    """Why the table defines no churn: the nearest miss."""
    customer = next(iter(profile.named_customers() or profile.id_like()), None)
    found = f"{profile.name} has {names.listing(profile.names, 30)}."
    if faults := list(profile.unreadable.values()):
        return f"{found} {faults[0]}"
    if len(profile.names) == 1:
        return f"{found} Its columns could not be told apart: export it with commas, semicolons or tabs."
    if not profile.times:
        undated = [name for name in profile.names if names.rank(name, "time") in range(3) or names.fits(name, "start")]
        if undated and profile.sample[undated[0]].count():
            example = profile.text(undated[0]).dropna().iloc[0]
            return f"{found} Its {undated[0]}, such as {example!r}, is no date that can be read. Write 2024-02-14."
        return f"{found} None holds dates, and none is a label such as churned, with yes and no."
    if not customer:
        return f"{found} None holds ids of customers. Add one called customer_id."
    return f"{found} Each {customer} has one row, with neither an end date nor a label such as churned."
