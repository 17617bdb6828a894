"""Offers: the list by offer and owner, who responds to what, and what each offer has earned."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column, having
from churn_pipeline.report.figures import GREY, PERCENT, axis
from churn_pipeline.report.panel import Basis, Cell, Panel, Section, Table
from churn_pipeline.report.results import estimate_cell, interval_of, span_of
from churn_pipeline.report.words import counted, joined, money, number, percent, whole_percent
from churn_pipeline.warehouse.summary import rate_basis

SHOWN_OWNERS = 20
QUOTED_SHARE = 0.3


def _list_by_offer(facts: Facts) -> Iterator[Panel]:
    if len(facts.offers) < 2 or not facts.cutoff["contact_count"]:
        return
    rows: list[list[str | Cell]] = [
        [
            row["offer"],
            number(row["contact_count"]),
            money(row["contact_cost"]),
            Cell(money(row["offer_cost"]), "if they stay" if row["offer_paid"] == "if_stays" else ""),
            Cell(percent(row["save_rate"]), rate_basis(row).split(" ", 1)[1]) if row["contact_count"] else "",
            money(row["expected_cost"]),
            money(row["expected_profit"]),
        ]
        for row in facts.offers
    ]
    top = facts.offers[0]
    yield Panel(
        "The list by offer",
        f"“{top['offer']}” goes to {number(top['contact_count'])} of the {number(facts.cutoff['contact_count'])} "
        "on the list.",
        Basis.FORECAST,
        table=Table(["Offer", "Contacts", "Cost a contact", "Cost an offer", "Save rate", "Cost", "Profit"], rows),
        footnote="Costs and save rates are averages over those who get the offer.",
        is_wide=True,
    )


def _list_by_owner(facts: Facts) -> Iterator[Panel]:
    if not having(facts.owners, "owner"):
        return
    offers = column(facts.offers, "offer") if len(facts.offers) > 1 else []
    owners = [list(rows) for _, rows in groupby(facts.owners, itemgetter("owner"))]
    owners.sort(key=lambda rows: -sum(column(rows, "contact_count")))
    sizes = [sum(column(rows, "contact_count")) for rows in owners]
    cells = []
    for rows, size in zip(owners[:SHOWN_OWNERS], sizes, strict=False):
        by_offer = Counter({row["offer"]: row["contact_count"] for row in rows})
        profit = sum(row["expected_profit"] or 0 for row in rows)
        counts = [size, *(by_offer[offer] for offer in offers)]
        cells.append([rows[0]["owner"] or "No owner", *map(number, counts), money(profit)])
    each = number(sizes[0]) if sizes[0] == sizes[-1] else f"{number(sizes[-1])} to {number(sizes[0])}"
    shown = f"These are the {SHOWN_OWNERS} with the most. " if len(owners) > SHOWN_OWNERS else ""
    yield Panel(
        "The list by owner",
        f"The list is shared among {counted(len(owners), 'owner')}, with {each} to contact each.",
        Basis.FORECAST,
        table=Table(["Owner", "Contacts", *offers, "Profit"], cells),
        footnote=f"{shown}`churn export --out calls.xlsx --split-by owner` writes a file for each.",
        is_wide=True,
    )


def who_responds(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.responses, *interval_of("save_rate"))):
        return
    helped, harmed = _clear(rows, "helps"), _clear(rows, "harms")
    items = [
        f"{_subject(facts, row['offer'])} works {_among(row['segment'], 'on average')}: it keeps "
        f"{whole_percent(row['save_rate'])} of those who would have left."
        for row in helped
    ]
    for segment in dict.fromkeys(column(harmed, "segment")):
        offers = [row["offer"] for row in harmed if row["segment"] == segment]
        if len(offers) == len(set(column(rows, "offer"))):
            items.append(f"Leave customers alone {_among(segment, 'as a rule')}: more of them left when contacted.")
        else:
            names = joined([f"“{offer}”" for offer in offers], "or")
            items.append(f"Do not offer {names} {_among(segment, 'as a rule')}: more of them left with it.")
    if helped and harmed:
        reading = "Random tests show that contact keeps some customers and drives others away."
    elif helped or harmed:
        reading = f"Random tests show where contact {'keeps customers' if helped else 'drives customers away'}."
    else:
        reading = "The tests so far do not show that contact keeps anyone, or that it drives anyone away."
    cells: list[list[str | Cell]] = [
        [
            Cell(_subject(facts, row["offer"]), _among(row["segment"], "everyone tested")),
            number(row["contact_count"]),
            number(row["control_count"]),
            Cell(whole_percent(row["save_rate"]), span_of(row, "save_rate", whole_percent)),
            _verdict(row),
        ]
        for row in rows
        if row["segment"] is None or row in helped or row in harmed
    ]
    unclear = sum(_verdict(row) == "not clear" for row in rows if row["segment"] is not None)
    yield Panel(
        "Who responds to what",
        reading,
        Basis.MEASURED,
        findings=items,
        table=Table(["Offer and group", "Contacts", "Controls", "Save rate", "Verdict"], cells, text_columns=(0, 4)),
        footnote="Below each save rate is its 95% interval, and nothing is claimed where that includes 0. "
        + (f"The table `responses` has {counted(unclear, 'more group')} whose result is not clear." if unclear else ""),
        is_wide=True,
    )


def _verdict(row: Row) -> str:
    return "helps" if row["save_rate_low"] > 0 else "harms" if row["save_rate_high"] < 0 else "not clear"


def _clear(rows: list[Row], verdict: str) -> list[Row]:
    """The rows with this verdict, less any that only narrow down a group among them."""
    found = [row for row in rows if _verdict(row) == verdict]

    def narrows(row: Row, other: Row) -> bool:
        return row["offer"] == other["offer"] and f" and {other['segment']} and " in f" and {row['segment']} and "

    return [row for row in found if not any(narrows(row, other) for other in found if other is not row)]


def _subject(facts: Facts, offer: str) -> str:
    return f"“{offer}”" if facts.offers or len(set(column(facts.responses, "offer"))) > 1 else "Contact"


def _among(segment: str | None, otherwise: str) -> str:
    return f"where {segment}" if segment else otherwise


def _uplift_curve(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.uplift, "contact_share", "saved_by_effect", "saved_by_risk")):
        return
    shares, traces = column(rows, "contact_share"), []
    for key, name, colour in (("effect", "Ranked by uplift", Basis.BACKTEST.colour), ("risk", "Ranked by risk", GREY)):
        saved = column(rows, f"saved_by_{key}")
        hover = [f"{name}, top {percent(x)}: {number(y, 1)} saved" for x, y in zip(shares, saved, strict=True)]
        traces.append(figures.line(shares, saved, colour, hover, name))
    quoted = min(rows, key=lambda row: abs(row["contact_share"] - QUOTED_SHARE))
    yield Panel(
        "Uplift curve",
        f"Contacting the top {percent(quoted['contact_share'])} would have saved an estimated "
        f"{number(quoted['saved_by_effect'], 1)} in 1,000 customers when ranked by uplift, and "
        f"{number(quoted['saved_by_risk'], 1)} when ranked by risk.",
        Basis.BACKTEST,
        figures.plot(traces, axis("Customers contacted, best first", PERCENT), axis("Saved per 1,000 customers")),
        footnote="On held-out customers of the tests. Chance moves both lines, so a gap between them proves no more "
        "than the intervals above do. A line falls where contact does harm.",
    )


def results_by_offer(facts: Facts) -> Iterator[Panel]:
    if not (rows := facts.offer_results):
        return
    known = [row for row in having(rows, "net_earnings_low", "net_earnings_high") if not row["is_too_small"]]
    claims = [f"“{row['offer']}” has paid off" for row in known if row["net_earnings_low"] > 0]
    claims += [f"“{row['offer']}” has lost money" for row in known if row["net_earnings_high"] < 0]
    cells: list[list[str | Cell]] = [
        [
            Cell(row["offer"], "too small to tell" if row["is_too_small"] else ""),
            Cell(number(row["contact_count"]), f"and {counted(row['control_count'], 'control')}"),
            *(
                estimate_cell(row, name, show)
                for name, show in (("customers_saved", number), ("save_rate", whole_percent), ("net_earnings", money))
            ),
        ]
        for row in rows
    ]
    yield Panel(
        "Results by offer",
        f"On your own lists, {joined(claims)}." if claims else "It is not yet clear of any offer whether it pays.",
        Basis.MEASURED,
        table=Table(["Offer", "Contacts", "Customers saved", "Save rate", "Net earnings"], cells),
        footnote="From your own lists. Below each figure is its 95% interval, which holds for all offers at once.",
        is_wide=True,
    )


SECTION = Section("offers", "Offers", [_list_by_offer, _list_by_owner, who_responds, _uplift_curve, results_by_offer])
