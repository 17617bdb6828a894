"""The top of the page: the decision in a line, its main figures, and any reason to distrust them."""

from dataclasses import dataclass
from datetime import timedelta

from churn_pipeline.report.facts import Facts
from churn_pipeline.report.panel import Basis
from churn_pipeline.report.words import counted, days, money, number, percent


@dataclass(frozen=True)
class Tile:
    label: str
    figure: str
    detail: str
    basis: Basis | None = None


def title(facts: Facts) -> str:
    count = facts.cutoff["contact_count"]
    if facts.cutoff["backfilled"]:
        return f"The list would have held {counted(count, 'customer')}"
    return f"Contact {counted(count, 'customer')}" if count else "Contact nobody this time"


def outlook(facts: Facts) -> str:
    cutoff = facts.cutoff
    active, leavers = cutoff["active_count"], cutoff["expected_churners"]
    if not active or leavers is None:
        return ""
    leave = "stay away" if cutoff["definition"] == "inactivity" else "leave"
    when = ""
    if cutoff["window_starts"]:
        when = f" from {days(cutoff['window_starts'], cutoff['window_ends'] - timedelta(days=1))}"
    meaning = " The report calls them leavers, though some come back later." * (cutoff["definition"] == "inactivity")
    return (
        f"Of {counted(active, 'scored customer' if facts.is_labelled else 'active customer')}, about "
        f"{number(leavers)} ({percent(leavers / active)}) are expected to {leave}{when} if nobody steps in.{meaning}"
    )


def warnings(facts: Facts) -> list[str]:
    found = []
    if facts.cutoff["backfilled"]:
        found.append(
            "These scores were backfilled: made after the fact, for comparison only. "
            "Run `churn score` for a list to call."
        )
    if facts.model["beats_chance"] is False:
        found.append("The model did no better than chance in its backtest, so do not rely on this ranking.")
    return found


def save_rate(facts: Facts) -> str:
    kind = "the measured" if facts.cutoff["save_rate_is_measured"] else "an assumed"
    return f"{kind} save rate of {percent(facts.cutoff['save_rate'])}"


def tiles(facts: Facts) -> list[Tile]:
    cutoff = facts.cutoff
    left_off = [
        f"{number(count)} {how}"
        for count, how in ((cutoff["control_count"], "more as controls"), (cutoff["excluded_count"], "excluded"))
        if count
    ]
    order = "ranked by expected profit" if facts.has_campaign else "the riskiest tenth"
    listed = Tile("On the list", number(cutoff["contact_count"]), "; ".join(left_off) or order)
    if not facts.has_campaign or not cutoff["contact_count"]:
        leavers = Tile(
            "Leavers", number(cutoff["expected_churners"]), "expected among all who were scored", Basis.FORECAST
        )
        caught = [
            Tile("Leavers reached", percent(row["cumulative_capture"]), "by the riskiest tenth", Basis.BACKTEST)
            for row in facts.lift[:1]
        ]
        return [listed, leavers, *caught]
    return [
        listed,
        Tile("Profit", money(cutoff["expected_profit"]), f"at {save_rate(facts)}", Basis.FORECAST),
        Tile(
            "Cost",
            money(cutoff["expected_cost"]),
            "of contacts and offers, already taken off the profit",
            Basis.FORECAST,
        ),
        Tile(
            "Break-even",
            percent(cutoff["break_even_save_rate"]),
            "of the leavers you contact must stay",
            Basis.FORECAST,
        ),
    ]
