"""The sentences that tell a caller about one customer. Each states raw facts: dates and counts.

A sentence takes `is_high`, which says whether the feature that it tells lies above the typical value, and then its
facts, as numbers with NaN for a blank. A day is counted from 1970. It returns None where its facts would say nothing.
"""

import itertools
import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from math import isnan

from churn_pipeline.dates import DAYS_PER_MONTH, Span, months_before
from churn_pipeline.sources.source import Source

EPOCH = date(1970, 1, 1)
SHORT_SILENCE_DAYS, LONG_SILENCE_DAYS = 6, 90
RHYTHM_DAYS = 4  # with events on fewer days, nothing is usual
PURCHASES = ("order", "purchase")


def day_sql(moment: str) -> str:
    return f"({moment})::date - date '{EPOCH}'"


@dataclass(frozen=True)
class Noun:
    one: str
    many: str

    @classmethod
    def regular(cls, one: str) -> "Noun":
        if re.search("[^aeiou]y$", one):
            return cls(one, f"{one[:-1]}ies")
        return cls(one, f"{one}es" if re.search("(s|x|z|ch|sh)$", one) else f"{one}s")

    @classmethod
    def of(cls, source: Source) -> "Noun":
        """What one of its rows is called: as configured, or else after the source's name."""
        if given := source.config.noun:
            return cls.regular(given) if isinstance(given, str) else cls(*given)
        name = source.key.replace("_", " ")
        return cls.regular(singular(name) or f"{name} event")

    def counted(self, count: float) -> str:
        return f"{count:,.0f} {self.one if count == 1 else self.many}"


DAY, YEAR = Noun.regular("day"), Noun.regular("year")


def singular(word: str) -> str | None:
    """None for a word that is no regular plural."""
    endings = {"(?<=[^aeiouv])ies$": "y", "(?<=ss|ch|sh)es$|(?<=x)es$": "", "(?<=[^sui])s$": ""}
    return next((re.sub(plural, one, word) for plural, one in endings.items() if re.search(plural, word)), None)


def number(value: float) -> str:
    """Prices keep their cents. Other numbers are rounded to what can be said."""
    if abs(value) < 100 and value % 1 and abs(round(value, 2) - value) < 1e-5 * abs(value):
        return f"{value:.2f}".removesuffix("0") if abs(value) < 10 else f"{value:.2f}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.2g}' if abs(value) < 1 else f'{value:.1f}'):g}"


# A list has many customers and few dates, and date arithmetic is slow.
@lru_cache(4096)
def _day_words(cutoff: date, day: float) -> str:
    when = EPOCH + timedelta(days=day)
    return f"{when.day} {when:%B}" + (f" {when.year}" if abs((when - cutoff).days) > 180 else "")


@lru_cache(256)
def _month_before(cutoff: date, age: int) -> tuple[int, str, int]:
    """Its first day, name and year."""
    first = months_before(cutoff, age)
    return (first - EPOCH).days, f"{first:%B}", first.year


@lru_cache(8192)
def _next_anniversary(cutoff: date, start: float) -> tuple[int, int]:
    """Its number and day."""
    began = EPOCH + timedelta(days=start)
    years = next(
        n for n in itertools.count(max(1, cutoff.year - began.year)) if Span(months=12 * n).after(began) >= cutoff
    )
    return years, (Span(months=12 * years).after(began) - EPOCH).days


@dataclass(frozen=True)
class Calendar:
    cutoff: date

    def days_since(self, day: float) -> int:
        return (self.cutoff - EPOCH).days - int(day)

    def date(self, day: float) -> str:
        return _day_words(self.cutoff, day)

    def month(self, age: int) -> str:
        """1 is the month just gone. Only a cutoff on a 1st has months with names."""
        if self.cutoff.day == 1:
            return f"in {_month_before(self.cutoff, age)[1]}"
        return {1: "in the last month", 2: "the month before"}.get(age, f"{age - 1} months before")

    def dated(self, label: str, is_high: bool, day: float) -> str | None:
        return None if isnan(day) else f"{label} {self.date(day)}"


@dataclass(frozen=True)
class Events(Calendar):
    """A customer's habit is five facts: their first and last day, their events, days with events, and moments."""

    noun: Noun
    has_lines: bool  # then rows are not events, so days are counted
    is_defining: bool  # these events keep a customer active

    def recency(self, is_high: bool, *habit: float) -> str | None:
        first, last, events, days, _ = habit
        if not events:
            return f"no {self.noun.many} on record"
        if once := self._once(*habit):
            return once
        silent, gap = self.days_since(last) - 1, round((last - first) / max(days - 1, 1))
        has_rhythm = days >= RHYTHM_DAYS and gap <= LONG_SILENCE_DAYS
        if is_high and not self.is_defining and LONG_SILENCE_DAYS < silent < gap:
            return None  # a yearly invoice is not late after ten months
        if not is_high or silent > LONG_SILENCE_DAYS:
            return f"last {self.noun.one} on {self.date(last)}"
        if silent <= SHORT_SILENCE_DAYS:
            return None
        return f"no {self.noun.many} for {silent} days" + (
            f"; usually every {gap}" if has_rhythm and gap < silent else ""
        )

    def silence(self, is_high: bool, *habit: float) -> str | None:
        """For the events that keep a customer, where a recent one is no reason."""
        return self.recency(True, *habit) if is_high else self._once(*habit)

    def latest(self, is_high: bool, *habit: float) -> str | None:
        return self.recency(False, *habit)

    def lately(self, is_high: bool, *habit: float) -> str | None:
        """For a count of the last few days, whose plainest fact is the latest date."""
        return self.recency(not is_high, *habit)

    def start(self, label: str, is_high: bool, *habit: float) -> str | None:
        return self._once(*habit) or self.dated(label, is_high, habit[0])

    def volume(self, months: int, in_days: bool, needs_change: bool, is_high: bool, *facts: float) -> str | None:
        """After the habit come the events and days of the span, and for a short span those of the one before it.
        0 months is all the past."""
        habit, events, days = facts[:5], facts[5::2] or facts[2:3], facts[6::2] or facts[3:4]
        if once := self._once(*habit):
            return once
        in_days = self.has_lines or (in_days and events != days)
        now, before = (*(days if in_days else events), 0)[:2]
        has_moved = before > 0 and (now > before if is_high else now < before)
        if not now:
            return None if is_high else self.recency(True, *habit)
        if needs_change and not has_moved:
            return None
        only = "" if is_high or has_moved else "only "
        count = f"{self.noun.many} on {only}{DAY.counted(now)}" if in_days else only + self.noun.counted(now)
        span = {0: "so far", 1: self.month(1)}.get(months, f"in the last {months} months")
        earlier = f"{DAY.counted(before) if in_days else f'{before:,.0f}'} " + (
            self.month(2) if months == 1 else f"in the {months} months before"
        )
        change = f", {'up' if is_high else 'down'} from {earlier}" if has_moved else ""
        return f"{count} {span}{change}"

    def season(self, lead: int, months: int, is_high: bool, *facts: float) -> str | None:
        """After the habit come the days with events in the window's months of last year, and of all years."""
        *habit, last_year, all_years = facts
        begins, first, _ = _month_before(self.cutoff, 12 - lead)
        _, last, year = _month_before(self.cutoff, 13 - lead - months)
        if not habit[2] or habit[0] >= begins or lead + months >= 12 or self.cutoff.day != 1:
            return self._once(*habit)
        span = f"in {first}" if months == 1 else f"from {first} to {last}"
        if is_high or last_year:  # having come in that season only stands in for something else
            return None
        return f"no {self.noun.many} {span} {year if all_years else 'in any year'}"

    def share(self, label: str, is_high: bool, own: float, events: float) -> str | None:
        noun = Noun(f"{self.noun.one} line", f"{self.noun.one} lines") if self.has_lines else self.noun
        if not events or (events == 1 and not own):
            return None
        if own == events:
            return f"{label} in {f'their one {noun.one}' if own == 1 else f'all {noun.counted(own)}'}"
        return f"{label} in {f'{own:,.0f}' if own else 'none'} of {noun.counted(events)}"

    def _once(self, first: float, last: float, events: float, days: float, moments: float) -> str | None:
        if (moments if self.has_lines else events) != 1:
            return None
        once = "bought once" if self.noun.one in PURCHASES else f"one {self.noun.one} so far"
        return f"{once}, on {self.date(last)}"


@dataclass(frozen=True)
class Members(Calendar):
    noun: Noun
    events: Noun

    def active(self, is_high: bool, seen: float, now: float, *before: float) -> str | None:
        """`before` are the months before the last, latest first."""
        if isnan(seen):
            return f"no {self.events.many} by any {self.noun.one} on record"
        fall = f", down from {max(before):,.0f} {self.month(2 + before.index(max(before)))}"
        had = f"{now:,.0f} of {self.noun.counted(seen)} had {self.events.many} {self.month(1)}"
        return had + fall if max(before) > now and not is_high else had


@dataclass(frozen=True)
class Subscriptions(Calendar):
    suffix: str  # names a source that does not define churn
    horizon_months: float  # from the cutoff to the window's end

    def start(self, label: str, is_high: bool, day: float) -> str | None:
        return None if isnan(day) else f"{label} {self.date(day)}{self.suffix}"

    def ending(self, is_high: bool, notice: float, end: float) -> str | None:
        """An end that was known from the start is that of a term."""
        if isnan(notice):
            return ("no end date" if isnan(end) else f"renews on {self.date(end)}") + self.suffix
        ends = "" if isnan(end) else f"; {'ends' if self.days_since(end) <= 0 else 'ended'} on {self.date(end)}"
        return f"gave notice on {self.date(notice)}{ends}{self.suffix}"

    def anniversary(self, is_high: bool, start: float, notice: float, end: float) -> str | None:
        if not isnan(end):
            return self.ending(is_high, notice, end)
        if isnan(start):
            return None
        years, day = _next_anniversary(self.cutoff, start)
        is_near = -self.days_since(day) <= (self.horizon_months + 1) * DAYS_PER_MONTH
        return f"reaches {YEAR.counted(years)} as a customer on {self.date(day)}{self.suffix}" if is_near else None

    def returns(self, is_high: bool, count: float) -> str | None:
        times = {1: "once", 2: "twice"}.get(int(count), f"{count:.0f} times") if count > 0 else None
        return times and f"left and came back {times}{self.suffix}"


@dataclass(frozen=True)
class Changes(Calendar):
    label: str
    is_number: bool

    def latest(self, is_high: bool, day: float, before: str, after: str) -> str | None:
        if isnan(day):
            return None
        old, new = (number(float(each)) if self.is_number else each for each in (before, after))
        return f"{self.label} went from {old} to {new} on {self.date(day)}"
