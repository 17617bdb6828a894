"""From raw customer history to a monthly call list ranked by expected profit.

The flows are in `churn_pipeline.flows`. These two functions read results into DataFrames.
"""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def query(sql: str, project: str | Path = ".") -> pd.DataFrame:
    """Queries the published warehouse, and holds nothing open afterwards."""
    from churn_pipeline.warehouse.read import answering

    with answering(Path(project).expanduser(), sql) as answer:
        return answer.df()


def training_table(cutoff: str | date, project: str | Path = ".") -> pd.DataFrame:
    """The active base at the cutoff: `cutoff_date`, `customer_id`, `churned` and the features."""
    from churn_pipeline.dates import as_date
    from churn_pipeline.history.history import load_history
    from churn_pipeline.pipeline.training import table_at
    from churn_pipeline.project import Project

    return table_at(load_history(Project.open(project), date.today()), as_date(cutoff))[0]
