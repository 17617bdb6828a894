"""Which table says that a customer left, and so which kind of churn it is."""

from churn_pipeline.errors import ChurnError
from churn_pipeline.init import campaign, events, labelled, roles, subscriptions
from churn_pipeline.init.draft import Proposal, asking
from churn_pipeline.init.naming import best_named, listing
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.static import propose_static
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
        label, customer = labelled.find_label(profile), customers[name]
        if label and (not customer or profile.repeats(customer) <= 1.02):
            roles.set_location(profile, "attributes", customer)
            labelled.define_labelled(proposal.churn, profile, label)
            labelled.ignore_outcomes(profile, label)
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
        events.describe_events(profile, roles.event_time(profile) or "")
        with asking(profile.section):
            base = profile.load()
        events.define_inactivity(proposal.churn, profile, base)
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
