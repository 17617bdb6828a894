"""Revenue: the forecast beside what happened, what churn puts at risk, coming renewals, and retention by cohort."""

from collections.abc import Iterator
from datetime import date
from itertools import groupby
from operator import itemgetter

from dateutil.relativedelta import relativedelta

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column
from churn_pipeline.report.figures import AMBER, GREY, INK, PERCENT, SLATE, Bar, axis
from churn_pipeline.report.panel import Basis, Cell, Panel, Section, Table
from churn_pipeline.report.words import counted, day, money, month, number, percent
from churn_pipeline.revenue.accounts import CAVEAT

BLUE = Basis.FORECAST.colour
COHORT_COLOURS = (BLUE, AMBER, Basis.MEASURED.colour, Basis.BACKTEST.colour, INK, GREY)
SHOWN_SEGMENTS, SHOWN_FORECASTS, SMALLEST_COHORT = 6, 12, 20


def forecast(facts: Facts) -> Iterator[Panel]:
    if not (rows := facts.forecast):
        return
    starts, cutoff = column(rows, "month"), facts.cutoff
    hover = [f"{month(row['month'])}: {_with_interval(row, 'revenue')}" for row in rows]
    edge = {"line": {"width": 0}}
    traces = [
        figures.line(starts, column(rows, "revenue_low"), BLUE) | edge,
        figures.line(starts, column(rows, "revenue_high"), BLUE, name="90% interval")
        | edge
        | {"fill": "tonexty", "fillcolor": "rgba(42, 98, 168, 0.16)"},
        figures.line(starts, column(rows, "revenue"), BLUE, hover, "Forecast", "lines+markers"),
    ]
    if seen := [row for row in rows if row["actual_revenue"] is not None]:
        hover = [f"{month(row['month'])}: {money(row['actual_revenue'])} came in" for row in seen]
        x, y = column(seen, "month"), column(seen, "actual_revenue")
        traces.append(figures.line(x, y, Basis.MEASURED.colour, hover, "What happened", "markers"))
    yield Panel(
        "Revenue from today's customers",
        f"The {counted(cutoff['active_count'], 'active customer')} are forecast to bring in "
        f"{_with_interval(cutoff, 'expected_revenue')} over {counted(len(rows), 'month')}.",
        Basis.FORECAST,
        figures.plot(traces, figures.month_axis(starts), axis("Revenue a month")),
        findings=[note for note in cutoff["notes"] or [] if note.startswith(CAVEAT)],
        footnote="If nobody steps in, and with no new customers. The interval comes from past misses.",
    )


def _at_risk_by_month(facts: Facts) -> Iterator[Panel]:
    if not (rows := facts.forecast):
        return
    starts, amounts = column(rows, "month"), column(rows, "revenue_at_risk")
    hover = [f"{month(start)}: {money(amount)}" for start, amount in zip(starts, amounts, strict=True)]
    yield Panel(
        "Revenue at risk by month",
        f"Those expected to leave in this list's window would take {money(sum(amounts))} with them over "
        f"{counted(len(rows), 'month')}.",
        Basis.FORECAST,
        figures.plot([figures.columns(starts, amounts, AMBER, hover)], figures.month_axis(starts), axis("At risk")),
        footnote="The forecast already allows for this loss. It is the most that keeping them could add.",
    )


def _at_risk_by_segment(facts: Facts) -> Iterator[Panel]:
    for _, group in groupby(facts.at_risk, itemgetter("position")):
        rows = list(group)
        top, at_risk = rows[0], sum(column(rows, "revenue_at_risk"))
        if len(rows) < 2 or not at_risk:
            continue
        bars = [
            Bar(
                row["segment"],
                row["revenue_at_risk"],
                f"{money(row['revenue_at_risk'])} · {counted(row['customer_count'], 'customer')}",
                SLATE,
            )
            for row in rows[:SHOWN_SEGMENTS]
        ]
        yield Panel(
            f"Revenue at risk by {top['label']}",
            f"“{top['segment']}” holds {percent(top['revenue_at_risk'] / at_risk)} of the revenue at risk, and "
            f"{percent(top['customer_count'] / sum(column(rows, 'customer_count')))} of the customers.",
            Basis.FORECAST,
            figures.bars(bars),
        )


def _coming_renewals(facts: Facts) -> Iterator[Panel]:
    if not (rows := facts.renewals):
        if facts.forecast and facts.cutoff["definition"] == "subscription" and not facts.cutoff["backfilled"]:
            how = "If the export has them, name their column as `renews_on` under `[revenue]` in `churn.toml`."
            yield Panel("Coming renewals", "No renewal dates are known.", footnote=how, is_wide=True)
        return
    count, amount, lost = (sum(column(rows, name)) for name in ("renewal_count", "amount", "amount_lost"))
    cells = [
        [
            month(row["month"]),
            *(number(row[name]) for name in ("renewal_count", "notice_count")),
            *(money(row[name]) for name in ("amount", "amount_lost")),
        ]
        for row in rows
    ]
    yield Panel(
        "Coming renewals",
        f"Of the {money(amount)} a month behind {counted(count, 'known renewal or end date')}, {money(lost)} "
        "is expected to end there.",
        Basis.FORECAST,
        table=Table(["Month", "Due", "Gave notice", "Amount a month", "Expected to end"], cells),
        footnote="The table `renewals` has each customer's date, amount and risk.",
        is_wide=True,
    )


def _retention_by_cohort(facts: Facts) -> Iterator[Panel]:
    large = [row for row in facts.cohorts if row["sampled_count"] >= SMALLEST_COHORT]
    cohorts = [rows for _, group in groupby(large, itemgetter("cohort")) if len(rows := list(group)) > 1]
    if not (cohorts := cohorts[: len(COHORT_COLOURS)]):
        return
    traces = []
    for rows, colour in zip(cohorts, COHORT_COLOURS, strict=False):
        name = _cohort_name(rows[0]["cohort"], rows[0]["cohort_months"])
        hover = [f"{name}: {percent(row['active_share'])} after {counted(row['age_months'], 'month')}" for row in rows]
        traces.append(figures.line(column(rows, "age_months"), column(rows, "active_share"), colour, hover, name))
    last = cohorts[-1][-1]
    yield Panel(
        "Retention by cohort",
        f"Of those who joined in {_cohort_name(last['cohort'], last['cohort_months'])}, "
        f"{percent(last['active_share'])} were active after {counted(last['age_months'], 'month')}.",
        figure=figures.plot(traces, axis("Months since joining"), axis("Active", PERCENT)),
        footnote="Counted from the first month's start at which each was active. Those who came back count again.",
    )


def _past_forecasts(facts: Facts) -> Iterator[Panel]:
    if not facts.past_forecasts:
        return
    months, inside = (sum(column(facts.past_forecasts, name)) for name in ("month_count", "inside_count"))
    cells: list[list[str | Cell]] = [
        [
            Cell(day(row["cutoff_date"]), "backfilled" if row["backfilled"] else ""),
            number(row["month_count"]),
            money(row["revenue"]),
            money(row["actual_revenue"]),
            percent(row["actual_revenue"] / row["revenue"] - 1 if row["revenue"] else None, 1),
        ]
        for row in facts.past_forecasts[:SHOWN_FORECASTS]
    ]
    yield Panel(
        "Past forecasts against what happened",
        f"Revenue fell inside the 90% interval in {number(inside)} of the {counted(months, 'forecast month')} "
        "that have passed.",
        Basis.MEASURED,
        table=Table(["Forecast of", "Months passed", "Forecast", "Came in", "Difference"], cells),
        footnote="What came in includes whatever your contacts saved.",
        is_wide=True,
    )


def _with_interval(row: Row, name: str) -> str:
    return f"{money(row[name])} ({money(row[f'{name}_low'])} to {money(row[f'{name}_high'])})"


def _cohort_name(first: date, months: int) -> str:
    if months == 12:
        return str(first.year)
    return month(first) if months == 1 else f"{first:%b} to {month(first + relativedelta(months=months - 1))}"


SECTION = Section(
    "revenue",
    "Revenue",
    [forecast, _at_risk_by_month, _at_risk_by_segment, _coming_renewals, _retention_by_cohort, _past_forecasts],
)
