"""Tables that say who churned and not when, and the arms of experiments."""

import re

from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.static import set_ignored
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import fold, snake_case

MAX_LABEL_VALUES = 6
HELD_OUT = re.compile(
    r"(control|ctrl|h[oe]ld_?(out|back)|untreated)(_group)?|no_(offer|contact|treatment|e_?mail|action|call)|bau"
)


def find_label(profile: Profile) -> str | None:
    """By its name or by its values."""
    counts = {name: profile.text(name).str.lower().nunique() for name in profile.categories()}
    two_valued = [name for name, count in counts.items() if count == 2]
    telling = [name for name, count in counts.items() if 1 < count <= MAX_LABEL_VALUES and profile.gone_values(name)]
    statuses = [
        name
        for name in telling
        if counts[name] == 2 or vocabulary.suggests(name, "status") or names.fits(name, "label")
    ]
    named = profile.candidates("label", two_valued)
    return next(iter([*named, *statuses, *profile.candidates("stayed", two_valued)]), None)


def possible_labels(profile: Profile) -> list[str]:
    """Columns of yes and no, or else any with two values. The last comes first, as labels usually stand there."""
    pairs = [name for name in reversed(profile.categories()) if profile.distinct(name) == 2]
    answers = [name for name in pairs if len(profile.values_meaning(name, "yes", "no")) == 2]
    return answers or [name for name in pairs if profile.sample[name].value_counts().min() >= FEW]


def describe_labelled(churn: Section, profile: Profile, label: str | None) -> None:
    if not label:
        options = possible_labels(profile)
        question = f"Which column of {profile.name} says who churned? It may be {names.listing(options, 12)}."
        marks = {
            f"those with {name} {value} did": (name, value)
            for name in options
            for value in [*profile.values_meaning(name, "yes"), *sorted(profile.text(name).dropna().unique())]
        }
        columns = {answer: name for answer, (name, _) in marks.items()}
        also = {answer: {"churned": value} for answer, (_, value) in marks.items()}
        ignore_outcomes(profile, churn.ask_for("label", question, columns, also))
        return
    churn.set("label", label)
    values = list(profile.text(label).value_counts(ascending=True).index)
    gone = profile.values_meaning(label, "ended")
    gone = gone or profile.values_meaning(
        label, "no" if names.fits(label, "stayed") and not names.fits(label, "label") else "yes"
    )
    if len(set(map(fold, values))) > 2:
        _derive_label(churn, profile, label, values, gone)
    elif not gone:
        question = f'Does "{values[0]}" or "{values[-1]}" in {label} mean churned?'
        churn.ask_for("churned", question, {f"{value} does": value for value in values})
    else:
        churn.set("churned", gone[0])
    ignore_outcomes(profile, label)


def _derive_label(churn: Section, profile: Profile, status: str, values: list[str], gone: list[str]) -> None:
    """A label has two values, and a status may have more."""
    live = profile.values_meaning(status, "live")
    unclear = [value for value in values if value not in gone + live]
    known = f"case when {profile.holds(status, gone)} then true when {profile.holds(status, live or ['?'])} then false"
    options = {"they have no label": "end", "they churned": "true end", "they stayed": "false end"}
    derived = {
        meaning: f"{known} when {profile.holds(status, unclear)} then {rest}" if rest != "end" else f"{known} end"
        for meaning, rest in options.items()
        if unclear or rest == "end"
    }
    if not unclear:
        profile.section.set(
            "derive", {"has_churned": derived["they have no label"]}, f"{status} has more than two values."
        )
        churn.set("label", "has_churned")
        return
    labels = dict(zip(derived, ("churned_if_clear", "churned_or_unclear", "churned_for_certain"), strict=True))
    profile.section.set("derive", {labels[meaning]: sql for meaning, sql in derived.items()}, "The possible labels.")
    profile.section.set("ignore", list(labels.values()))
    question = f"{status} has more than two values. What of customers with {' or '.join(unclear)}?"
    churn.ask_for("label", question, labels)


def ignore_outcomes(profile: Profile, label: str) -> None:
    related = [name for name in profile.candidates("after_leaving") if name != label]
    profile.unreadable.pop(label, None)
    set_ignored(profile, {"Named after the outcome, so probably written after it.": related})


def is_table_to_score(profile: Profile, labelled: Profile, label: str) -> bool:
    filled = {fold(name) for name in profile.names if profile.sample[name].count()}
    unneeded = {*labelled.section.values.get("ignore", []), *map(labelled.section.values.get, ("offer", "chance"))}
    wanted = {fold(name) for name in labelled.names if name not in unneeded}
    return fold(label) not in filled and wanted - {fold(label)} <= set(map(fold, profile.names))


def find_arms(profile: Profile) -> tuple[str, str, list[str]] | None:
    """The column that names each row's arm, its value for the hold-out, and the other arms."""
    for name in dict.fromkeys([*profile.candidates("arm", profile.categories()), *profile.categories()]):
        values = sorted(profile.text(name).dropna().unique())
        held_out = [value for value in values if HELD_OUT.fullmatch(snake_case(re.sub(r"\(.*\)$", "", value), ""))]
        is_arm = names.fits(name, "arm") or not any(snake_case(value).startswith("no_") for value in held_out)
        if len(held_out) == 1 < len(values) and is_arm:
            return name, held_out[0], [value for value in values if value != held_out[0]]
    return None


def propose_arms(profile: Profile) -> list[str]:
    """Returns the offers that were tried."""
    if not (arms := find_arms(profile)):
        return []
    column, control, offers = arms
    profile.section.set("offer", column)
    profile.section.set(
        "control", control, "These were left alone. Remove this key unless the arms were drawn at random."
    )
    chances = [
        name
        for name in profile.candidates("chance", profile.numbers())
        if profile.sample[name].dropna().between(0, 1).all()
    ]
    if chances:
        profile.section.set("chance", chances[0], "Each row's chance of its arm.")
    return offers
