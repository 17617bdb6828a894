"""`churn init`: from tables to a commented `churn.toml`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.init import events, labelled, roles, subscriptions
from churn_pipeline.init.draft import Section, as_toml
from churn_pipeline.init.profile import Profile, best_named, profile_table
from churn_pipeline.init.static import listing, propose_static, set_ignored
from churn_pipeline.init.tables import Table, find_tables, whole_folder
from churn_pipeline.sources.names import fold, numbered
from churn_pipeline.sources.source import Source

ACTIVITY = ("order|purchase|transaction|sale|invoice", "usage|login|session|visit|event|activity", "^(?!.*ticket)")


@dataclass
class Proposal:
    churn: Section = field(default_factory=lambda: Section("churn"))
    sources: list[Section] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def leave_out(self, table: Table, why: str) -> None:
        self.remarks.append(f"Left out {table.name}: {why}")


def write_config(folder: Path, inputs: list[str]) -> list[str]:
    """Writes `folder`/churn.toml, and returns the lines that say what was guessed and what is still open."""
    folder = folder.expanduser().resolve()
    file = folder / layout.CONFIG
    if file.exists():
        raise ChurnError(f"{file} exists, and is never overwritten. Move it away, or pass another --project.")
    with tempfile.TemporaryDirectory(prefix="churn-init-") as scratch:
        proposal = propose(find_tables(folder, inputs), folder, Path(scratch))
    sections = [proposal.churn, *proposal.sources]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as config:
            config.write(as_toml(sections, proposal.remarks))
    except OSError as fault:
        raise ChurnError(f"{file} cannot be written: {fault.strerror}.") from None
    questions = [f"Question: {question}" for section in sections for question in section.questions]
    return [*(line for section in sections for line in section.guesses()), *proposal.remarks, *questions]


def propose(tables: list[Table], folder: Path, scratch: Path) -> Proposal:
    proposal = Proposal()
    profiles = profile_tables(proposal, tables, folder, scratch)
    defining, base = define_churn(proposal, profiles)
    proposal.sources.append(defining.section)
    for profile in profiles:
        if profile is not defining:
            add_source(proposal, profile, defining, base)
    return proposal


def profile_tables(proposal: Proposal, tables: list[Table], folder: Path, scratch: Path) -> list[Profile]:
    by_columns: dict[frozenset[str], list[Profile]] = {}
    for table, name in zip(tables, numbered([table.name for table in tables], "{}_{}"), strict=True):
        try:
            profile = profile_table(replace(table, name=name), folder, scratch)
            by_columns.setdefault(frozenset(map(fold, profile.names)), []).append(profile)
        except ChurnError as fault:
            if len(tables) == 1:
                raise
            proposal.leave_out(table, str(fault))
    profiles = []
    for alike in by_columns.values():
        # Such as jan.csv and feb.csv.
        joined = whole_folder(folder, [profile.table for profile in alike]) if alike[1:] else None
        is_free = joined and joined.name not in {table.name for table in tables}
        profiles += [profile_table(joined, folder, scratch)] if joined and is_free else alike
    return profiles


@contextmanager
def asking(section: Section) -> Iterator[None]:
    """A fault in the data does not stop the config from being written: its keys are how it gets settled."""
    try:
        yield
    except ChurnError as fault:
        section.questions += [problem for problem in fault.problems if problem not in section.questions]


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


def add_source(proposal: Proposal, profile: Profile, defining: Profile, base: Source | None) -> None:
    churn = proposal.churn.values
    if churn["definition"] == "labelled" and is_table_to_score(profile, defining, churn):
        add_table_to_score(proposal, profile, defining)
        return
    if set(map(fold, profile.names)) == set(map(fold, defining.names)):
        why = f"it has the columns of {defining.table.name}. To read both, make that source's `path` a glob."
        proposal.leave_out(profile.table, why)
        return
    link = find_link(profile, defining, base)
    if not link:
        proposal.leave_out(profile.table, f"no column holds the customer ids of {defining.table.name}.")
        return
    kind = roles.dated_kind(profile, link[0])
    if churn["definition"] == "labelled" and kind != "attributes":
        proposal.leave_out(profile.table, "a label has no date, so these rows could come from after it.")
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
