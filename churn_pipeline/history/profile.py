"""A compact profile of each source before a cutoff: counts by day, and a sample of its customers.

Each live run stores its profiles in the record, and the gate holds the next run's against them.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from churn_pipeline.config import TableConfig
from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.files import cached, flush_to_disk, is_whole
from churn_pipeline.history.history import History
from churn_pipeline.history.opt_outs import rule_columns
from churn_pipeline.history.streams import later_times
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.source import Column, Part, Source

UNDATED = date(1970, 1, 1)  # the day of all rows of a table with no dates
SAMPLED_ROWS, SLOTS = 50_000, 128  # customers are sampled by a hash of their id, at least one in SLOTS
MAX_CATEGORIES = 200  # a column with more values among its first rows has no main ones
RARE_SHARE = 0.005
BATCH_ROWS, BATCH_FILES = 500_000, 32  # small files are counted together, as each query takes time to plan
# These keys say where a source is and how its columns are used, and leave its counts as they are.
NEUTRAL_KEYS = (set(TableConfig.model_fields) - {"query"}) | {
    *("customer", "lowercase_ids", "noun", "static", "ignore", "trust", "confirmed"),
    *("complete_from", "complete_through"),
}


class Counted(NamedTuple):
    """`sql/history/profile.sql` and `profile_totals.sql` name the measures."""

    measure: str
    column: str = ""
    category: str = ""


@dataclass(frozen=True)
class Profile:
    cutoff: date
    terms: dict[str, object]  # the keys of its config that decide which rows it has
    counts: pd.DataFrame  # a row for each day that has any, and a column for each `Counted`
    customers: pd.DataFrame  # a sample: `_customer`, `last_day` and `slot`
    one_in: int  # it holds the customers whose slot is a multiple of this

    @property
    def counted(self) -> list[Counted]:
        return [Counted(*each) for each in self.counts.columns]

    @property
    def columns(self) -> set[str]:
        return {each.column for each in self.counted if each.column}

    def series(self, counted: Counted) -> pd.Series:
        return self.counts[counted] if counted in self.counts else pd.Series(0.0, self.counts.index)


def is_undated(source: Source) -> bool:
    return source.config.kind == "attributes" and not source.config.is_history_table


def watched_columns(project: Project, source: Source) -> list[Column]:
    ruling = rule_columns(project, source)
    return [column for column in source.columns if not column.is_ignored or column in ruling]


def settled_columns(project: Project, source: Source) -> list[Column]:
    """Those whose values, once written, have no reason to change in bulk."""
    watched, ruling = watched_columns(project, source), rule_columns(project, source)
    if source.config.kind in ("events", "contacts"):
        return [column for column in watched if not later_times(source, column)]
    if source.config.is_history_table or not project.config.churn.is_dated:
        return watched
    return [column for column in watched if column in ruling or (column.is_static and not column.is_overwritten)]


def profile_sources(history: History, cutoff: date, executor: Executor = locally) -> dict[str, Profile]:
    project, defining = history.project, history.defining
    files = {name: _counted_files(project, source, executor) for name, source in history.sources.items()}
    profiles = {}
    with connect(project) as db:
        for name, source in history.sources.items():
            totals = render(
                "history/profile_totals",
                own=files[name],
                defining=files[defining.name],
                one_in=max(_one_in(source), _one_in(defining)),
                is_undated=is_undated(source) and not history.is_labelled,
                rare_share=RARE_SHARE,
            )
            customers = (
                "select category as _customer, max(last_day)::timestamp as last_day "
                f"from {files[name]} where measure = 'customer' and day < $cutoff group by category"
            )
            profiles[name] = Profile(
                cutoff,
                source.config.model_dump(mode="json", exclude=NEUTRAL_KEYS, exclude_defaults=True),
                _by_day(fetch(db, totals, {"cutoff": cutoff})),
                fetch(db, _with_slots(customers), {"cutoff": cutoff}),
                _one_in(source),
            )
    return profiles


def write_profiles(profiles: dict[str, Profile], folder: Path) -> None:
    for place, profile in enumerate(profiles.values()):
        counts = profile.counts.melt(ignore_index=False, value_name="amount").reset_index()
        counts[counts.amount != 0].to_parquet(folder / f"{place}-counts.parquet", index=False, compression="zstd")
        profile.customers.drop(columns="slot").to_parquet(folder / f"{place}-customers.parquet", compression="zstd")
    facts = {name: [str(each.cutoff), each.terms, each.one_in] for name, each in profiles.items()}
    (folder / "sources.json").write_text(json.dumps(facts))
    for file in folder.iterdir():
        flush_to_disk(file)


def read_profiles(project: Project, folder: Path) -> dict[str, Profile]:
    """Empty if they are missing or damaged."""
    if not (folder / "sources.json").exists() or not is_whole(folder):
        return {}
    profiles = {}
    with connect(project) as db:
        facts = json.loads((folder / "sources.json").read_text())
        for place, (name, (cutoff, terms, one_in)) in enumerate(facts.items()):
            counts, customers = (
                f"from {parquet([folder / f'{place}-{each}.parquet'])}" for each in ("counts", "customers")
            )
            frames = _by_day(fetch(db, counts)), fetch(db, _with_slots(customers))
            profiles[name] = Profile(date.fromisoformat(cutoff), terms, *frames, one_in)
    return profiles


def _with_slots(customers: str) -> str:
    """Slots are not stored, since DuckDB's hash may change between its releases."""
    return f"select *, (hash(_customer) % {SLOTS})::integer as slot from ({customers}) order by _customer"


def _by_day(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(day=rows.day.astype("datetime64[s]"))
    return rows.pivot(index="day", columns=["measure", "column_key", "category"], values="amount").fillna(0.0)


def _one_in(source: Source) -> int:
    """A power of two keeps a growing source's sample inside its earlier ones."""
    return min(1 << (source.rows // SAMPLED_ROWS).bit_length(), SLOTS)


def _counted_files(project: Project, source: Source, executor: Executor) -> str:
    config, columns = source.config, watched_columns(project, source)
    times = ["_time"] * bool(config.time or config.start or config.valid_from)
    times += ["_known_at"] * bool(config.known_at and config.kind != "subscriptions")
    moment = f"greatest({', '.join(times)})" if times else f"timestamp {literal(UNDATED)}"
    values = {
        "day": f"{moment}::date",
        "minute": f"date_trunc('minute', {times[0] if times else moment})",
        "has_ends": config.kind == "subscriptions",
        "columns": [column.key for column in columns],
        "numbers": [each.key for each in columns if each.kind in ("number", "flag") and not each.is_identifier],
        "categories": _category_keys(project, source),
        "one_in": _one_in(source),
    }
    return parquet(executor(partial(_count, project, values), list(_batches(source.parts))))


def _category_keys(project: Project, source: Source) -> list[str]:
    settled = settled_columns(project, source)
    keys = [each.key for each in settled if each.kind in ("text", "flag") and not each.is_identifier]
    if not keys:
        return []
    first = next((part for part in source.parts if part.rows), source.parts[0])
    distinct = ", ".join(f"count(distinct {identifier(key)})" for key in keys)
    with connect(project) as db:
        [(rows, *counts)] = db.execute(f"select count(*), {distinct} from (from ({first.sql}) limit 20000)").fetchall()
    return [key for key, count in zip(keys, counts, strict=True) if count <= min(MAX_CATEGORIES, rows / 5)]


def _batches(parts: tuple[Part, ...]) -> Iterator[list[Part]]:
    """From the first file on, so that a new file changes only the last batch."""
    batch: list[Part] = []
    for part in parts:
        if batch and (len(batch) == BATCH_FILES or sum(each.rows for each in [*batch, part]) > BATCH_ROWS):
            yield batch
            batch = []
        batch.append(part)
    yield batch


def _count(project: Project, values: dict[str, object], parts: list[Part]) -> Path:
    def write(target: Path) -> None:
        rows = " union all ".join(f"({part.sql})" for part in parts)
        sql = render("history/profile", rows=rows, is_small=len(parts) > 1, **values)
        with connect(project, keeps_order=False) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

    return cached(project.cache / "profiles", ([part.fingerprint for part in parts], values), ".parquet", write)
