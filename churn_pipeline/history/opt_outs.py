"""Opt-outs outlive their rows: whoever `exclude_when` kept off a list stays off while the rows behind it are gone."""

import re
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from churn_pipeline.engine import connect, fetch
from churn_pipeline.history.asof import current_names
from churn_pipeline.history.history import History
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.source import Column, Source

BY_RULE = "exclude_when: "  # how `exclusion_reason` starts
NO_ROWS = pd.DataFrame({"_customer": [], "column_key": [], "row_count": []}).astype(
    {"_customer": "str", "column_key": "str", "row_count": "int64"}
)


def rule_columns(project: Project, source: Source) -> list[Column]:
    """The source's columns that `exclude_when` reads."""
    words = _words(project)
    return [column for name, (_, column) in current_names(project.config, [source]).items() if name in words]


def rows_behind(history: History, customer_ids: Iterable[str]) -> pd.DataFrame:
    """For each of these customers and each column of the rule, how many rows speak of them."""
    frames = [NO_ROWS]
    with connect(history.project) as db:
        db.register("wanted", pa.table({"_customer": pa.array(list(customer_ids), pa.string())}))
        for source in history.sources.values():
            for column in rule_columns(history.project, source):
                # Dated rows may age out, so any one will do. In other tables each may be one person's opt-out.
                count = "count(*)" if source.config.kind == "attributes" and not source.config.is_history_table else 1
                filled = f"where {identifier(column.key)} is not null" if source.config.kind == "events" else ""
                selected = f"_customer, {literal(column.key)} as column_key, {count} as row_count"
                rows = f"({source.sql}) semi join wanted using (_customer) {filled}"
                frames.append(fetch(db, f"select {selected} from {rows} group by _customer"))
    return pd.concat(frames).groupby(["_customer", "column_key"], as_index=False).row_count.sum()


def presumed_rows(history: History, customer_ids: Iterable[str]) -> pd.DataFrame:
    """In place of a stored `rows_behind`. A rule that reads one source alone excluded them for a row there."""
    words = _words(history.project)
    read = [each for each in history.sources.values() if any(word.startswith(f"{each.key}_") for word in words)]
    if len(read) != 1 or read[0].config.kind != "attributes":
        return NO_ROWS
    keys = [column.key for column in rule_columns(history.project, read[0])]
    rows = [(who, key, 1) for who in customer_ids for key in keys]
    return pd.DataFrame(rows, columns=NO_ROWS.columns).astype(NO_ROWS.dtypes)


def vanished(history: History, recorded: pd.DataFrame) -> pd.DataFrame:
    """The rows of an earlier `rows_behind` of which the sources now hold fewer."""
    keys = [column.key for source in history.sources.values() for column in rule_columns(history.project, source)]
    recorded = recorded[recorded.column_key.isin(keys)]
    if recorded.empty:
        return recorded
    today = rows_behind(history, recorded["_customer"].unique())
    both = recorded.merge(today, "left", on=["_customer", "column_key"], suffixes=("", "_now"))
    return both.loc[both.row_count_now.fillna(0) < both.row_count, list(recorded)]


def _words(project: Project) -> set[str]:
    rule = project.config.campaign and project.config.campaign.exclude_when
    return set(re.findall(r"\w+", (rule or "").lower()))
