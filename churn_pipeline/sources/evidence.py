"""What the surveys of all a source's files say about one column."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from churn_pipeline.sources.inputs import Input
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.survey import Form


@dataclass(frozen=True)
class Evidence:
    name: str  # as the first file that has the column writes it
    sightings: list[tuple[str, str, Form]]  # a file's label, a form's name, and its values in that file

    @property
    def forms(self) -> set[str]:
        """Less those that hold no value."""
        return {name for _, name, _ in self.sightings} - {"blank", "gap"}

    @property
    def currency_signs(self) -> tuple[str, ...]:
        return tuple(sorted({sign for _, _, form in self.sightings for sign in form.currency_signs}))

    def rows(self, forms: Collection[str]) -> int:
        return sum(form.rows for _, name, form in self.sightings if name in forms)

    def example(self, forms: Collection[str]) -> str:
        return next(repr(form.example) for _, name, form in self.sightings if name in forms)

    def describe(self, forms: Collection[str], fault: str) -> str:
        """Names the files, the column, the number of rows and an example."""
        first, *others = dict.fromkeys(label for label, name, _ in self.sightings if name in forms)
        files = f"{first} and {len(others)} more file(s)" if others else first
        place = f'{files}, column "{self.name}"'
        return f"{place}: {self.rows(forms):,} row(s) {fault}, such as {self.example(forms)}."


def gather_evidence(inputs: Sequence[Input]) -> dict[str, Evidence]:
    """By folded name, in an order that does not depend on the order of the columns."""
    columns: dict[str, Evidence] = {}
    for input in inputs:
        for column in input.survey.columns:
            evidence = columns.setdefault(fold(column.name), Evidence(column.name, []))
            evidence.sightings.extend((input.label, name, form) for name, form in column.forms.items())
    return dict(sorted(columns.items()))
