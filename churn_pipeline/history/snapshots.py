"""The record of undated columns: what they showed, stamped with the time they were read."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from churn_pipeline import layout
from churn_pipeline.dates import local_time, midnight
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import cached, digest, flush_to_disk, is_whole, replacing
from churn_pipeline.history.asof import dated_columns, todays_values
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.names import unique_keys
from churn_pipeline.sources.source import SQL_TYPES, Column, Source

STAMP = "%Y%m%dT%H%M%SZ"
WATCHED_ROWS = 20_000  # of a source, whose static columns are recorded to see whether they stay so
STATIC = ".static"  # ends the name of the folder for that sample
CORRECTED_SHARE = 0.002  # of rows; up to this many changes between two readings are corrections


@dataclass(frozen=True)
class Snapshot:
    path: Path
    read_at: datetime  # in the project's time zone


class Loaded(Protocol):
    @property
    def project(self) -> Project: ...

    @property
    def sources(self) -> dict[str, Source]: ...


def undated_columns(project: Project, source: Source) -> list[Column]:
    if source.config.kind not in ("subscriptions", "attributes") or project.config.churn.definition == "labelled":
        return []
    if source.has_states or source.config.is_history_table:
        return []
    dated = dated_columns(project.config, source)
    return [
        column for column in source.columns if (column not in dated or column.is_overwritten) and not column.is_ignored
    ]


def record_snapshots(history: Loaded, now: datetime, broken: Collection[str] = ()) -> None:
    project = history.project
    for source in (each for each in history.sources.values() if each.name not in broken):
        if columns := undated_columns(project, source):
            _record(project, source, columns, "", todays_values(source, columns), now)
        if columns := _watched_columns(project, source):
            _record(project, source, columns, STATIC, _watched_rows(source, columns), now)


def _record(project: Project, source: Source, columns: list[Column], suffix: str, rows: str, now: datetime) -> None:
    layout.make_private(project.record / layout.SNAPSHOTS)
    folder = project.record / layout.SNAPSHOTS / f"{source.key}{suffix}"
    if (found := _folder(project, source, suffix)) != folder:
        found.rename(folder)
    content = digest([part.fingerprint for part in source.parts], [column.key for column in columns])
    if any(latest.stem.endswith(content) for latest in _files(folder)[-1:]):
        return
    folder.mkdir(folder.parent.stat().st_mode, exist_ok=True)
    target = folder / f"{now.astimezone(UTC):{STAMP}}-{content}.parquet"
    with connect(project) as db, replacing(target, is_private=True) as unfinished:
        db.execute(f"copy ({rows}) to {literal(unfinished)} (compression zstd)")
        flush_to_disk(unfinished)


def _folder(project: Project, source: Source, suffix: str = "") -> Path:
    """A renamed source takes over the one folder that no source owns and that holds mostly its columns."""
    own = project.record / layout.SNAPSHOTS / f"{source.key}{suffix}"
    if own.exists():
        return own
    owned, keys = set(unique_keys(project.config.sources).values()), {column.key for column in source.columns}
    heirs = []
    for folder in own.parent.glob("[a-z]*"):
        if folder.suffix == suffix and folder.stem not in owned and (files := _files(folder)):
            held = {key for key in _keys_of(project, files[-1]) if not key.startswith("_")}
            if len(held & keys) > len(held) / 2:
                heirs.append(folder)
    return heirs[0] if len(heirs) == 1 else own


def _files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("[0-9]*.parquet"))
    if damaged := [file for file in files if not is_whole(file)]:
        raise ChurnError(f"The snapshot {damaged[0]} is damaged. Restore it from a backup, or delete it.")
    return files


def _watched_columns(project: Project, source: Source) -> list[Column]:
    if project.config.churn.definition == "labelled" or source.has_states or source.config.is_history_table:
        return []
    if source.config.id and source.config.known_at:  # each change is a row of its own
        return []
    return [column for column in source.columns if column.is_static and not column.is_ignored]


def _watched_rows(source: Source, columns: list[Column]) -> str:
    # A power of two keeps a growing source's sample inside its earlier ones.
    one_in = 1 << (source.rows // WATCHED_ROWS).bit_length()
    since = "_time" if source.config.start else "timestamp '1970-01-01'"
    values = ", ".join(identifier(column.key) for column in columns)
    return f"select _customer, {since} as _since, {values} from ({source.sql}) where hash(_customer) % {one_in} = 0"


def with_overwritten_marked(project: Project, source: Source) -> Source:
    """Marks the static columns that differ between two readings, today's included, and those derived from them."""
    columns, files = _watched_columns(project, source), _files(_folder(project, source, STATIC))
    if not columns or not files:
        return source
    readings = [(file.name, f"from {parquet([file])}") for file in files]
    readings.append((digest([part.fingerprint for part in source.parts]), _watched_rows(source, columns)))
    changed = {key for pair in pairwise(readings) for key in _changed_keys(project, source, columns, *pair)}
    marked = [
        replace(column, is_overwritten=not column.is_trusted and bool(changed & {column.key, *column.uses}))
        for column in source.columns
    ]
    return replace(source, columns=tuple(marked))


def _changed_keys(
    project: Project, source: Source, columns: list[Column], earlier: tuple[str, str], later: tuple[str, str]
) -> list[str]:
    """Each reading is a name that stands for its content, and its rows."""

    def write(target: Path) -> None:
        with connect(project) as db:
            first, second = (
                dict(zip(rows.columns, rows.types, strict=True)) for rows in (db.sql(earlier[1]), db.sql(later[1]))
            )
            keys = [each.key for each in columns if each.key in first and first[each.key] == second.get(each.key)]
            sql = render("history/overwritten", earlier=earlier[1], later=later[1], columns=keys)
            [(shared, *changes)] = db.execute(sql).fetchall()
        enough = max(3, CORRECTED_SHARE * shared)
        target.write_text(json.dumps([key for key, count in zip(keys, changes, strict=True) if count >= enough]))

    inputs = (source.key, earlier[0], later[0], [column.key for column in columns])
    return json.loads(cached(project.cache / "overwritten", inputs, ".json", write).read_text())


def snapshots(project: Project, source: Source, before: date) -> list[Snapshot]:
    """Those read before the day, oldest first."""
    found = []
    for path in _files(_folder(project, source)):
        read_at = datetime.strptime(path.name.partition("-")[0], STAMP).replace(tzinfo=UTC)
        found.append(Snapshot(path, local_time(read_at, project.config.timezone)))
    return [snapshot for snapshot in found if snapshot.read_at < midnight(before)]


def recorded_rows(project: Project, recorded: list[Snapshot], columns: list[Column]) -> str:
    """Rows like those of a history table, with `_time` as the time they were read."""
    selects = []
    with connect(project) as db:
        for snapshot in recorded:
            held = db.sql(f"from {parquet([snapshot.path])}").columns
            values = "".join(
                f", try_cast({identifier(column.key) if column.key in held else 'null'} as "
                f"{SQL_TYPES[column.kind]}) as {identifier(column.key)}"
                for column in columns
            )
            selects.append(
                f"select _customer, {literal(snapshot.read_at)}::timestamp as _time{values} "
                f"from {parquet([snapshot.path])}"
            )
    return " union all ".join(selects)


def recorded_keys(project: Project, snapshot: Snapshot) -> set[str]:
    return _keys_of(project, snapshot.path)


def _keys_of(project: Project, file: Path) -> set[str]:
    with connect(project) as db:
        return set(db.sql(f"from {parquet([file])}").columns)
