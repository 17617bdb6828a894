"""The customers to score at a cutoff."""

from dataclasses import dataclass
from datetime import date

import pandas as pd

from churn_pipeline.engine import connect, fetch
from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.history.cohort import active_base
from churn_pipeline.history.history import History
from churn_pipeline.parallel import Executor, locally


@dataclass(frozen=True)
class Base:
    rows: pd.DataFrame  # customer_key, customer_id, cutoff and bucket
    is_training_data: bool = False  # a labelled table's own stayers

    @property
    def size(self) -> int:
        return len(self.rows)


def base_to_score(history: History, cutoff: date, executor: Executor = locally) -> Base:
    scored = history.project.config.churn.score
    if scored:
        with connect(history.project) as db:
            sql = (
                "select distinct hash(_customer) as customer_key, _customer as customer_id, $1::timestamp as cutoff, "
                f"0.0::double as bucket from ({history.sources[scored].sql}) order by customer_key"
            )
            base = Base(fetch(db, sql, [cutoff]))
    else:
        rows = active_base(history, cutoff, cutoff, executor).all_rows(executor)
        has_blanks = rows.churned.isna().any() or not history.is_labelled
        rows = rows[rows.churned.isna() if has_blanks else rows.churned == 0].reset_index(drop=True)
        base = Base(rows[["customer_key", "customer_id", "cutoff", "bucket"]], is_training_data=not has_blanks)
    if not base.size:
        raise TooLittleHistory(f"Source `{scored or history.defining.name}` has no active customers at {cutoff}.")
    return base
