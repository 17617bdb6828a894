"""Whether the data can be trusted: the sources, drift, and what the run had to say."""

from collections.abc import Iterator

from churn_pipeline.report import figures
from churn_pipeline.report.facts import Facts, Row, having
from churn_pipeline.report.figures import AMBER, GREY, SLATE, Bar
from churn_pipeline.report.panel import Panel, Section, Table
from churn_pipeline.report.words import counted, day, number, percent

SHOWN_FEATURES = 6
SCORE = "churn_probability"
LEVEL_COLOURS = {"drifted": AMBER, "shifting": SLATE}


def sources(facts: Facts) -> Iterator[Panel]:
    headings = ["Source", "Kind", "Rows"]
    rows = [[row["source"], row["kind"], number(row["row_count"])] for row in facts.sources]
    if having(facts.sources, "last_day"):
        headings += ["First day", "Last day", "Rows last month", "Month before"]
        for cells, row in zip(rows, facts.sources, strict=True):
            dated = [day(row["first_day"]), day(row["last_day"])]
            dated += [number(row["rows_last_month"]), number(row["rows_month_before"])]
            cells += dated if row["last_day"] else [""] * len(dated)
    total = sum(row["row_count"] or 0 for row in facts.sources)
    reading = f"The run used {counted(total, 'row')} from {counted(len(rows), 'source')}"
    if comparable := [row for row in having(facts.sources, "rows_last_month") if row["rows_month_before"]]:
        moved = max(comparable, key=lambda row: abs(_growth(row)))
        reading += (
            f", and last month's largest change in volume was in “{moved['source']}”, "
            f"{'down' if _growth(moved) < 0 else 'up'} {percent(abs(_growth(moved)))}"
        )
    yield Panel("Sources", f"{reading}.", table=Table(headings, rows, text_columns=(0, 1)), is_wide=True)


def _growth(source: Row) -> float:
    return source["rows_last_month"] / source["rows_month_before"] - 1


def _drift(facts: Facts) -> Iterator[Panel]:
    if facts.is_labelled and not facts.config.get("churn", {}).get("score"):
        return  # one undated table has no then and now, and its stayers always differ from the whole
    rows = having(facts.drift, "stability_index", "level")
    scores: list[Row] = [row | {"label": "The risk scores"} for row in rows if row["feature"] == SCORE]
    if not (features := [row for row in rows if row["feature"] != SCORE]):
        return
    drifted = sum(row["level"] == "drifted" for row in features)
    reading = f"{drifted or 'None'} of the model's {counted(len(features), 'signal')} "
    reading += f"{'have' if drifted > 1 else 'has'} moved far from what it learned on"
    if drifted:
        reading += f" ({'above all ' * (drifted > 1)}“{features[0]['label']}”)"
    if scores:
        level = scores[0]["level"]
        reading += f", and the risk scores {'have' if level == 'drifted' else 'are'} {level}"
    bars = [
        Bar(
            row["label"],
            row["stability_index"],
            f"{row['level']} · {number(row['stability_index'], 2)}",
            LEVEL_COLOURS.get(row["level"], GREY),
        )
        for row in scores + features[:SHOWN_FEATURES]
    ]
    yield Panel(
        "Drift",
        f"{reading}.",
        figure=figures.bars(bars, at_least=0.25),
        footnote="The population stability index: shifting from 0.1, drifted from 0.25. "
        "Signals that follow the calendar, such as tenure, can drift with nothing wrong.",
    )


def _notes(facts: Facts) -> Iterator[Panel]:
    found = facts.cutoff["notes"] or []
    reading = f"The run left {counted(len(found), 'note')}." if found else "The run had nothing to point out."
    yield Panel("Notes from the run", reading, items=found, is_wide=True)


SECTION = Section("health", "Data health", [_notes, sources, _drift])
