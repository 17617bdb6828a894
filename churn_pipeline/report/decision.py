"""The top of the page: whom to contact, what that is forecast to earn, and any reason to distrust it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column
from churn_pipeline.report.figures import INK, PERCENT, axis
from churn_pipeline.report.panel import Basis, Panel, Section, Table
from churn_pipeline.report.words import counted, days, money, number, percent
from churn_pipeline.warehouse.summary import rate_basis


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
    return f"{rate_basis(facts.cutoff)} save rate of {percent(facts.cutoff['save_rate'])}"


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


BLUE = Basis.FORECAST.colour


def profit_by_list_size(facts: Facts) -> Iterator[Panel]:
    if not facts.profit_curve:
        return
    curve = [{"list_size": 0, "profit": 0.0}, *facts.profit_curve]
    cut = next(row for row in reversed(curve) if row["list_size"] <= (facts.cutoff["contact_count"] or 0))
    best = max(curve, key=itemgetter("profit"))
    hover = [f"{counted(row['list_size'], 'contact')}: {money(row['profit'])}" for row in curve]
    traces = [
        figures.line(column(curve, "list_size"), column(curve, "profit"), BLUE, hover),
        figures.point(cut["list_size"], cut["profit"], f"This list: {number(cut['list_size'])}"),
    ]
    if best is not cut:
        traces.append(
            figures.point(best["list_size"], best["profit"], f"Most profit: {number(best['list_size'])}", INK)
        )
    yield Panel(
        "Profit against list size",
        list_size_reading(cut, best),
        Basis.FORECAST,
        figures.plot(traces, axis("Customers contacted, best first"), axis("Forecast profit")),
        footnote=f"At {save_rate(facts)}. Controls and excluded customers are left out.",
    )


def list_size_reading(cut: Row, best: Row) -> str:
    if not best["list_size"]:
        return "No contact is forecast to earn its cost, so the best list is an empty one."
    if best is cut:
        return (
            f"Forecast profit peaks at {money(cut['profit'])} with this list of {number(cut['list_size'])}, "
            "as no further contact is expected to earn its cost."
        )
    return (
        f"Your limits stop the list at {number(cut['list_size'])}, for a forecast profit of "
        f"{money(cut['profit'])}, and another {counted(best['list_size'] - cut['list_size'], 'contact')} would add "
        f"{money(best['profit'] - cut['profit'])}."
    )


def profit_by_save_rate(facts: Facts) -> Iterator[Panel]:
    rate, even, profit = itemgetter("save_rate", "break_even_save_rate", "expected_profit")(facts.cutoff)
    if None in (rate, even, profit) or rate <= even:
        return
    # Profit is a straight line in the save rate, so two points fix it.
    slope = profit / (rate - even)
    rates = [min(1, 2 * rate) * step / 60 for step in range(61)]
    profits = [slope * (each - even) for each in rates]
    hover = [f"{percent(each)} saved: {money(gain)}" for each, gain in zip(rates, profits, strict=True)]
    kind = "Measured" if facts.cutoff["save_rate_is_measured"] else "Assumed"
    traces = [
        figures.line(rates, profits, BLUE, hover),
        figures.point(rate, profit, f"{kind}: {percent(rate)}"),
        figures.point(even, 0, f"Break-even: {percent(even)}", INK),
    ]
    pays = f"pays if it keeps more than {percent(even)} of the leavers on it" if even > 0 else "cannot lose money"
    yield Panel(
        "Profit against save rate",
        f"The list {pays}, and each further point of save rate adds {money(slope / 100)} to the forecast.",
        Basis.FORECAST,
        figures.plot(traces, axis("Save rate", PERCENT), axis("Forecast profit")),
        footnote="The save rate is the share of contacted leavers who stay because of it.",
    )


def call_list(facts: Facts) -> Iterator[Panel]:
    if not facts.calls:
        yield Panel(
            "The list is empty",
            "Within your limits and exclusions, no contact is expected to earn its cost.",
            footnote="The costs, limits and save rate are under `[campaign]` in `churn.toml`.",
        )
        return
    money_columns = {"Value": "customer_value", "Forecast profit": "expected_profit"} if facts.has_campaign else {}
    rows: list[list[str | list[str]]] = [
        [
            f"{row['contact_rank']}. {row['customer_id']}",
            percent(row["churn_probability"]),
            *(money(row[name]) for name in money_columns.values()),
            [reason for place in (1, 2, 3) if (reason := row[f"reason_{place}"])],
        ]
        for row in facts.calls
    ]
    headings = ["Customer", "Risk", *money_columns, "Why"]
    order = "whose contact is forecast to earn most" if facts.has_campaign else "who are most likely to leave"
    hints = ["Risk is the chance of leaving if nobody steps in."]
    if not facts.cutoff["backfilled"]:
        hints.append("`churn export --out calls.xlsx` writes the whole list.")
    if facts.cutoff["control_count"]:
        hints.append("Controls are never on it: leaving them alone is what shows whether contact works.")
    if not facts.has_campaign:
        hints.append("Add `[campaign]` to `churn.toml` to rank by profit.")
    yield Panel(
        "Whom to contact",
        f"The top {len(rows)} of the {number(facts.cutoff['contact_count'])} on the list: those {order}.",
        Basis.FORECAST,
        table=Table(headings, rows, text_columns=(0, len(headings) - 1)),
        footnote=" ".join(hints),
        is_wide=True,
    )


SECTION = Section("decision", "The decision", [profit_by_list_size, profit_by_save_rate, call_list])
