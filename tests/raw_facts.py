"""Reads a reason as a caller would, and holds it against a customer's raw rows. It shares no code with the product."""

import re
from dataclasses import dataclass, field

import pandas as pd
import pytest

WORDS = {
    "DATE": r"(\d+ [A-Z][a-z]+(?: \d{4})?)",
    "MONTH": r"([A-Z][a-z]+)",
    "NOUN": r"([a-z-]+?)s?",
    "N": r"(-?[\d,.]+)",
    "SPAN": r"(so far|in [A-Z][a-z]+|in the last \d+ months)",
}
FORMS = {}


def form(pattern):
    def register(check):
        FORMS[re.sub(r"\b(DATE|MONTH|NOUN|N|SPAN)\b", lambda found: WORDS[found[1]], pattern)] = check
        return check

    return register


def figure(text):
    return float(text.replace(",", ""))


@dataclass
class RawFacts:
    cutoff: pd.Timestamp
    events: dict  # by noun: the rows that count as one, with `customer` and `time`
    lines: dict = field(default_factory=dict)  # by noun: all rows, where they are more
    subscriptions: pd.DataFrame | None = None
    values: pd.DataFrame | None = None  # a history table

    def check(self, who, text):
        """Returns the form of the sentence. One that has no known form fails."""
        self.who = who
        for pattern, holds in FORMS.items():
            if found := re.fullmatch(pattern, text):
                assert holds(self, *found.groups()), (who, text)
                return pattern
        raise AssertionError(f"{who}: nobody can check {text!r}")

    def own(self, rows, time="time"):
        return rows[(rows.customer == self.who) & (rows[time] < self.cutoff)].sort_values(time)

    def is_day(self, text, moment):
        """With no year, the nearest such day is meant."""
        has_year = abs((moment - self.cutoff).days) > 182 or re.search(r"\d{4}", text)
        return text == f"{moment.day} {moment:%B}" + (f" {moment.year}" if has_year else "")

    def within(self, rows, span, spans_back=0):
        if span == "so far":
            return rows
        if months := re.search(r"\d+", span):
            ends = self.cutoff - pd.DateOffset(months=int(months[0]) * spans_back)
            return rows[rows.time.between(ends - pd.DateOffset(months=int(months[0])), ends, "left")]
        return rows[(rows.time >= self.cutoff - pd.DateOffset(years=1)) & (rows.time.dt.month_name() == span[3:])]

    @form("no NOUN(?: by any user)? on record")
    def none(self, noun):
        return self.own(self.events[noun]).empty

    @form("(?:bought once|one NOUN so far), on DATE")
    def once(self, noun, day):
        times = self.own(self.events[noun or "order"]).time
        return times.nunique() == 1 and self.is_day(day, times.max())

    @form("(first|last) (?!joined)NOUN on DATE")
    def edge(self, which, noun, day):
        return self.is_day(day, self.own(self.events[noun]).time.iloc[0 if which == "first" else -1])

    @form("no NOUN for N days(?:; usually every N)?")
    def silence(self, noun, days, gap):
        seen = self.own(self.events[noun]).time.dt.normalize().drop_duplicates()
        is_usual = not gap or abs(seen.diff().dt.days.mean() - figure(gap)) <= 0.5
        return (self.cutoff - seen.max()).days - 1 == figure(days) and is_usual

    @form(r"(?:NOUN on (?:only )?N days?|(?:only )?N NOUN) SPAN(?:, (up|down) from N(?: days?)? (in \w+|in the .*))?")
    def count(self, by_day, days, events, noun, span, way, before, earlier):
        def measure(*when):
            rows = self.within(self.own(self.events[noun or by_day]), *when)
            return rows.time.dt.date.nunique() if by_day else len(rows)

        now = figure(days or events)
        has_moved = not way or (
            measure(earlier, 1) == figure(before) != now and (now > figure(before)) == (way == "up")
        )
        return measure(span) == now and has_moved

    @form(r"no NOUN from MONTH to MONTH (\d{4}|in any year)")
    def season(self, noun, first, last, year):
        times = self.own(self.events[noun]).time
        months = pd.date_range(f"1 {first} 2000", f"1 {last} 2000", freq="MS").month
        times = times[times.dt.month.isin(months) & ((times.dt.year.astype(str) == year) | (year == "in any year"))]
        return times.empty

    @form("N of N users? had NOUN in MONTH(?:, down from N in MONTH)?")
    def users(self, active, seen, noun, month, before, earlier):
        rows = self.own(self.events[noun])
        claims = {"so far": seen, f"in {month}": active} | ({f"in {earlier}": before} if before else {})
        return all(self.within(rows, span).user.nunique() == figure(count) for span, count in claims.items())

    @form(r"(total|average) ([a-z ]+) of NOUN(?: lines)?(?: in the last (month|3 months))?: N(?: \(typical: .*\))?")
    def amount(self, kind, column, noun, span, value):
        span = {None: "so far", "month": "in the last 1 months"}.get(span, f"in the last {span}")
        values = self.within(self.own((self.events | self.lines)[noun]), span)[column]
        half_step = 0.51 / 10 ** len(value.partition(".")[2])
        return figure(value) == pytest.approx(values.sum() if kind == "total" else values.mean(), abs=half_step)

    @form(r"(\w+) (.+) in (?:their one|all N|(none|[\d,]+) of N) NOUN(?: lines?)?")
    def share(self, column, value, every, some, total, noun):
        values = self.own((self.events | self.lines)[noun])[column]
        size = figure(every or total or "1")
        return len(values) == size and (values == value).sum() == (figure(some.replace("none", "0")) if some else size)

    @form("(customer since|first joined on|latest subscription began on) DATE")
    def began(self, which, day):
        if self.subscriptions is None:
            return self.edge("first", "order", day)
        return self.is_day(day, self.own(self.subscriptions, "start").start.iloc[-1 if "latest" in which else 0])

    @form("renews on DATE")
    def renews(self, day):
        term = self.own(self.subscriptions, "start").iloc[-1]
        return term.known == term.start and self.is_day(day, term.end)

    @form("gave notice on DATE; ends on DATE")
    def notice(self, given, day):
        term = self.own(self.subscriptions, "start").iloc[-1]
        return term.start < term.known < self.cutoff and self.is_day(given, term.known) and self.is_day(day, term.end)

    @form("no end date")
    def open_ended(self):
        return not self.own(self.subscriptions, "start").known.iloc[-1] < self.cutoff

    @form("reaches N years? as a customer on DATE")
    def anniversary(self, years, day):
        return self.is_day(day, self.own(self.subscriptions, "start").start.min() + pd.DateOffset(years=int(years)))

    @form(r"(\w+) went from N to N on DATE")
    def change(self, column, before, after, day):
        rows = self.own(self.values)
        *_, old, new = rows[rows[column].diff() != 0].itertuples()
        claimed = [figure(before), figure(after)]
        return [getattr(old, column), getattr(new, column)] == claimed and self.is_day(day, new.time)

    @form(r"(seats|subscriptions so far): N(?: \(typical: .*\))?")
    def value(self, name, value):
        own = self.own(self.values).seats.iloc[-1] if name == "seats" else len(self.own(self.subscriptions, "start"))
        return own == figure(value)
