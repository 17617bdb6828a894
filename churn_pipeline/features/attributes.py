"""Features that are a customer's attributes: static, from a history table, or from recorded snapshots."""

from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa

from churn_pipeline.engine import Connection, connect
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature, date_facts, select, value_feature
from churn_pipeline.history import snapshots
from churn_pipeline.history.asof import attributes_as_of, dated_columns
from churn_pipeline.history.shards import Shard
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.source import SQL_TYPES, Column, Source

CUTOFFS_TO_TRAIN_ON = 3  # closed cutoffs that a recorded column needs before it is a feature


@dataclass(frozen=True)
class AttributeFamily:
    features: tuple[Feature, ...]
    columns: list[Column]
    rows: str
    valid_from: bool = False
    known_at: bool = False

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        rows = attributes_as_of(self.rows, self.columns, self.valid_from, self.known_at)
        return db.sql(select(features, rows)).to_arrow_table()


def _values_of(source: Source, columns: list[Column], is_undated: bool, cutoff: date) -> list[Feature]:
    return [
        value_feature(source.name, source.key, column, f"value_{position}", is_undated, cutoff)
        for position, column in enumerate(columns, 1)
    ]


def attribute_family(project: Project, source: Source, cutoff: date) -> AttributeFamily:
    columns = dated_columns(project.config, source)
    valid_from, known_at = bool(source.config.valid_from), bool(source.config.known_at)
    features = _values_of(source, columns, not valid_from, cutoff) + date_facts(source.name, source.key, columns)
    return AttributeFamily(tuple(features), columns, source.sql, valid_from, known_at)


def recorded_family(project: Project, source: Source, cutoff: date, closed: list[date]) -> AttributeFamily:
    """`closed` holds the training cutoffs, newest first."""
    columns = []
    if len(closed) >= CUTOFFS_TO_TRAIN_ON:
        for latest in snapshots.snapshots(project, source, closed[CUTOFFS_TO_TRAIN_ON - 1])[-1:]:
            held = snapshots.recorded_keys(project, latest)
            columns = [column for column in snapshots.undated_columns(project, source) if column.key in held]
    recorded = snapshots.snapshots(project, source, cutoff) if columns else []
    rows = snapshots.recorded_rows(project, recorded, columns)
    # A column that was taken for static keeps its own name, for rules to read.
    features = [
        replace(each, name=f"{each.name}_recorded", theme=f"{each.theme}_recorded") if column.is_overwritten else each
        for each, column in zip(_values_of(source, columns, False, cutoff), columns, strict=True)
    ]
    return AttributeFamily((*features, *date_facts(source.name, source.key, columns)), columns, rows, valid_from=True)


def reading_from(project: Project, family: AttributeFamily, other: Source, wanted: set[str]) -> AttributeFamily:
    """The same features from the table to be scored, which must hold the same kinds of value."""
    theirs = {column.key: column for column in other.columns}
    selected, problems = ["_customer"], []
    for feature, column in zip(family.features[: len(family.columns)], family.columns, strict=True):
        key, found = identifier(column.key), theirs.get(column.key)
        if feature.name not in wanted:
            selected.append(f"null as {key}")
        elif not found:
            problems.append(f"Source `{other.name}` has no column `{column.name}`, which the model uses. Add it.")
        elif column.kind == "text" and found.kind == "number":
            selected.append(rf"regexp_replace({key}::varchar, '\.0$', '') as {key}")
        elif column.kind != found.kind and column.kind != "text" and (odd := _misfit(project, other, column)):
            problems.append(
                f"Column `{column.name}` of source `{other.name}` holds {odd!r}, but the labelled table has a "
                f"{column.kind} there. Correct such values, or set the column to text under `types` in both."
            )
        else:
            selected.append(f"{key}::{SQL_TYPES[column.kind]} as {key}")
    if problems:
        raise ChurnError(*problems)
    return replace(family, rows=f"select {', '.join(selected)} from ({other.sql})")


def _misfit(project: Project, source: Source, column: Column) -> str | None:
    """A value of the source's column that is not of this column's kind."""
    key = identifier(column.key)
    with connect(project) as db:
        sql = (
            f"select min({key}::varchar) from ({source.sql}) where try_cast({key} as {SQL_TYPES[column.kind]}) is null"
        )
        return db.execute(sql).fetchall()[0][0]
