"""Loading a source: stage and survey its files, decide how to read its columns, and select typed rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

from churn_pipeline.project import Project
from churn_pipeline.sources.inputs import Input, for_each, read_inputs
from churn_pipeline.sources.names import unique_keys
from churn_pipeline.sources.parts import build_part
from churn_pipeline.sources.schema import Schema, find_schema
from churn_pipeline.sources.source import Source
from churn_pipeline.sources.spec import Spec
from churn_pipeline.spread import Spread, locally


def load_source(project: Project, name: str, spread: Spread = locally) -> Source:
    """Raises a ChurnError with every problem in the source's values."""
    spec = Spec(project, name)
    inputs = read_inputs(spec, spread)
    schema = find_schema(spec, inputs)
    rows_before = accumulate((input.survey.rows for input in inputs), initial=0)
    built = for_each(spec, partial(build_part, schema), list(zip(inputs, rows_before, strict=False)), spread)
    return Source(
        name=name,
        key=unique_keys(project.config.sources)[name],
        config=spec.config,
        columns=schema.columns,
        parts=tuple(part for part, _ in built),
        notes=tuple(notes(name, inputs, schema, without_customer=sum(skipped for _, skipped in built))),
    )


def notes(name: str, inputs: Sequence[Input], schema: Schema, without_customer: int) -> Iterator[str]:
    if without_customer:
        yield f"{name}: skipped {without_customer:,} row(s) with no customer."
    if footers := [row for input in inputs for row in input.survey.footer]:
        yield f"{name}: skipped {len(footers):,} row(s) of totals or remarks, such as {footers[0]!r}."
    yield from (reading.note for reading in schema.readings.values() if reading.note)
