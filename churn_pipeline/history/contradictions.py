"""Where the data contradict the config, such as a cancelled subscription that never ends.

One that changes who is active or who churned stops a run, until one of its remedies is in the config.
`churn init` takes a remedy itself where only one makes sense, and else asks.
"""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.files import cached
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, inline_toml, is_among, literal
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.sources.vocabulary import meaning, meaning_any, named, suggests

FEW = 20  # rows that are too few to show a pattern
MAX_STATUSES = 20
LONGEST_MIGRATION_DAYS = 120
SAMPLED_ROWS = 50_000
NOBODY = re.compile(
    r"(?i)-\d+|0+|9{3,}|.*(guest|gast|walk.?in|anon|unknown|cash|default|dummy|no.?(e?mail|reply|ne)).*"
)


@dataclass(frozen=True)
class Remedy:
    meaning: str  # what is so, if it is the right one
    keys: dict[str, Any]  # to add to the source's config


@dataclass(frozen=True)
class Contradiction:
    source: str
    found: str
    remedies: list[Remedy] = field(default_factory=list)
    stops: bool = True
    is_settled: bool = False  # the first remedy is the only one that makes sense

    def __str__(self) -> str:
        ways = [f"If {remedy.meaning}, set {inline_toml(remedy.keys)[2:-2]}." for remedy in self.remedies]
        return " ".join([f"Source `{self.source}`: {self.found}", *ways])


def find_contradictions(project: Project, sources: dict[str, Source]) -> list[Contradiction]:
    config = project.config
    defining = sources.get(config.churn.source)
    if not defining or not defining.rows:
        return []

    def write(source: Source, target: Path) -> None:
        with connect(project) as db:
            findings = [asdict(each) for each in _Inspection(db, project, source, defining).findings()]
        target.write_text(f"findings = {inline_toml(findings)}", "utf-8")

    found = []
    for source in sources.values():
        contents = [(each.config, [part.fingerprint for part in each.parts]) for each in (source, defining)]
        inputs = (source.name, config.churn, config.campaign and config.campaign.exclude_when, contents)
        file = cached(project.cache / "contradictions", inputs, ".toml", partial(write, source))
        for each in tomllib.loads(file.read_text("utf-8"))["findings"]:
            found.append(Contradiction(**each | {"remedies": [Remedy(**remedy) for remedy in each["remedies"]]}))
    return found


@dataclass(frozen=True)
class _Inspection:
    db: Connection
    project: Project
    source: Source
    defining: Source

    def findings(self) -> Iterator[Contradiction]:
        config, churn = self.source.config, self.project.config.churn
        is_defining = self.source is self.defining
        if not is_defining and self.source.name != churn.score:
            yield from self._strangers()
        if churn.definition == "labelled":
            return
        if is_defining or (config.kind == "attributes" and not config.is_history_table):
            yield from self._signs_of_leaving()
            yield from self._shared_emails()
        if not is_defining and churn.definition == "subscription" and suggests(self.source.name, "ending_table"):
            yield from self._endings_kept_apart()
        if is_defining and config.kind == "events":
            yield from self._shared_id()
        if is_defining and config.kind == "subscriptions":
            yield from self._ends_of_live_rows()
            yield from self._late_rows()
            ends = self._frame(
                "select _end::date as day, count(*) as endings from own where _end is not null group by 1"
            )
            yield from self._migration(ends)
            yield from self._missing_endings(ends)

    def _rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.db.execute(sql).fetchall()

    def _frame(self, sql: str) -> pd.DataFrame:
        return fetch(self.db, f"with own as ({self.source.sql}) {sql}")

    def _found(self, text: str, *remedies: Remedy, stops: bool = True, is_settled: bool = False) -> Contradiction:
        return Contradiction(self.source.name, text, list(remedies), stops, is_settled)

    def _is_confirmed(self, name_or_value: object) -> bool:
        return fold(str(name_or_value)) in map(fold, self.source.config.confirmed)

    def _columns(self, kind: str, role: str) -> list[Column]:
        columns = [each for each in self.source.columns if each.kind == kind and not self._is_confirmed(each.name)]
        return [each for each in columns if suggests(each.name, role)]

    def _strangers(self) -> Iterator[Contradiction]:
        first_rows, matches = (
            f"from ({self.source.sql}) limit 1000",
            "select 1 from ({}) semi join ({}) using (_customer) limit 1",
        )
        if self.source.rows >= FEW and not any(
            self._rows(matches.format(self.defining.sql, rows)) for rows in (first_rows, self.source.sql)
        ):
            [(theirs,)], [(ours,)] = (
                self._rows(f"select min(_customer) from ({each.sql})") for each in (self.source, self.defining)
            )
            yield self._found(
                f"its ids, such as {theirs}, match none of the customers in `{self.defining.name}`, such as {ours}. "
                "Name the column that holds those ids as `customer`, reach them with `via`, or remove the source."
            )

    # Statuses and flags

    def _with_activity(self) -> str:
        """The source's rows, with `_is_open` for those whose customers would be scored today."""
        config, defining = self.defining.config, f"({self.defining.sql})"
        latest = f"(select max(_time) from {defining})"
        if config.kind == "events":
            span = self.project.config.churn.active_within
            is_open = f"_time >= {latest} - to_months({span.months}) - to_days({span.days})"
        elif self.source is not self.defining:
            is_open = "_end is null"
        else:
            # After a notice, some exports say "cancelled" at once and fill in the end when it comes.
            waits = f"coalesce(_end_known_at > greatest(_time, {latest} - interval 1 year), false)"
            is_open = f"coalesce(_end > {latest} + interval 2 years, true)"
            is_open += f" and not {waits}" if config.end_known_at else ""
        if self.source is not self.defining:
            is_open = f"_customer in (select _customer from {defining} where {is_open})"
        # An earlier version of a subscription says nothing about today.
        has_versions = self.source is self.defining and config.id and config.known_at and not self.source.has_states
        newest = (
            "qualify _known_at = max(_known_at) over (partition by _id)"
            if has_versions and config.kind == "subscriptions"
            else ""
        )
        return f"(select *, {is_open} as _is_open, {latest} as _latest from ({self.source.sql}) {newest})"

    def _statuses(self) -> list[Column]:
        """Those named so, and those whose values say both that some are live and that some have ended."""
        texts = [each for each in self.source.columns if each.kind == "text" and not self._is_confirmed(each.name)]
        if not texts or self.source.config.kind == "events":
            return []
        lists = ", ".join(f"list(distinct {identifier(each.key)})[:{MAX_STATUSES + 1}]" for each in texts)
        [found] = self._rows(f"select {lists} from (from ({self.source.sql}) limit {SAMPLED_ROWS})")
        return [
            column
            for column, values in zip(texts, found, strict=True)
            if len(values or []) <= MAX_STATUSES
            and (suggests(column.name, "status") or {"live", "ended"} <= set(map(meaning, values or [])))
        ]

    def _signs_of_leaving(self) -> Iterator[Contradiction]:
        """Rows that say that their customer has left, who would be scored all the same."""
        is_own = self.source is self.defining and self.source.config.kind == "subscriptions"
        campaign, statuses = self.project.config.campaign, self._statuses()
        excluding = ((campaign and campaign.exclude_when) or "").lower()
        for column in self.source.columns:
            is_flag = suggests(column.name, "has_left") or suggests(column.name, "has_stayed")
            is_date = column.kind == "time" and suggests(column.name, "left_on")
            if self.source.config.kind == "events":  # a cancelled order is no cancelled customer
                is_flag, is_date = (is_so and "churn" in column.key for is_so in (is_flag, is_date))
            is_handled = self._is_confirmed(column.name) or (not is_own and f"_{column.key}" in excluding)
            if is_handled or not (is_flag or is_date or column in statuses):
                continue
            key = identifier(column.key)
            value = f"if({key} < _latest, 'a past date', null)" if column.kind == "time" else f"{key}::varchar"
            sql = f"select {value} as value, count(*) as total, count(*) filter (_is_open) as open"
            counts = fetch(self.db, f"{sql} from {self._with_activity()} group by 1 order by 3 desc, 1")
            doubted = counts[counts.value.isin(self._gone_values(column, counts.dropna(), is_own)) & (counts.open > 0)]
            if len(doubted):
                stops = is_own or doubted.open.sum() >= max(3, counts.open.sum() / 100)
                yield from self._still_open(column, doubted, is_own, bool(stops))

    def _gone_values(self, column: Column, counts: pd.DataFrame, is_own: bool) -> list[str]:
        values = counts.value
        if column.kind == "time":
            return list(values)
        unserved = ["unpaid", "never_paid", "failed", *([] if self.source.config.paused_at else ["paused"])]
        gone = meaning_any(values, "ended", *(unserved if is_own else ()))
        if suggests(column.name, "has_left") or suggests(column.name, "has_stayed"):
            gone += meaning_any(values, "yes" if suggests(column.name, "has_left") else "no")
        elif is_own and (counts.open < 0.2 * counts.total).any() and counts.open.iloc[0] > 0.9 * counts.total.iloc[0]:
            # The column follows the endings, so a value that is not known to be live may be one more way to end.
            gone += [value for value in values[1:] if not meaning(value)]
        return [value for value in gone if not self._is_confirmed(value)]

    def _still_open(self, column: Column, doubted: pd.DataFrame, is_own: bool, stops: bool) -> Iterator[Contradiction]:
        name, config = identifier(column.name), self.source.config
        never_paid = doubted.value.isin(meaning_any(doubted.value, "never_paid"))
        for rows, is_settled in ((doubted[never_paid], True), (doubted[~never_paid], False)):
            if rows.empty:
                continue
            values = list(rows.value)
            holds = f"{name} is not null" if column.kind == "time" else is_among(f"{name}::varchar", values)
            found = f"{rows.open.sum():,} row(s) have {' or '.join(values)} in `{column.name}`, yet "
            confirm = Remedy(
                "they are still customers", {"confirmed": values if column in self._statuses() else [column.name]}
            )
            if not is_own:
                advice = (
                    "If they have left, let this source define churn, or keep them off the list with `exclude_when`."
                )
                yield self._found(f"{found}`{self.defining.name}` has them as active. {advice}", confirm, stops=stops)
            elif self.source.has_states:
                ended = Remedy(
                    "that ends the service", {"ended_when": " or ".join(filter(None, [config.ended_when, holds]))}
                )
                yield self._found(f"{found}nothing ends them.", ended, confirm)
            else:
                end = identifier(str(config.end))
                unused = Remedy("they are to be left out", {"where": f"not ({holds} and {end} is null)"})
                dates = [each.name for each in self.source.columns if each.kind == "time"]
                dated = [
                    Remedy(
                        f"they ended at {day}",
                        {
                            "derive": {"served_until": f"least({end}, if({holds}, {identifier(day)}, null))"},
                            "end": "served_until",
                        },
                    )
                    for day in list(dict.fromkeys([*named(dates, "left_on", "period_end", "updated"), *dates]))[:3]
                    if not is_settled and "served_until" not in config.derive
                ]
                yield self._found(f"{found}no end in `{config.end}`.", *dated, unused, confirm, is_settled=is_settled)

    def _endings_kept_apart(self) -> Iterator[Contradiction]:
        """A table of cancellations, whose customers' subscriptions are still open long after."""
        config = self.source.config
        if self._is_confirmed(self.source.name) or not (config.time or config.valid_from):
            return
        [(listed, still_open)] = self._rows(
            render("history/endings_apart", rows=self.source.sql, defining=self.defining.sql)
        )
        if still_open >= max(3, listed / 4):
            yield self._found(
                f"{still_open:,} of its {listed:,} customers have a subscription in `{self.defining.name}` that is "
                "still open months later. If its rows are their endings, join it to that source under `lookups`, and "
                "name its date as `end`.",
                Remedy("they are still customers", {"confirmed": [self.source.name]}),
            )

    def _ends_of_live_rows(self) -> Iterator[Contradiction]:
        """Such as the end of a first term, after which contracts renew by themselves."""
        for column in [] if self.source.has_states else self._statuses():
            end = str(self.source.config.end)
            counts = fetch(self.db, render("history/stale_ends", rows=self.source.sql, status=column.key))
            live = counts[counts.value.isin(meaning_any(counts.value, "live"))]
            if meaning_any(counts.value, "ended") and live.over.sum() >= max(FEW, live.total.sum() / 50):
                is_live = is_among(identifier(column.name), sorted(live.value))
                yield self._found(
                    f"{live.over.sum():,} customers are {' or '.join(sorted(live.value[live.over > 0]))} in "
                    f"`{column.name}`, yet `{end}` says that they left months ago.",
                    Remedy(
                        "the status is right",
                        {"derive": {"left_at": f"if({is_live}, null, {identifier(end)})"}, "end": "left_at"},
                    ),
                    Remedy("the end is right", {"confirmed": [column.name]}),
                )

    # Ids

    def _shared_id(self) -> Iterator[Contradiction]:
        """Tills and web shops book every guest under one id."""
        counts = f"select _customer, count(*), count(*) over () from ({self.source.sql}) group by 1"
        leaders = self._rows(f"{counts} order by 2 desc, 1 limit {FEW}")
        if leaders[0][2] < 2.5 * FEW or self.source.config.via:
            return
        for customer, rows, _ in leaders:
            share, is_nobody = rows / self.source.rows, bool(NOBODY.fullmatch(customer))
            stands_out = rows >= 3 * leaders[-1][1] if is_nobody else share >= 0.05 and rows >= 10 * leaders[3][1]
            if (stands_out or share >= 0.15) and not self._is_confirmed(customer):
                column = identifier(str(self.source.config.customer))
                yield self._found(
                    f"the id {customer} has {share:.0%} of all rows.",
                    Remedy("it stands for guests", {"where": f"{column} <> {literal(customer)}"}),
                    Remedy("it is one customer", {"confirmed": [customer]}),
                    is_settled=is_nobody,
                )

    def _shared_emails(self) -> Iterator[Contradiction]:
        """Some shops give a guest a new id with each order, so that everyone seems to buy once."""
        for column in self._columns("text", "email"):
            sql = render("history/shared_emails", rows=self.source.sql, email=column.key)
            [(ids, sharing, address, most)] = self._rows(sql)
            if not sharing:
                continue
            own = {"customer": column.name, "lowercase_ids": True} if self.source is self.defining else {}
            yield self._found(
                f"{sharing:,} of {ids:,} ids share their email in `{column.name}`: {address} has {most}."
                + (
                    ""
                    if own
                    else " If each is one customer, make it this source's `customer`, and reach it with `via`."
                ),
                *([Remedy("each address is one customer", own)] if own else []),
                Remedy("each id is one customer", {"confirmed": [column.name]}),
                stops=sharing >= max(FEW, ids / 20),
            )

    # Survivors

    def _late_rows(self) -> Iterator[Contradiction]:
        """A row that was written only because its customer had stayed must not be seen before then."""
        for column in [] if self.source.config.known_at or self.source.has_states else self._columns("time", "created"):
            key = identifier(column.key)
            late = f"from ({self.source.sql}) where {key} > _time + interval 1 month"
            [(rows, ended)] = self._rows(f"select count(*), count(*) filter (_end < {key}::date) {late}")
            if rows >= max(FEW, self.source.rows / 100) and ended <= rows / 50:
                yield self._found(
                    f"{rows:,} rows were created more than a month after their start, by `{column.name}`, and only "
                    "for customers who had stayed until then. Earlier months would know who stays.",
                    Remedy("a migration or an import wrote them", {"known_at": column.name}),
                    Remedy("they were known from their start", {"confirmed": [column.name]}),
                    is_settled=True,
                )

    def _migration(self, ends: pd.DataFrame) -> Iterator[Contradiction]:
        config = self.source.config
        if self.source.has_states or not ends.endings.max() >= max(FEW, 3 * ends.endings.median()):
            return
        sql = render("history/migrations", rows=self.source.sql, has_known_at=config.known_at, has_ids=config.id)
        copies = fetch(self.db, sql).merge(ends, on="day")
        # Items of one subscription start together too, but they end at all times, and among other endings.
        days = copies[(copies.copies >= 3) & (copies.copies >= copies.endings / 2)]
        if days.copies.sum() < max(FEW, copies.copies.sum() / 2):
            return
        first, last = days.day.min(), days.day.max()
        if (last - first).days <= LONGEST_MIGRATION_DAYS and not self._is_confirmed(first):
            when = f"on {first}" if first == last else f"from {first} to {last}"
            yield self._found(
                f"{days.copies.sum():,} subscriptions end {when}, each beside a copy with the same start that goes "
                "on. Earlier months would know who stays.",
                Remedy("a migration made the copies", {"migrated_on": first if first == last else [first, last]}),
                Remedy("both were there from the start", {"confirmed": [str(first)]}),
                is_settled=not config.migrated_on,
            )

    def _missing_endings(self, ends: pd.DataFrame) -> Iterator[Contradiction]:
        """Exports often lack those who left before some day, so that earlier months look free of churn."""
        if ends.endings.sum() < 5 * FEW or self.source.config.complete_from or self.source.has_states:
            return
        rows = self._frame(
            f"select _time, _end from own where hash(_customer) % {self.source.rows // SAMPLED_ROWS + 1} = 0"
        )
        first, last = rows._time.min(), rows._time.max()
        starts = (rows._time - first).dt.days.to_numpy()
        stops = np.maximum((rows._end.fillna(last).clip(upper=last) - first).dt.days.to_numpy(), starts)
        ended = (rows._end <= last).to_numpy()
        day = _first_day_with_endings(starts, stops, ended)
        early = ended & (stops < day)
        if day < 365 or not early.sum() * 10 + 5 * FEW <= _expected_before(day, starts, stops, ended):
            return
        since: date = (first + pd.Timedelta(days=day)).date()
        strays = ends.endings[pd.to_datetime(ends.day) < pd.Timestamp(since) - pd.Timedelta(days=31)].sum()
        yield self._found(
            f"subscriptions start from {first.date()} on, but {f'only {strays:,}' if strays else 'none'} end before "
            f"{since}, and many after. Those who left earlier seem to be missing, or to have no end."
            + ("" if strays else " The months before then are not trained on."),
            Remedy("they are missing", {"complete_from": since}),
            stops=bool(strays),
            is_settled=True,
        )


def _at_risk(entries: np.ndarray, exits: np.ndarray) -> np.ndarray:
    size = exits.max() + 2
    return (np.bincount(entries, minlength=size) - np.bincount(exits + 1, minlength=size)).cumsum()[:-1]


def _first_day_with_endings(starts: np.ndarray, stops: np.ndarray, ended: np.ndarray) -> int:
    """The change point of a CUSUM: where endings so far fall furthest short of a fifth of the usual rate."""
    exposure, endings = _at_risk(starts, stops), np.bincount(stops, weights=ended)
    return int((0.2 * endings.sum() / exposure.sum() * exposure - endings).cumsum().argmax()) + 1


def _expected_before(day: int, starts: np.ndarray, stops: np.ndarray, ended: np.ndarray) -> float:
    """Endings before the day, by the Nelson-Aalen hazard of each age after it. A minimum term explains none."""
    later, ages = stops >= day, stops - starts
    if not later.any():
        return 0
    at_risk = _at_risk(np.maximum(day - starts, 0)[later], ages[later])
    hazard = (np.bincount(ages[later], weights=ended[later]) / np.maximum(at_risk, 1)).cumsum()
    return float(hazard[np.minimum(np.minimum(stops, day) - starts, len(hazard) - 1)[starts < day]].sum())
