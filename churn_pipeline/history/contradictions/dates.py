"""Dates that the config does not use, yet that behave as an end, a lapse or a return would. No name is read."""

from collections.abc import Iterator

import pandas as pd

from churn_pipeline.engine import fetch, render
from churn_pipeline.history.contradictions.inspection import FEW, MONTH, SAMPLED_ROWS, Contradiction, Inspection, Remedy
from churn_pipeline.quoting import identifier, is_among
from churn_pipeline.sources.source import Column
from churn_pipeline.sources.vocabulary import named, suggests


class Dates(Inspection):
    def findings(self) -> Iterator[Contradiction]:
        config = self.source.config
        end = config.derive.get(str(config.end), "")
        columns = [each for each in self.source.columns if each.kind == "time" and not self._is_confirmed(each.name)]
        unused = [each for each in columns if each.name not in config.derive and each.name not in end]
        if self.project.config.churn.definition == "inactivity":
            yield from self._ends_of_activity(unused)
        elif self.defines_subscriptions and not self.source.has_states and (unused or config.end_known_at):
            rows = self._subscriptions(unused)
            today = rows._time.quantile(0.99)  # some starts may be booked ahead
            latest = rows.sort_values(["_end", "_time"]).drop_duplicates("_customer", keep="last")
            yield from self._other_ends(unused, latest[~latest._is_confirmed], today)
            for column in unused:
                yield from self._return(column, latest)
            if config.end_known_at and not self._is_confirmed(config.end_known_at):
                yield from self._ends_known_too_soon(rows, today)

    def _subscriptions(self, dates: list[Column]) -> pd.DataFrame:
        """A sample, in their newest versions. `_is_confirmed` marks those whose status the config vouches for."""
        config, vouched = self.source.config, ["false"]
        for column in self.source.columns if config.confirmed else []:
            if column.kind == "text":
                vouched.append(is_among(identifier(column.key), config.confirmed))
            if self._is_confirmed(column.name) and named([column.name], "status", "has_left", "has_stayed"):
                vouched.append("true")
        keys = ["_customer", "_time", "_end", *(identifier(each.key) for each in dates)]
        keys += ["_end_known_at"] if config.end_known_at else []
        order = "_known_at desc, _row desc" if config.known_at else "_row desc"
        newest = f"qualify _id is null or row_number() over (partition by _id, _time order by {order}) = 1"
        sql = f"select {', '.join(keys)}, {' or '.join(vouched)} as _is_confirmed {self.sampled}"
        return fetch(self.db, f"{sql} {newest}" if config.id else sql)

    def _other_ends(self, columns: list[Column], latest: pd.DataFrame, today: pd.Timestamp) -> Iterator[Contradiction]:
        """`latest` has the last subscription of each customer."""
        is_open, dates = latest._end.isna(), {each.name: _real_dates(latest, each) for each in columns}
        rolling = [name for name in dates if _is_paid_through(dates[name], latest._end, today)]
        # An annual plan's period began long ago, but its end shows that it is paid for.
        is_paid = pd.DataFrame({name: dates[name] > today for name in rolling}, latest.index).any(axis=1)
        for name, each in dates.items():
            of_open, of_ended = each[is_open], each[~is_open]
            is_stale = (of_open < today - 2 * MONTH) & ~(is_paid[is_open] & (name in rolling))
            if is_stale.sum() < max(3, len(of_open) / 100):
                continue
            if name in rolling:
                why = "which for the others lies ahead until they leave"
            elif of_open.notna().mean() < 0.8 and 10 * of_ended.count() + 5 <= is_stale.mean() * len(of_ended):
                why = "which those with an end lack"
            else:
                continue
            yield self._found(
                f"{is_stale.sum():,} customers have no end in `{self.source.config.end}`, yet a date months ago in "
                f"`{name}`, {why}.",
                self._with_end("they left then", f"coalesce({{end}}, {identifier(name)})"),
                Remedy("they are still customers", {"confirmed": [name]}),
            )

    def _return(self, column: Column, latest: pd.DataFrame) -> Iterator[Contradiction]:
        config, dates = self.source.config, _real_dates(latest, column)
        returns = (dates > latest._end + MONTH / 4).sum()
        if not config.resumed_at and max(5, 0.7 * dates.count()) <= returns < 0.6 * latest._end.count():
            came_back = [] if config.paused_at else [Remedy("they came back then", {"resumed_at": column.name})]
            yield self._found(
                f"{returns:,} customers have a date in `{column.name}` after their end, and few others have one. "
                "They may have come back.",
                *came_back,
                Remedy("they stayed away", {"confirmed": [column.name]}),
            )

    def _ends_known_too_soon(self, rows: pd.DataFrame, today: pd.Timestamp) -> Iterator[Contradiction]:
        """A row must say of the past what it said at the time. Else `end_known_at` shows who was going to leave."""
        config = self.source.config
        confirm = Remedy("the ends were known by then", {"confirmed": [str(config.end_known_at)]})
        from_start, is_live = rows._end_known_at <= rows._time, ~(rows._end <= today)
        unknown = (from_start & rows._end.isna()).sum()
        if unknown >= max(FEW, is_live.sum() / 20) and (from_start & ~is_live).sum() >= FEW:
            yield self._found(
                f"by `{config.end_known_at}` each end is known from the start, yet {unknown:,} rows have none. So ends "
                "are filled in later, and earlier months would know who leaves. Remove `end_known_at`, or `derive` "
                "one that is blank unless the term was fixed.",
                confirm,
            )

        def known_share(day: pd.Timestamp) -> float:
            live = rows[(rows._time < day) & ~(rows._end <= day)]
            return ((live._end_known_at < day) & live._end.notna()).mean() if len(live) >= FEW else float("nan")

        now, then = known_share(today), known_share(today - min(13 * MONTH, (today - rows._time.min()) / 2))
        if now > 0.6 and then < now / 2:
            yield self._found(
                f"{now:.0%} of the live subscriptions have a known end, against {then:.0%} earlier. If `{config.end}` "
                "moves on with each renewal, they would all seem to be leaving. Remove `end_known_at`, and name as "
                "`end` a date that only those who leave have. A term's end belongs under [revenue], as `renews_on`.",
                confirm,
            )

    def _ends_of_activity(self, unused: list[Column]) -> Iterator[Contradiction]:
        """A date after which customers are never active again, where churn is taken to be silence."""
        dates = {
            each.name: each.key for each in unused if not self._is_excluded(each) and not suggests(each.name, "left_on")
        }
        time = self.source.config.time
        if time and self.source.rows < self.defining.rows / 4 and not self._is_confirmed(time):
            dates[time] = "_time"
        if not dates:
            return
        span = self.project.config.churn.active_within
        sql = render(
            "history/ends_of_activity",
            rows=self.source.sql,
            dates=list(dates.values()),
            events=self.defining.sql,
            one_in=self.defining.rows // (20 * SAMPLED_ROWS) + 1,
        )
        found = fetch(self.db, sql, {"active_days": 31 * span.months + span.days}).set_index("date_key")
        for name, key in dates.items():
            if key not in found.index:
                continue
            each = found.loc[key]
            is_final = (
                each.regulars >= max(FEW, each.dated / 2) and each.went_on + each.same_day / 10 <= each.dated / 20
            )
            if is_final and 3 <= each.active_dated < each.active / 2:
                yield self._found(
                    f"customers have no more rows in `{self.defining.name}` once their `{name}` has passed, yet "
                    f"{each.active_dated:,} of them count as active. If it is the day on which they left, let it "
                    "define churn as the `end` of a source of subscriptions.",
                    Remedy("they are still customers", {"confirmed": [name]}),
                )


def _real_dates(rows: pd.DataFrame, column: Column) -> pd.Series:
    """Less those from before the start, and those that stand for "never"."""
    return rows[column.key].where((rows[column.key] >= rows._time) & (rows[column.key].dt.year < 2099))


def _is_paid_through(dates: pd.Series, ends: pd.Series, today: pd.Timestamp) -> bool:
    """It stops near each end, and else lies ahead. The day of the last bill has mostly just passed instead."""
    of_open = dates[ends.isna()]
    is_ahead, is_recent = of_open > today, of_open > today - 2 * MONTH
    lies_ahead = is_ahead.mean() > 0.25 and is_ahead.sum() > 0.6 * is_recent.sum()
    return bool(lies_ahead and ((dates - ends).abs() > 1.5 * MONTH)[ends.notna()].mean() < 0.4)
