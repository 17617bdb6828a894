"""Which undated columns can be trusted to describe the past: only those that cannot plausibly change."""

from datetime import timedelta

import pandas as pd

from churn_pipeline.engine import render
from churn_pipeline.features.leaks import screen_labels, screen_subscriptions
from churn_pipeline.init import names
from churn_pipeline.init.profile import Profile
from churn_pipeline.sources.names import is_identifier
from churn_pipeline.sources.source import Source

PERSONAL = "Personal details are for exports only."
MAX_CATEGORIES = 100
SCREENED_CUSTOMERS = 30_000


def propose_static(profile: Profile, source: Source | None, subscriptions: Source | None) -> None:
    """`source` is the table itself, and `subscriptions` those whose endings its columns must not give away."""
    section = profile.section
    named = profile.candidates("personal") + profile.candidates("personal_of_customer")
    personal = [name for name in named if _has_many_values(profile, name)]
    others = [name for name in profile.others() if name not in profile.unreadable and name not in personal]
    are_versions = "id" in section.values and names.fits(section.values.get("known_at", ""), "valid_from")
    if are_versions:
        static = [name for name in others if name not in profile.times]
    else:
        static = [name for name in others if _is_fixed(profile, name) or _changes_by_new_rows(profile, name)]
    # An amount is screened though it may change, as one that is zeroed on leaving is no use for revenue.
    screened = [] if are_versions else list(dict.fromkeys([*static, *profile.candidates("amount", profile.numbers())]))
    leaks = _find_leaks(profile, screened, source, subscriptions) if source and subscriptions and screened else {}
    static = [name for name in static if name not in leaks]
    if section.values["kind"] == "attributes" and (owner := section.trial.get("customer")):
        by_customer = profile.sample[profile.sample[owner].duplicated(keep=False)].groupby(owner)
        static = [name for name in static if not (by_customer[name].nunique(dropna=False) > 1).any()]
    elif section.values["kind"] == "attributes":
        static = []

    why = "Taken to be set once and never overwritten; remove any that is edited later."
    if rest := [name for name in others if name not in static and name not in leaks]:
        why += f" These may change, so they are recorded at each run and used later: {names.listing(rest)}."
    if others:
        section.set("static", static, why)
    example = next((f" For {name}, {why}." for name, why in leaks.items()), "")
    set_ignored(profile, {f"These give endings away.{example}": list(leaks), PERSONAL: personal})


def _has_many_values(profile: Profile, name: str) -> bool:
    """Unlike a flag such as `phone_service`."""
    return profile.sample[name].nunique() > min(10, profile.sample[name].count() / 4)


def _is_fixed(profile: Profile, name: str) -> bool:
    values = profile.sample[name].dropna()
    if values.empty or names.fits(name, "changing") or (is_identifier(name) and not names.fits(name, "fixed")):
        return False
    if profile.is_number(name):
        return names.fits(name, "at_sign_up")
    if name in profile.times:
        return names.fits(name, "fixed")
    if values.nunique() > min(MAX_CATEGORIES, max(len(values) / 2, 5)):
        return False
    # A subscription's other columns are its terms, which change. A customer's mostly say who they are.
    is_trait = profile.section.values["kind"] == "attributes" and not names.fits(name, "terms")
    is_state = profile.values_meaning(name, "live", "ended", "paused", "unpaid", "trial", "free", "yes")
    return names.fits(name, "fixed") or (is_trait and not is_state)


def _changes_by_new_rows(profile: Profile, name: str) -> bool:
    """Where a change of plan ends one row and starts the next, rows keep the terms that they began with."""
    keys = profile.section.trial
    is_term = names.fits(name, "terms") or names.fits(name, "amount")
    if not is_term or names.fits(name, "changing") or not {keys.get("customer"), keys.get("end")} <= set(profile.names):
        return False
    rows = profile.sample[profile.sample[keys["customer"]].duplicated(keep=False)].sort_values(keys["start"])
    before = rows.groupby(keys["customer"])[[keys["end"], name]].shift()
    if rows.empty or not profile.is_time(keys["end"]):
        return False
    follows = (rows[keys["start"]] - before[keys["end"]]).abs() <= pd.Timedelta(days=1)
    return (follows & (rows[name] != before[name])).sum() >= max(5, profile.sample[keys["customer"]].nunique() / 50)


def _find_leaks(profile: Profile, screened: list[str], source: Source, subscriptions: Source) -> dict[str, str]:
    sql = render(
        "init/endings",
        subscriptions=subscriptions.sql,
        attributes=None if subscriptions.name == source.name else source.sql,
        columns=[column for column in source.columns if column.name in screened],
        one_in=subscriptions.rows // SCREENED_CUSTOMERS + 1,
    )
    frame = profile.query(sql)
    if frame.empty:
        return {}
    cutoff = (subscriptions.config.complete_through or frame["_time"].max().date()) + timedelta(days=1)
    has_ended = frame["_end"] < pd.Timestamp(cutoff)
    return screen_labels(frame[screened], has_ended) | screen_subscriptions(frame, cutoff)


def set_ignored(profile: Profile, groups: dict[str, list[str]]) -> None:
    """Adds to `ignore` the columns in `groups`, which go by their reasons, and the unreadable ones."""
    listed = {name for columns in groups.values() for name in columns}
    unreadable = [name for name in profile.others() if name in profile.unreadable and name not in listed]
    for why, columns in (groups | {profile.unreadable[name]: [name] for name in unreadable}).items():
        if columns:
            profile.section.set("ignore", list(dict.fromkeys(columns)), why)
