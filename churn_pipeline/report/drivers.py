"""Who leaves: what moves the risk, and churn by segment and by month."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from statistics import fmean

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column, having
from churn_pipeline.report.figures import AMBER, GREY, PERCENT, SLATE, Bar, axis
from churn_pipeline.report.panel import Panel, Section
from churn_pipeline.report.words import counted, month, number, percent

SHOWN_DRIVERS = 8
NOTABLE_SHARE = 0.02  # a smaller segment's rate is too noisy to headline
DIRECTIONS = {  # how to mark, colour and say each
    "higher is riskier": ("▲", AMBER, "where higher is riskier"),
    "lower is riskier": ("▼", SLATE, "where lower is riskier"),
    "mixed": ("◆", GREY, "which pushes both ways"),
}


def _drivers(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.drivers, "importance", "direction")[:SHOWN_DRIVERS]):
        return
    bars, phrases = zip(*map(_driver, rows), strict=True)
    yield Panel(
        "What drives the risk",
        f"The strongest signal is “{rows[0]['label']}”, {phrases[0]}; it carries "
        f"{percent(rows[0]['importance'], 0)} of the model's weight.",
        figure=figures.bars(bars),
        footnote="▲ higher is riskier, ▼ lower is riskier, ◆ mixed, ● the riskiest category. "
        "These go with leaving, but need not cause it.",
    )


def _driver(row: Row) -> tuple[Bar, str]:
    """Its bar, and its direction in words."""
    if row["direction"] in DIRECTIONS:
        sign, colour, phrase = DIRECTIONS[row["direction"]]
        label = f"{sign} {row['label']}"
    else:
        category = row["direction"].removeprefix("riskiest: ")
        label, colour, phrase = f"● {row['label']}: {category}", AMBER, f"where “{category}” is riskiest"
    return Bar(label, row["importance"], percent(row["importance"], 0), colour), phrase


def _churn_by_month(facts: Facts) -> Iterator[Panel]:
    rows = having(facts.months, "churn_rate")
    if len(rows) < 2:
        return
    months, rates = column(rows, "month"), column(rows, "churn_rate")
    hover = [
        f"{month(row['month'])}: {percent(row['churn_rate'], 1)} of {number(row['customer_count'])}" for row in rows
    ]
    figure = figures.plot(
        [figures.line(months, rates, SLATE, hover, mode="lines+markers")],
        figures.month_axis(months),
        axis("Share who left", PERCENT),
    )
    yield Panel(
        "Churn by month",
        f"Of the customers active in {month(months[-1])}, {percent(rates[-1], 1)} left, against an average "
        f"of {percent(fmean(rates[:-1]), 1)} over the {counted(len(rates) - 1, 'month')} before.",
        figure=figure,
        footnote="Each point is the churn in that month's window. Windows still open are not shown.",
    )


def churn_by_segment(facts: Facts) -> Iterator[Panel]:
    for label, group in groupby(having(facts.segments, "churn_rate", "customer_share"), itemgetter("label")):
        rows = list(group)
        if len(rows) < 2:
            continue
        notable = [row for row in rows if row["customer_share"] >= NOTABLE_SHARE]
        low, *_, high = sorted(notable if len(notable) > 1 else rows, key=itemgetter("churn_rate"))
        bars = [
            Bar(
                row["segment"],
                row["churn_rate"],
                f"{percent(row['churn_rate'])} left · {percent(row['customer_share'], 0)} of customers",
                AMBER if row is high else SLATE,
            )
            for row in rows
        ]
        yield Panel(
            f"Churn by “{label}”",
            f"Churn runs from {percent(low['churn_rate'])} in the group “{low['segment']}” up to "
            f"{percent(high['churn_rate'])} in the group “{high['segment']}”.",
            figure=figures.bars(bars),
        )


SECTION = Section("drivers", "Who leaves", [_drivers, _churn_by_month, churn_by_segment])
