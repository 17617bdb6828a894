"""Who is active at each cutoff, and whether they churned in its window."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from churn_pipeline.dates import Window, days_into_month, midnight, month_number
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.files import cached
from churn_pipeline.history.asof import versions_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.labels import churned_sql
from churn_pipeline.history.rollup import Recipe, Rollup, roll_up
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.history.streams import counted_events
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.spread import Spread, locally

ALL_DATA = date(9000, 1, 1)


@dataclass(frozen=True)
class Cohorts:
    """The active bases of some windows, whose cutoffs all lie as many days into their months."""

    history: History
    windows: tuple[Window, ...]
    horizon: date  # labels use only what was known before this day
    activity: Rollup | None

    @classmethod
    def of(cls, history: History, windows: list[Window], horizon: date, spread: Spread = locally) -> "Cohorts":
        churn, activity = history.project.config.churn, None
        if churn.definition == "inactivity":
            stream = counted_events(history.defining, bool(churn.counts_when))
            recipe = Recipe(days_into_month(windows[0].cutoff), history.shards, keeps_ids=True)
            activity = roll_up(history.project, stream, list(stream.parts), recipe, spread)
        return cls(history, tuple(windows), horizon, activity)

    @property
    def has_versions(self) -> bool:
        return self.history.project.config.churn.definition == "subscription"

    @property
    def draws(self) -> str:
        return render("history/draws", has_seeds=self.has_versions)

    def all_rows(self, spread: Spread = locally) -> pd.DataFrame:
        """customer_key, customer_id, cutoff, churned, lot and draw, for each active customer."""
        return self.gather(f"{self.draws} order by customer_key", None, spread)

    def drawn(self, rates: tuple[float, float], since: date, spread: Spread = locally) -> pd.DataFrame:
        """The labelled rows whose draw is below their label's rate, in an order that no shard affects."""
        sql = f"{self.draws} where draw < $1[churned + 1] and cutoff >= $2"
        rows = self.gather(sql, [list(rates), since], spread)
        return rows.sort_values(["cutoff", "lot", "customer_id"], ignore_index=True)

    def counts(self, spread: Spread = locally) -> pd.DataFrame:
        """row_count by cutoff and label."""
        sql = "select cutoff, churned, count(*) as row_count from members join windows using (window_id)"
        counts = self.gather(f"{sql} where churned is not null group by all", None, spread)
        return counts.groupby(["cutoff", "churned"], as_index=False).sum()

    def gather(self, sql: str, values: object, spread: Spread) -> pd.DataFrame:
        frames = spread(partial(self.ask, sql, values), all_shards(self.history.shards))
        return pd.concat(frames, ignore_index=True)

    def ask(self, sql: str, values: object, shard: Shard) -> pd.DataFrame:
        with connect(self.history.project) as db:
            self.create_views(db, shard)
            return fetch(db, sql, values)

    def create_views(self, db: Connection, shard: Shard) -> None:
        """Creates `windows`, `everyone` and `members` (customer_key, window_id, churned)."""
        history = self.history
        windows = self.window_rows()
        db.register("given_windows", pa.Table.from_pylist(windows))
        db.execute("create temp table windows as from given_windows")
        if self.has_versions:
            everyone = versions_sql(history.project, history.defining, shard)
        elif self.activity:
            everyone = self.activity.sql(shard)
        else:
            keyed = "select hash(_customer) as customer_key, _customer as customer_id, _label"
            everyone = f"({keyed} from ({history.defining.sql}) where {shard.holds()})"
        db.execute(f"create temp view everyone as from {everyone}")

        def write(target: Path) -> None:
            db.execute("set session preserve_insertion_order = false")
            sql, values = self.members_query()
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet, dictionary_size_limit 100)", values)
            db.execute("set session preserve_insertion_order = true")

        fingerprints = [part.fingerprint for part in history.defining.parts]
        inputs = (history.project.config.churn, history.defining.config, fingerprints, windows, self.horizon, shard)
        members = cached(history.project.cache / "cohorts", inputs, ".parquet", write)
        db.execute(f"create temp view members as from {parquet([members])}")

    def members_query(self) -> tuple[str, dict[str, object]]:
        churn, offset = self.history.project.config.churn, days_into_month(self.windows[0].cutoff)
        if self.history.is_labelled:
            return (f"select distinct customer_key, 0 as window_id, {churned_sql(churn)} as churned from everyone", {})
        if self.activity:
            return render("history/inactivity_cohort"), {
                "offset_days": offset,
                "horizon_month": month_number(self.horizon, offset),
                "first_day": churn.active_within.before(min(each.cutoff for each in self.windows)),
                "last_day": max(each.ends for each in self.windows),
            }
        grace = {"grace_months": churn.grace.months, "grace_days": churn.grace.days}
        return render("history/subscription_cohort"), {"horizon": self.horizon, **grace}

    def window_rows(self) -> list[dict[str, object]]:
        churn, offset = self.history.project.config.churn, days_into_month(self.windows[0].cutoff)
        uses_all_data = self.horizon == ALL_DATA and not self.history.is_labelled
        closed_by = self.history.complete_until() if uses_all_data else self.horizon
        return [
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


def active_base(history: History, cutoff: date, horizon: date, spread: Spread = locally) -> Cohorts:
    return Cohorts.of(history, [history.project.config.churn.window_at(cutoff)], horizon, spread)
