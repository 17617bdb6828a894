"""Dated rows as streams of events, and their daily tallies.

An event's other times (`closed_at`) must stay hidden until they pass. Each is therefore a stream of
its own, which carries the columns derived from it.
"""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from churn_pipeline.engine import connect, render
from churn_pipeline.files import cached
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.source import Column, Part, Source
from churn_pipeline.spread import Spread

WAIT = Column("days waited", "_wait_days", "number")


@dataclass(frozen=True)
class Stream:
    key: str
    noun: str  # what reasons call one of its events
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
        noun=" ".join([source.name, *times]).replace("_", " "),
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


def with_tallies(project: Project, stream: Stream, spread: Spread) -> Stream:
    return replace(stream, tallies=tuple(spread(partial(tally, project, stream), stream.parts)))


def day_spans(project: Project, stream: Stream) -> list[tuple[date, date]]:
    """The first and last day of each part."""
    with connect(project) as db:
        sql = f"select filename, min(day), max(day) from {parquet(dict.fromkeys(stream.tallies))} group by filename"
        spans = {file: (first, last) for file, first, last in db.execute(sql).fetchall()}
    return [spans.get(str(file), (date.max, date.max)) for file in stream.tallies]


def tally(project: Project, stream: Stream, part: Part) -> Path:
    numbers = [column.key for column in stream.numbers]
    categories = [column.key for column in stream.categories]

    def write(target: Path) -> None:
        sql = render("history/tally", events=part.sql, numbers=numbers, categories=categories)
        with connect(project) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

    inputs = (part.fingerprint, stream.key, numbers, categories)
    return cached(project.cache / "tallies", inputs, ".parquet", write)
