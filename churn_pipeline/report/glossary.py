"""The report's terms. Each is explained once, under the first part of the page that uses it."""

import re
from dataclasses import dataclass, field

# By term: a pattern that finds it, and its meaning.
TERMS = {
    "Leavers": (r"leavers?", "customers who churn in the period that the list covers; stayers are the others"),
    "Risk": (r"risk|riskiest", "a customer's chance of leaving if nobody steps in"),
    "Controls": (r"controls?", "customers drawn at random and left alone, to show what contact changes"),
    "Excluded": (r"excluded", "ruled out by `exclude_when`, a recent contact, or a departure that is already known"),
    "Save rate": (r"save rates?", "the share of contacted leavers who stay because of the contact"),
    "Break-even": (r"break-even", "the save rate at which the list just earns its cost"),
    "Interval": (r"intervals?", "the range that the data cannot rule out"),
    "Backtest": (
        r"backtest",
        "a replay of the past, on held-out customers: those whose outcome the model had not seen",
    ),
    "Value": (r"value", "what keeping a customer is worth"),
    "Owner": (r"owners?", "who makes the contact"),
    "Cooldown": (r"cooldown", "the time after a contact in which a customer is not listed again"),
    "Window": (r"windows?", "the period after a list is made in which leaving counts"),
    "Cutoff": (r"cutoff", "the day on which customers are scored, from what was known before it"),
    "Backfilled": (r"backfilled", "scored after the fact, from what was known at the time"),
    "Uplift": (r"uplift", "how far contact lowers a customer's risk"),
    "Cohort": (r"cohort", "customers who joined in the same period"),
    "Lift": (r"lift", "how many times as often a group leaves as the average customer"),
    "Calibration": (r"calibration", "whether as many leave as the risks said"),
    "ROC curve": (r"roc", "the leavers against the stayers whom a list would hold, as it grows"),
    "AUC": (r"auc", "the chance that a leaver is ranked above a stayer; 0.5 is a coin toss, and 1 is perfect"),
    "Log loss": (r"log loss", "how far the risks lay from what happened; lower is better"),
    "Accuracy": (r"accuracy", "the share of customers rightly called leaver or stayer"),
    "Signal": (r"signals?", "a fact about a customer that the model uses"),
    "Drift": (r"drift", "how far today's customers differ from those that the model learned on"),
}


@dataclass
class Glossary:
    explained: set[str] = field(default_factory=set)

    def new_in(self, markup: str) -> dict[str, str]:
        """The terms that the text of this markup is the first to use, in its order."""
        text = re.sub(r"<[^>]*>", " ", markup).lower()
        found = {
            term: match.start()
            for term, (pattern, _) in TERMS.items()
            if term not in self.explained and (match := re.search(rf"\b({pattern})\b", text))
        }
        self.explained |= set(found)
        return {term: TERMS[term][1] for term in sorted(found, key=found.__getitem__)}
