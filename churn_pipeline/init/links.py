"""Joining the other tables to the one that defines churn."""

from churn_pipeline.init import events, labelled, roles
from churn_pipeline.init.draft import Proposal, asking
from churn_pipeline.init.naming import best_named
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.static import propose_static, set_ignored
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import Source


def add_source(proposal: Proposal, profile: Profile, defining: Profile, base: Source | None) -> None:
    churn = proposal.churn.values
    if churn["definition"] == "labelled" and is_table_to_score(profile, defining, churn):
        add_table_to_score(proposal, profile, defining)
        return
    if set(map(fold, profile.names)) == set(map(fold, defining.names)):
        why = f"it has the columns of {defining.table.name}. To read both, make that source's `path` a glob."
        proposal.leave_out(profile.table.name, why)
        return
    link = find_link(profile, defining, base)
    if not link:
        proposal.leave_out(profile.table.name, f"no column holds the customer ids of {defining.table.name}.")
        return
    kind = roles.dated_kind(profile, link[0])
    if churn["definition"] == "labelled" and kind != "attributes":
        proposal.leave_out(profile.table.name, "a label has no date, so these rows could come from after it.")
        return

    roles.set_location(profile, "attributes" if kind == "history" else kind, *link)
    with asking(profile.section):
        if kind == "history":
            since = best_named(profile.times, [roles.VALID_FROM])
            profile.section.set("valid_from", since, "Customers have several rows, of which the latest applies.")
            set_ignored(profile, {})
        elif kind != "attributes":
            events.describe_events(profile, roles.event_time(profile) or "")
        elif churn["definition"] == "labelled":
            labelled.ignore_outcomes(profile, churn["label"])
        else:
            propose_static(profile, base if churn["definition"] == "subscription" else None)
        profile.load()
    proposal.sources.append(profile.section)


def find_link(profile: Profile, defining: Profile, base: Source | None) -> tuple[str, str] | None:
    """The customer column, and why."""
    if "customer" not in defining.section.values:
        return None
    if base is None:
        return next(((name, "") for name in roles.customer_candidates(profile)), None)
    link = roles.link_to(profile, base)
    return link and (link[0], f"{link[1]:.0%} of its values are customers in {base.name}.")


def is_table_to_score(profile: Profile, defining: Profile, churn: dict[str, str]) -> bool:
    filled = {fold(name) for name in profile.names if profile.sample[name].count()}
    label = fold(churn["label"])
    wanted = {fold(name) for name in defining.names if name not in defining.section.values.get("ignore", [])}
    return "score" not in churn and label not in filled and wanted - {label} <= set(map(fold, profile.names))


def add_table_to_score(proposal: Proposal, profile: Profile, defining: Profile) -> None:
    roles.set_location(profile, "attributes", defining.section.values.get("customer"))
    labelled.ignore_outcomes(profile, proposal.churn.values["label"])
    proposal.churn.set("score", profile.table.name, "It has the same columns and no label.")
    proposal.sources.append(profile.section)
