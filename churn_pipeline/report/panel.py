"""What a page is made of. All text here is plain: the template and `figures` escape it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from churn_pipeline.report.facts import Facts
from churn_pipeline.report.planner import Planner

Figure = dict[str, Any]


class Basis(Enum):
    """Where a figure comes from. A panel has one basis, so kinds of money are never mixed."""

    FORECAST = "#2a62a8", "What the model expects. It has not happened yet."
    BACKTEST = "#6d57a0", "A replay of the past, on customers whom the model had not seen."
    MEASURED = "#1b7660", "What really happened after a list was made."

    def __init__(self, colour: str, meaning: str) -> None:
        self.colour, self.meaning = colour, meaning


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """A cell that is a list shows one item a line. On a phone, a `stacked` table's rows become cards."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | Cell | list[str]]]
    style: str = "stacked"
    text_columns: Sequence[int] = (0,)


@dataclass(frozen=True)
class Panel:
    title: str
    reading: str  # one sentence, from the panel's own numbers
    basis: Basis | None = None
    figure: Figure | None = None
    table: Table | None = None
    items: Sequence[str] = ()  # in these and the footnote, `backticks` mark code
    footnote: str = ""
    is_wide: bool = False
    findings: Sequence[str] = ()  # sentences that come before the table
    planner: Planner | None = None


Maker = Callable[[Facts], Iterator[Panel]]  # yields nothing where it lacks the figures


def if_validated(make: Maker) -> Maker:
    """Leaves a panel out where too few held-out customers left for its figures to mean anything."""
    return lambda facts: iter(()) if facts.validation.is_too_small else make(facts)


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    makers: Sequence[Maker]

    def panels(self, facts: Facts) -> list[Panel]:
        return [panel for make in self.makers for panel in make(facts)]
