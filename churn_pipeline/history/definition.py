"""The three definitions of churn. Each says who is active, who churned, and when that was decided."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date

import pandas as pd

from churn_pipeline.config import Churn
from churn_pipeline.dates import DAY, Window, days_into_month, month_number, month_start, months_before
from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.history.asof import versions_sql
from churn_pipeline.history.faults import churned_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import Recipe, Rollup, counted_events, roll_up
from churn_pipeline.parallel import Executor, locally

TRAINING_MONTHS = 48
Query = tuple[str, dict[str, object]]


@dataclass(frozen=True)
class Definition(ABC):
    history: History

    @property
    def churn(self) -> Churn:
        return self.history.project.config.churn

    @abstractmethod
    def everyone(self, shard: Shard) -> str:
        """A relation with `customer_key`, `customer_id` and all that `members` reads."""

    @abstractmethod
    def members(self, windows: tuple[Window, ...], horizon: date) -> Query:
        """customer_key, seed, window_id and churned, from the relations `everyone` and `windows`."""

    def closed_windows(self, cutoff: date) -> list[Window]:
        """The latest windows that closed by the cutoff and have a past, newest first."""
        return []

    def seen_until(self, horizon: date) -> date:
        """The first day that labels at this horizon know nothing of."""
        return horizon

    def already_decided(self, cutoff: date) -> pd.Series:
        """By customer id, what has happened since the cutoff that no call can change."""
        return pd.Series(dtype="str")


@dataclass(frozen=True)
class Dated(Definition):
    """Churn that is observed in windows. An event decides it: an ending, or a return."""

    event_is_churn = True

    @abstractmethod
    def event_days(self, windows: tuple[Window, ...], horizon: date) -> Query:
        """position and event_at, for the rows of the relation `given` whose window holds that event."""

    @abstractmethod
    def _decided(self, window: Window, last_day: date) -> Query: ...

    def _outages(self, cutoff: date) -> list[tuple[date, date]]:
        return []

    def closed_windows(self, cutoff: date) -> list[Window]:
        first_day, outages = self.history.coverage[self.churn.source].first_day, self._outages(cutoff)
        windows: list[Window] = []
        for months in range(1, 12 * 100):
            window = self.churn.window_at(months_before(cutoff, months))
            if window.cutoff <= first_day or len(windows) == TRAINING_MONTHS:
                break
            lost = sum(max(0, (min(last, window.ends) - max(first, window.starts)).days) for first, last in outages)
            if window.closes <= cutoff and lost <= (window.ends - window.starts).days / 2:
                windows.append(window)
        return windows

    def already_decided(self, cutoff: date) -> pd.Series:
        history, window = self.history, self.churn.window_at(cutoff)
        last_day = max(history.coverage[self.churn.source].live_days(history.today + DAY), default=date.min)
        # The list of a window that the data cover stays as it would have been then.
        if history.complete_until() >= window.ends or last_day < cutoff:
            return super().already_decided(cutoff)
        with connect(history.project) as db:
            return fetch(db, *self._decided(window, last_day)).set_index("customer_id").reason


@dataclass(frozen=True)
class Subscription(Dated):
    def everyone(self, shard: Shard) -> str:
        return versions_sql(self.history.project, self.history.defining, shard)

    def members(self, windows: tuple[Window, ...], horizon: date) -> Query:
        grace = {"grace_months": self.churn.grace.months, "grace_days": self.churn.grace.days}
        return render("history/subscription_cohort"), {"horizon": horizon, **grace}

    def event_days(self, windows: tuple[Window, ...], horizon: date) -> Query:
        return render("history/ending_days"), {"horizon": horizon}

    def _decided(self, window: Window, last_day: date) -> Query:
        values = {"cutoff": window.cutoff, "day": last_day + DAY, "day_less_grace": self.churn.grace.before(last_day)}
        return render("history/already_left", versions=self.everyone(Shard())), dict(values)


@dataclass(frozen=True)
class Inactivity(Dated):
    activity: Rollup
    offset_days: int

    event_is_churn = False

    def everyone(self, shard: Shard) -> str:
        return self.activity.sql(shard)

    def members(self, windows: tuple[Window, ...], horizon: date) -> Query:
        return render("history/inactivity_cohort"), self._calendar(windows, horizon)

    def event_days(self, windows: tuple[Window, ...], horizon: date) -> Query:
        return render("history/return_days"), self._calendar(windows, horizon)

    def seen_until(self, horizon: date) -> date:
        """The rollup knows only by whole months when events arrived."""
        return month_start(horizon - self.offset_days * DAY) + self.offset_days * DAY

    def _calendar(self, windows: tuple[Window, ...], horizon: date) -> dict[str, object]:
        return {
            "offset_days": self.offset_days,
            "horizon_month": month_number(horizon, self.offset_days),
            "first_day": self.churn.active_within.before(min(each.cutoff for each in windows)),
            "last_day": max(each.ends for each in windows),
        }

    def _outages(self, cutoff: date) -> list[tuple[date, date]]:
        """While the feed was down, everyone seemed to have left."""
        return self.history.coverage[self.churn.source].gaps(cutoff)

    def _decided(self, window: Window, last_day: date) -> Query:
        history, source = self.history, self.history.defining
        parts = counted_events(source, bool(self.churn.counts_when)).parts
        recent = [part.sql for part in parts if history.days_of_part[source.key, part.fingerprint][1] >= window.cutoff]
        values: dict[str, object] = {"window_starts": window.starts, "tomorrow": history.today + DAY}
        return render("history/already_back", events=recent), values


@dataclass(frozen=True)
class Labelled(Definition):
    def everyone(self, shard: Shard) -> str:
        keyed = "select hash(_customer) as customer_key, _customer as customer_id, _label"
        return f"({keyed} from ({self.history.defining.sql}) where {shard.holds()})"

    def members(self, windows: tuple[Window, ...], horizon: date) -> Query:
        keys = f"customer_key, {render('history/seed', id='customer_id')} as seed, 0 as window_id"
        return f"select distinct {keys}, {churned_sql(self.churn)} as churned from everyone", {}


def definition_of(history: History, cutoff: date, executor: Executor = locally) -> Definition:
    """For cutoffs that lie as many days into their months as this one."""
    churn, offset = history.project.config.churn, days_into_month(cutoff)
    if churn.definition == "inactivity":
        stream = counted_events(history.defining, bool(churn.counts_when))
        recipe = Recipe(offset, history.shards, keeps_ids=True)
        return Inactivity(history, roll_up(history.project, stream, list(stream.parts), recipe, executor), offset)
    return Subscription(history) if churn.is_dated else Labelled(history)
