"""How far a source reaches, judged by its own rhythm.

A feed that has stalled makes every customer look idle, so silence before a cutoff is compared with
the quiet spells that the source has had before.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import numpy as np

from churn_pipeline.dates import DAY, is_year_end_holiday, same_weekday_a_year_before, year_before

RHYTHM_DAYS = 365  # how many of the latest days with rows set the rhythm
FEW_DAYS = 10  # with fewer, a source has no rhythm to judge by
LONG_WEEKEND_DAYS = 3
TRICKLE = 0.05  # rows below this share of the usual flow are strays, not signs of life


@dataclass(frozen=True)
class Coverage:
    rows_by_day: dict[date, int]  # in order, by the day on which the rows became known
    declared: date | None  # `complete_through`

    @property
    def first_day(self) -> date:
        return next(iter(self.rows_by_day), date.max)

    @property
    def is_thin(self) -> bool:
        """Whether a working day with no rows is nothing unusual."""
        days = list(self.rows_by_day)
        return _usual_gaps(days, _working_week(days))[1] > 1

    def live_days(self, before: date) -> list[date]:
        """The days with rows, less any strays that follow the end of the real flow."""
        days = [day for day in self.rows_by_day if day < before]
        if len(days) < FEW_DAYS:
            return days
        numbers = np.array([day.toordinal() for day in days])
        rows = np.array([self.rows_by_day[day] for day in days])
        usual_flow = np.median(rows[-RHYTHM_DAYS:]) / np.median(np.diff(numbers[-RHYTHM_DAYS:]))
        # The flow ended where the rows since then fall furthest short of a trickle.
        shortfall = TRICKLE * usual_flow * (numbers[-1] - numbers) - (rows.sum() - rows.cumsum())
        last = int(shortfall.argmax())
        is_long = numbers[-1] - numbers[last] > LONG_WEEKEND_DAYS and last + 1 >= len(days) / 2
        if is_long and not self.is_low_season(days[last], days[-1]):
            return days[: last + 1]
        # In a thin feed one stray row is no trickle, but it follows a silence far too long.
        is_lone = rows[-1] <= 2 and numbers[-1] - numbers[-2] > 3 * _plausible_silence(days)
        return days[:-1] if is_lone else days

    def is_low_season(self, after: date, until: date) -> bool:
        """Whether the same days a year earlier were about as slow."""
        now, then = (
            sum(rows for day, rows in self.rows_by_day.items() if first < day <= last)
            for first, last in ((after, until), (year_before(after), year_before(until)))
        )
        return self.first_day < year_before(after) and 0 < then <= 3 * now

    def complete_until(self) -> date:
        """The first day that the source does not hold in full."""
        if self.declared:
            return min(self.declared, date.max - DAY) + DAY
        days = self.live_days(date.max)
        return days[-1] + round(_usual_gaps(days)[1]) * DAY if days else date.min

    def quiet_since(self, cutoff: date) -> date | None:
        """The last day with data, if the silence from then to the cutoff is not plausible."""
        if self.declared:
            return self.declared if self.declared < cutoff - DAY else None
        days = self.live_days(cutoff)
        if not days or self.quiet_days(days[-1], cutoff) <= _plausible_silence(days):
            return None
        return days[-1]

    def has_rhythm(self, cutoff: date) -> bool:
        return self.declared is not None or len(self.live_days(cutoff)) >= FEW_DAYS

    def gaps(self, before: date) -> list[tuple[date, date]]:
        """Implausible silences inside the history, each as its first and last day."""
        days = self.live_days(before)
        allowed = _plausible_silence(days)
        gaps = []
        for place, (earlier, later) in enumerate(pairwise(days)):
            if (later - earlier).days > allowed:
                # A young business has longer silences than today's.
                nearby = days[max(place - 2 * FEW_DAYS, 0) : place + 2 * FEW_DAYS]
                if self.quiet_days(earlier, later) > max(allowed, _plausible_silence(nearby)):
                    gaps.append((earlier + DAY, later - DAY))
        return gaps

    def quiet_days(self, last: date, until: date) -> int:
        """Working days between the two, less holidays: those that were quiet a year earlier, and a first year's end."""
        earlier = [day for day in self.rows_by_day if day <= last]
        week, is_sparse = _working_week(earlier), _usual_gaps(earlier)[0] > 1
        trickle = TRICKLE * np.median([self.rows_by_day[day] for day in earlier[-RHYTHM_DAYS:]])

        def is_holiday(day: date) -> bool:
            then = year_before(day) if all(week) else same_weekday_a_year_before(day)
            if not self.first_day < then < last:
                return is_year_end_holiday(day)
            # A sparse source was quiet on most days of last year.
            return self.rows_by_day.get(then, 0) <= trickle and (is_year_end_holiday(day) or not is_sparse)

        days = (last + step * DAY for step in range(1, min((until - last).days, 3660)))
        return sum(week[day.weekday()] and not is_holiday(day) for day in days)


def _working_week(days: list[date]) -> list[bool]:
    """From Monday on, whether a daily source has rows on that day of the week."""
    counts = Counter(day.weekday() for day in days[-RHYTHM_DAYS:])
    is_daily = len(days) >= 2 * FEW_DAYS and _usual_gaps(days)[0] == 1
    return [not is_daily or counts[weekday] >= max(counts.values()) / 5 for weekday in range(7)]


def _usual_gaps(days: list[date], week: Sequence[bool] = (True,) * 7) -> tuple[float, float]:
    """The median and the long distance between days with rows; 1 means every day."""
    recent = np.array(days[-RHYTHM_DAYS:], "datetime64[D]")
    gaps = np.busday_count(recent[:-1], recent[1:], weekmask=week)
    median, long = np.quantile(gaps, [0.5, 0.95], method="lower") if len(gaps) else (1, 1)
    return float(median), float(long)


def _plausible_silence(days: list[date]) -> float:
    """In working days. Random rows pass this about once in 10,000 times; a regular feed, by missing a turn."""
    median, long = _usual_gaps(days, _working_week(days))
    return max(LONG_WEEKEND_DAYS, 1.5 * long + 2 * (long - median))
