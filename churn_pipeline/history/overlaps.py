"""Exports that repeat each other, as when each month's holds the last 90 days, or every subscription so far."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise
from pathlib import Path

from churn_pipeline.engine import connect, render
from churn_pipeline.files import cached, digest
from churn_pipeline.history.streams import day_spans, streams_of, with_tallies
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.sources.source import Part, Source
from churn_pipeline.spread import Spread

Days = dict[str, tuple[int, int]]  # each day's number of rows, and their checksum
REEXPORTED_SHARE = 0.8  # with fewer repeats, the files may hold different items of the same subscriptions


def without_overlaps(project: Project, source: Source, spread: Spread) -> Source:
    config = source.config
    if len(source.parts) < 2 or config.kind == "attributes":
        return source
    if config.kind != "subscriptions":
        parts = each_day_once(project, source, spread)
    else:
        parts = source.parts if config.id or config.known_at else newest_exports(project, source)
    trimmed = replace(source, parts=parts)
    if repeats := source.rows - trimmed.rows:
        note = f"{source.name}: {repeats:,} row(s) are in several files, and count once."
        return replace(trimmed, notes=(*source.notes, note))
    return source


def newest_exports(project: Project, source: Source) -> tuple[Part, ...]:
    """An old export still shows as live the subscriptions that have ended since."""
    sql = render("history/newest_exports", files=[part.sql for part in source.parts])
    fingerprint = digest([part.fingerprint for part in source.parts])
    [(rows,)] = answer(project, fingerprint, f"select count(*) from ({sql})")
    earlier_rows = source.rows - source.parts[-1].rows
    if not earlier_rows or source.rows - rows < REEXPORTED_SHARE * earlier_rows:
        return source.parts
    return (Part(str(source.config.path), fingerprint, sql, rows),)


def each_day_once(project: Project, source: Source, spread: Spread) -> tuple[Part, ...]:
    """Of files that repeat each other, each day comes from the one that has most of it, or else the latest."""
    spans = sorted(day_spans(project, with_tallies(project, streams_of(source)[0], spread)))
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        return source.parts
    days = spread(partial(days_of, project, source), source.parts)
    dropped: dict[int, set[str]] = defaultdict(set)
    for (earlier, later), same_days in identical_days(days).items():
        shared = days[earlier].keys() & days[later].keys()
        # Equal rows may be real repeats, but whole days of them are not.
        for day in shared if same_days >= len(shared) / 3 else ():
            dropped[later if days[later][day][0] < days[earlier][day][0] else earlier].add(day)
    return tuple(without_days(part, days[place], dropped[place]) for place, part in enumerate(source.parts))


def days_of(project: Project, source: Source, part: Part) -> Days:
    settled = [column.key for column in source.columns if not column.is_ignored and column.kind != "time"]
    sql = render("history/day_checksums", events=part.sql, columns=settled)
    return {day: (rows, checksum) for day, rows, checksum in answer(project, (part.fingerprint, settled), sql)}


def identical_days(days: list[Days]) -> Counter[tuple[int, int]]:
    """How many each pair of files has, by their places."""
    holders = defaultdict(list)
    for place, own in enumerate(days):
        for content in own.items():
            holders[content].append(place)
    return Counter(pair for places in holders.values() for pair in combinations(places, 2))


def without_days(part: Part, days: Days, dropped: set[str]) -> Part:
    if not dropped:
        return part
    sql = f"from ({part.sql}) where _time::date not in ({', '.join(map(literal, sorted(dropped)))})"
    rows = part.rows - sum(days[day][0] for day in dropped)
    return Part(part.label, digest(part.fingerprint, sorted(dropped)), sql, rows)


def answer(project: Project, inputs: object, sql: str) -> list[list]:
    def write(target: Path) -> None:
        with connect(project) as db:
            target.write_text(json.dumps(db.execute(sql).fetchall()))

    return json.loads(cached(project.cache / "overlaps", inputs, ".json", write).read_text())
