"""Opt-outs outlive their rows: whoever `exclude_when` kept off a list stays off while the rows behind it are gone."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.files import is_whole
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


@dataclass(frozen=True)
class OptOuts:
    history: History
    recorded: pd.DataFrame  # the rows of sql/history/rows_behind.sql at the last live run
    excluded: Callable[[], list[str]] = list  # those whom the rule kept off its list

    @classmethod
    def read(cls, history: History, file: Path, excluded: Callable[[], list[str]]) -> "OptOuts":
        if not _words(history.project):
            return cls(history, NO_ROWS, excluded)
        return cls(history, pd.read_parquet(file) if is_whole(file) else _presumed_rows(history, excluded()), excluded)

    def write(self, file: Path, scores: str) -> None:
        """For the next run. `scores` is SQL for this one's `customer_id` and `exclusion_reason`."""
        if not _words(self.history.project):
            NO_ROWS.to_parquet(file, index=False)
            return
        with connect(self.history.project) as db:
            by_rule = fetch(db, f"select customer_id from {scores} where starts_with(exclusion_reason, '{BY_RULE}')")
            db.register("recorded", pa.Table.from_pandas(self._still_ruled, preserve_index=False))
            unscored = fetch(db, f"from recorded anti join {scores} on _customer = customer_id")  # they may come back
        known = pd.concat([_rows_behind(self.history, by_rule.customer_id), self._vanished, unscored.astype(TYPES)])
        known.drop_duplicates(KEYS).to_parquet(file, index=False)

    def vanished_ids(self) -> frozenset[str]:
        return frozenset(self._vanished["_customer"].tolist())

    def no_longer_ruled(self) -> Iterator[str]:
        """A slip in the config loses opt-outs as surely as a broken feed."""
        if not _words(self.history.project):
            if count := len(self.excluded()):
                yield f"`exclude_when` is gone, and it kept {count:,} customers off the last list"
            return
        for key in sorted(set(self.recorded.column_key.unique()) - set(self._still_ruled.column_key.unique())):
            if suggests(key, "consent"):
                yield f"`exclude_when` no longer reads `{key}`, which it did for the last list"

    def lifted_in_bulk(self, source: Source) -> Iterator[str]:
        """Many opt-outs seem to be taken back at once, as when a column was sorted without the others."""
        for column in rule_columns(self.history.project, source):
            both = self._beside_today
            rows = both[(both.column_key == column.key) & both.consent.notna()]
            # Where a blank is the usual way to say no, it takes an opt-out back too.
            is_given = rows.row_count_now.notna() & (rows.consent_now.notna() | ~rows.is_dense)
            if (changed := (is_given & (rows.consent != rows.consent_now)).sum()) >= max(FEW, LIFTED_SHARE * len(rows)):
                yield f"`{column.name}` has changed for {changed:,} of the {len(rows):,} customers who were excluded"

    @cached_property
    def _vanished(self) -> pd.DataFrame:
        """The recorded rows of which the sources now hold fewer, or that have gone blank."""
        if self.recorded.empty:
            return NO_ROWS
        both = self._beside_today
        is_blank = both.is_dense & (both.filled_count_now.fillna(0) < both.filled_count)
        return both.loc[(both.row_count_now.fillna(0) < both.row_count) | is_blank, list(TYPES)]

    @cached_property
    def _still_ruled(self) -> pd.DataFrame:
        project, sources = self.history.project, self.history.sources.values()
        keys = [column.key for source in sources for column in rule_columns(project, source)]
        return self.recorded[self.recorded.column_key.isin(keys)]

    @cached_property
    def _beside_today(self) -> pd.DataFrame:
        recorded = self._still_ruled
        today = _rows_behind(self.history, recorded["_customer"].unique()) if len(recorded) else NO_ROWS
        return recorded.merge(today, "left", on=KEYS, suffixes=("", "_now"))


def _rows_behind(history: History, customer_ids: Iterable[str]) -> pd.DataFrame:
    """For each of these customers and each column of the rule, how many rows speak of them."""
    frames = [NO_ROWS]
    with connect(history.project) as db:
        db.register("wanted", pa.table({"_customer": pa.array(list(customer_ids), pa.string())}))
        for source in history.sources.values():
            for column in rule_columns(history.project, source):
                values = {
                    "rows": source.sql,
                    "dense_share": DENSE_SHARE,
                    "key": column.key,
                    "is_events": source.config.kind == "events",
                    "is_undated": source.config.is_undated,
                    "is_consent": suggests(column.name, "consent"),
                }
                frames.append(fetch(db, render("history/rows_behind", **values)).astype(TYPES))
    return pd.concat(frames).drop_duplicates(KEYS)


def _presumed_rows(history: History, customer_ids: Iterable[str]) -> pd.DataFrame:
    """In place of the recorded ones. A rule that reads one source alone excluded them for a row there."""
    words = _words(history.project)
    read = [each for each in history.sources.values() if any(word.startswith(f"{each.key}_") for word in words)]
    if len(read) != 1 or read[0].config.kind != "attributes":
        return NO_ROWS
    keys = [column.key for column in rule_columns(history.project, read[0])]
    rows = [(who, key, None, 1, 0, False) for who in customer_ids for key in keys]
    return pd.DataFrame(rows, columns=NO_ROWS.columns).astype(TYPES)


def _words(project: Project) -> set[str]:
    rule = project.config.campaign and project.config.campaign.exclude_when
    return set(re.findall(r"\w+", (rule or "").lower()))
