"""How past scores held up once their windows closed."""

from collections.abc import Iterator
from statistics import fmean

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column, having
from churn_pipeline.report.figures import GREY, PERCENT, axis
from churn_pipeline.report.panel import Basis, Panel
from churn_pipeline.report.words import day, month, number, percent, times


def predicted_against_actual(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.performance, "predicted_rate", "churn_rate")):
        yield Panel("Past scores", f"There is nothing to check yet: {why_no_outcomes(facts)}.")
        return
    months, last = column(rows, "cutoff_date"), rows[-1]
    hover = [
        f"{scored(row)}: predicted {percent(row['predicted_rate'], 1)}, {percent(row['churn_rate'], 1)} left"
        for row in rows
    ]
    traces = [
        figures.line(months, column(rows, "predicted_rate"), GREY, hover, "Predicted", "lines+markers"),
        figures.line(months, column(rows, "churn_rate"), Basis.MEASURED.colour, hover, "Really left", "lines+markers"),
    ]
    yield Panel(
        "Predicted against actual",
        f"The scores of {scored(last)} said {percent(last['predicted_rate'], 1)} would leave, and "
        f"{percent(last['churn_rate'], 1)} did.",
        basis_of(rows),
        figures.plot(traces, figures.month_axis(months), axis("Share of customers", PERCENT)),
        footnote="Saved customers count as stayers, so a campaign that works lowers the actual rate.",
    )


def ranking_by_month(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.performance, "top_30_capture")):
        return
    months, captures = column(rows, "cutoff_date"), column(rows, "top_30_capture")
    traces = []
    for is_backfilled, name, basis in ((True, "Backfilled", Basis.BACKTEST), (False, "Live", Basis.MEASURED)):
        if own := [row for row in rows if row["backfilled"] == is_backfilled]:
            hover = [
                f"{scored(row)}: {percent(row['top_30_capture'])}, lift {times(row['top_decile_lift'])}, "
                f"AUC {number(row['auc'], 2)}"
                for row in own
            ]
            x, y = column(own, "cutoff_date"), column(own, "top_30_capture")
            traces.append(figures.line(x, y, basis.colour, hover, name, "lines+markers"))
    earlier = ""
    if len(rows) > 1:
        traces.append(figures.yardstick([months[0], months[-1]], [0.3, 0.3], "Picking at random"))
        earlier = f", against an average of {percent(fmean(captures[:-1]))} before"
    yield Panel(
        "How past rankings held up",
        f"The riskiest 30% of {scored(rows[-1])} held {percent(captures[-1])} of those who left{earlier}.",
        basis_of(rows),
        figures.plot(traces, figures.month_axis(months), axis("Leavers in the riskiest 30%", PERCENT)),
        footnote=f"That month's AUC was {number(rows[-1]['auc'], 2)}, and its top-tenth lift "
        f"{times(rows[-1]['top_decile_lift'])}.",
    )


def scored(row: Row) -> str:
    return month(row["cutoff_date"]) + (" (backfilled)" if row["backfilled"] else "")


def basis_of(performance: list[Row]) -> Basis | None:
    """None where live and backfilled months stand side by side, each marked as what it is."""
    kinds = {Basis.BACKTEST if row["backfilled"] else Basis.MEASURED for row in performance}
    return kinds.pop() if len(kinds) == 1 else None


def why_no_outcomes(facts: Facts) -> str:
    if facts.is_labelled:
        return "a labelled table has no dates, so its scores cannot be followed up"
    return f"this cutoff's outcome is known from {day(facts.cutoff['window_closes'])}"
