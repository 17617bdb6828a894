"""Tables that say who churned and not when, and the arms of experiments."""

import re
from dataclasses import dataclass

from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.static import set_ignored
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import fold

MAX_LABEL_VALUES = 6


@dataclass(frozen=True)
class Label:
    options: list[Column]
    is_sure: bool  # a name or the values say that the first is the label


def find_label(profile: Profile) -> Label | None:
    counts = {column: column.text.str.lower().nunique() for column in profile.categories}
    pairs = [column for column, count in counts.items() if count == 2]
    worded = [column for column, count in counts.items() if 1 < count <= MAX_LABEL_VALUES and column.gone]
    statuses = [each for each in worded if each in pairs or _is_status(each)]
    if named := [*profile.candidates("label", pairs), *statuses, *profile.candidates("stayed", pairs)]:
        return Label(named, is_sure=True)
    # Labels usually stand last, and say yes and no.
    pairs = [column for column in reversed(counts) if column.cardinality == 2]
    options = [column for column in pairs if len(column.meaning("yes", "no").values) == 2]
    options = options or [column for column in pairs if column.values.value_counts().min() >= FEW]
    return Label(options, is_sure=False) if options else None


def _is_status(column: Column) -> bool:
    return bool(column.fits("label") or vocabulary.suggests(column.name, "status") or column.meaning("live"))


def describe_labelled(churn: Section, profile: Profile, found: Label) -> None:
    if not found.is_sure:
        ignore_outcomes(profile, _ask_for_label(churn, profile, found.options))
        return
    label = found.options[0]
    churn.set("label", label)
    values = list(label.text.value_counts(ascending=True).index)
    gone = label.meaning("ended") or label.meaning("no" if label.fits("stayed") and not label.fits("label") else "yes")
    if len(set(map(fold, values))) > 2:
        _derive_label(churn, profile, label, values, gone.values)
    else:
        question = f'Does "{values[0]}" or "{values[-1]}" in {label} mean churned?'
        churn.choose(question, {f"{value} does": {"churned": value} for value in gone.values[:1] or values}, {})
    ignore_outcomes(profile, label.name)


def _ask_for_label(churn: Section, profile: Profile, options: list[Column]) -> str:
    question = f"Which column of {profile.name} says who churned? It may be {names.listing(options, 12)}."
    marks = [each.having(value) for each in options for value in [*each.meaning("yes").values, *sorted(each.distinct)]]
    question += " If it is a column with more than two values, `derive` one with two."
    churn.ask_among(
        question, {f"those with {mark} did": {"label": mark.column, "churned": mark.values[0]} for mark in marks}
    )
    return churn.trial["label"]


def _derive_label(churn: Section, profile: Profile, status: Column, values: list[str], gone: list[str]) -> None:
    """A label has two values, and a status may have more."""
    live = status.meaning("live") or status.having("?")
    unclear = status.having(*(value for value in values if value not in gone + live.values))
    known = f"case when {status.having(*gone).sql} then true when {live.sql} then false"
    labels = {"they have no label": f"{known} end"}
    if unclear:
        for part in [unclear, *unclear.parts()]:
            who = "they" if part == unclear else f"only those with {' or '.join(part.values)}"
            labels[f"{who} churned"] = f"{known} when {unclear.sql} then {part.sql} end"
        labels["they stayed"] = f"{known} when {unclear.sql} then false end"
    why = f"{status} has more than two values."
    answers = {meaning: {"derive": {"has_churned": sql}} for meaning, sql in labels.items()}
    profile.section.choose(f"{why} What of customers with {' or '.join(unclear.values)}?", answers, {"derive": why})
    churn.set("label", "has_churned")


def ignore_outcomes(profile: Profile, label: str) -> None:
    related = [column for column in profile.candidates("after_leaving") if column.name != label]
    profile.unreadable.pop(label, None)
    set_ignored(profile, {"Named after the outcome, so probably written after it.": related})


def is_table_to_score(profile: Profile, labelled: Profile, label: str) -> bool:
    filled = {fold(name) for name, column in profile.columns.items() if column.filled}
    unneeded = {*labelled.section.values.get("ignore", []), *map(labelled.section.values.get, ("offer", "chance"))}
    wanted = {fold(name) for name in labelled.columns if name not in unneeded}
    return fold(label) not in filled and wanted - {fold(label)} <= set(map(fold, profile.columns))


def find_control(profile: Profile) -> tuple[Column, str] | None:
    """The column that names each row's arm, and its value for the hold-out."""
    for column in dict.fromkeys([*profile.candidates("arm", profile.categories), *profile.categories]):
        words = {value: re.sub(r"\(.*\)$", "", value) for value in column.distinct}
        held_out = [value for value in words if names.fits(words[value], "held_out")]
        # "No call" may be a fact about a customer, unless the column is named for arms.
        if len(held_out) == 1 < len(words) and (column.fits("arm") or names.fits(words[held_out[0]], "control")):
            return column, held_out[0]
    return None


def propose_arms(profile: Profile) -> list[str]:
    """Returns the offers that were tried."""
    if not (found := find_control(profile)):
        return []
    arm, control = found
    profile.section.set("offer", arm)
    why = "These were left alone. Remove this key unless the arms were drawn at random."
    profile.section.set("control", control, why)
    shares = [each for each in profile.numbers if each.values.dropna().between(0, 1).all()]
    if chance := profile.best("chance", shares):
        profile.section.set("chance", chance, "Each row's chance of its arm.")
    return sorted(set(arm.distinct) - {control})
