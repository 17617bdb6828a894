"""Dated rows as streams of events, with their daily tallies and their rollups by customer and month.

An event's other times (`closed_at`) must stay hidden until they pass. Each is therefore a stream of
its own, which carries the columns derived from it.
"""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path

import duckdb

from churn_pipeline.engine import CACHED_PARQUET, connect, one_thread_per_query, render
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.files import cached, is_cached, remembered
from churn_pipeline.history.shards import Shard
from churn_pipeline.layout import PARTIAL
from churn_pipeline.parallel import Executor, fills_cores, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.source import Column, Part, Source

WAIT = Column("days waited", "_wait_days", "number")
BY_MONTH_ROWS = 200_000  # a smaller file is as quick to roll up whole


@dataclass(frozen=True)
class Stream:
    key: str
    source: str
    source_key: str
    parts: tuple[Part, ...]  # each with `_customer`, `_time`, `_visible_at` and the columns below
    numbers: tuple[Column, ...]
    categories: tuple[Column, ...]
    arrives_late: bool
    follows: bool  # whether its events complete those of the source's main stream
    tallies: tuple[Path, ...] = ()  # one per part


def later_times(source: Source, column: Column) -> tuple[str, ...]:
    """The time columns that must pass before `column` can be known."""
    times = {other.key for other in source.columns if other.kind == "time"}
    return tuple(sorted(times & {column.key, *column.uses}))


def streams_of(source: Source) -> list[Stream]:
    is_events = source.config.kind == "events"
    by_times: dict[tuple[str, ...], list[Column]] = {(): []}
    for column in source.columns:
        if is_events and not column.is_ignored and (column.is_trusted or not column.is_identifier):
            by_times.setdefault(later_times(source, column), []).append(column)
    return [stream(source, times, columns) for times, columns in by_times.items()]


def stream(source: Source, times: tuple[str, ...], columns: list[Column]) -> Stream:
    numbers = [column for column in columns if column.kind in ("number", "flag")]
    categories = [column for column in columns if column.kind == "text"]
    moment = f"greatest({', '.join(['_time', *map(identifier, times)])})" if times else "_time"
    selected = [
        "_customer",
        f"{moment} as _time",
        f"greatest({moment}, _known_at) as _visible_at" if source.config.known_at else f"{moment} as _visible_at",
        *(f"{identifier(column.key)}::double as {identifier(column.key)}" for column in numbers),
        *(identifier(column.key) for column in categories),
    ]
    if times:
        selected.append(f"(epoch({moment}) - epoch(_time)) / 86400 as {WAIT.key}")
        numbers.append(WAIT)
    passed = " and ".join(f"{identifier(time)} is not null" for time in times) or "true"
    return Stream(
        key="_".join([source.key, *times]),
        source=source.name,
        source_key=source.key,
        parts=tuple(
            replace(part, sql=f"select {', '.join(selected)} from ({part.sql}) where {passed}") for part in source.parts
        ),
        numbers=tuple(numbers),
        categories=tuple(categories),
        arrives_late=bool(source.config.known_at),
        follows=bool(times),
    )


def counted_events(source: Source, has_counts: bool) -> Stream:
    """The events that keep a customer active."""
    parts = [
        replace(part, sql=f"from ({part.sql}) where {'_counts' if has_counts else 'true'}") for part in source.parts
    ]
    return replace(stream(replace(source, parts=tuple(parts)), (), []), key="_counted")


def with_tallies(project: Project, stream: Stream, executor: Executor) -> Stream:
    return replace(stream, tallies=tuple(executor(partial(_tally, project, stream), stream.parts)))


def day_spans(project: Project, stream: Stream) -> list[tuple[date, date]]:
    """The first and last day of each part."""
    with connect(project) as db:
        sql = f"select filename, min(day), max(day) from {parquet(dict.fromkeys(stream.tallies))} group by filename"
        spans = {file: (first, last) for file, first, last in db.execute(sql).fetchall()}
    return [spans.get(str(file), (date.max, date.max)) for file in stream.tallies]


def _tally(project: Project, stream: Stream, part: Part) -> Path:
    numbers = [column.key for column in stream.numbers]
    categories = [column.key for column in stream.categories]

    def write(target: Path) -> None:
        sql = render("history/tally", events=part.sql, numbers=numbers, categories=categories)
        with connect(project) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

    inputs = (part.fingerprint, stream.key, numbers, categories)
    return cached(project.cache / "tallies", inputs, ".parquet", write)


@dataclass(frozen=True)
class Category:
    column_key: str
    spellings: tuple[str, ...]  # of one value, in lower case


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
        return parquet(files) if files else f"(from {parquet([next(self.folders[0].rglob('*.parquet'))])} limit 0)"


def roll_up(project: Project, stream: Stream, parts: list[Part], recipe: Recipe, executor: Executor) -> Rollup:
    folder, terms = project.cache / "rollups", (stream.key, stream.arrives_late, recipe)
    sizes = [part.rows for part in parts if not is_cached(folder, (part.fingerprint, terms), "")]
    with one_thread_per_query(project) if executor is locally and fills_cores(sizes) else nullcontext():
        folders = executor(partial(_roll_up_part, project, stream, recipe, terms), parts)
    return Rollup(tuple(chain.from_iterable(folders)))


def _roll_up_part(project: Project, stream: Stream, recipe: Recipe, terms: object, part: Part) -> list[Path]:
    """A folder for the part or, if it is a file that may grow, one for each month, under that month's checksum."""
    folder, write = project.cache / "rollups", partial(_write_rollup, project, stream, recipe, part)
    checksums = []
    if part.rows >= BY_MONTH_ROWS and len(part.files) == 1:
        checksums = remembered(folder, (part.fingerprint, terms), partial(_month_checksums, project, recipe, part))
    if not checksums:
        return [cached(folder, (part.fingerprint, terms), "", write)]
    keys = {month: (month, rows, checksum, terms) for month, rows, checksum in checksums}
    with tempfile.TemporaryDirectory(dir=folder, prefix=PARTIAL) as scratch:
        if changed := [month for month, key in keys.items() if not is_cached(folder, key, "")]:
            write(Path(scratch), changed)
        return [cached(folder, key, "", Path(scratch, f"period={month}").rename) for month, key in keys.items()]


def _month_checksums(project: Project, recipe: Recipe, part: Part) -> list[tuple[int, int, int]]:
    """Empty if the part spans no more than a month or two, and so is one of a series."""
    with connect(project) as db:
        [(days,)] = db.execute(f"select max(_time)::date - min(_time)::date from ({part.sql})").fetchall()
        if (days or 0) <= 62:
            return []
        columns = dict.fromkeys([*recipe.numbers, *(category.column_key for category in recipe.categories)])
        sql = render("history/month_checksums", events=part.sql, columns=columns)
        return db.execute(sql, {"offset_days": recipe.offset_days}).fetchall()


def _write_rollup(
    project: Project, stream: Stream, recipe: Recipe, part: Part, folder: Path, months: Sequence[int] = ()
) -> None:
    sql = render("history/rollup", events=part.sql, arrives_late=stream.arrives_late, months=months, **vars(recipe))
    values = {"offset_days": recipe.offset_days}
    options = f"{CACHED_PARQUET}, partition_by ({'period, shard' if months else 'shard'})"
    with connect(project, keeps_order=False) as db:
        try:
            db.execute(f"copy ({sql}) to {literal(folder)} ({options})", values)
        except (duckdb.ConversionException, duckdb.OutOfRangeException) as fault:
            raise ChurnError(
                f"{part.label} holds a number too large to sum exactly, in one of {', '.join(recipe.numbers)}. "
                f"Correct it, or list its column under `ignore`. DuckDB said: {first_line(fault)}"
            ) from None
        if not any(folder.rglob("*.parquet")):  # readers still need its columns
            folder.mkdir(exist_ok=True)
            db.execute(f"copy ({sql}) to {literal(folder / 'empty.parquet')}", values)
