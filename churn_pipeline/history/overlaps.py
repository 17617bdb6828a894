"""Exports that repeat each other, as when each month's holds the last 90 days, or every subscription so far."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, combinations, pairwise

from churn_pipeline.engine import connect, render
from churn_pipeline.files import digest, remembered
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.source import ROW_BITS, Part, Source

Days = dict[str, tuple[int, int]]  # each day's number of rows, and their checksum
REEXPORTED_SHARE = 0.1  # with fewer repeated rows, files hold different items of the same subscriptions


def load_without_overlaps(project: Project, name: str, executor: Executor = locally) -> Source:
    source = load_source(project, name, executor)
    config = source.config
    if source.files < 2 or config.kind == "attributes":
        return source
    if config.kind != "subscriptions":
        parts = _each_day_once(project, source, executor)
    else:
        parts = source.parts if config.known_at else _newest_exports(project, source)
    trimmed = replace(source, parts=parts)
    repeats = source.rows - trimmed.rows
    note = f"{source.name}: {repeats:,} row(s) are in several files, and count once."
    return replace(trimmed, notes=(*source.notes, note)) if repeats else trimmed


def _newest_exports(project: Project, source: Source) -> tuple[Part, ...]:
    """If files repeat each other, the newest wins: an old export shows as live what has ended since."""
    fingerprint, files = digest([part.fingerprint for part in source.parts]), _by_file(source.sql)
    evidence = render("history/reexported", rows=files, columns=_compared_columns(source))
    [(share,)] = _cached_rows(project, (fingerprint, _compared_columns(source)), evidence)
    if share < REEXPORTED_SHARE:
        return source.parts
    sql = render("history/newest_exports", rows=files, has_ids=source.config.id)
    [(rows,)] = _cached_rows(project, fingerprint, f"select count(*) from ({sql})")
    return (Part(str(source.config.path), fingerprint, sql, rows),)


def _each_day_once(project: Project, source: Source, executor: Executor) -> tuple[Part, ...]:
    """Of files that repeat each other, each day comes from the one that has most of it."""
    arrives_late = bool(source.config.known_at)
    spans = sorted(chain.from_iterable(executor(partial(_spans_of, project), source.parts)))
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        return source.parts
    days = list(chain.from_iterable(executor(partial(_days_of, project, source), source.parts)))
    dropped: dict[int, set[str]] = defaultdict(set)
    for pair in _files_with_an_equal_day(days):
        # A tie goes to the later file, which has any corrections, unless that would make rows known later.
        first_to_go = pair[::-1] if arrives_late else pair
        for day in _repeated_days(*(days[place] for place in pair)):
            dropped[min(first_to_go, key=lambda place: days[place][day][0])].add(day)
    return tuple(_without_days(part, days, dropped) for part in source.parts)


def _repeated_days(one: Days, other: Days) -> list[str]:
    """The days on which two files hold the same events, even if one has only some of them or has corrections.

    Equal rows may be real repeats, but equal days are not. So a shared day counts as repeated if a third of the
    shared days up to it are equal. Later days are left out, so that newer data change no past feature. The one
    exception is the first day, which an export often holds only part of, and which the second vouches for.
    """
    shared = sorted(one.keys() & other.keys())
    equal_so_far = list(accumulate(one[day] == other[day] for day in shared))
    equal_so_far[0] = max(equal_so_far[:2])
    return [day for count, (day, equal) in enumerate(zip(shared, equal_so_far, strict=True), 1) if equal >= count / 3]


def _compared_columns(source: Source) -> list[str]:
    """Other times, and ignored columns, are often filled in later."""
    return [column.key for column in source.columns if not column.is_ignored and column.kind != "time"]


def _by_file(rows: str, first: int = 0) -> str:
    return f"select *, (_row >> {ROW_BITS}) - {first} as _file from ({rows})"


def _spans_of(project: Project, part: Part) -> list[list[str]]:
    """The first and last day of each of its files that has rows."""
    days = "min(_time)::date::varchar, max(_time)::date::varchar"
    files = f"group by _row >> {ROW_BITS}" if len(part.files) > 1 else "having count(*) > 0"
    return _cached_rows(project, ("spans", part.fingerprint), f"select {days} from ({part.sql}) {files}")


def _days_of(project: Project, source: Source, part: Part) -> list[Days]:
    """For each of its files."""
    settled = _compared_columns(source)
    sql = render("history/day_checksums", events=_by_file(part.sql, part.files.start), columns=settled)
    days: list[Days] = [{} for _ in part.files]
    for file, day, rows, checksum in _cached_rows(project, (part.fingerprint, settled), sql):
        days[file][day] = (rows, checksum)
    return days


def _files_with_an_equal_day(days: list[Days]) -> set[tuple[int, int]]:
    """Pairs of their places."""
    holders = defaultdict(list)
    for place, own in enumerate(days):
        for content in own.items():
            holders[content].append(place)
    return {pair for places in holders.values() for pair in combinations(places, 2)}


def _without_days(part: Part, days: list[Days], dropped: dict[int, set[str]]) -> Part:
    own = [(place, day) for place, file in enumerate(part.files) for day in sorted(dropped[file])]
    if not own:
        return part
    listed = literal(",".join(f"{place} {day}" for place, day in own))
    sql = render("history/without_days", events=_by_file(part.sql, part.files.start), dropped=listed)
    rows = part.rows - sum(days[part.files[place]][day][0] for place, day in own)
    return replace(part, fingerprint=digest(part.fingerprint, own), sql=sql, rows=rows)


def _cached_rows(project: Project, inputs: object, sql: str) -> list[list]:
    return remembered(project.cache / "overlaps", inputs, lambda: connect(project).execute(sql).fetchall())
