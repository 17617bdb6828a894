"""From raw customer history to a monthly call list ranked by expected profit.

The flows are in `churn_pipeline.flows`. These functions read results.
"""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from churn_pipeline.commands.explain import Story


def query(sql: str, project: str | Path = ".") -> pd.DataFrame:
    """Queries the published warehouse, and holds nothing open afterwards."""
    from churn_pipeline.warehouse.read import answering

    with answering(Path(project).expanduser(), sql) as answer:
        return answer.df()


def training_table(cutoff: str | date | None = None, project: str | Path = ".") -> pd.DataFrame:
    """The active base, by default at the latest cutoff, with its labels and features."""
    from churn_pipeline.dates import as_date
    from churn_pipeline.history.history import load_history
    from churn_pipeline.pipeline.training import table_at
    from churn_pipeline.project import Project

    history = load_history(Project.open(project), date.today())
    return table_at(history, as_date(cutoff) if cutoff else history.latest_cutoff())[0]


def explain(customer_id: str, project: str | Path = ".") -> Story:
    """One customer's `headline`, `reasons`, `risks` and `timeline`."""
    from churn_pipeline.commands.explain import explain_customer
    from churn_pipeline.project import Project

    return explain_customer(Project.open(project), str(customer_id))
