"""What really happened: how past scores held up, and what past lists saved and earned."""

from collections.abc import Callable, Iterator
from statistics import fmean

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, column, having
from churn_pipeline.report.figures import GREY, INK, PERCENT, Bar, axis
from churn_pipeline.report.panel import Basis, Cell, Figure, Panel, Section, Table
from churn_pipeline.report.words import day, joined, money, month, number, percent, times, whole_percent, with_unit


def _predicted_against_actual(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.performance, "predicted_rate", "churn_rate")):
        yield Panel("Past scores", f"There is nothing to check yet: {_why_no_outcomes(facts)}.")
        return
    months, last = column(rows, "cutoff_date"), rows[-1]
    hover = [
        f"{_scored(row)}: predicted {percent(row['predicted_rate'], 1)}, {percent(row['churn_rate'], 1)} left"
        for row in rows
    ]
    traces = [
        figures.line(months, column(rows, "predicted_rate"), GREY, hover, "Predicted", "lines+markers"),
        figures.line(months, column(rows, "churn_rate"), Basis.MEASURED.colour, hover, "Really left", "lines+markers"),
    ]
    yield Panel(
        "Predicted against actual",
        f"The scores of {_scored(last)} said {percent(last['predicted_rate'], 1)} would leave, and "
        f"{percent(last['churn_rate'], 1)} did.",
        _basis_of(rows),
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
                f"{_scored(row)}: {percent(row['top_30_capture'])}, lift {times(row['top_decile_lift'])}, "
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
        f"The riskiest 30% of {_scored(rows[-1])} held {percent(captures[-1])} of those who left{earlier}.",
        _basis_of(rows),
        figures.plot(traces, figures.month_axis(months), axis("Leavers in the riskiest 30%", PERCENT)),
        footnote=f"That month's AUC was {number(rows[-1]['auc'], 2)}, and its top-tenth lift "
        f"{times(rows[-1]['top_decile_lift'])}.",
    )


def _scored(row: Row) -> str:
    return month(row["cutoff_date"]) + (" (backfilled)" if row["backfilled"] else "")


def _basis_of(performance: list[Row]) -> Basis | None:
    """None where live and backfilled months stand side by side, each marked as what it is."""
    kinds = {Basis.BACKTEST if row["backfilled"] else Basis.MEASURED for row in performance}
    return kinds.pop() if len(kinds) == 1 else None


def _why_no_outcomes(facts: Facts) -> str:
    if facts.is_labelled:
        return "a labelled table has no dates, so its scores cannot be followed up"
    return f"this cutoff's outcome is known from {day(facts.cutoff['window_closes'])}"


GREEN = Basis.MEASURED.colour
SHOWN_LISTS = 12


def _intervals_note(facts: Facts) -> str:
    hidden = len(facts.campaigns) - len(_shown_lists(facts))
    return (
        "Lines are 95% intervals. “All lists” is the sum of the months"
        f"{f', {number(hidden)} of which are too old to show' if hidden else ''}, but its interval is no sum."
    )


def _customers_saved(facts: Facts) -> Iterator[Panel]:
    if not (pooled := facts.pooled) or not having([pooled], *interval_of("customers_saved")):
        return
    yield Panel(
        "Customers saved",
        pooled["verdict"],
        Basis.MEASURED,
        _with_intervals(facts, "customers_saved", number, "Customers saved"),
        footnote=_intervals_note(facts),
    )


def net_earnings(facts: Facts) -> Iterator[Panel]:
    if reading := _earnings_reading(facts):
        figure = _with_intervals(facts, "net_earnings", money, with_unit("Earned after costs"))
        yield Panel("Net earnings", reading, Basis.MEASURED, figure, footnote=_intervals_note(facts))


def _earnings_reading(facts: Facts) -> str:
    if not (pooled := facts.pooled) or not having([pooled], *interval_of("net_earnings")):
        return ""
    earned, low, high = (pooled[name] for name in interval_of("net_earnings"))
    span = span_of(pooled, "net_earnings", money)
    if low > 0 and not pooled["is_too_small"]:
        return f"Past lists paid off, earning about {money(earned)} after costs (95% interval {span})."
    if high < 0 and not pooled["is_too_small"]:
        return f"Past lists lost about {money(-earned)} after costs (95% interval {span})."
    return (
        f"It is not yet clear whether past lists paid off: the estimate is {money(earned)} after costs, "
        f"but anything from {span} fits the data."
    )


def so_far(facts: Facts) -> str:
    """For the top of the page, so that no forecast is read without what past lists really did."""
    sentences = [facts.pooled["verdict"], _rate_reading(facts), _earnings_reading(facts)] if facts.pooled else []
    return " ".join(filter(None, [*sentences, _awaited(facts)]))


def _rate_reading(facts: Facts) -> str:
    """Break-even is a share of the leavers, so the number saved of all contacts does not compare with it."""
    if not (pooled := facts.pooled) or pooled["is_too_small"] or not having([pooled], *interval_of("save_rate")):
        return ""
    even = facts.cutoff["break_even_save_rate"]
    return (
        "Among those who would have left, that is a save rate of "
        f"{whole_percent(pooled['save_rate'])} ({span_of(pooled, 'save_rate', whole_percent)})"
        f"{'' if even is None else f', where this list needs {percent(even)} to break even'}."
    )


def _awaited(facts: Facts) -> str:
    if not (rows := facts.awaited):
        return ""
    months = joined([month(row["cutoff_date"]) for row in rows])
    if len(rows) == 1:
        return f"The list of {months} awaits its result, which needs data up to {day(rows[0]['last_day'])}."
    return f"The lists of {months} await their results; the first needs data up to {day(rows[0]['last_day'])}."


def _campaign_table(facts: Facts) -> Iterator[Panel]:
    pooled = facts.pooled
    if not facts.campaigns:
        why = _why_no_outcomes(facts)
        if not facts.is_labelled and facts.cutoff["backfilled"]:
            why = "backfilled lists never count as campaigns"
        elif not facts.is_labelled and not facts.cutoff["control_count"]:
            why = "that takes a list with a control group, left alone for comparison"
        elif facts.awaited:
            why = f"the first list's outcome needs data up to {day(facts.awaited[0]['last_day'])}"
        yield Panel("Campaign results", f"No effect of contact has been measured on your own lists: {why}.")
        return
    rows: list[list[str | Cell]] = [
        [
            Cell(_list_name(row), "too small to tell" if row["is_too_small"] and row["control_count"] else ""),
            _who_left(row, "contact"),
            _who_left(row, "control"),
            estimate_cell(row, "save_rate", whole_percent),
            money(row["cost"]),
        ]
        for row in _shown_lists(facts)
    ]
    reading = facts.campaigns[0]["verdict"]
    if pooled and having([pooled], "contact_churn_rate", "control_churn_rate"):
        reading = (
            f"Of the customers listed for contact, {percent(pooled['contact_churn_rate'], 1)} left, against "
            f"{percent(pooled['control_churn_rate'], 1)} of the controls who were left alone."
        )
    yield Panel(
        "Contacts against controls",
        reading,
        Basis.MEASURED,
        table=Table(["List", "Contacts who left", "Controls who left", "Save rate", "Measured cost"], rows),
        footnote="Everyone newly put on a list counts, reached or not, and the cost also covers repeat "
        "contacts inside their window. The save rate compares each side with its own prediction, "
        f"and has its 95% interval below it. {_awaited(facts)}".strip(),
        is_wide=True,
    )


def _who_left(row: Row, side: str) -> Cell:
    predicted = row.get(f"{side}_predicted_rate")
    detail = f"of {number(row[f'{side}_count'])}" + (f"; {percent(predicted, 0)} predicted" if predicted else "")
    return Cell(percent(row[f"{side}_churn_rate"], 1), detail)


def _shown_lists(facts: Facts) -> list[Row]:
    return facts.campaigns[: SHOWN_LISTS + bool(facts.pooled)]


def _list_name(row: Row) -> str:
    return "All lists with controls" if row["is_pooled"] else month(row["cutoff_date"])


def interval_of(name: str) -> tuple[str, str, str]:
    return name, f"{name}_low", f"{name}_high"


def span_of(row: Row, name: str, show: Callable[[float], str]) -> str:
    _, low, high = (row[each] for each in interval_of(name))
    return "" if None in (low, high) else f"{show(low)} to {show(high)}"


def estimate_cell(row: Row, name: str, show: Callable[[float], str]) -> Cell:
    return Cell("", "not known") if row[name] is None else Cell(show(row[name]), span_of(row, name, show))


def _with_intervals(facts: Facts, name: str, show: Callable[[float], str], title: str) -> Figure:
    _, low, high = interval_of(name)
    rows = [
        Bar(
            "All lists" if row["is_pooled"] else _list_name(row),
            row[name],
            f"{show(row[name])} ({span_of(row, name, show)})",
            INK if row["is_pooled"] else GREEN,
            (row[low], row[high]),
        )
        for row in having(_shown_lists(facts), name, low, high)
    ]
    return figures.intervals(rows, title)


SECTION = Section(
    "results",
    "What really happened",
    [_predicted_against_actual, ranking_by_month, _customers_saved, net_earnings, _campaign_table],
)
