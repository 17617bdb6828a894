"""Proposals for a table with a ready label."""

import re

import pandas as pd

from churn_pipeline.init.draft import Section
from churn_pipeline.init.naming import best_named, matching, words
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.static import set_ignored

OUTCOME = "churn|attrit|" + words("exited", "left", "cancell?ed", "lost", "lapsed", "terminated")
LABEL = ("^((is|has)_)?churn(ed)?(_label|_flag)?$", OUTCOME, "^(target|label|class|y)$")
KEPT = words("retained", "active", "stayed", "renewed")
YES = re.compile(r"(?i)yes|y|true\.?|t|1|ja")
GONE = re.compile(r"(?i)(churn(ed|er)?|attrited|exited|left|lost|cancell?ed|closed|inactive)( customer)?")


def label_values(profile: Profile, name: str) -> list[str]:
    """As `_label` will hold them, the rarest first."""
    values = profile.sample[name].dropna().value_counts(ascending=True).index
    if profile.is_number(name):
        return [f"{value:g}" for value in values]
    return [str(value).lower() if pd.api.types.is_bool(value) else str(value) for value in values]


def find_label(profile: Profile) -> str | None:
    two_valued = [
        name
        for name in profile.names
        if profile.sample[name].astype(str).str.lower()[profile.sample[name].notna()].nunique() == 2
    ]
    telling = [name for name in two_valued if any(map(GONE.fullmatch, label_values(profile, name)))]
    return best_named(two_valued, LABEL) or next(iter(telling), None) or best_named(two_valued, [KEPT])


def define_labelled(churn: Section, profile: Profile, label: str) -> None:
    churn.set("definition", "labelled", "The table says who churned, and not when.")
    churn.set("source", profile.table.name)
    churn.set("label", label)
    values = label_values(profile, label)
    gone = [value for value in values if GONE.fullmatch(value)]
    yes = [value for value in values if YES.fullmatch(value)]
    if gone:
        churn.set("churned", gone[0])
    elif yes and matching([label], KEPT):
        other = next(value for value in values if value not in yes)
        churn.set("churned", other, f"{label} says who stayed.")
    elif yes:
        churn.set("churned", yes[0])
    else:
        churn.set("churned", values[0], "The rarer of the two values.")
        churn.questions.append(
            f'Does "{values[0]}" in {label} mean churned? If "{values[-1]}" does, set churn.churned.'
        )


def ignore_outcomes(profile: Profile, label: str) -> None:
    related = [name for name in matching(profile.others(), OUTCOME) if name != label]
    profile.unreadable.pop(label, None)
    set_ignored(profile, {"Named after the outcome, so probably written after it.": related})
