"""Users' own features: each SQL file runs once per cutoff, in a database that holds only the past."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from glob import glob
from pathlib import Path

import duckdb
import pyarrow as pa

from churn_pipeline.config import USER_FEATURES
from churn_pipeline.dates import midnight
from churn_pipeline.engine import Connection, connect, sealed
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature, select
from churn_pipeline.history.asof import public_view
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import snake_case


@dataclass(frozen=True)
class CustomFamily:
    features: tuple[Feature, ...]
    history: History
    file: Path
    query: str

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        tables = []
        for (cutoff,) in db.execute("select distinct cutoff from cohort").fetchall() or [(date.min,)]:
            with self.results(db, cutoff, shard) as past:
                rows = "select _rows.row_id, _results.* from _results join _rows using (customer_id)"
                tables.append(past.sql(select(features, rows)).to_arrow_table())
        return pa.concat_tables(tables)

    @contextmanager
    def results(self, db: Connection, cutoff: object, shard: Shard) -> Iterator[Connection]:
        """A sealed database with the query's answer in `_results`."""
        name, words = Path(*self.file.parts[-2:]), set(re.findall(r"\w+", self.query.lower()))
        db.execute("create or replace temp table moment as from cohort where cutoff = $1", [cutoff])
        views = {"cohort": "select customer_id, cutoff from moment"} | {
            source.key: public_view(self.history.project, source, shard)
            for source in self.history.sources.values()
            if source.key in words and source.config.kind != "contacts"
        }
        try:
            with sealed({view: db.sql(sql).to_arrow_table() for view, sql in views.items()}) as past:
                past.register("_results", past.sql(self.query).to_arrow_table())
                past.register("_rows", db.sql("select row_id, customer_id from moment").to_arrow_table())
                if past.execute("select 1 from _results group by customer_id having count(*) > 1").fetchall():
                    raise ChurnError(f"{name} gives some customers several rows. Group it by customer_id.")
                yield past
        except (duckdb.Error, AttributeError) as fault:
            raise ChurnError(
                f"{name} must be one select of customer_id and features, over `cohort` and the sources' "
                f"as-of views, which are all that it can reach. DuckDB said: {fault}"
            ) from None


def feature_files(project: Project) -> list[Path]:
    """In the order of their names, so that moving one to another folder changes no model."""
    files: set[Path] = set()
    for pattern in project.config.model.features:
        found = {file for name in glob(pattern, root_dir=project.folder) if (file := project.folder / name).is_file()}  # noqa: PTH207
        if not found and pattern != USER_FEATURES:
            raise ChurnError(f'model.features has "{pattern}", which matches no file in {project.folder}.')
        files |= found
    return sorted(files, key=lambda file: (file.name, file))


def custom_families(history: History, cutoff: date) -> Iterator[CustomFamily]:
    for file in feature_files(history.project):
        family = CustomFamily((), history, file, file.read_text("utf-8-sig"))
        with connect(history.project) as db:
            db.execute(
                "create temp table cohort as select 0 as row_id, 0::ubigint as customer_key, '' as customer_id, "
                "$1 as cutoff limit 0",
                [midnight(cutoff)],
            )
            with family.results(db, midnight(cutoff), Shard()) as past:
                columns = past.execute("select column_name, column_type from (describe _results)").fetchall()
        features = [_custom_feature(name, kind) for name, kind in columns if name.lower() != "customer_id"]
        yield replace(family, features=tuple(features))


def _custom_feature(column: str, sql_type: str) -> Feature:
    name, sql = snake_case(column), identifier(column)
    feature = Feature(name, sql, name.replace("_", " "), name, source="")
    if sql_type.startswith(("DATE", "TIME", "INTERVAL")):
        raise ChurnError(f"The feature `{column}` is a {sql_type}. Turn it into days from `cohort.cutoff`.")
    if sql_type.startswith(("VARCHAR", "ENUM")):
        return replace(feature, unit="category")
    return replace(feature, unit="flag") if sql_type == "BOOLEAN" else feature
