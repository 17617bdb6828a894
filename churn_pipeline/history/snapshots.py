"""The record of undated columns: what they showed, stamped with the time they were read."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.dates import local_time, midnight
from churn_pipeline.engine import connect
from churn_pipeline.files import digest, flush_to_disk, replacing
from churn_pipeline.history.asof import dated_columns, todays_values
from churn_pipeline.history.history import History
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.source import SQL_TYPES, Column, Source

STAMP = "%Y%m%dT%H%M%SZ"


@dataclass(frozen=True)
class Snapshot:
    path: Path
    read_at: datetime  # in the project's time zone


def undated_columns(project: Project, source: Source) -> list[Column]:
    if source.config.kind not in ("subscriptions", "attributes") or project.config.churn.definition == "labelled":
        return []
    dated = dated_columns(project.config, source)
    return [column for column in source.columns if column not in dated and not column.is_ignored]


def record_snapshots(history: History, now: datetime) -> None:
    for source in history.sources.values():
        if not (columns := undated_columns(history.project, source)):
            continue
        content = digest([part.fingerprint for part in source.parts], [column.key for column in columns])
        earlier = snapshots(history.project, source, date.max)
        if earlier and earlier[-1].path.stem.endswith(content):
            continue
        name = f"{now.astimezone(UTC):{STAMP}}-{content}.parquet"
        with connect(history.project) as db, replacing(folder_of(history.project, source) / name) as unfinished:
            db.execute(f"copy ({todays_values(source, columns)}) to {literal(unfinished)} (compression zstd)")
            flush_to_disk(unfinished)


def folder_of(project: Project, source: Source) -> Path:
    return project.record / layout.SNAPSHOTS / source.key


def snapshots(project: Project, source: Source, before: date) -> list[Snapshot]:
    """Those read before the day, oldest first."""
    found = []
    for path in sorted(folder_of(project, source).glob("[0-9]*.parquet")):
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
    with connect(project) as db:
        return set(db.sql(f"from {parquet([snapshot.path])}").columns)
