"""Statuses, flags and tables that say that a customer has left, or has not, against their end."""

import re
from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from churn_pipeline.engine import fetch, render
from churn_pipeline.history.contradictions.inspection import (
    FEW,
    MAX_STATUSES,
    MONTH,
    SAMPLED_ROWS,
    Contradiction,
    Inspection,
    Remedy,
)
from churn_pipeline.quoting import identifier, is_among
from churn_pipeline.sources.source import Column
from churn_pipeline.sources.vocabulary import meaning, meaning_any, named, suggests

# What may be blanked or zeroed when a customer leaves, and is no status.
TERMS = re.compile(r"plan|tier|tarif|package|product|price|amount|fee|mrr|arr|revenue|seats|quantity|owner|manager")
UNDATED = (
    " No column says when they stopped. If they left, no key can settle it: export the day on which they did, such as"
    " that of their first unpaid bill."
)


class Endings(Inspection):
    def findings(self) -> Iterator[Contradiction]:
        if self.describes_customers:
            yield from self._signs_of_leaving()
        if self.defines_subscriptions:
            yield from self._ends_of_live_rows()
        elif self.project.config.churn.definition == "subscription":
            yield from self._endings_kept_apart()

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
            is_open += f" and coalesce(_trial_end < {latest}, true)" if config.trial_end else ""
        if self.source is not self.defining:
            is_open = f"_customer in (select _customer from {defining} where {is_open})"
        # An earlier version of a subscription says nothing about today.
        has_versions = self.source is self.defining and config.id and config.known_at and not self.source.has_states
        newest = (
            "qualify (_known_at, _row) = max((_known_at, _row)) over (partition by _id)"
            if has_versions and config.kind == "subscriptions"
            else ""
        )
        return f"(select *, {is_open} as _is_open, {latest} as _latest from ({self.source.sql}) {newest})"

    @cached_property
    def statuses(self) -> list[Column]:
        """Columns with few values that are named so, whose words say so, or that part the ended rows from the open."""
        columns = [each for each in self.source.columns if each.kind != "time" and not self._is_confirmed(each.name)]
        if not columns or self.source.config.kind == "events":
            return []
        has_ends = self.defines_subscriptions and not self.source.has_states
        listed = [f"{identifier(each.key)}::varchar as {identifier(each.key)}" for each in columns]
        rows = fetch(self.db, f"select {', '.join([*listed, *['_end'] * has_ends])} {self.sampled}")

        def is_status(column: Column) -> bool:
            values = rows[column.key].dropna().unique()
            if len(values) > MAX_STATUSES:
                return False
            if column.kind == "text" and (
                suggests(column.name, "status") or {"live", "ended"} <= set(map(meaning, values))
            ):
                return True
            is_term = column.is_static or column.uses or column.kind == "flag" or TERMS.search(column.key)
            return has_ends and not is_term and _parts_ended_from_open(rows[column.key], rows._end.notna())

        return list(filter(is_status, columns))

    def _signs_of_leaving(self) -> Iterator[Contradiction]:
        """Rows that say that their customer has left, who would be scored all the same."""
        is_own, statuses = self.defines_subscriptions, self.statuses
        for column in self.source.columns:
            is_flag = suggests(column.name, "has_left") or suggests(column.name, "has_stayed")
            is_date = column.kind == "time" and suggests(column.name, "left_on")
            if self.source.config.kind == "events":  # a cancelled order is no cancelled customer
                is_flag, is_date = (is_so and "churn" in column.key for is_so in (is_flag, is_date))
            is_handled = self._is_confirmed(column.name) or (not is_own and self._is_excluded(column))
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
            gone += [value for value in values[1:] if meaning(value) in (None, "yes", "no")]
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
                "they are still customers", {"confirmed": values if column in self.statuses else [column.name]}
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
                unused = Remedy("they were never customers", {"where": f"not ({holds} and {end} is null)"})
                dated = [] if is_settled else list(self._ways_to_date(column, values, holds))
                advice = "" if dated or is_settled else UNDATED
                yield self._found(
                    f"{found}no end in `{config.end}`.{advice}", *dated, unused, confirm, is_settled=is_settled
                )

    def _ways_to_date(self, status: Column, values: list[str], holds: str) -> Iterator[Remedy]:
        """Only dates that these rows have, and that come after their start, can say when they stopped."""
        dates = {each.name: each.key for each in self.source.columns if each.kind == "time" and not each.uses}
        is_doubted = holds.replace(identifier(status.name), identifier(status.key), 1)
        listed = ", ".join(["_time", "_end", f"{is_doubted} as _is_doubted", *map(identifier, dates.values())])
        rows = fetch(self.db, f"select {listed} {self.sampled}")
        today, is_open = rows._time.max(), rows._end.isna()
        doubted, live = rows[is_open & rows._is_doubted], rows[is_open & ~rows._is_doubted]
        monthly_endings = rows._end.between(today - 6 * MONTH, today).sum() / 6
        for name in dict.fromkeys([*named(dates, "left_on", "period_end", "updated"), *dates]):
            key, day = dates[name], f"if({holds}, {identifier(name)}, null)"
            if doubted[key].notna().mean() < 0.9 or (doubted[key] > doubted._time).mean() < 0.5:
                continue
            # A billing period that rolls on, or the day of the export, would put years of endings into one month.
            if ((doubted[key] - today).abs() <= 1.2 * MONTH).sum() > max(FEW, len(doubted) / 2, 3 * monthly_endings):
                continue
            if meaning_any(values, "paused") == sorted(values) and not self.source.config.resumed_at:
                yield Remedy(f"they paused at {name}", {"derive": {"paused_on": day}, "paused_at": "paused_on"})
            yield self._with_end(f"they ended at {name}, or were replaced then", f"least({{end}}, {day})")
            # A last payment is recent for all who stay, and pays for some time to come.
            age = today - live[key]
            if age.between(pd.Timedelta(days=-3), MONTH).mean() > 0.6:
                yield self._with_end(f"they ended a month after {name}", f"least({{end}}, {day} + interval 1 month)")

    def _endings_kept_apart(self) -> Iterator[Contradiction]:
        """A table of cancellations, by its name or as its dates are the known ends, whose customers never left."""
        config, is_named = self.source.config, suggests(self.source.name, "ending_table")
        is_small = self.source.rows <= self.defining.rows and config.kind != "contacts"
        if self._is_confirmed(self.source.name) or not (is_named or is_small):
            return
        dates = [each.key for each in self.source.columns if each.kind == "time"]
        one_in, some = self.defining.rows // SAMPLED_ROWS + 1, self._sample_of(self.defining)
        for date in ["_time"] if config.time or config.valid_from else dates:
            sql = render("history/endings_apart", rows=self.source.sql, date=date, defining=some, one_in=one_in)
            [(listed, still_open, on_the_day, ended, dated_open)] = self._rows(sql)
            # A time of the last update falls on the ends too, but every customer has one.
            are_ends = ended >= FEW and on_the_day > 0.8 and dated_open < 0.5 and still_open >= listed / 50
            if still_open < 3 or not (are_ends or (is_named and date == "_time" and still_open >= listed / 4)):
                continue
            yield self._found(
                f"{still_open / listed:.0%} of its customers have a subscription in `{self.defining.name}` that is "
                "still open months later. If its rows are their endings, join it to that source under `lookups`, and "
                "name its date as `end`.",
                Remedy("they are still customers", {"confirmed": [self.source.name]}),
            )

    def _ends_of_live_rows(self) -> Iterator[Contradiction]:
        """Such as the end of a first term, after which contracts renew by themselves."""
        for column in [] if self.source.has_states else self.statuses:
            end = str(self.source.config.end)
            counts = fetch(self.db, render("history/stale_ends", rows=self.source.sql, status=column.key))
            live = counts[counts.value.isin(meaning_any(counts.value, "live"))]
            if meaning_any(counts.value, "ended") and live.over.sum() >= max(FEW, live.total.sum() / 50):
                is_live = is_among(identifier(column.name), sorted(live.value))
                yield self._found(
                    f"{live.over.sum():,} customers are {' or '.join(sorted(live.value[live.over > 0]))} in "
                    f"`{column.name}`, yet `{end}` says that they left months ago.",
                    self._with_end("the status is right", f"if({is_live}, null, {{end}})"),
                    Remedy("the end is right", {"confirmed": [column.name]}),
                )


def _parts_ended_from_open(values: pd.Series, has_ended: pd.Series) -> bool:
    """Nearly all ended rows have values that open ones lack, and most open rows share one value."""
    ended_share = has_ended.groupby(values).transform("mean")
    open_shares = values[~has_ended].value_counts(normalize=True, dropna=False)
    is_parted = has_ended.sum() >= FEW and (ended_share[has_ended] > 0.8).mean() > 0.9
    return bool(is_parted and len(open_shares) and open_shares.iloc[0] > 0.6 and pd.notna(open_shares.index[0]))
