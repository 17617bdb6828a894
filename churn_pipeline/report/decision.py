"""The top of the page: whom to contact, what that is forecast to earn, and any reason to distrust it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.backtest import value_reached
from churn_pipeline.report.facts import Facts, Row, column, having
from churn_pipeline.report.figures import INK, PERCENT, axis
from churn_pipeline.report.panel import Basis, Panel, Section, Table
from churn_pipeline.report.planner import COSTS, Planner
from churn_pipeline.report.ranking import capture_interval
from churn_pipeline.report.words import counted, days, joined, money, number, percent, short_day, with_unit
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
    if facts.settings_fault:
        found.append(f"The page's settings in `churn.toml` could not all be used. {facts.settings_fault}")
    return found


def leavers_reached(facts: Facts) -> Tile:
    validation, label = facts.validation, "Leavers reached"
    if validation.is_too_small or not having(facts.lift, "cumulative_capture"):
        return Tile(
            label, "Too few to tell", f"only {counted(validation.leavers, 'leaver')} to test on", Basis.BACKTEST
        )
    if value := value_reached(facts):
        return Tile("Value reached", percent(value), "of the leavers' value, by such a list", Basis.BACKTEST)
    share = facts.lift[0]["cumulative_capture"]
    return Tile(label, percent(share), f"by the riskiest tenth ({capture_interval(facts, share)})", Basis.BACKTEST)


def _save_rate(facts: Facts) -> str:
    return f"{rate_basis(facts.cutoff)} save rate of {percent(facts.cutoff['save_rate'])}"


def _first_without_campaign(facts: Facts) -> str:
    return "with the most revenue at risk" if facts.cutoff["revenue_amount"] else "most likely to leave"


def _unit_costs(facts: Facts) -> str:
    contact, offer, paid = itemgetter("contact_cost", "offer_cost", "offer_paid")(facts.cutoff)
    if len(facts.offers) > 1 or not (contact or offer):
        return "of contacts and offers"
    terms = facts.config.get("campaign", {})
    is_average = any(
        isinstance(own.get(key), str) for own in (terms, *terms.get("offers", {}).values()) for key in COSTS
    )
    costs = [f"{money(contact)} a contact"] if contact else []
    costs += [f"{money(offer)} an offer{' if they stay' if paid == 'if_stays' else ''}"] if offer else []
    return f"at {'about ' if is_average else ''}{joined(costs)}"


def tiles(facts: Facts) -> list[Tile]:
    cutoff = facts.cutoff
    left_off = [
        f"{number(count)} {how}"
        for count, how in ((cutoff["control_count"], "more as controls"), (cutoff["excluded_count"], "excluded"))
        if count
    ]
    order = "ranked by expected profit" if facts.has_campaign else f"the tenth {_first_without_campaign(facts)}"
    listed = Tile("On the list", number(cutoff["contact_count"]), "; ".join(left_off) or order)
    if not facts.has_campaign or not cutoff["contact_count"]:
        leavers = Tile(
            "Leavers", number(cutoff["expected_churners"]), "expected among all who were scored", Basis.FORECAST
        )
        return [listed, leavers, leavers_reached(facts)]
    return [
        listed,
        Tile("Profit", money(cutoff["expected_profit"]), f"at {_save_rate(facts)}", Basis.FORECAST),
        Tile(
            "Cost",
            money(cutoff["expected_cost"]),
            f"{_unit_costs(facts)}; already taken off the profit",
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


def _what_if(planner: Planner) -> Panel:
    hints = ["A new run learns its model again, which can move these figures a little."]
    if planner.data["isMeasured"]:
        hints.append(
            "A save rate that you type holds for every customer alike, in place of what was measured for each."
        )
    if planner.data["isSampled"]:
        hints.append("They come from a weighted sample of the customers.")
    return Panel(
        "What if",
        "The list as it would be with other limits, costs or save rates."
        if planner.data["hasCampaign"]
        else "Give your own costs and save rate, to see how many are worth contacting and what that would earn.",
        Basis.FORECAST,
        planner=planner,
        footnote=" ".join(hints),
        is_wide=True,
    )


def profit_by_list_size(facts: Facts, profit_curve: list[Row]) -> Iterator[Panel]:
    if not profit_curve:
        return
    curve = [{"list_size": 0, "profit": 0.0}, *profit_curve]
    listed = {"list_size": facts.cutoff["contact_count"], "profit": facts.cutoff["expected_profit"]}
    best = max(curve, key=itemgetter("profit"))
    hover = [f"{counted(row['list_size'], 'contact')}: {money(row['profit'])}" for row in curve]
    traces = [
        figures.line(column(curve, "list_size"), column(curve, "profit"), BLUE, hover),
        figures.point(listed["list_size"], listed["profit"], f"This list: {number(listed['list_size'])}"),
    ]
    if best["list_size"] > listed["list_size"]:
        traces.append(figures.point(best["list_size"], best["profit"], "The peak", INK))
    yield Panel(
        "Profit against list size",
        _list_size_reading(listed, best),
        Basis.FORECAST,
        figures.plot(traces, axis("Customers contacted, best first"), axis(with_unit("Forecast profit"))),
        footnote="The line knows no limit, and gives each customer their best offer.",
    )


def _list_size_reading(listed: Row, best: Row) -> str:
    size, profit = number(listed["list_size"]), money(listed["profit"])
    if not best["list_size"]:
        return "No contact is forecast to earn its cost, so the best list is an empty one."
    if best["list_size"] <= listed["list_size"]:
        return f"This list of {size} is forecast to earn {profit}, and no further contact is expected to earn its cost."
    return f"Your limits stop the list at {size}, for a forecast profit of {profit}, while further contacts would pay."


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
        figures.plot(traces, axis("Save rate", PERCENT), axis(with_unit("Forecast profit"))),
        footnote="For this list as it stands.",
    )


def _call_list(facts: Facts) -> Iterator[Panel]:
    if not facts.calls:
        yield Panel(
            "The list is empty",
            "Within your limits and exclusions, no contact is expected to earn its cost.",
            footnote="The costs, limits and save rate are under `[campaign]` in `churn.toml`.",
        )
        return
    calls = facts.calls
    texts = dict(facts.call_columns)
    for heading, name, show in (
        ("Offer", "offer", str),
        ("Owner", "owner", str),
        ("Last contact", "last_contacted_on", short_day),
    ):
        if having(calls, name):
            texts[heading] = ["" if row[name] is None else show(row[name]) for row in calls]
    amounts = {"Risk": [percent(row["churn_probability"]) for row in calls]}
    for heading, name in (("Value", "customer_value"), ("Profit", "expected_profit")):
        if having(calls, name):
            amounts[heading] = [money(row[name]) for row in calls]
    rows: list[list[str | list[str]]] = [
        [
            f"{row['contact_rank']}. {row['customer_id']}",
            *(values[place] for values in (*texts.values(), *amounts.values())),
            [reason for rank in (1, 2, 3) if (reason := row[f"reason_{rank}"])],
        ]
        for place, row in enumerate(calls)
    ]
    headings = ["Customer", *texts, *amounts, "Why"]
    order = "whose contact is forecast to earn most" if facts.has_campaign else _first_without_campaign(facts)
    steps, hints = [], []
    if not facts.cutoff["backfilled"]:
        steps.append(
            "To get the whole list as a spreadsheet, run `churn export --out calls.xlsx` in the project's folder, or "
            "ask whoever sent you this page."
        )
    if not facts.call_columns:
        hints.append("`columns` under `[report]` in `churn.toml` adds names to this page.")
    if facts.cutoff["control_count"]:
        hints.append("Controls are never on the list.")
    if not facts.has_campaign:
        hints.append("Add `[campaign]` to `churn.toml` to rank by profit.")
    yield Panel(
        "Whom to contact",
        f"The top {len(rows)} of the {number(facts.cutoff['contact_count'])} on the list: those {order}.",
        Basis.FORECAST,
        findings=steps,
        table=Table(headings, rows, "stacked calls", (*range(len(texts) + 1), len(headings) - 1)),
        footnote=" ".join(hints),
        is_wide=True,
    )


def section(planner: Planner | None) -> Section:
    def plan(facts: Facts) -> Iterator[Panel]:
        if planner:
            yield _what_if(planner)

    by_list_size = partial(profit_by_list_size, profit_curve=planner.profit_curve if planner else [])
    return Section("decision", "The decision", [plan, _call_list, by_list_size, profit_by_save_rate])
