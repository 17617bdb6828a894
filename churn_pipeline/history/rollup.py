"""Events summed by customer and month: built once per file, kept, and split by shard."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import cached
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import Stream
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.sources.source import Part
from churn_pipeline.spread import Spread


@dataclass(frozen=True)
class Category:
    column_key: str
    spellings: tuple[str, ...]  # one value, in each letter case that occurs


@dataclass(frozen=True)
class Recipe:
    offset_days: int
    shards: int
    numbers: tuple[str, ...] = ()
    categories: tuple[Category, ...] = ()
    keeps_ids: bool = False


@dataclass(frozen=True)
class Rollup:
    folders: tuple[Path, ...]

    def sql(self, shard: Shard) -> str:
        """Reads only that shard's files."""
        pattern = f"shard={shard.index if shard.count > 1 else '*'}/*.parquet"
        files = [file for folder in self.folders for file in sorted(folder.glob(pattern))]
        return parquet(files or [self.folders[0] / "empty.parquet"])


def roll_up(project: Project, stream: Stream, parts: list[Part], recipe: Recipe, spread: Spread) -> Rollup:
    return Rollup(tuple(spread(partial(roll_up_part, project, stream, recipe), parts)))


def roll_up_part(project: Project, stream: Stream, recipe: Recipe, part: Part) -> Path:
    def write(folder: Path) -> None:
        sql = render("history/rollup", events=part.sql, arrives_late=stream.arrives_late, **vars(recipe))
        values = {"offset_days": recipe.offset_days}
        with connect(project, keeps_order=False) as db:
            try:
                db.execute(f"copy ({sql}) to {literal(folder)} (format parquet, partition_by shard)", values)
            except (duckdb.ConversionException, duckdb.OutOfRangeException) as fault:
                raise ChurnError(
                    f"{part.label} holds a number too large to sum exactly, in one of {', '.join(recipe.numbers)}. "
                    f"Correct it, or list its column under `ignore`. DuckDB said: {first_line(fault)}"
                ) from None
            folder.mkdir(exist_ok=True)
            db.execute(f"copy (from ({sql}) limit 0) to {literal(folder / 'empty.parquet')}", values)

    return cached(project.cache / "rollups", (part.fingerprint, stream.key, recipe), "", write)
