"""The current call list, with columns such as name and phone as the sources show them today."""

import re
from pathlib import Path

import pandas as pd

from churn_pipeline.engine import fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.columns import todays_columns
from churn_pipeline.project import Project
from churn_pipeline.sources.names import numbered, snake_case
from churn_pipeline.warehouse.read import open_warehouse, records, stored

COLUMNS = """
    contact_rank, customer_id, round(churn_probability, 4) as churn_probability,
    round(customer_value, 2) as customer_value, round(expected_profit, 2) as expected_profit,
    reason_1, reason_2, reason_3, cutoff_date
"""
OPTIONAL = ["offer", "offer_reason", "owner", "last_contacted_on"]  # shown once any customer has one


def call_list(project: Project, columns: list[str]) -> pd.DataFrame:
    with open_warehouse(project.folder) as db:
        if records(db, "from current_cutoff where backfilled"):
            raise ChurnError(
                "The current scores are backfilled: their list has no recorded controls and ignores today's "
                "exclusions. Run `churn score` for a list to call."
            )
        [counts] = records(db, f"select count(columns({OPTIONAL})) from latest_risk_scores")
        table = fetch(db, f"select {', '.join([COLUMNS, *filter(counts.get, OPTIONAL)])} from call_list")
    added = todays_columns(project, table.customer_id, filter(None, map(str.strip, columns)))
    for position, (column, (name, values)) in enumerate(added.items(), 2):
        table.insert(position, name if column in table else column, values)
    return table


def split(project: Project, table: pd.DataFrame, column: str, out: Path) -> dict[Path, pd.DataFrame]:
    """A file for each value. An owner with no calls gets an empty one, so that last month's does not linger."""
    if column not in table:
        raise ChurnError(f"The list has no column `{column}`. Set it under [campaign], or add it with --columns.")
    values = table[column].astype("str").fillna("")
    everyone = stored(project.record, f"select distinct {column} from latest_risk_scores") if column in OPTIONAL else []
    found = sorted({*values, *(str(row[column]) for row in everyone if row[column] is not None)})
    names = numbered([re.sub(r"[^\w@-]+", "_", value)[:80] or f"no_{snake_case(column)}" for value in found], "{}_{}")
    files = [out.with_stem(f"{out.stem}-{name}") if out.suffix else out / f"{name}.csv" for name in names]
    return {file: table[values == value] for file, value in zip(files, found, strict=True)}
