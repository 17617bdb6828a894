"""Which columns can be trusted to describe the past: only those that cannot plausibly change."""

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.engine import render
from churn_pipeline.features.leaks import screen_labels, screen_subscriptions
from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.sources.names import is_identifier
from churn_pipeline.sources.source import Source

PERSONAL = "Personal details are for exports only."
MAX_CATEGORIES = 100
SCREENED_CUSTOMERS = 30_000


def propose_static(profile: Profile, source: Source | None, subscriptions: Source | None) -> None:
    """`source` is the table itself, and `subscriptions` those whose endings its columns must not give away."""
    keys = profile.section.values
    named = profile.candidates("personal") + profile.candidates("personal_of_customer")
    personal = [each for each in named if each.cardinality > min(10, each.values.count() / 4)]  # no `phone_service`
    others = [each for each in profile.unused if each.name not in profile.unreadable and each not in personal]
    leaks: dict[Column, str] = {}
    if "id" in keys and names.fits(keys.get("known_at", ""), "valid_from"):  # each version keeps its values
        static = [each for each in others if not each.has_dates]
    else:
        static = [each for each in others if _is_fixed(profile, each) or _changes_by_new_rows(profile, each)]
        # An amount is screened though it may change, as one that is zeroed on leaving is no use for revenue.
        screened = list(dict.fromkeys([*static, *profile.candidates("amount", profile.numbers)]))
        if source and subscriptions and screened:
            leaks = _find_leaks(profile, screened, source, subscriptions)
    static = [each for each in static if each not in leaks and _is_one_per_customer(profile, each)]

    why = "Taken to be set once and never overwritten; remove any that is edited later."
    if rest := [each for each in others if each not in static and each not in leaks]:
        why += f" These may change, so they are recorded at each run and used later: {names.listing(rest)}."
    if others:
        profile.section.set("static", static, why)
    example = next((f" For {column}, {why}." for column, why in leaks.items()), "")
    set_ignored(profile, {f"These give endings away.{example}": list(leaks), PERSONAL: personal})


def _is_fixed(profile: Profile, column: Column) -> bool:
    if not column.filled or column.fits("changing") or (is_identifier(column.name) and not column.fits("fixed")):
        return False
    if column.is_number:
        return column.fits("at_sign_up")
    if column.has_dates:
        return column.fits("fixed")
    if column.cardinality > min(MAX_CATEGORIES, max(column.values.count() / 2, 5)):
        return False
    # A subscription's other columns are its terms, which change. A customer's mostly say who they are.
    is_trait = profile.section.values["kind"] == "attributes" and not column.fits("terms")
    is_state = column.meaning("live", "ended", "paused", "unpaid", "trial", "free", "yes")
    return column.fits("fixed") or (is_trait and not is_state)


def _changes_by_new_rows(profile: Profile, column: Column) -> bool:
    """Where a change of plan ends one row and starts the next, rows keep the terms that they began with."""
    customer, start, end = (
        profile.columns.get(profile.section.trial.get(key, "")) for key in ("customer", "start", "end")
    )
    if (
        not (customer and start and end and end.is_time)
        or not column.fits("terms", "amount")
        or column.fits("changing")
    ):
        return False
    timeline = Timeline(customer, start)
    follows = (timeline.time - timeline.previous(end.dates)).abs() <= DAY
    values = timeline.text(column)
    return (follows & (values != timeline.previous(values))).sum() >= max(5, customer.cardinality / 50)


def _is_one_per_customer(profile: Profile, column: Column) -> bool:
    keys = profile.section.trial
    if keys["kind"] != "attributes":
        return True
    return "customer" in keys and column.values.groupby(profile.owner.values).nunique(dropna=False).max() <= 1


def _find_leaks(profile: Profile, screened: list[Column], source: Source, subscriptions: Source) -> dict[Column, str]:
    listed = [column.name for column in screened]
    sql = render(
        "init/endings",
        subscriptions=subscriptions.sql,
        attributes=None if subscriptions.name == source.name else source.sql,
        columns=[column for column in source.columns if column.name in listed],
        one_in=subscriptions.rows // SCREENED_CUSTOMERS + 1,
    )
    frame = profile.query(sql)
    if frame.empty:
        return {}
    cutoff = (subscriptions.config.complete_through or frame["_time"].max().date()) + DAY
    leaks = screen_labels(frame[listed], frame["_end"] < pd.Timestamp(cutoff)) | screen_subscriptions(frame, cutoff)
    return {profile.columns[name]: why for name, why in leaks.items()}


def marks_of_last_rows(profile: Profile, timeline: Timeline) -> list[Column]:
    """Columns such as `is_current`, which are rewritten when a later row arrives."""
    facts = [timeline.is_last, *(each.dates[timeline.index].isna() for each in profile.times)]
    return [column for column in profile.categories if any(mirrors(column, fact) for fact in facts)]


def mirrors(column: Column, fact: pd.Series) -> bool:
    """Whether one of its two values stands where the fact holds, and the other where it does not."""
    values = column.text[fact.index].fillna("")
    return values.nunique() == fact.nunique() == 2 and abs(((values == values.iloc[0]) == fact).mean() - 0.5) > 0.49


def set_ignored(profile: Profile, groups: dict[str, list[Column]]) -> None:
    """Adds to `ignore` the columns in `groups`, which go by their reasons, and the unreadable ones."""
    listed = {column for columns in groups.values() for column in columns}
    unreadable = [each for each in profile.unused if each.name in profile.unreadable and each not in listed]
    for why, columns in (groups | {profile.unreadable[each.name]: [each] for each in unreadable}).items():
        if columns:
            profile.section.set("ignore", list(dict.fromkeys(columns)), why)
