"""Who is active at each cutoff, and whether they churned in its window."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import pandas as pd
import pyarrow as pa

from churn_pipeline.dates import Window, days_into_month, midnight, month_number
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.history.asof import Shard, all_shards, versions_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.labels import churned_sql
from churn_pipeline.history.rollup import Recipe, Rollup, roll_up
from churn_pipeline.history.streams import counted_events
from churn_pipeline.spread import Spread, in_turn

ALL_DATA = date(9000, 1, 1)


@dataclass(frozen=True)
class Cohorts:
    """The active bases of some windows, whose cutoffs all lie as many days into their months."""

    history: History
    windows: tuple[Window, ...]
    horizon: date  # labels use only what was known before this day
    activity: Rollup | None

    @classmethod
    def of(
        cls, history: History, windows: list[Window], horizon: date, spread: Spread = in_turn
    ) -> "Cohorts":
        churn, activity = history.project.config.churn, None
        if churn.definition == "inactivity":
            stream = counted_events(history.defining, bool(churn.counts_when))
            recipe = Recipe(days_into_month(windows[0].cutoff), history.shards, keeps_ids=True)
            activity = roll_up(history.project, stream, list(stream.parts), recipe, spread)
        return cls(history, tuple(windows), horizon, activity)

    def rows(self, shard: Shard) -> pd.DataFrame:
        """customer_key, customer_id, cutoff, churned, lot and draw, for each active customer."""
        with connect(self.history.project) as db:
            self.create_members(db, shard)
            return fetch(db, f"{render('history/draws')} order by cutoff, customer_key")

    def all_rows(self, spread: Spread = in_turn) -> pd.DataFrame:
        return pd.concat(spread(self.rows, all_shards(self.history.shards)), ignore_index=True)

    def sample(self, size: int, spread: Spread = in_turn) -> tuple[pd.DataFrame, pd.DataFrame]:
        """At least the `size` lowest draws of churners and of stayers; and row counts by cutoff and label."""
        samples = spread(partial(self.sample_shard, size), all_shards(self.history.shards))
        rows, counts = (pd.concat(frames, ignore_index=True) for frames in zip(*samples, strict=True))
        return rows, counts.groupby(["cutoff", "churned"], as_index=False).sum()

    def sample_shard(self, size: int, shard: Shard) -> tuple[pd.DataFrame, pd.DataFrame]:
        with connect(self.history.project) as db:
            self.create_members(db, shard)
            counts = fetch(
                db,
                "select cutoff, churned, count(*) as row_count from members join windows using (window_id) "
                "where churned is not null group by all",
            )
            totals = [int(counts.row_count[counts.churned == label].sum()) for label in (0, 1)]
            rates = [size / max(total, 1) for total in totals]
            return fetch(db, f"{render('history/draws')} where draw < $1[churned + 1]", [rates]), counts

    def create_members(self, db: Connection, shard: Shard) -> None:
        """Creates `windows`, `ids` and `members` (customer_key, window_id, churned)."""
        history, config = self.history, self.history.project.config
        offset = days_into_month(self.windows[0].cutoff)
        self.create_windows(db, offset)
        if history.is_labelled:
            db.execute(
                f"create table labelled as select distinct hash(_customer) as customer_key, _customer as "
                f"customer_id, {churned_sql(config.churn)} as churned from ({history.defining.sql}) "
                f"where {shard.holds('hash(_customer)')}"
            )
            everyone, members = "labelled", "select customer_key, 0 as window_id, churned from labelled"
            values: dict[str, object] = {}
        elif self.activity:
            db.execute(f"create view activity as from {self.activity.sql(shard)}")
            everyone, members = "activity", render("history/inactivity_cohort")
            values = {
                "offset_days": offset,
                "horizon_month": month_number(self.horizon, offset),
                "first_day": config.churn.active_within.before(min(each.cutoff for each in self.windows)),
                "last_day": max(each.ends for each in self.windows),
            }
        else:
            db.execute(f"create table versions as from {versions_sql(config, history.defining, [], shard)}")
            everyone, members = "versions", render("history/subscription_cohort")
            grace = config.churn.grace
            values = {"horizon": self.horizon, "grace_months": grace.months, "grace_days": grace.days}
        db.execute(f"create table members as {members}", values)
        db.execute(
            f"create view ids as select customer_key, any_value(customer_id) as customer_id from {everyone} "
            "group by customer_key"
        )

    def create_windows(self, db: Connection, offset: int) -> None:
        churn = self.history.project.config.churn
        uses_all_data = self.horizon == ALL_DATA and not self.history.is_labelled
        closed_by = self.history.complete_until() if uses_all_data else self.horizon
        rows = [
            {
                "window_id": number,
                "active_from": midnight(churn.active_within.before(window.cutoff)),
                "cutoff": midnight(window.cutoff),
                "cutoff_month": month_number(window.cutoff, offset),
                "starts": midnight(window.starts),
                "ends": midnight(window.ends),
                "is_closed": window.closes <= closed_by,
            }
            for number, window in enumerate(self.windows)
        ]
        db.from_arrow(pa.Table.from_pylist(rows)).project(
            "* replace (window_id::smallint as window_id)"
        ).create("windows")


def active_base(history: History, cutoff: date, horizon: date, spread: Spread = in_turn) -> Cohorts:
    return Cohorts.of(history, [history.project.config.churn.window_at(cutoff)], horizon, spread)
