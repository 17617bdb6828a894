"""Changes in a source that only a broken feed explains.

The past is held against the profile of the last live run. Each month since is held against the source's own
history, as on a control chart: it must differ from every recent and seasonal level by a large factor, by more than
counting noise, and by more than the source's usual swings.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.dates import DAY, is_year_end_holiday, months_before
from churn_pipeline.history.profile import Counted, Profile, settled_columns, watched_columns
from churn_pipeline.project import Project
from churn_pipeline.sources.source import Source

ROWS, ENDINGS, SAMPLED, DISTINCT, KNOWN, RETURNING, JOINED, HELD = map(
    Counted, ("rows", "endings", "sampled", "distinct", "known", "returning", "joined", "held")
)
FEW = 10  # rows or customers that may come and go for any reason
MAIN_SHARE = 0.03  # of the rows, for a category to be watched
NOISE_Z, SWING_Z = 4.5, 3.0
PRIOR_SWING, PRIOR_MONTHS = 0.12, 2  # a young source's swings are shrunk towards this
HISTORY_MONTHS = 37
UNIT_FACTOR = 5  # typical values that move this far have changed unit, as from euros to cents
HOLE = 0.2  # of the usual flow
LONGER_HOLES = (7, 10)  # days; a thin source shows no shorter one
DOUBLED = 1.75
# How much must remain of what the record holds: of all its months, of any one, and of the last, which is settling.
KEPT_IN_ALL, KEPT_IN_MONTH, KEPT_IN_LAST = 0.95, 0.85, 0.6
KEPT_OF_EVENTS = 0.9  # of all their months, since one erased customer may have had many
KEPT_IF_REWRITTEN = 0.75  # of rows that are updated in place: attributes, and endings, which a return may erase
KEPT_IN_SETTLED_COLUMN, KEPT_IN_OTHER_COLUMN = 2 / 3, 0.25
# Months that must remain when old ones are first dropped. Without their endings, months cannot be learned from.
ENOUGH_MONTHS = {ROWS: 6, ENDINGS: 12}


@dataclass(frozen=True)
class _Chart:
    """What is counted, what it is a share of (else it is per day), and the factors beyond which it may be broken."""

    counted: Counted
    among: Counted | None
    low: float
    high: float = np.inf


@dataclass(frozen=True)
class Comparison:
    project: Project
    source: Source
    now: Profile
    recorded: Profile | None

    def lost_customers(self, active: pa.ChunkedArray) -> Iterator[str]:
        """`active` is the sample of today's customers. A table of attributes may drop the others."""
        if not self.recorded:
            return
        held, kind = self.recorded.customers, self.source.config.kind
        if not self.project.config.churn.is_dated:
            allowed = 0.4
        elif kind == "attributes":
            held, allowed = held.filter(pc.is_in(held["_customer"], active)), 0.05
        else:
            held, allowed = self.recorded.customers_since(self.kept_from), 0.05 if kind == "subscriptions" else 0.1
        ids, present = (
            held["_customer"].filter(held["slot"].to_numpy() % self.now.one_in == 0),
            self.now.customers["_customer"],
        )
        gone = ids.filter(pc.invert(pc.is_in(ids, present)))
        if len(gone) < max(FEW, allowed * len(ids)) or self.now.cutoff < self.recorded.cutoff:
            return
        # A new `where` may drop customers, but nothing in the config carries the record over to new ids.
        if self.is_comparable or len(present) > len(ids) - len(gone) / 2:
            yield (
                f"{len(gone) / len(ids):.0%} of the customers that it held at the last run are gone or have another "
                f"id, such as {pc.min(gone).as_py()}. Cooldowns and controls cannot follow a customer to a new id"
            )

    def in_the_past(self) -> Iterator[str]:
        if not (self.recorded and self.is_comparable):
            return
        profiles, end = (self.recorded, self.now), np.datetime64(min(self.now.cutoff, self.recorded.cutoff))
        days = np.union1d(*(each.days_with(ROWS) if self.source.config.is_undated else each.days for each in profiles))
        days = days[(days >= np.datetime64(self.kept_from)) & (days < end)]
        if not len(days):
            return
        months, edges = np.unique(days.astype("datetime64[M]"), return_index=True)
        names = [f" before {months[-1]}", *(f" in {month}" for month in months[::-1])]

        def by_period(profile: Profile, counted: Counted) -> np.ndarray:
            monthly = np.add.reduceat(profile.on(days, counted), edges)
            return np.array([monthly.sum()] if self.source.config.is_undated else [monthly[:-1].sum(), *monthly[::-1]])

        keys = sorted({ROWS, SAMPLED, *self.recorded.counts, *self.now.counts})
        before, after = ({counted: by_period(each, counted) for counted in keys} for each in profiles)
        names = [""] if self.source.config.is_undated else names
        yield from self._lost_or_doubled(names, before, after)
        yield from self._changed_columns(names, before, after)
        if self.source.config.kind in ("events", "contacts"):
            yield from self._lost_days()

    def since(self, start: date) -> Iterator[str]:
        """Each month from `start` to the cutoff. Campaigns pause, so contacts have no usual level."""
        if self.source.config.kind == "contacts" or not self.project.config.churn.is_dated:
            return
        dated_by = JOINED if self.source.config.is_undated else ROWS
        now = _Calendar.of(self.now, dated_by)
        # Rows that arrive late make the newest month look short at every run.
        recorded = _Calendar.of(self.recorded, dated_by) if self.recorded else None
        for month in range(2, len(now.months)):
            if now.months[month][1] > start:
                for chart in self._charts(now, month):
                    yield from self._out_of_control(chart, now, month, recorded)
                yield from self._new_units(now, month)

    @property
    def is_comparable(self) -> bool:
        return self.recorded is not None and self.recorded.terms == self.now.terms

    @cached_property
    def kept_from(self) -> date:
        """The first day that is compared: the record's, or a later one if the source keeps only its last months."""
        assert self.recorded
        counted = ENDINGS if self.source.config.kind == "subscriptions" else ROWS
        then, now = self.recorded.days_with(counted), self.now.days_with(counted)
        if self.source.config.is_undated or not len(then) or not len(now) or now[0] <= then[0]:
            return _first_day(self.recorded)
        first, dropped_from, dropped_until = now[0].item(), then[0].item(), then[then < now[0]][-1].item()
        is_rolling = dropped_until - dropped_from <= self.now.cutoff - self.recorded.cutoff + 15 * DAY
        is_by_month = dropped_until < first.replace(day=1)
        needed = ENOUGH_MONTHS[counted] if is_by_month else max(ENOUGH_MONTHS.values())
        # An export that was cut short rarely ends on a whole day.
        is_whole_day = self.now.on(now[:1], counted) == self.recorded.on(now[:1], counted)
        is_new_policy = is_whole_day[0] and first < months_before(self.now.cutoff, needed) + 7 * DAY
        if is_rolling or is_new_policy:
            return first + DAY  # the first day may be there in part
        return _first_day(self.recorded)

    @cached_property
    def _purged(self) -> float:
        """How many subscriptions went with the old endings that were dropped."""
        assert self.recorded
        return float(self.recorded.daily(ENDINGS)[self.recorded.days < np.datetime64(self.kept_from)].sum())

    @cached_property
    def _settled(self) -> set[str]:
        return {column.key for column in settled_columns(self.project, self.source)}

    def _lost_or_doubled(
        self, periods: list[str], before: dict[Counted, np.ndarray], after: dict[Counted, np.ndarray]
    ) -> Iterator[str]:
        """The periods are all months but the last, and then each month, newest first."""
        is_attributes = self.source.config.kind == "attributes"
        for counted in (each for each in (ROWS, ENDINGS) if each in before):
            then, now = before[counted], after[counted]
            kept = np.array([KEPT_IN_ALL, KEPT_IN_LAST, *[KEPT_IN_MONTH] * len(periods)])[: len(periods)]
            if is_attributes or counted == ENDINGS:
                kept = np.minimum(kept, KEPT_IF_REWRITTEN)
            elif self.source.config.kind != "subscriptions":
                kept = np.minimum(kept, KEPT_OF_EVENTS)
            lost = then - now - (self._purged if counted == ROWS else 0)
            usual = then.copy()
            usual[1:2] = then[1:3].max(initial=0)  # the last month's rows may have come late
            is_doubled = (now > DOUBLED * usual) & (now - usual >= 2 * FEW) & (not is_attributes)
            for place in np.flatnonzero((lost >= np.maximum(FEW, (1 - kept) * then)) | is_doubled)[:1]:
                yield (
                    f"it has {now[place]:,.0f} {self._name(counted)}{periods[place]}, where the last run saw "
                    f"{then[place]:,.0f} ({_percent(now[place], then[place])})"
                )

    def _lost_days(self) -> Iterator[str]:
        assert self.recorded
        days = self.recorded.days_with(ROWS)
        days = days[(days >= np.datetime64(self.kept_from)) & (days < np.datetime64(self.now.cutoff))]
        then = self.recorded.on(days, ROWS)
        lost = np.where(self.now.on(days, ROWS) < HOLE * then, then, np.nan)
        runs = lost[:-2] + lost[1:-1] + lost[2:]
        for place in np.flatnonzero(runs >= 3 * FEW)[:1]:
            rows, day = runs[place], days[place + 2]
            yield f"most of the {rows:,.0f} rows that the last run saw on three days up to {day} are gone"

    def _changed_columns(
        self, periods: list[str], before: dict[Counted, np.ndarray], after: dict[Counted, np.ndarray]
    ) -> Iterator[str]:
        unwatched = {each.key for each in self.source.columns} - {
            each.key for each in watched_columns(self.project, self.source)
        }
        with_categories = {each.column for each in self.now.counts if each.measure == "category"}
        for counted in sorted(before, key=lambda each: each.measure != "filled"):
            if counted.column in unwatched or not (counted.column or counted == DISTINCT):
                continue
            then, now = before[counted], after[counted]
            if counted.measure == "logs":
                counts = [each.get(counted._replace(measure="nonzero"), 0 * then) for each in (before, after)]
                was, has_become = (np.exp(logs / np.maximum(n, 1)) for logs, n in zip((then, now), counts, strict=True))
                is_changed = (np.minimum(*counts) >= 2 * FEW) & (abs(np.log(has_become / was)) > np.log(UNIT_FACTOR))
                for place in np.flatnonzero(is_changed)[:1]:
                    yield (
                        f"a typical `{self._column_name(counted)}`{periods[place]} is {has_become[place]:,.4g}, "
                        f"where the last run saw {was[place]:,.4g}"
                    )
                continue
            rows_then, rows_now = (each[SAMPLED if counted == DISTINCT else ROWS] for each in (before, after))
            expected = then * rows_now / np.maximum(rows_then, 1)
            is_settled = counted.column in self._settled or counted == DISTINCT
            kept = KEPT_IN_SETTLED_COLUMN if is_settled else KEPT_IN_OTHER_COLUMN
            is_changed = (now < kept * expected) & (expected - now >= FEW) & (_noise_z(now, expected) < -NOISE_Z)
            if counted.measure == "category":
                is_changed &= (then >= MAIN_SHARE * rows_then) & (counted.column in with_categories)
                is_changed[1:2] = False  # a status may still move on
            for place in np.flatnonzero(is_changed)[:1]:
                yield (
                    f"{self._name(counted)}{periods[place]} are {now[place] / rows_now[place]:.0%} of all, where "
                    f"the last run saw {then[place] / rows_then[place]:.0%}"
                )

    def _charts(self, now: "_Calendar", month: int) -> Iterator[_Chart]:
        kind, is_defining = self.source.config.kind, self.source.name == self.project.config.churn.source
        if self.source.config.is_undated:
            if self.recorded:  # without it, a table that takes in new customers late would seem stale
                yield _Chart(HELD, JOINED, HOLE)
            return
        # Until a year has passed, a low season cannot be told from a fault.
        low = 0.8 if kind == "events" and month >= 12 else 0.6
        yield _Chart(ROWS, None, low, 4 if kind == "events" else np.inf)
        yield _Chart(DISTINCT, SAMPLED, 0.8)
        if kind == "subscriptions":
            yield _Chart(ENDINGS, None, low, 3)
        if not is_defining:
            yield _Chart(KNOWN, SAMPLED, 0.7)
        elif kind == "events":
            yield _Chart(RETURNING, None, 0.6)
        rows, recent = now.totals(ROWS), slice(max(month - 6, 0), month)
        for counted in sorted(self.now.counts, key=lambda each: each.measure != "filled"):
            if counted.column not in self._settled:
                continue
            is_steady = counted.measure == "category" and (now.totals(counted) >= MAIN_SHARE * rows)[recent].all()
            if counted.measure == "filled":
                yield _Chart(counted, ROWS, 0.6)
            elif counted.measure == "nonzero" or is_steady:  # the mix of new subscriptions follows what is on sale
                yield _Chart(counted, ROWS, 0.6 if kind == "events" else 0.1)

    def _out_of_control(
        self, chart: _Chart, now: "_Calendar", month: int, recorded: "_Calendar | None"
    ) -> Iterator[str]:
        counts, exposures = (each[: month + 1] for each in now.rates(chart))
        if not exposures[-1]:
            return
        if chart.counted == RETURNING:  # nobody can return in a source's first month, which is no low season
            sampled = now.totals(SAMPLED)
            counts[0] = sampled[0] * counts[-2] / max(sampled[month - 1], 1)
        rates = (counts + 0.5) / np.maximum(exposures, 1)
        levels = _levels(rates[:-1], has_trend=chart.among is None)
        if recorded and recorded.months:
            seen, among = recorded.rates(chart)
            levels.append((seen[-1] + 0.5) / max(among[-1], 1))
        lowest, highest = min(levels) * exposures[-1], max(levels) * exposures[-1]
        count, swing = counts[-1], np.exp(SWING_Z * _swing(rates[:-1]))
        is_low = count + 0.5 < lowest * min(chart.low, 1 / swing) and _noise_z(count, lowest) < -NOISE_Z
        is_high = count > highest * max(chart.high, swing) and _noise_z(count, highest) > NOISE_Z
        first, end = now.months[month]
        if is_low or is_high:
            expected, period = lowest if is_low else highest, f"from {first} to {end - DAY}"
            if chart.among:
                found = f"{self._name(chart.counted)} {period} are {count / exposures[-1]:.0%} of all"
                yield f"{found}, where its history suggests at least {min(expected / exposures[-1], 1):.0%}"
            else:
                found = f"it has {now.totals(chart.counted)[month]:,.0f} {self._name(chart.counted)} {period}"
                yield f"{found}, where its history suggests about {expected:,.0f} ({_percent(count, expected)})"
        elif chart.among is None or recorded:
            yield from islice(self._holes(chart, now, month, recorded), 1)

    def _holes(self, chart: _Chart, now: "_Calendar", month: int, recorded: "_Calendar | None") -> Iterator[str]:
        """A scan statistic: the month's quietest stretch, against those of recent months and of a year ago."""
        earlier = [(now, month - back) for back in (1, 2, 3, 11, 12, 13) if back <= month]
        earlier += [(recorded, -1)] if recorded and recorded.months else []
        for days in (now.shortest_hole, *LONGER_HOLES):
            count, expected, day = now.quietest(chart, month, days)
            if count >= HOLE * expected:
                continue
            stretches = [calendar.quietest(chart, each, days) for calendar, each in earlier]
            usual = expected * min(seen / max(due, 1) for seen, due, _ in stretches)
            if count < HOLE * usual and _noise_z(count, usual) < -NOISE_Z:
                yield (
                    f"it has {count:,.0f} {self._name(chart.counted)} in the {days} days from {day}, "
                    f"where the rest of that month suggests about {expected:,.0f}"
                )

    def _new_units(self, now: "_Calendar", month: int) -> Iterator[str]:
        for counted in (each for each in self.now.counts if each.measure == "logs" and each.column in self._settled):
            counts = now.totals(counted._replace(measure="nonzero"))[: month + 1]
            if counts[-2:].min() < 2 * FEW:
                continue
            sizes = np.exp(now.totals(counted)[: month + 1] / np.maximum(counts, 1))[counts > 0]
            limit = max(np.log(UNIT_FACTOR), SWING_Z * _swing(sizes[:-1]))
            if abs(np.log(sizes[-1] / np.array(_levels(sizes[:-1], has_trend=False)))).min() > limit:
                yield (
                    f"a typical `{self._column_name(counted)}` from {now.months[month][0]} on is {sizes[-1]:,.4g}, "
                    f"after {sizes[-2]:,.4g} the month before"
                )

    def _column_name(self, counted: Counted) -> str:
        return next((each.name for each in self.source.columns if each.key == counted.column), counted.column)

    def _name(self, counted: Counted) -> str:
        column, defining = self._column_name(counted), self.project.config.churn.source
        return {
            "filled": f"rows with a value in `{column}`",
            "nonzero": f"rows whose `{column}` is a number other than 0, or true",
            "category": f"rows whose `{column}` is {counted.category}",
            "distinct": "rows that repeat no other",
            "known": f"rows whose id is in `{defining}`",
            "returning": "sampled rows of customers whom it had seen before",
            "held": f"new customers of `{defining}` that it holds",
        }.get(counted.measure, counted.measure)


@dataclass(frozen=True)
class _Calendar:
    """A profile's whole months, as arrays with a place for every day."""

    months: list[tuple[date, date]]  # each one's first day, and the next one's
    edges: np.ndarray
    days: np.ndarray
    profile: Profile

    @classmethod
    def of(cls, profile: Profile, dated_by: Counted) -> "_Calendar":
        first = next(iter(profile.days_with(dated_by)[:1].tolist()), profile.cutoff)
        starts = [months_before(profile.cutoff, back) for back in range(HISTORY_MONTHS, -1, -1)]
        starts = [day for day in starts if day + 3 * DAY >= first]
        days = np.arange(np.datetime64(starts[0]), np.datetime64(profile.cutoff))
        return cls(list(pairwise(starts)), np.array([(day - starts[0]).days for day in starts]), days, profile)

    @cached_property
    def shortest_hole(self) -> int:
        """A source that rests at weekends also rests over long ones, and any may have holidays in its first year."""
        by_weekday = np.bincount(self.days.astype(int) % 7, self._daily(ROWS), 7)
        if by_weekday.min() < by_weekday.max() / 2:
            return 5
        return 2 if len(self.months) > 13 else 3

    def totals(self, counted: Counted) -> np.ndarray:
        return np.add.reduceat(self._daily(counted), self.edges[:-1])

    def rates(self, chart: _Chart) -> tuple[np.ndarray, np.ndarray]:
        """Each month's count, and the days or rows that it is a rate of."""
        counts, exposures = (np.add.reduceat(each, self.edges[:-1]) for each in self._flows(chart))
        return counts, exposures

    def quietest(self, chart: _Chart, month: int, days: int) -> tuple[float, float, date]:
        """The stretch that falls furthest short of its month's rate: its count, that rate's, and its first day."""
        span = slice(self.edges[:-1][month], self.edges[1:][month])
        counts, exposures = (each[span] for each in self._flows(chart))
        due = exposures * counts.sum() / max(exposures.sum(), 1)
        seen, expected = (np.convolve(each, np.ones(days), "valid") for each in (counts, due))
        place = int(np.argmin((seen + 1) / (expected + 1)))
        return seen[place], expected[place], self.months[month][0] + place * DAY

    @cached_property
    def _holidays(self) -> np.ndarray:
        return np.array([is_year_end_holiday(day) for day in self.days.tolist()], bool)

    def _daily(self, counted: Counted) -> np.ndarray:
        return self.profile.on(self.days, counted)

    def _flows(self, chart: _Chart) -> tuple[np.ndarray, np.ndarray]:
        counts = self._daily(chart.counted)
        if chart.among:
            return counts, self._daily(chart.among)
        # Many businesses close over the year's end, so those days count as no less than the weeks before them.
        for day in np.flatnonzero(self._holidays[21:]) + 21:
            counts[day] = max(counts[day], min(counts[day - 21], counts[day - 14]))
        return counts, np.ones(len(counts))


def _first_day(profile: Profile) -> date:
    return next(iter(profile.days[:1].tolist()), profile.cutoff)


def _levels(rates: np.ndarray, has_trend: bool) -> list[float]:
    """What the month after these could be: like any of the last three, or as in the same season of earlier years."""
    growth = np.exp(np.median(np.diff(np.log(rates[-13:])))) if has_trend and len(rates) > 3 else 1
    levels = [rates[-1], *(rates[-back] * np.clip(growth, 0.8, 1.1) ** back for back in (1, 2, 3)[: len(rates)])]
    for back in (12, 24):
        if len(rates) > back:
            levels.append(rates[-back] * rates[-1] / rates[-back - 1])
        elif len(rates) == back:
            levels.append(rates[-back])
    return levels


def _swing(rates: np.ndarray) -> float:
    """The standard deviation of a month's change in logarithms, less the season's part where that is known.

    It comes from the median absolute deviation, so that one earlier fault does not hide the next.
    """
    changes = np.diff(np.log(rates))
    estimates = []
    for errors in [changes, *([changes[12:] - changes[:-12]] if len(changes) >= 18 else [])]:
        deviation = 1.4826 * np.median(abs(errors - np.median(errors))) if len(errors) else 0
        estimates.append((len(errors) * deviation**2 + PRIOR_MONTHS * PRIOR_SWING**2) / (len(errors) + PRIOR_MONTHS))
    return float(np.sqrt(min(estimates)))


def _noise_z(count: np.ndarray | float, expected: np.ndarray | float) -> np.ndarray:
    """The z-score of a Poisson count, by the square-root transform."""
    return 2 * (np.sqrt(count) - np.sqrt(expected))


def _percent(count: float, expected: float) -> str:
    return f"{count / expected - 1:+.0%}" if expected else "all new"
