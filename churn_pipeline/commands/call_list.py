"""The current call list, with columns such as name and phone as the sources show them today."""

import pandas as pd

from churn_pipeline.engine import fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.today import current_columns, current_names, undated_sources
from churn_pipeline.project import Project
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.names import snake_case
from churn_pipeline.warehouse.read import open_warehouse, records

COLUMNS = """
    contact_rank, customer_id, round(churn_probability, 4) as churn_probability,
    round(customer_value, 2) as customer_value, round(expected_profit, 2) as expected_profit,
    reason_1, reason_2, reason_3, cutoff_date
"""


def call_list(project: Project, columns: list[str]) -> pd.DataFrame:
    with open_warehouse(project.folder) as db:
        if records(db, "from current_cutoff where backfilled"):
            raise ChurnError(
                "The current scores are backfilled: their list has no recorded controls and ignores today's "
                "exclusions. Run `churn score` for a list to call."
            )
        table = fetch(db, f"select {COLUMNS} from call_list")
    columns = [column.strip() for column in columns if column.strip()]
    sources = [load_source(project, name) for name in undated_sources(project.config)] if columns else []
    known = current_names(project.config, sources)
    for position, column in enumerate(columns, 2):
        wanted = snake_case(column)
        matches = (
            [wanted]
            if wanted in known
            else [name for name, (_, own) in known.items() if snake_case(own.name) == wanted]
        )
        if len(matches) != 1:
            problem = "is in several sources" if matches else "is no column of a subscriptions or attributes source"
            raise ChurnError(f"The column `{column}` {problem}. Choose from: {', '.join(matches or known)}.")
        values = current_columns(project, table.customer_id, {matches[0]: known[matches[0]]})[matches[0]]
        table.insert(position, matches[0] if column in table else column, values.convert_dtypes(convert_string=False))
    return table
