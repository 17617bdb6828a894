"""All date arithmetic.

Running example: cutoff 1 March, a lead of 10 days, a window of 1 month and 7 days' grace. Churn is
observed in [11 March, 11 April), and the window is closed from 18 April on.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from churn_pipeline.errors import ChurnError

DAY = timedelta(days=1)
DAYS_PER_MONTH = 365.25 / 12


@dataclass(frozen=True)
class Span:
    months: int = 0
    days: int = 0

    @classmethod
    def parse(cls, text: object) -> "Span":
        if isinstance(text, Span):
            return text
        match = re.fullmatch(r"(\d{1,4}) *(day|week|month)s?", str(text).strip().lower())
        if not match:
            raise ValueError(f'{text!r} is not a length of time; write "10 days", "2 weeks" or "3 months"')
        number, unit = int(match[1]), match[2]
        return cls(months=number) if unit == "month" else cls(days=number * (7 if unit == "week" else 1))

    def __str__(self) -> str:
        number, unit = (self.months, "month") if self.months else (self.days, "day")
        return f"{number} {unit}{'' if number == 1 else 's'}"

    def __bool__(self) -> bool:
        return bool(self.months or self.days)

    def after(self, day: date) -> date:
        return day + relativedelta(months=self.months, days=self.days)

    def before(self, day: date) -> date:
        return day - relativedelta(months=self.months, days=self.days)

    @property
    def in_months(self) -> float:
        return self.months + self.days / DAYS_PER_MONTH


@dataclass(frozen=True)
class Window:
    """Churn after `cutoff` is observed in [starts, ends), and is certain from `closes` on."""

    cutoff: date
    starts: date
    ends: date
    closes: date

    @classmethod
    def following(cls, cutoff: date, lead: Span, length: Span, grace: Span) -> "Window":
        starts = lead.after(cutoff)
        ends = length.after(starts)
        return cls(cutoff, starts, ends, grace.after(ends))


def month_start(day: date) -> date:
    return day.replace(day=1)


def days_into_month(cutoff: date) -> int:
    return cutoff.day - 1


def months_before(cutoff: date, months: int) -> date:
    """An earlier cutoff, as many days into its month, so that both share one monthly rollup."""
    return month_start(cutoff) - relativedelta(months=months) + days_into_month(cutoff) * DAY


def month_number(cutoff: date, offset_days: int) -> int:
    """Counts months that begin `offset_days` after the 1st, as `sql/history/rollup.sql` does."""
    shifted = cutoff - offset_days * DAY
    return shifted.year * 12 + shifted.month


def monthly_cutoffs(start: date, end: date) -> list[date]:
    """Every 1st of a month from `start` to `end`, both included."""
    months = range(month_number(start - DAY, 0), month_number(end, 0))
    return [date(month // 12, month % 12 + 1, 1) for month in months]


def local_date(moment: datetime, timezone: str) -> date:
    return local_time(moment, timezone).date()


def local_time(moment: datetime, timezone: str) -> datetime:
    return moment.astimezone(ZoneInfo(timezone)).replace(tzinfo=None)


def as_date(day: date | str) -> date:
    try:
        return date.fromisoformat(str(day).removesuffix(" 00:00:00"))
    except ValueError:
        raise ChurnError(f"{str(day)!r} is not a date; write one such as 2025-06-01.") from None


def latest_slot(now: datetime, day: int, hour: int, timezone: str) -> datetime:
    """The last time, up to `now`, at which a monthly schedule came due."""
    slot = datetime.combine(local_date(now, timezone).replace(day=day), time(hour), ZoneInfo(timezone))
    return slot if slot <= now else slot - relativedelta(months=1)


def cutoffs_due(slot: datetime, timezone: str, latest_published: date | None) -> list[date]:
    """The cutoff of a scheduled time, after those missed since the latest published one."""
    cutoff = month_start(local_date(slot, timezone))
    return monthly_cutoffs(latest_published + DAY, cutoff) if latest_published else [cutoff]


def midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day)


def year_before(day: date) -> date:
    return day - relativedelta(years=1)


def same_weekday_a_year_before(day: date) -> date:
    return day - timedelta(weeks=52)


def is_year_end_holiday(day: date) -> bool:
    return (day.month, day.day) >= (12, 23) or (day.month, day.day) <= (1, 3)
