"""The columns that users ask to see beside a list, such as name and phone, as the sources show them today."""

from collections.abc import Callable, Iterable
from itertools import groupby

import pandas as pd

from churn_pipeline.errors import ChurnError
from churn_pipeline.history.asof import current_names, current_rows, describing_sources
from churn_pipeline.history.shapes import source_loader
from churn_pipeline.project import Project
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column, Source


def todays_columns(
    project: Project, customer_ids: pd.Series, columns: Iterable[str]
) -> dict[str, tuple[str, pd.Series]]:
    """For each column as it was written, its `<source>_<column>` name and its values."""
    load, found = source_loader(project), {}
    for written in columns:
        name, origin = find_column(project, written, load)
        if origin[1].key == "_customer":
            found[written] = name, customer_ids
        else:
            found[written] = name, current_rows(project, customer_ids, {name: origin}, one_each=True)[name]
    return found


def find_column(project: Project, written: str, load: Callable[[str], Source]) -> tuple[str, tuple[Source, Column]]:
    """By `<source>_<column>`, or by its own name if that is clear. Events are read only if nothing else has it."""
    wanted = snake_case(written)
    known: dict[str, tuple[Source, Column]] = {}
    for _, names in groupby(
        describing_sources(project.config), lambda name: project.config.sources[name].kind == "events"
    ):
        known |= current_names(project.config, map(load, names))
        matches = (
            [wanted]
            if wanted in known
            else [name for name, (_, own) in known.items() if snake_case(own.name) == wanted]
        )
        if len(matches) > 1:
            raise ChurnError(f"The column `{written}` is in several sources. Choose from: {', '.join(matches)}.")
        if matches:
            return matches[0], known[matches[0]]
    defining = load(project.config.churn.source)
    name = f"{defining.key}_{snake_case(defining.config.customer or '')}"
    if name in (wanted, f"{defining.key}_{wanted}"):  # such as an email address that serves as the id
        return name, (defining, Column(written, "_customer", "text"))
    raise ChurnError(f"No source has a column `{written}`. Choose from: {', '.join(known)}.")
