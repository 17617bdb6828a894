"""A compact profile of each source before a cutoff: counts by day, and a sample of its customers.

Each live run stores its profiles in the record, and the gate holds the next run's against them.
"""

import json
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.config import SourceConfig, TableConfig
from churn_pipeline.engine import connect, render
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
HELD_ROWS = 500_000  # a part up to this size is read once, and held in memory for all its counts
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
    totals: pa.Table  # the rows of profile_totals.sql
    customers: pa.Table  # a sample: `_customer`, `last_day` and `slot`
    one_in: int  # it holds the customers whose slot is a multiple of this

    @cached_property
    def days(self) -> np.ndarray:
        """Those on which anything was counted, in order."""
        return np.unique(_as_days(self.totals["day"]))

    @cached_property
    def counts(self) -> dict[Counted, np.ndarray]:
        """An amount for each of `days`."""
        parts = (self.totals[name].cast(pa.string()) for name in ("measure", "column_key", "category"))
        keys = pc.binary_join_element_wise(*parts, " ").combine_chunks().dictionary_encode()
        amounts = np.zeros((len(keys.dictionary), len(self.days)))
        amounts[keys.indices.to_numpy(), self.days.searchsorted(_as_days(self.totals["day"]))] = self.totals["amount"]
        counted = (Counted(*key.split(" ", 2)) for key in keys.dictionary.to_pylist())
        return dict(sorted(zip(counted, np.nan_to_num(amounts), strict=True), key=lambda pair: pair[0]))

    @property
    def columns(self) -> set[str]:
        return {each.column for each in self.counts if each.column}

    def daily(self, counted: Counted) -> np.ndarray:
        return self.counts.get(counted, np.zeros(len(self.days)))

    def on(self, days: np.ndarray, counted: Counted) -> np.ndarray:
        """The amounts on these days, which are 0 where it has none."""
        places = self.days.searchsorted(days)
        is_held = np.append(self.days, np.datetime64("NaT", "D"))[places] == days
        return np.append(self.daily(counted), 0)[places] * is_held

    def days_with(self, counted: Counted) -> np.ndarray:
        return self.days[self.daily(counted) > 0]

    def customers_since(self, day: date) -> pa.Table:
        return self.customers.filter(_as_days(self.customers["last_day"]) >= np.datetime64(day))


def _as_days(column: pa.ChunkedArray) -> np.ndarray:
    return column.to_numpy().astype("datetime64[D]")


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
                is_undated=source.config.is_undated and not history.is_labelled,
                rare_share=RARE_SHARE,
            )
            customers = (
                "select category as _customer, max(last_day) as last_day "
                f"from {files[name]} where measure = 'customer' and day < $cutoff group by category"
            )
            profiles[name] = Profile(
                cutoff,
                _terms(source.config),
                db.sql(totals, params={"cutoff": cutoff}).to_arrow_table(),
                db.sql(_with_slots(customers), params={"cutoff": cutoff}).to_arrow_table(),
                _one_in(source),
            )
    return profiles


def write_profiles(profiles: dict[str, Profile], folder: Path) -> None:
    for place, profile in enumerate(profiles.values()):
        for kind, rows in (("counts", profile.totals), ("customers", profile.customers.drop_columns("slot"))):
            pq.write_table(rows, folder / f"{place}-{kind}.parquet", compression="zstd")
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
            tables = db.sql(counts).to_arrow_table(), db.sql(_with_slots(customers)).to_arrow_table()
            profiles[name] = Profile(date.fromisoformat(cutoff), terms, *tables, one_in)
    return profiles


def _with_slots(customers: str) -> str:
    """Slots are not stored, since DuckDB's hash may change between its releases."""
    return f"select *, (hash(_customer) % {SLOTS})::integer as slot from ({customers})"


def _terms(config: SourceConfig) -> dict[str, object]:
    """Where a lookup's table is decides no rows either, and its URL may hold a password."""
    neutral: Any = dict.fromkeys(NEUTRAL_KEYS, True) | {"lookups": {"__all__": NEUTRAL_KEYS}}
    return config.model_dump(mode="json", exclude=neutral, exclude_defaults=True)


def _one_in(source: Source) -> int:
    """A power of two keeps a growing source's sample inside its earlier ones."""
    return min(1 << (source.rows // SAMPLED_ROWS).bit_length(), SLOTS)


def _counted_files(project: Project, source: Source, executor: Executor) -> str:
    config, columns = source.config, watched_columns(project, source)
    times = ["_time"] if config.time or config.start or config.valid_from else []
    if config.known_at and config.kind != "subscriptions":
        times.append("_known_at")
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
    return parquet(executor(partial(_count, project, values), source.parts))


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


def _count(project: Project, values: dict[str, object], part: Part) -> Path:
    def write(target: Path) -> None:
        sql = render("history/profile", rows=part.sql, is_small=part.rows <= HELD_ROWS, **values)
        with connect(project, keeps_order=False) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

    return cached(project.cache / "profiles", (part.fingerprint, values), ".parquet", write)
