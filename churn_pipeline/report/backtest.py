"""What such a list would have done in the past, beside other models and plain rules."""

import json
from collections.abc import Callable, Iterator
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, having
from churn_pipeline.report.figures import GREY, Bar
from churn_pipeline.report.panel import Basis, Cell, Panel, Section, Table, if_validated
from churn_pipeline.report.words import counted, joined, money, number, percent, times
from churn_pipeline.warehouse.uncertainty import Z_95

PALE_VIOLET = "#b9aed6"
EARLIER_MODEL = "last month's model"  # stored as a rule, and judged on fewer months than the rest
RANDOM = "random"  # what no skill earns, and so never the best rule
OUTCOMES = ("contacted_churners", "contacted_stayers", "missed_churners", "other_stayers")
CRITERIA = {"profit": "backtest profit", "log_loss": "log loss", "auc": "AUC"}


def _confusion_matrix(facts: Facts) -> Iterator[Panel]:
    winner = facts.winner
    if not having([winner], *OUTCOMES):
        return
    reached, bothered, missed, spared = counts = [winner[name] for name in OUTCOMES]
    if having([winner], "profit", "gain_on_churners", "loss_on_stayers"):
        gain, loss = winner["gain_on_churners"], winner["loss_on_stayers"]
        cells = [
            Cell(money(gain), f"earned on {counted(reached, 'leaver')}"),
            Cell(money(-loss), f"spent on {counted(round(reached + bothered) - round(reached), 'stayer')}"),
            Cell(money(winner["value_missed"]), f"of value lost with {counted(missed, 'leaver')}"),
            Cell(money(0), f"spent on {counted(spared, 'stayer')}"),
        ]
        reading = (
            f"The backtest's list would have earned {money(gain)} on leavers and spent {money(loss)} on people "
            f"who were staying anyway, a {'loss' if winner['profit'] < 0 else 'profit'} of "
            f"{money(abs(winner['profit']))}{_give_or_take(winner)}."
        )
        footnote = f"For one list, at {_backtest_rate(facts)}. The value lost is no part of the profit."
    elif value := value_reached(facts):
        cells = [
            Cell(percent(value), "of the leavers' value"),
            Cell(percent(bothered / (bothered + spared or 1)), "of the stayers"),
            Cell(percent(1 - value), "of the leavers' value"),
            Cell(percent(spared / (bothered + spared or 1)), "of the stayers"),
        ]
        reading = (
            f"The tenth with the most revenue at risk held {percent(reached / (reached + missed or 1))} of the "
            f"leavers, and {percent(value)} of their value."
        )
        footnote = "Among held-out customers."
    else:
        # Shares, since counts that are scaled to today's base would give the list a second size.
        details = ("leavers reached", "stayers contacted", "leavers missed", "stayers left alone")
        cells = [
            Cell(percent(count / (sum(counts) or 1)), detail) for count, detail in zip(counts, details, strict=True)
        ]
        reading = (
            f"Of the riskiest tenth, {percent(reached / (reached + bothered or 1))} went on to leave, "
            f"against {percent(missed / (missed + spared or 1))} of the others."
        )
        footnote = "As shares of all held-out customers."
    if not reached + bothered:
        period = "" if facts.is_labelled else " a month"
        reading = f"Nobody would have been on the list, and {counted(missed, 'customer')}{period} left."
    rows: list[list[str | Cell]] = [["On the list", *cells[:2]], ["Not on it", *cells[2:]]]
    yield Panel(
        "Hits and misses in money" if facts.has_campaign else "Hits and misses",
        reading,
        Basis.BACKTEST,
        table=Table(["", "Left", "Stayed"], rows, style="matrix", text_columns=(0, 1, 2)),
        footnote=footnote,
    )


def value_reached(facts: Facts) -> float | None:
    """With [revenue] and no campaign, the share of the leavers' value that the backtest's list held."""
    if facts.has_campaign or not having([facts.winner], "gain_on_churners", "value_missed"):
        return None
    reached, missed = facts.winner["gain_on_churners"], facts.winner["value_missed"]
    return reached / (reached + missed) if reached else None


def _interval(value: float, error: float, show: Callable[[float], str]) -> str:
    return f"95% interval {show(value - Z_95 * error)} to {show(value + Z_95 * error)}"


def _give_or_take(row: Row) -> str:
    return f" ({_interval(row['profit'], row['profit_error'], money)})" if row.get("profit_error") else ""


def _backtest_rate(facts: Facts) -> str:
    return (
        "the average save rate of the offer that earns most alone"
        if len(facts.offers) > 1
        else "one save rate for every customer"
    )


def against_forecast(facts: Facts) -> Iterator[Panel]:
    winner, cutoff = facts.winner, facts.cutoff
    if not having([winner], "profit", *OUTCOMES) or not cutoff["contact_count"] or cutoff["expected_profit"] is None:
        return
    size, base = winner["contacted_churners"] + winner["contacted_stayers"], sum(winner[name] for name in OUTCOMES)
    past_rate = (winner["contacted_churners"] + winner["missed_churners"]) / (base or 1)
    rate = (cutoff["expected_churners"] or 0) / cutoff["active_count"]
    rows = [
        ["Contacts", number(size), number(cutoff["contact_count"])],
        ["Held back as controls", "0", number(cutoff["control_count"])],
        ["Share of all who leave", percent(past_rate, 1), percent(rate, 1)],
        ["Profit", money(winner["profit"]), money(cutoff["expected_profit"])],
    ]
    causes = []
    if facts.is_labelled and rate < 0.9 * past_rate:
        causes.append("still holds those who have left, while only the others can be called")
    elif abs(rate - past_rate) > 0.05 * past_rate:
        causes.append(f"had {'more' if past_rate > rate else 'fewer'} leavers than are expected now")
    if cutoff["control_count"]:
        causes.append("holds nobody back as a control")
    if cutoff["excluded_count"]:
        causes.append("knows no cooldown or opt-out")
    if len(facts.offers) > 1 or any(row["segment"] for row in facts.responses):
        causes.append(f"gives everyone {'one offer at its' if len(facts.offers) > 1 else 'the'} average save rate")
    yield Panel(
        "Why backtest and forecast differ",
        f"The backtest makes a list of its own from other customers, and it {joined(causes)}."
        if causes
        else "The backtest makes a list of its own from other customers, so chance alone can part the two.",
        table=Table(["", "Backtest", "This list"], rows, style="plain"),
        footnote="The backtest is scaled to as many customers as were scored this time.",
    )


def against_plain_rules(facts: Facts) -> Iterator[Panel]:
    show: Callable[[float], str] = money
    if facts.winner["profit"]:  # an empty list earns 0 whoever ranks it
        measure, error_name, result = "profit", "lead_error", "would have earned {} from one list"
    elif value_reached(facts):
        measure, error_name, result = "gain_on_churners", "lead_error", "would have listed leavers worth {}"
    else:
        measure, error_name, show = "top_decile_lift", "lift_lead_error", times
        result = "found leavers at {} the average rate in its top tenth"
    rows = [row for row in having(facts.leaderboard, measure) if row["candidate"] != EARLIER_MODEL]
    rules = [row for row in rows if row["kind"] == "rule" and row["candidate"] != RANDOM]
    if facts.winner not in rows or not rules:
        return
    ours, rule = facts.winner[measure], max(rules, key=itemgetter(measure))
    lead, error = ours - rule[measure], rule.get(error_name)
    if lead <= 0:
        comparison = "no better than"
    elif error is None:
        comparison = "against"
    else:
        comparison = "clearly ahead of" if lead > Z_95 * error else "not clearly ahead of"
    bars = [
        Bar(_name_of(row), row[measure], show(row[measure]), _colour_of(row))
        for row in sorted(rows, key=itemgetter(measure), reverse=True)
        if row["is_winner"] or row["kind"] == "rule"
    ]
    hints = [f"The model's lead is {show(lead)} ({_interval(lead, error, show)})."] if error else []
    hints.append(
        "Add the rule that you use today under `[model.rules]` in `churn.toml`. `churn compare` then replays both "
        f"{'on the whole table' if facts.is_labelled else 'month by month, with cooldowns and each leaver once'}."
    )
    yield Panel(
        "The model against plain rules",
        f"The chosen model {result.format(show(ours))}, {comparison} the {show(rule[measure])} of the best plain rule, "
        f"“{rule['candidate']}”.",
        Basis.BACKTEST,
        figures.bars(bars),
        footnote=" ".join(hints),
    )


def leaderboard(facts: Facts) -> Iterator[Panel]:
    winner = facts.winner
    own_names = list(_own_metrics(winner))
    headings = ["Candidate", *["Backtest profit"] * facts.has_campaign, "Top-tenth lift", "AUC", *own_names]
    rows = [
        [
            _name_of(row),
            *[money(row["profit"])] * facts.has_campaign,
            times(row["top_decile_lift"]),
            number(row["auc"], 3),
            *(number(_own_metrics(row).get(name), 3) for name in own_names),
            percent(row["accuracy"], 1) if row["kind"] == "model" else "",
        ]
        for row in facts.leaderboard
    ]
    nobody = percent(winner["accuracy_if_nobody_churns"], 1)
    rows.append(["Saying “nobody churns”", *[""] * (len(headings) - 1), nobody])
    criterion = facts.model["selected_by"]
    footnote = (
        f"The model was chosen by {CRITERIA.get(criterion, criterion)}, on other customers than these, so it "
        "need not lead here. In a close contest the lower log loss wins, then the simpler model."
    )
    yield Panel(
        "Leaderboard",
        _accuracy_reading(winner),
        Basis.BACKTEST,
        table=Table([*headings, "Accuracy"], rows, style="ranked"),
        footnote=footnote,
        is_wide=True,
    )


def _accuracy_reading(winner: Row) -> str:
    ours, nobody = winner["accuracy"], winner["accuracy_if_nobody_churns"]
    if ours is None or nobody is None:
        return f"The chosen model is “{winner['candidate']}”."
    return (
        f"The chosen model called {percent(ours, 1)} of customers right, against {percent(nobody, 1)} for "
        f"just saying “nobody churns”{', so accuracy says little here' if ours - nobody < 0.05 else ''}."
    )


def _own_metrics(row: Row) -> dict[str, float | None]:
    return json.loads(row["own_metrics"] or "{}")


def _name_of(row: Row) -> str:
    if row["is_winner"]:
        return f"{row['candidate']} (chosen)"
    if row["candidate"] == EARLIER_MODEL:
        return f"{EARLIER_MODEL} (on the newest month alone)"
    return f"rule: {row['candidate']}" if row["kind"] == "rule" else row["candidate"]


def _colour_of(row: Row) -> str:
    return Basis.BACKTEST.colour if row["is_winner"] else PALE_VIOLET if row["kind"] == "model" else GREY


SECTION = Section(
    "backtest",
    "What it would have done",
    [*map(if_validated, (against_plain_rules, _confusion_matrix, against_forecast, leaderboard))],
)
