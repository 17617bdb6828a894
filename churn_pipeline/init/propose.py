"""`churn init`: from tables to a commented `churn.toml`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.init import campaign
from churn_pipeline.init.definition import define_churn
from churn_pipeline.init.draft import Proposal, as_toml
from churn_pipeline.init.links import add_source
from churn_pipeline.init.profile import Profile, profile_table
from churn_pipeline.init.tables import Table, find_tables, whole_folder
from churn_pipeline.sources.names import fold, numbered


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
