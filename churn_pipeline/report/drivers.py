"""Who leaves: what moves the risk, and churn by segment and by month."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, column, having
from churn_pipeline.report.figures import AMBER, GREY, PERCENT, SLATE, Bar, axis
from churn_pipeline.report.panel import Panel, Section
from churn_pipeline.report.words import counted, month, percent

SHOWN_DRIVERS = 8
NOTABLE_SHARE = 0.02  # a smaller segment's rate is too noisy to headline
DIRECTIONS = {  # how to caption, colour and say each
    "higher is riskier": ("▲", AMBER, "where higher is riskier"),
    "lower is riskier": ("▼", SLATE, "where lower is riskier"),
    "mixed": ("mixed", GREY, "which pushes both ways"),
}


def drivers(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.drivers, "importance", "direction")[:SHOWN_DRIVERS]):
        return
    bars = []
    for row in rows:
        sign, colour, _ = direction(row["direction"])
        bars.append(Bar(row["label"], row["importance"], f"{sign} {percent(row['importance'], 0)}", colour))
    yield Panel(
        "What drives the risk",
        f"The strongest signal is “{rows[0]['label']}”, {direction(rows[0]['direction'])[2]}, with "
        f"{percent(rows[0]['importance'], 0)} of all the movement in risk.",
        figure=figures.bars(bars),
        footnote="▲ higher is riskier, ▼ lower is riskier. These go with leaving, but need not cause it.",
    )


def direction(stored: str) -> tuple[str, str, str]:
    category = stored.removeprefix("riskiest: ")
    return DIRECTIONS.get(stored, (f"{stored} ·", GREY, f"where “{category}” is riskiest"))


def churn_by_month(facts: Facts) -> Iterator[Panel]:
    rows = having(facts.months, "churn_rate")
    if len(rows) < 2:
        return
    months, rates = column(rows, "month"), column(rows, "churn_rate")
    hover = [
        f"{month(row['month'])}: {percent(row['churn_rate'], 1)} of {counted(row['customer_count'], 'customer')}"
        for row in rows
    ]
    figure = figures.plot(
        [figures.line(months, rates, SLATE, hover, mode="lines+markers")],
        figures.month_axis(months),
        axis("Share who left", PERCENT),
    )
    yield Panel(
        "Churn by month",
        f"Of the customers active in {month(months[-1])}, {percent(rates[-1], 1)} left, against an average of "
        f"{percent(sum(rates[:-1]) / len(rates[:-1]), 1)} over the {counted(len(rates) - 1, 'month')} before.",
        figure=figure,
        footnote="Each point is the churn in the window after that cutoff. Open windows are not shown.",
    )


def churn_by_segment(facts: Facts) -> Iterator[Panel]:
    for label, group in groupby(having(facts.segments, "churn_rate", "customer_share"), itemgetter("label")):
        rows = list(group)
        notable = [row for row in rows if row["customer_share"] >= NOTABLE_SHARE]
        if len(rows) < 2:
            continue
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
            f"Churn was {percent(high['churn_rate'])} among customers with “{high['segment']}”, against "
            f"{percent(low['churn_rate'])} among those with “{low['segment']}”.",
            figure=figures.bars(bars),
        )


SECTION = Section("drivers", "Who leaves", [drivers, churn_by_month, churn_by_segment])
