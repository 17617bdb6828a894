"""Users' SQL in [campaign]: each customer's value, and who must not be contacted."""

import difflib
import re
from collections.abc import Collection, Iterable

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Campaign
from churn_pipeline.engine import fetch, sealed
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import current_names, current_rows
from churn_pipeline.sources.names import snake_case


def mentioned(names: Iterable[str], *expressions: object) -> list[str]:
    words = set(re.findall(r"\w+", " ".join(str(each).lower() for each in expressions)))
    return [name for name in names if name in words]


def evaluate(key: str, expression: str, sql_type: str, table: pd.DataFrame, names: Collection[str]) -> pd.Series:
    """`names` are all that the expression could have used."""
    try:
        with sealed({"customers": pa.Table.from_pandas(table, preserve_index=False)}) as db:
            answer = fetch(db, f"select ({expression}\n)::{sql_type} as answer from customers").answer
    except duckdb.Error as fault:
        raise ChurnError(f"campaign.{key} fails: {first_line(fault)} {hint(str(fault), names)}".strip()) from None
    if len(answer) != len(table):
        raise ChurnError(f"campaign.{key} must give one value per customer, not a total.")
    return answer


def hint(said: str, names: Collection[str]) -> str:
    if not (unknown := re.search(r'column "(.*?)" not found|column "(.*?)" was not found', said)):
        return ""
    written = snake_case(unknown[1] or unknown[2])
    close = [name for name in names if name.endswith(f"_{written}")] or difflib.get_close_matches(written, names)
    return f"Did you mean {' or '.join(close)}?" if close else f"It can use: {', '.join(names)}."


def customer_values(plan: FeaturePlan, campaign: Campaign, rows: pd.DataFrame, features: pd.DataFrame) -> np.ndarray:
    if not isinstance(campaign.customer_value, str):
        return np.full(len(rows), campaign.customer_value, float)  # NaN where [revenue] gives it
    table = features[mentioned(features, campaign.customer_value)].assign(customer_id=rows.customer_id)
    values = evaluate("customer_value", campaign.customer_value, "double", table, plan.everything).to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def is_excluded(plan: FeaturePlan, rule: str, rows: pd.DataFrame, features: pd.DataFrame, is_live: bool) -> np.ndarray:
    """A live run reads today's value of any column. In a backfill, undated values are unknown."""
    history = plan.history
    known = current_names(history.project.config, history.sources.values())
    wanted = {name: known[name] for name in mentioned(known, rule) if is_live or name not in features}
    today = current_rows(history.project, rows.customer_id if is_live else rows.customer_id[:0], wanted)
    table = features[[name for name in mentioned(features, rule) if name not in wanted]]
    table = table.assign(customer_id=rows.customer_id).join(today)
    answers = evaluate("exclude_when", rule, "boolean", table, dict.fromkeys([*known, *plan.everything])).eq(True)
    # An account may have several contacts, and one opt-out is enough.
    return rows.index.isin(table.index[answers.to_numpy(bool)])
