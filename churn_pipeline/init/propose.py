"""`churn init`: from tables to a commented `churn.toml`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.init import campaign, definition, roles
from churn_pipeline.init.definition import define_churn
from churn_pipeline.init.profile import Profile, best_named, profile_table
from churn_pipeline.init.proposal import Proposal, as_toml, asking
from churn_pipeline.init.static import propose_static, set_ignored
from churn_pipeline.init.tables import Table, find_tables, whole_folder
from churn_pipeline.sources.names import fold, numbered
from churn_pipeline.sources.source import Source


def write_config(folder: Path, inputs: list[str]) -> list[str]:
    """Writes `folder`/churn.toml, and returns the lines that say what was guessed and what is still open."""
    folder = folder.expanduser().resolve()
    file = folder / layout.CONFIG
    if file.exists():
        raise ChurnError(f"{file} exists, and is never overwritten. Move it away, or pass another --project.")
    with tempfile.TemporaryDirectory(prefix="churn-init-") as scratch:
        proposal = propose(find_tables(folder, inputs), folder, Path(scratch))
    sections = proposal.sections
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as config:
            config.write(as_toml(proposal))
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
    campaign.ask_about_currencies(defining)
    proposal.value_example = campaign.value_example(defining)
    campaign.propose_export(proposal, profiles)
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
            proposal.leave_out(table.name, str(fault))
    profiles = []
    for alike in by_columns.values():
        # Such as jan.csv and feb.csv.
        joined = whole_folder(folder, [profile.table for profile in alike]) if alike[1:] else None
        is_free = joined and joined.name not in {table.name for table in tables}
        profiles += [profile_table(joined, folder, scratch)] if joined and is_free else alike
    return profiles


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
            definition.describe_events(profile, roles.event_time(profile) or "")
        elif churn["definition"] == "labelled":
            definition.ignore_outcomes(profile, churn["label"])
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
    definition.ignore_outcomes(profile, proposal.churn.values["label"])
    proposal.churn.set("score", profile.table.name, "It has the same columns and no label.")
    proposal.sources.append(profile.section)
