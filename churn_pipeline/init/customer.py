"""Which column of the table that defines churn names the customer."""

from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.links import COVERED, Catalog
from churn_pipeline.init.profile import Profile
from churn_pipeline.sources.names import is_identifier


def possible_customers(profile: Profile) -> list[Column]:
    if profile.customers:
        return profile.customers[:1]
    unnamed = [each for each in profile.ids if not each.fits("thing")]
    unnamed = [each for each in unnamed if not each.is_wording] or unnamed
    if agreements := profile.candidates("agreement_id", unnamed):
        # Other ids beside a subscription's own may be of its customer.
        return [agreements[0], *(each for each in unnamed if each not in agreements and each.rows_per_value < 20)]
    return unnamed


def over_time(profile: Profile, options: list[Column]) -> list[Column]:
    """Those whose rows come on several days, unlike the lines of an order, or else all that repeat."""
    time, repeated = profile.event_time, [each for each in options if each.repeats]
    return [each for each in repeated if time and time.varies_within(each.values) >= 0.02] or repeated


def choose_customer(profile: Profile, options: list[Column], are_events: bool, catalog: Catalog) -> list[Column]:
    """Returns the columns that may turn out to be it."""

    def is_pointed_to(column: Column) -> bool:
        return (catalog.coverage(profile, [column]) or 0) > COVERED

    is_of_one_order = are_events and not options[0].repeats
    if is_of_one_order:
        options = over_time(profile, profile.customers) or options
    rivals = _rivals(profile, options[0]) if profile.customers else []
    pointed_to = list(filter(is_pointed_to, options)) if options[1:] else []
    options = pointed_to[:1] or [*options, *rivals]
    first = options[0]
    if is_of_one_order and not first.repeats:
        question = f"Does {first} name the customer? Hardly any has two rows, so nearly all would churn."
    elif options[1:] and (rivals or not profile.customers):
        question = f"Which column of {profile.name} names the customer: {names.listing(options)}?"
    elif first.is_number and not (profile.customers or first.fits("any_id") or is_pointed_to(first)):
        question = f"Does {first} name the customer? It may as well be a count or an amount."
    else:
        set_customer(profile, first)
        return [first]
    profile.section.ask_for("customer", question, {f"{each} does": each for each in options})
    return options if profile.section.is_open("customer") else [profile.owner]


def _rivals(profile: Profile, named: Column) -> list[Column]:
    """Ids with no telling name that are far more, and cut across the named ones, as buyers do across salespeople."""
    if named.fits("buyer_id"):
        return []
    unnamed = [each for each in profile.ids if is_identifier(each.name) and not each.fits("thing")]
    return [
        each for each in unnamed if each.cardinality > 3 * named.cardinality and named.varies_within(each.values) > 0.3
    ]


def set_customer(profile: Profile, customer: Column) -> None:
    profile.section.set("customer", customer)
    if customer.distinct.head(1000).str.contains("@").mean() > 0.9:
        profile.section.set("lowercase_ids", True, "The ids are email addresses, whose letter case varies.")
