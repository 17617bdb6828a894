"""The features of one run, chosen from the past alone. Training and scoring share this one path."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.dates import days_into_month
from churn_pipeline.engine import connect, render
from churn_pipeline.features.attributes import AttributeFamily, attribute_family, reading_from, recorded_family
from churn_pipeline.features.changes import change_family
from churn_pipeline.features.custom import custom_families
from churn_pipeline.features.events import event_families
from churn_pipeline.features.feature import REASON_FACTS, Family, Feature
from churn_pipeline.features.members import member_family
from churn_pipeline.features.subscriptions import subscription_family
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard, split_by_shard
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.sources.names import numbered

RESERVED = ("row_id", "cutoff", "cutoff_date", "customer_id", "churned", REASON_FACTS)


@dataclass(frozen=True)
class FeaturePlan:
    history: History
    cutoff: date
    families: tuple[Family, ...]
    left_out: dict[str, str] = field(default_factory=dict)  # by theme: a sentence that says why

    @cached_property
    def everything(self) -> dict[str, Feature]:
        return {each.name: each for family in self.families for each in family.features if not each.is_fact}

    @cached_property
    def features(self) -> dict[str, Feature]:
        """Those that models may learn from, having passed the leak screen."""
        return {
            name: each for name, each in self.everything.items() if each.is_learned and each.theme not in self.left_out
        }

    def compute(self, rows: pd.DataFrame, names: Collection[str], executor: Executor = locally) -> pd.DataFrame:
        """The named features of each row's customer at its cutoff, under the rows' own index."""
        frames = executor(partial(self.compute_shard, names), split_by_shard(rows, self.history.shards))
        return frames[0] if len(frames) == 1 else pd.concat(frames).loc[rows.index]

    def compute_shard(self, names: Collection[str], job: tuple[Shard, pd.DataFrame]) -> pd.DataFrame:
        (shard, rows), names = job, self._with_facts(names)
        cohort = rows[["customer_key", "customer_id", "cutoff"]].assign(row_id=np.arange(len(rows), dtype="int32"))
        columns: dict[str, pd.Series] = {}
        with connect(self.history.project, keeps_order=False) as db:
            db.register("given", pa.Table.from_pandas(cohort, preserve_index=False))
            db.execute(f"create temp table cohort as {render('features/cohort')}", [days_into_month(self.cutoff)])
            for family in self.families:
                if wanted := [feature for feature in family.features if feature.name in names]:
                    columns |= _in_row_order(family.compute(db, wanted, shard), len(rows))
        return pd.DataFrame({name: columns[name] for name in names}, range(len(rows)), copy=False).set_axis(rows.index)

    def _with_facts(self, names: Collection[str]) -> dict[str, None]:
        own = [name for name in names if name != REASON_FACTS]
        tellings = [self.everything[name].telling for name in own] if REASON_FACTS in names else []
        facts = [name for telling in tellings if telling for name in telling.facts]
        return dict.fromkeys([*own, *facts])

    def for_scoring(self, names: Collection[str]) -> "FeaturePlan":
        """Where a labelled table has another to be scored, the same features come from that one."""
        if not (source := self.history.project.config.churn.score):
            return self
        defining, other = self.history.defining.name, self.history.sources[source]
        families = tuple(
            reading_from(self.history.project, family, other, set(names))
            if isinstance(family, AttributeFamily) and family.features[0].source == defining
            else family
            for family in self.families
        )
        return replace(self, families=families)


def _in_row_order(table: pa.Table, row_count: int) -> dict[str, pd.Series]:
    positions = np.full(row_count, -1)
    positions[table["row_id"].to_numpy()] = np.arange(len(table))
    is_absent = positions < 0

    def ordered(column: pa.ChunkedArray) -> pd.Series:
        if not pa.types.is_floating(column.type) or is_absent.any():
            return column.take(pa.array(positions, mask=is_absent)).to_pandas()
        return pd.Series(column.to_numpy().take(positions), copy=False)  # several times as fast

    return {name: ordered(table[name]) for name in table.column_names[1:]}


def plan_features(history: History, cutoff: date, closed: list[date], executor: Executor = locally) -> FeaturePlan:
    """`closed` holds the training cutoffs, newest first."""
    families = [family for family in _all_families(history, cutoff, closed, executor) if family.features]
    wanted = [feature.name for family in families for feature in family.features if not feature.is_fact]
    names = iter(numbered([*RESERVED, *wanted], "{}_{}")[len(RESERVED) :])
    renamed = [
        replace(
            family,
            features=tuple(each if each.is_fact else replace(each, name=next(names)) for each in family.features),
        )  # type: ignore[type-var]
        for family in families
    ]
    return FeaturePlan(history, cutoff, tuple(renamed))


def _all_families(history: History, cutoff: date, closed: list[date], executor: Executor) -> Iterator[Family]:
    project = history.project
    with connect(project) as db:
        changes = {name: change_family(db, project, source, cutoff) for name, source in history.sources.items()}
        for source in history.of_kind("subscriptions"):
            yield subscription_family(db, project, source, cutoff, [each for _, each in changes[source.name].changed])
        yield from changes.values()
        for stream in history.streams.values():
            if history.sources[stream.source].config.kind == "events" and (
                not stream.follows or history.parts_before(stream.key, cutoff)
            ):
                yield from event_families(db, history, stream, cutoff, executor)
    for source in history.of_kind("events"):
        yield member_family(project, source, cutoff, executor)
    for source in history.of_kind("attributes"):
        if source.name != project.config.churn.score:
            yield attribute_family(project, source, cutoff)
    for source in history.sources.values():
        yield recorded_family(project, source, cutoff, closed)
    yield from custom_families(history, cutoff)
