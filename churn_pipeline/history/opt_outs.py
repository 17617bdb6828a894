"""Opt-outs outlive their rows: whoever `exclude_when` kept off a list stays off while the rows behind it are gone."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa

from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.history.asof import current_names
from churn_pipeline.history.history import History
from churn_pipeline.project import Project
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.sources.vocabulary import suggests

BY_RULE = "exclude_when: "  # how `exclusion_reason` starts
KEYS = ["_customer", "column_key"]
TYPES = dict.fromkeys([*KEYS, "consent"], "str") | {"row_count": "int64", "filled_count": "int64", "is_dense": "bool"}
NO_ROWS = pd.DataFrame(columns=list(TYPES)).astype(TYPES)
DENSE_SHARE = 0.9  # in a column that is filled this often, a blank is no way to say no
FEW, LIFTED_SHARE = 10, 0.25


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
                is_undated = source.config.kind == "attributes" and not source.config.is_history_table
                values = {
                    "rows": source.sql,
                    "dense_share": DENSE_SHARE,
                    "key": column.key,
                    "is_events": source.config.kind == "events",
                }
                sql = render(
                    "history/rows_behind", is_undated=is_undated, is_consent=suggests(column.name, "consent"), **values
                )
                frames.append(fetch(db, sql).astype(TYPES))
    return pd.concat(frames).drop_duplicates(KEYS)


def presumed_rows(history: History, customer_ids: Iterable[str]) -> pd.DataFrame:
    """In place of a stored `rows_behind`. A rule that reads one source alone excluded them for a row there."""
    words = _words(history.project)
    read = [each for each in history.sources.values() if any(word.startswith(f"{each.key}_") for word in words)]
    if len(read) != 1 or read[0].config.kind != "attributes":
        return NO_ROWS
    keys = [column.key for column in rule_columns(history.project, read[0])]
    rows = [(who, key, None, 1, 0, False) for who in customer_ids for key in keys]
    return pd.DataFrame(rows, columns=NO_ROWS.columns).astype(TYPES)


def vanished(history: History, recorded: pd.DataFrame) -> pd.DataFrame:
    """The rows of an earlier `rows_behind` of which the sources now hold fewer, or that have gone blank."""
    both = _beside_today(history, recorded)
    is_blank = both.is_dense & (both.filled_count_now.fillna(0) < both.filled_count)
    return both.loc[(both.row_count_now.fillna(0) < both.row_count) | is_blank, list(TYPES)]


def lifted_in_bulk(history: History, recorded: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Each source whose opt-outs many seem to take back at once, as when a column was sorted without the others."""
    both = _beside_today(history, recorded.dropna(subset="consent"))
    for source in history.sources.values():
        for column in rule_columns(history.project, source):
            rows = both[both.column_key == column.key]
            # Where a blank is the usual way to say no, it takes an opt-out back too.
            is_given = rows.row_count_now.notna() & (rows.consent_now.notna() | ~rows.is_dense)
            if (changed := (is_given & (rows.consent != rows.consent_now)).sum()) >= max(FEW, LIFTED_SHARE * len(rows)):
                yield (
                    source.name,
                    f"`{column.name}` has changed for {changed:,} of the {len(rows):,} customers who were excluded",
                )


def _beside_today(history: History, recorded: pd.DataFrame) -> pd.DataFrame:
    keys = [column.key for source in history.sources.values() for column in rule_columns(history.project, source)]
    recorded = recorded[recorded.column_key.isin(keys)]
    today = rows_behind(history, recorded["_customer"].unique()) if len(recorded) else NO_ROWS
    return recorded.merge(today, "left", on=KEYS, suffixes=("", "_now"))


def _words(project: Project) -> set[str]:
    rule = project.config.campaign and project.config.campaign.exclude_when
    return set(re.findall(r"\w+", (rule or "").lower()))
