"""Starting a run: as a flow run where a Prefect server is named, and directly where none is."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

from churn_pipeline import flows, run
from churn_pipeline.dates import as_date
from churn_pipeline.errors import print_line
from churn_pipeline.project import Project
from churn_pipeline.runtime import Runtime
from churn_pipeline.warehouse.summary import Summary

Say = Callable[[str], None]


def score(project: str | Path, cutoff: str | date | None, say: Say = print_line, **options: bool) -> Summary:
    opened, day = Project.open(project), as_date(cutoff) if cutoff else None
    if flows.named_server():
        return _as_flow_run("monthly_score", say, project=str(opened.folder), cutoff=day, **options)
    return run.score(opened, Runtime(say), day, run.Options(**options))


def backfill(
    project: str | Path,
    start: str | date,
    end: str | date,
    replace: bool,
    say: Say = print_line,
    accept_changes: bool = False,
) -> Summary:
    opened, start, end = Project.open(project), as_date(start), as_date(end)
    if flows.named_server():
        return _as_flow_run(
            "backfill",
            say,
            project=str(opened.folder),
            start=start,
            end=end,
            replace=replace,
            accept_changes=accept_changes,
        )
    return run.backfill(opened, Runtime(say), start, end, replace, accept_changes)


def _as_flow_run(name: str, say: Say, **parameters: object) -> Summary:
    from churn_pipeline.flows.server import talking_to_server

    with talking_to_server(say):
        return getattr(flows, name)(**parameters)
