"""How well the model ranked, and how true its risks were, on customers whom it had not seen."""

from collections.abc import Iterator

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, column, having
from churn_pipeline.report.figures import PERCENT, axis
from churn_pipeline.report.panel import Basis, Panel, Section, if_validated
from churn_pipeline.report.words import counted, number, percent, times, whole_percent

VIOLET = Basis.BACKTEST.colour


def capture_interval(facts: Facts, share: float) -> str:
    low, high = facts.validation.share_of_leavers(share)
    return f"95% interval {whole_percent(low)} to {whole_percent(high)}"


def _too_few(facts: Facts) -> Iterator[Panel]:
    if facts.validation.is_too_small:
        yield Panel(
            "Too few to tell",
            f"With {counted(facts.validation.leavers, 'leaver')} among the held-out customers, any figure for the "
            "ranking would be mostly chance, so none is shown.",
            footnote="More history or a longer window gives more leavers. The tables `lift` and `leaderboard` have the "
            "figures as they came out.",
        )


def _lift(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.lift, "lift", "churn_rate")):
        return
    hover = [f"Tenth {row['decile']}: {percent(row['churn_rate'])} left, {times(row['lift'])}" for row in rows]
    traces = [
        figures.columns(column(rows, "decile"), column(rows, "lift"), VIOLET, hover),
        figures.yardstick([0.5, 10.5], [1, 1], "The average customer"),
    ]
    top, share = rows[0], rows[0]["cumulative_capture"]
    low, high = (top["lift"] * end / share for end in facts.validation.share_of_leavers(share)) if share else (0, 0)
    interval = f" (95% interval {number(low, 1)} to {number(high, 1)})" if share else ""
    yield Panel(
        "Lift",
        f"In the tenth of customers ranked riskiest, {percent(rows[0]['churn_rate'])} left, which is "
        f"{number(rows[0]['lift'], 1)} times the average{interval}.",
        Basis.BACKTEST,
        figures.plot(
            traces,
            axis("Tenths of customers, riskiest first", dtick=1, range=[0.5, 10.5]),
            axis("Churn against average", ticksuffix="×"),
        ),
    )


def _gains(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.lift, "cumulative_capture")):
        return
    shares, captures = [0, *(row["decile"] / 10 for row in rows)], [0, *column(rows, "cumulative_capture")]
    hover = [f"Top {percent(x)}: {percent(y)} of leavers" for x, y in zip(shares, captures, strict=True)]
    traces = [
        figures.line(shares, captures, VIOLET, hover, "The model", "lines+markers"),
        figures.yardstick([0, 1], [0, 1], "Picking at random"),
    ]
    share, capture = shares[:4][-1], captures[:4][-1]
    yield Panel(
        "Gains",
        f"Contacting the riskiest {percent(share)} of customers would have reached {percent(capture)} of "
        f"those who left ({capture_interval(facts, capture)}).",
        Basis.BACKTEST,
        figures.plot(traces, axis("Customers contacted, riskiest first", PERCENT), axis("Leavers reached", PERCENT)),
    )


def _calibration(facts: Facts) -> Iterator[Panel]:
    if not (rows := having(facts.calibration, "predicted_rate", "churn_rate")):
        return
    predicted, actual = column(rows, "predicted_rate"), column(rows, "churn_rate")
    pairs = list(zip(predicted, actual, strict=True))
    hover = [f"Predicted {percent(x)}, and {percent(y)} left" for x, y in pairs]
    top = max(predicted + actual)
    traces = [
        figures.line(predicted, actual, VIOLET, hover, "A tenth of customers", "markers"),
        figures.yardstick([0, top], [0, top], "Exactly right"),
    ]
    gap = sum(abs(x - y) for x, y in pairs) / len(pairs)
    yield Panel(
        "Calibration",
        f"Where the model said {percent(predicted[0])} would leave, {percent(actual[0])} did, and on average "
        f"it was off by {number(100 * gap, 1)} percentage points.",
        Basis.BACKTEST,
        figures.plot(traces, axis("Predicted risk", PERCENT), axis("Share who left", PERCENT)),
    )


def _roc(facts: Facts) -> Iterator[Panel]:
    rows, auc = having(facts.roc, "false_positive_rate", "true_positive_rate"), facts.model["auc"]
    if not rows or auc is None:
        return
    stayers, leavers = column(rows, "false_positive_rate"), column(rows, "true_positive_rate")
    hover = [f"{percent(y)} of leavers, {percent(x)} of stayers" for x, y in zip(stayers, leavers, strict=True)]
    traces = [
        figures.line(stayers, leavers, VIOLET, hover, "The model"),
        figures.yardstick([0, 1], [0, 1], "A coin toss"),
    ]
    low, high = map(whole_percent, facts.validation.auc(auc))
    yield Panel(
        "ROC curve",
        f"Given one customer who left and one who stayed, the model ranked the leaver as riskier "
        f"{percent(auc)} of the time (95% interval {low} to {high}), where a coin toss gets 50%.",
        Basis.BACKTEST,
        figures.plot(traces, axis("Stayers flagged by mistake", PERCENT), axis("Leavers flagged", PERCENT)),
        footnote=f"That is an AUC of {number(auc, 2)}.",
    )


SECTION = Section(
    "ranking", "How good the ranking is", [_too_few, *map(if_validated, (_lift, _gains, _calibration, _roc))]
)
