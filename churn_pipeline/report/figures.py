"""Plotly figures as plain dicts, which take no time to build. The look they share is in report.js."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from churn_pipeline.report.panel import Figure
from churn_pipeline.report.words import month

Part = dict[str, Any]  # a trace, an axis or an annotation

INK, SLATE, GREY, AMBER = "#1d2733", "#4f6d87", "#aab3bd", "#b8591c"
PERCENT, WHOLE = "~%", ",~f"
ROW_HEIGHT = 42


def _plain(text: str) -> str:
    """Plotly reads tags and links in labels. It decodes &lt; and &amp;, but not &quot;."""
    return html.escape(text, quote=False)


def axis(title: str, tickformat: str = WHOLE, **more: object) -> Part:
    return {"title": {"text": _plain(title)}, "tickformat": tickformat, "rangemode": "tozero", **more}


def month_axis(months: Sequence[date]) -> Part:
    ticks = months[:: -(len(months) // 7 + 1)]
    year_below = ["<br>".join(month(tick).rsplit(" ", 1)) for tick in ticks]
    return {"type": "date", "tickvals": list(map(str, ticks)), "ticktext": year_below}


def _trace(x: Sequence[Any], y: Sequence[Any], hover: Sequence[str], name: str) -> Part:
    return {
        "x": [str(each) if isinstance(each, date) else each for each in x],
        "y": list(y),
        "name": _plain(name),
        "showlegend": bool(name),
        "hovertext": list(map(_plain, hover)),
        "hoverinfo": "text" if hover else "skip",
    }


def line(
    x: Sequence[Any], y: Sequence[Any], colour: str, hover: Sequence[str] = (), name: str = "", mode: str = "lines"
) -> Part:
    style = {"mode": mode, "line": {"color": colour, "width": 2.5}, "marker": {"color": colour, "size": 7}}
    return _trace(x, y, hover, name) | style


def yardstick(x: Sequence[Any], y: Sequence[Any], name: str) -> Part:
    return _trace(x, y, (), name) | {"mode": "lines", "line": {"color": GREY, "width": 1.5, "dash": "dash"}}


def columns(x: Sequence[Any], y: Sequence[Any], colour: str, hover: Sequence[str], name: str = "") -> Part:
    return _trace(x, y, hover, name) | {"type": "bar", "marker": {"color": colour}}


def point(x: float, y: float, name: str, colour: str = AMBER) -> Part:
    """Named in the legend, where no label can collide with another."""
    marker = {"color": colour, "size": 12, "line": {"color": "white", "width": 2}}
    return _trace([x], [y], [name], name) | {"mode": "markers", "marker": marker, "cliponaxis": False}


def plot(traces: Sequence[Part], x: Part, y: Part) -> Figure:
    return {"data": list(traces), "layout": {"xaxis": x, "yaxis": y, "height": 290}}


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    caption: str
    colour: str
    interval: tuple[float, float] | None = None


def bars(rows: Sequence[Bar], at_least: float = 0) -> Figure:
    """The scale reaches `at_least`, so that values which are all small look small."""
    values = [row.value for row in rows]
    marks = {"type": "bar", "orientation": "h", "width": 0.26, "marker": {"color": [row.colour for row in rows]}}
    return _labelled_rows(rows, marks, {"visible": False, "range": [min(0, *values), max(at_least, *values) or 1]})


def intervals(rows: Sequence[Bar], title: str) -> Figure:
    ends = [(row.value, *(row.interval or (row.value, row.value))) for row in rows]
    marks = {
        "mode": "markers",
        "marker": {"color": [row.colour for row in rows], "size": 11},
        "error_x": {
            "array": [high - value for value, _, high in ends],
            "arrayminus": [value - low for value, low, _ in ends],
            "color": GREY,
            "thickness": 2.5,
            "width": 0,
        },
    }
    return _labelled_rows(rows, marks, axis(title, zeroline=True, zerolinecolor=SLATE, nticks=4), axis_height=50)


def _labelled_rows(rows: Sequence[Bar], marks: Part, x: Part, axis_height: int = 0) -> Figure:
    """Labels sit above their marks, which leaves a phone's whole width to both. report.js shortens them to fit.

    Rows are placed by number, as plotly would merge equal labels and take some for numbers or dates.
    """
    hover = [f"{row.label}: {row.caption}" for row in rows]
    above = {"xref": "paper", "yanchor": "bottom", "yshift": 6, "showarrow": False, "borderpad": 0}
    above["bgcolor"] = "white"
    annotations = []
    for place, row in enumerate(rows):
        annotations += [
            above | {"text": _plain(row.label), "x": 0, "xanchor": "left", "y": place, "font": {"color": INK}},
            above | {"text": _plain(row.caption), "x": 1, "xanchor": "right", "y": place},
        ]
    layout = {
        "xaxis": x,
        "yaxis": {"visible": False, "range": [len(rows) - 0.65, -0.65]},
        "annotations": annotations,
        "height": ROW_HEIGHT * len(rows) + axis_height + 10,
        "margin": {"l": 0, "r": 0, "t": 5, "b": 5 + axis_height},
    }
    return {"data": [_trace([row.value for row in rows], range(len(rows)), hover, "") | marks], "layout": layout}
