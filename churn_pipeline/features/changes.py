"""Features of how dated columns changed: downgrades, seats added or cut, the plan before this one."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa

from churn_pipeline.engine import Connection, render
from churn_pipeline.features.feature import Feature, Telling, fact, select
from churn_pipeline.features.sentences import Changes, day_sql
from churn_pipeline.files import cached
from churn_pipeline.history.asof import dated_columns
from churn_pipeline.history.shards import Shard
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.sources.source import Column, Source

# The columns of sql/features/changes.sql, each with its label.
OF_ANY = {"changes": "changes of {}", "days_since_change": "days since {} changed"}
OF_NUMBERS = {"decreases": "times that {} went down", "change_3m": "change of {} in the last 3 months"}
OF_CATEGORIES = {"previous": "previous {}"}
FACTS = {"day": day_sql("changed_at_{}"), "before": "previous_{}", "after": "current_{}"}


@dataclass(frozen=True)
class ChangeFamily:
    features: tuple[Feature, ...]
    log: str = ""
    changed: tuple[tuple[int, Column], ...] = ()  # the columns that changed before the cutoff, by position in the log

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        rows = render("features/changes", log=self.log, positions=[position for position, _ in self.changed])
        return db.sql(select(features, rows)).to_arrow_table()


def change_family(db: Connection, project: Project, source: Source, cutoff: date) -> ChangeFamily:
    columns = [each for each in dated_columns(project.config, source) if each.kind != "time" and not each.is_identifier]
    if not columns or not (source.has_states or source.config.valid_from):
        return ChangeFamily(())

    def write(target: Path) -> None:
        time = "greatest(_time, _known_at)" if source.config.known_at and not source.has_states else "_time"
        chain = "_chain" if source.has_states else "''"
        sql = render("features/change_log", rows=source.sql, columns=columns, time=time, chain=chain)
        db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

    inputs = ([part.fingerprint for part in source.parts], columns)
    log = parquet([cached(project.cache / "changes", inputs, ".parquet", write)])
    seen = db.execute(f"select distinct position from {log} where changed_at < $1 order by 1", [cutoff]).fetchall()
    changed = tuple((position, columns[position - 1]) for (position,) in seen)
    features = [
        Feature(
            f"{source.key}_{column.key}_{name}",
            f"{name}_{position}",
            label.format(column.words),
            f"{source.key}_{column.key}_changes",
            source.name,
            unit="category" if name in OF_CATEGORIES else "number",
            when_blank=f"{column.words} never changed",
            telling=Telling.of(
                f"{source.key} {column.key}", FACTS, Changes(cutoff, column.words, column.kind == "number").latest
            ),
        )
        for position, column in changed
        for name, label in (OF_ANY | (OF_NUMBERS if column.kind == "number" else OF_CATEGORIES)).items()
    ]
    facts = [
        fact(f"{source.key} {column.key}", name, sql.format(position), source.name, is_text=name != "day")
        for position, column in changed
        for name, sql in FACTS.items()
    ]
    return ChangeFamily((*features, *facts), log, changed)
