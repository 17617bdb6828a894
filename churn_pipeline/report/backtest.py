"""What such a list would have done in the past, beside other models and plain rules."""

import json
from collections.abc import Iterator
from operator import itemgetter

from churn_pipeline.report import figures
from churn_pipeline.report.decision import save_rate
from churn_pipeline.report.facts import Facts, Row, having
from churn_pipeline.report.figures import GREY, Bar
from churn_pipeline.report.panel import Basis, Cell, Panel, Section, Table
from churn_pipeline.report.words import counted, money, number, percent, times

PALE_VIOLET = "#b9aed6"
EARLIER_MODEL = "last month's model"  # stored as a rule, and judged on fewer months than the rest
FIRST_LIST = "Each month counts as a first list: exclusions and a cooldown would lower what later ones earn."
OUTCOMES = ("contacted_churners", "contacted_stayers", "missed_churners", "other_stayers")
CRITERIA = {"profit": "backtest profit", "log_loss": "log loss", "auc": "AUC"}


def confusion_matrix(facts: Facts) -> Iterator[Panel]:
    winner = facts.winner
    if not having([winner], *OUTCOMES):
        return
    reached, bothered, missed, spared = (winner[name] for name in OUTCOMES)
    period = "" if facts.is_labelled else " a month"
    footnote = "Scaled to as many customers as were scored this time"
    footnote += ", but with the labelled table's share of leavers." if facts.is_labelled else f". {FIRST_LIST}"
    if having([winner], "profit", "gain_on_churners", "loss_on_stayers"):
        gain, loss = winner["gain_on_churners"], winner["loss_on_stayers"]
        cells = [
            Cell(money(gain), f"earned on {counted(reached, 'leaver')}"),
            Cell(money(-loss), f"spent on {counted(bothered, 'stayer')}"),
            Cell(money(winner["value_missed"]), f"of value lost with {counted(missed, 'leaver')}"),
            Cell("0", f"spent on {counted(spared, 'stayer')}"),
        ]
        reading = (
            f"The list would have earned {money(gain)} on leavers and spent {money(loss)} on people "
            f"who were staying anyway, a backtest {'loss' if winner['profit'] < 0 else 'profit'} of "
            f"{money(abs(winner['profit']))}."
        )
        footnote += f" At {save_rate(facts)}. The value lost is no part of the profit."
    else:
        details = ("leavers reached", "stayers contacted", "leavers missed", "stayers left alone")
        cells = [Cell(number(winner[name]), detail) for name, detail in zip(OUTCOMES, details, strict=True)]
        reading = (
            f"Of {counted(reached + bothered, 'customer')}{period} on the list, {number(reached)} went on to "
            f"leave, while {number(missed)} left without being on it."
        )
    if not reached + bothered:
        reading = f"Nobody would have been on the list, and {counted(missed, 'customer')}{period} left."
    rows: list[list[str | Cell]] = [["On the list", *cells[:2]], ["Not on it", *cells[2:]]]
    yield Panel(
        "Hits and misses in money" if facts.has_campaign else "Hits and misses",
        reading,
        Basis.BACKTEST,
        table=Table(["", "Left", "Stayed"], rows, style="matrix", text_columns=(0, 1, 2)),
        footnote=footnote,
    )


def against_plain_rules(facts: Facts) -> Iterator[Panel]:
    by_profit = bool(facts.winner["profit"])  # an empty list earns 0 whoever ranks it
    measure, show = ("profit", money) if by_profit else ("top_decile_lift", times)
    rows = [row for row in having(facts.leaderboard, measure) if row["candidate"] != EARLIER_MODEL]
    rules = [row for row in rows if row["kind"] == "rule"]
    if facts.winner not in rows or not rules:
        return
    ours, rule = facts.winner[measure], max(rules, key=itemgetter(measure))
    result = (
        f"would have earned {money(ours)} from one list"
        if by_profit
        else f"found leavers at {times(ours)} the average rate in its top tenth"
    )
    comparison = "ahead of" if ours > rule[measure] else "no better than"
    bars = [
        Bar(name_of(row), row[measure], show(row[measure]), colour_of(row))
        for row in sorted(rows, key=itemgetter(measure), reverse=True)
    ]
    yield Panel(
        "The model against plain rules",
        f"The chosen model {result}, {comparison} the {show(rule[measure])} of the best plain rule, "
        f"“{rule['candidate']}”.",
        Basis.BACKTEST,
        figures.bars(bars),
        footnote="Each rule contacts as many customers as the chosen model does." if by_profit else "",
    )


def leaderboard(facts: Facts) -> Iterator[Panel]:
    winner = facts.winner
    own_names = list(own_metrics(winner))
    headings = ["Candidate", *["Backtest profit"] * facts.has_campaign, "Top-tenth lift", "AUC", *own_names]
    rows = [
        [
            name_of(row),
            *[money(row["profit"])] * facts.has_campaign,
            times(row["top_decile_lift"]),
            number(row["auc"], 3),
            *(number(own_metrics(row).get(name), 3) for name in own_names),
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
        accuracy_reading(winner),
        Basis.BACKTEST,
        table=Table([*headings, "Accuracy"], rows, style="ranked"),
        footnote=footnote,
        is_wide=True,
    )


def accuracy_reading(winner: Row) -> str:
    ours, nobody = winner["accuracy"], winner["accuracy_if_nobody_churns"]
    if ours is None or nobody is None:
        return f"The chosen model is “{winner['candidate']}”."
    return (
        f"The chosen model called {percent(ours, 1)} of customers right, against {percent(nobody, 1)} for "
        f"just saying “nobody churns”{', so accuracy says little here' if ours - nobody < 0.05 else ''}."
    )


def own_metrics(row: Row) -> dict[str, float | None]:
    return json.loads(row["own_metrics"] or "{}")


def name_of(row: Row) -> str:
    if row["is_winner"]:
        return f"{row['candidate']} (chosen)"
    if row["candidate"] == EARLIER_MODEL:
        return f"{EARLIER_MODEL} (on the newest month alone)"
    return f"rule: {row['candidate']}" if row["kind"] == "rule" else row["candidate"]


def colour_of(row: Row) -> str:
    return Basis.BACKTEST.colour if row["is_winner"] else PALE_VIOLET if row["kind"] == "model" else GREY


SECTION = Section("backtest", "What it would have done", [confusion_matrix, against_plain_rules, leaderboard])
