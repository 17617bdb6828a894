"""From raw customer history to a monthly call list ranked by expected profit.

These functions make lists and read results. The Prefect flows are in `churn_pipeline.flows`.
"""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from churn_pipeline.commands.compare import Comparison
    from churn_pipeline.commands.explain import Story
    from churn_pipeline.warehouse.summary import Summary


def score(
    project: str | Path = ".",
    cutoff: str | date | None = None,
    *,
    accept_weak: bool = False,
    force: bool = False,
    dry_run: bool = False,
    accept_changes: bool = False,
) -> Summary:
    """Retrains, scores the active base and publishes the list, as `churn score` does."""
    from churn_pipeline.commands import runs

    return runs.score(
        project, cutoff, accept_weak=accept_weak, force=force, dry_run=dry_run, accept_changes=accept_changes
    )


def backfill(
    project: str | Path, start: str | date, end: str | date, replace: bool = False, *, accept_changes: bool = False
) -> Summary:
    """Scores each 1st of a month from `start` to `end` as it would have been scored at the time."""
    from churn_pipeline.commands import runs

    return runs.backfill(project, start, end, replace, accept_changes=accept_changes)


def compare(
    other: str | Path | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    project: str | Path = ".",
) -> Comparison:
    """Replays past months against another config and against plain rules.

    `other` is a changed copy of churn.toml. The result's `table` has a row for each contender: its contacts, the
    leavers reached, any money, its AUC, and how it differs from churn.toml. docs/compare.md lists the columns.
    """
    from churn_pipeline.commands.compare import compare
    from churn_pipeline.dates import as_date
    from churn_pipeline.project import Project

    first, last = (as_date(day) if day else None for day in (start, end))
    return compare(Project.open(project), Path(other).expanduser() if other else None, first, last)


def query(sql: str, project: str | Path = ".") -> pd.DataFrame:
    """Queries the published warehouse, and holds nothing open afterwards."""
    from churn_pipeline.warehouse.read import answering

    with answering(Path(project).expanduser(), sql) as answer:
        return answer.df()


def training_table(cutoff: str | date | None = None, project: str | Path = ".") -> pd.DataFrame:
    """The active base, by default at the latest cutoff, with its labels and features."""
    from churn_pipeline.dates import as_date
    from churn_pipeline.history.history import load_history
    from churn_pipeline.project import Project
    from churn_pipeline.training import table_at

    history = load_history(Project.open(project), date.today())
    return table_at(history, as_date(cutoff) if cutoff else history.latest_cutoff())[0]


def explain(customer_id: str, project: str | Path = ".") -> Story:
    """One customer's `headline`, `reasons`, `risks` and `timeline`."""
    from churn_pipeline.commands.explain import explain_customer
    from churn_pipeline.project import Project

    return explain_customer(Project.open(project), str(customer_id))
