"""Tables in which each row is a customer's state from some time on: panels, logs, snapshots and prepaid periods."""

from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init.column import Column, Mark
from churn_pipeline.init.events import failures, none_of
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Answers
from churn_pipeline.init.static import PERSONAL, marks_of_last_rows, mirrors, set_ignored
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.sources import vocabulary

SEVERAL_ROWS = 1.05  # for each customer
AFTER_ENDINGS = (None, "refund", "void", "failed", "settled")  # meanings of a last row that may restart nothing


@dataclass(frozen=True)
class States:
    why: str
    timeline: Timeline
    keys: dict[str, Any]  # of the config
    endings: list[Mark] = field(default_factory=list)  # each is one way to read which rows end the service
    is_sure: bool = True  # a word says so, or else the rows simply stop
    is_panel: bool = False  # a state has a row for each month, week or day that it lasts

    @property
    def is_prepaid(self) -> bool:
        return "end_known_at" in self.keys

    @property
    def is_log(self) -> bool:
        return not self.is_panel and "end" not in self.keys


def find_states(profile: Profile, customer: Column) -> States | None:
    if customer.rows_per_value < SEVERAL_ROWS:
        return None
    # A customer with several subscriptions has a chain of states for each.
    owner = next((each for each in profile.candidates("agreement_id") if each.rows_per_value > SEVERAL_ROWS), customer)
    for find in (_panel, _snapshots, _prepaid, _log, _recurring):
        if states := find(profile, owner):
            return states if owner == customer else replace(states, keys=states.keys | {"id": owner})
    return None


def _panel(profile: Profile, owner: Column) -> States | None:
    """A list of the customers for each month, week or day. Those who leave drop off it, or are marked."""
    for time in dict.fromkeys(profile.candidates("time", profile.times) + profile.times):
        timeline = Timeline(owner, time)
        if not (keys := _cadence(timeline, time)):
            continue
        panel = States("It lists the customers at regular times.", timeline, keys, is_panel=True)
        if endings := _named_endings(profile, timeline, may_come_first=0.5):
            return replace(panel, endings=endings)
        if (fee := profile.amount) and fee.fits("per_month") and (fee.values == 0).any():
            return replace(panel, endings=[fee.having("0")])
        if endings := _unnamed_endings(profile, timeline, is_panel=True):
            return replace(panel, endings=endings, is_sure=False)
        if (timeline.time[timeline.is_last] < timeline.time.max() - DAY).mean() > 0.02:
            return panel
    return None


def _cadence(timeline: Timeline, column: Column) -> dict[str, Any] | None:
    """The keys of a panel, if each customer has a row on one such date after another."""
    time, gaps = timeline.time, timeline.days_to_next()
    if len(gaps) < max(timeline.owner.nunique(), 1) or time.nunique() < 3:
        return None
    if time.dt.is_month_start.all() or time.dt.is_month_end.all():
        return {"time": column, "every": "month"} if (gaps <= 31).mean() >= 0.9 else None
    days = int(gaps.median())
    is_shared = time.dt.normalize().nunique() <= 1.1 * (time.max() - time.min()).days / days + 1
    if days > 14 or (gaps == days).mean() < 0.98 or not is_shared or not column.is_time:
        return None
    return {
        "time": column,
        "derive": {"listed_until": f"{column.sql}::date + interval {days} day"},
        "end": "listed_until",
    }


def _snapshots(profile: Profile, owner: Column) -> States | None:
    """A slowly changing dimension. An ending is a row of its own, or a last row that is closed."""
    times = profile.service_dates
    validity = profile.best("valid_from", times), profile.best("valid_to", times)
    named = validity if all(validity) else (profile.best("start", times), profile.best("end", times))
    for since, until in [named, *permutations(times[:6], 2)]:
        if since and until and since != until:
            timeline = Timeline(owner, since)
            if (timeline.next_time - until.dates).dropna().abs().le(DAY).mean() > 0.8:
                others = [each for each in times if each not in (since, until)]
                if profile.best("start", others) and profile.best("end", others):
                    return None  # versions of subscriptions, which have dates of their own
                found = States("Each row is valid from one date to another.", timeline, {"time": since, "end": until})
                return _with_snapshot_endings(profile, found, until.dates.isna(), is_named=all(validity))
    return None


def _with_snapshot_endings(profile: Profile, states: States, is_open: pd.Series, is_named: bool) -> States | None:
    last = states.timeline.index[states.timeline.is_last]
    if endings := _named_endings(profile, states.timeline):
        # Where a row that says "cancelled" has its own end, it is a subscription that was served until then.
        return None if is_open[last][endings[0].rows].mean() < 0.9 else replace(states, endings=endings)
    if not is_open[last].all():
        return states if is_named and is_open.any() else None
    endings = _unnamed_endings(profile, states.timeline)
    return replace(states, endings=endings, is_sure=False) if endings else None


def _prepaid(profile: Profile, owner: Column) -> States | None:
    """Payments with a paid-through date."""
    times = profile.service_dates
    named = profile.best("paid_through", times)
    # Outside a log of payments, a date that is called an end is that of a subscription.
    unnamed = [each for each in times if profile.is_named("payment_table") or not each.fits("end")]
    for until in [named] if named else unnamed:
        others = [each for each in times if each != until]
        since = profile.best("period_start", others) or profile.best("time", others)
        is_payment = until.dates.notna().all() or failures(profile, "failed") or profile.is_named("payment_table")
        if since and not since.fits("valid_from") and is_payment:
            timeline = Timeline(owner, since)
            if _are_renewed(timeline, until.dates[timeline.index], leeway=1 / 2 if named else 1 / 8):
                return States(
                    "Each row pays for a period.", timeline, {"time": since, "end": until, "end_known_at": since}
                )
    return None


def _are_renewed(timeline: Timeline, ends: pd.Series, leeway: float) -> bool:
    """The next payment comes about when this one runs out, as no next purchase does when a voucher expires."""
    lengths = ends - timeline.time
    is_on_time = ((timeline.next_time - ends).abs() <= leeway * lengths)[timeline.next_time.notna() & ends.notna()]
    # Periods that were cut short when customers left have all lengths, and were not known in advance.
    are_standard = (lengths.dt.days / 7).round().value_counts(normalize=True).head(8).sum() >= 0.9
    are_periods = ends.notna().mean() >= 0.7 and 5 * DAY <= lengths.median() <= 800 * DAY
    return bool(are_periods and are_standard and is_on_time.mean() > 0.6)


def written_at_end(profile: Profile, since: Column, until: Column) -> Column | None:
    """The day on which each row was written, if its period was over by then and so says nothing of what is ahead."""
    lengths = until.since(since)
    dates = [each for each in profile.service_dates if each not in (since, until) and each.dates.notna().mean() > 0.7]
    dates = [each for each in dates if each.fits("time") and not each.fits("billing_period", "end", "paid_through")]
    if any((each.since(since).abs() < lengths.median() / 2).mean() > 0.8 for each in dates):
        return None
    late = [each for each in dates if each.since(until).between(-3 * DAY, lengths.median()).mean() > 0.8]
    if not late and profile.owner.repeats:
        # A first bill has nothing to look back on, so its period is empty.
        is_first = since.dates == since.dates.groupby(profile.owner.values).transform("min")
        is_empty = (until.days == since.days) & is_first
        return until if is_empty.groupby(profile.owner.values).any().mean() > 0.5 else None
    return min(late, key=lambda each: each.since(until).median(), default=None)


def _ask_about_past_periods(profile: Profile, since: Column, until: Column) -> None:
    if not (written := written_at_end(profile, since, until)):
        return
    days = until.since(since).dt.round("D").dt.days
    if days[days > 0].nunique() == 1:
        length = f"to_days({days.max()})"
    elif months := _months_paid(profile, Timeline(profile.owner, written).months_to_next()):
        length = f"to_months({months})"
    else:
        length = f"({until.sql} - {since.sql})" if days.min() > 0 else ""
    answers: Answers = {}
    if length:
        profile.section.set("derive", {"paid_until": f"{written.sql} + {length}"})
        keys = {"end": "paid_until", "time": written, "end_known_at": written}
        answers[f"a customer is served from {written} until the next row is due"] = keys
    answers[f"each row was paid by {since}, and {until} mostly lies ahead for today's customers"] = {"end": until}
    question = f"Each period is over by its {written}, so all customers would seem to leave as the data end."
    profile.section.ask_among(f"{question} Until when is a customer served?", answers)


def _log(profile: Profile, owner: Column) -> States | None:
    time = profile.best("valid_from", profile.times) or profile.event_time
    if not time or any(each != time for each in profile.candidates("end", profile.service_dates)):
        return None
    log = States("It logs each change of state.", Timeline(owner, time), {"time": time})
    if endings := _named_endings(profile, log.timeline):
        return replace(log, endings=endings)
    is_of_orders = profile.best("order_id") or profile.is_named("sales_table")
    endings = [] if is_of_orders else _unnamed_endings(profile, log.timeline) or _any_states(profile, log.timeline)
    return replace(log, endings=endings, is_sure=False) if endings else None


def _any_states(profile: Profile, timeline: Timeline) -> list[Mark]:
    """In what is plainly a log of changes, any state may be the ending, such as the free plan that all start on."""
    if profile.is_of_usage and not profile.best("plan"):
        return []
    columns = [each for each in profile.categories if not (each.is_number and each.values.min() < 0)]
    changing = [*timeline.lagged(columns).values(), *filter(timeline.always_changes, columns)]
    if not (states := timeline.without_lagged(list(dict.fromkeys(changing)))):
        return []
    state = min(states, key=lambda each: each.is_number)
    unpaid = [each.having("0") for each in timeline.without_lagged(profile.numbers) if each.values.min() == 0]
    return [*state.having(*state.text.value_counts().index).singly(), *unpaid]


def _recurring(profile: Profile, owner: Column) -> States | None:
    """Payments that name no period, but come at a steady pace."""
    time = profile.event_time
    if not (time and time.is_time and profile.is_of_sales):
        return None
    timeline = Timeline(owner, time)
    months = timeline.months_to_next()
    if len(months) < len(profile.sample) / 4 or not (length := _months_paid(profile, months)):
        return None
    derived = {"paid_until": f"{time.sql} + to_months({length})"}
    keys = {"time": time, "derive": derived, "end": "paid_until", "end_known_at": time}
    return States("Each row is taken to pay until the next is due.", timeline, keys, is_sure=False)


def _months_paid(profile: Profile, months: pd.Series) -> str | None:
    """SQL for the months until the next payment: one, or as many as a column such as the plan decides."""
    if (months == 1).mean() > 0.99:
        return "1"
    for column in profile.categories:
        usual = months.groupby(column.text).median()
        is_whole = len(usual) == column.cardinality and usual.min() >= 1
        if is_whole and (months == column.text[months.index].map(usual)).mean() > 0.99:
            cases = " ".join(f"when {column.having(value).sql} then {each:.0f}" for value, each in usual.items())
            return f"case {cases} else concat('a new value: ', {column.sql})::integer end"  # the cast stops the run
    return None


def _named_endings(profile: Profile, timeline: Timeline, may_come_first: float = 0.1) -> list[Mark]:
    """Words that say that the service ended, and that close histories, unlike the status of a cancelled order."""

    def closes_histories(gone: Mark) -> bool:
        is_gone = gone.rows[timeline.index]
        is_first, is_last = timeline.is_first[is_gone], timeline.is_last[is_gone]
        stays_gone = timeline.next(gone.column.text)[is_gone].isin(gone.values) | is_last
        opens = (is_first & ~is_last).sum() > 0.05 * timeline.owner[is_gone].nunique()
        return bool(stays_gone.mean() > 0.5 and not opens and is_first.mean() <= may_come_first)

    worded = [each.gone for each in timeline.without_lagged(profile.categories) if each.gone]
    # A column that marks every month away is better than one that marks only the month of leaving.
    return sorted(filter(closes_histories, worded), key=lambda gone: -gone.rows.sum())[:1]


def _unnamed_endings(profile: Profile, timeline: Timeline, is_panel: bool = False) -> list[Mark]:
    """No word says so, but a value that hardly ever opens a history and mostly closes it may be an ending."""
    states = {each: each.text for each in timeline.without_lagged(profile.categories) if not each.is_number}
    for column in (each for each in profile.numbers if each.values.min() >= 0):  # a change in an amount is no state
        is_code = column in profile.categories and not (is_panel and column.fits("amount"))
        states[column] = column.text.where(is_code | (column.values == 0), "more")
    found = []
    for column, values in states.items():
        steps = timeline.transitions(values, merges_runs=is_panel).drop("more", errors="ignore")
        steps = steps[(steps.rows >= FEW) & (steps.open < (0.1 if is_panel else 0.02)) & (steps.close > 0.7)]
        likeliest = steps.sort_values("close", ascending=False).index
        possible = [value for value in likeliest if vocabulary.meaning(value) in (None, "no", "yes", "free", "unpaid")]
        found.append(column.having(*possible))
        if possible and not is_panel:
            found.append(column.having(*_leading_to(possible, values[timeline.index], timeline)))
    return list(filter(None, found))


def _leading_to(closing: list[str], values: pd.Series, timeline: Timeline) -> list[str]:
    """Values that close histories but for the closing ones, which need them first, as a survey needs an ending."""
    is_closing = values.isin(closing)
    steps = timeline.transitions(values, merges_runs=False)
    is_final = (timeline.is_last | timeline.next(values).isin(closing)).groupby(values).mean() > 0.95
    # A notice is seldom the last row, and a state of service opens histories.
    is_likely = (steps.rows >= FEW) & (steps.open < 0.02) & (steps.close > 0.25) & is_final
    leading = [value for value in is_likely.index[is_likely] if value not in (*closing, "more")]
    return leading if timeline.previous(values)[is_closing].isin([*leading, *closing]).mean() > 0.9 else []


def describe_states(profile: Profile, states: States) -> None:
    section = profile.section
    section.set("kind", "states", states.why)
    for key, value in states.keys.items():
        if not section.is_open(key):
            section.set(key, value)
    if states.endings:
        _propose_endings(profile, states)
    elif not states.is_sure:
        question = f"The rows of {profile.name} recur as bills do. Has a customer left once one is overdue?"
        section.ask_for("end", question, {"they have": states.keys["end"]})
    for column in states.timeline.without_lagged(profile.categories):
        # A column that never changes says how a customer first came, such as by a trial.
        resting = column.having(*sorted(column.meaning("paused").values + column.trials.values))
        if resting and column.varies_within(profile.owner.values):
            section.set(
                "paused_when", resting.sql, "A customer is not active during a trial or a pause, and has not churned."
            )
    if states.is_prepaid:
        if isinstance(end := states.keys["end"], Column):
            _ask_about_past_periods(profile, states.keys["time"], end)
            if end.dates.isna().any():
                section.set("where", f"{end.sql} is not null", "Some rows pay for no period.")
        if unpaid := failures(profile, "failed", "void", "refund", "unpaid"):
            section.set("where", none_of(unpaid), "A payment that failed or was undone pays for nothing.")
    personal = [each for each in profile.candidates("personal") if each not in profile.categories]
    hindsight = _written_in_hindsight(profile, states)
    set_ignored(profile, {"These are about the ending, or may be written after it.": hindsight, PERSONAL: personal})


def _propose_endings(profile: Profile, states: States) -> None:
    if states.is_sure:
        options = _readings_of(states.endings[0], profile, states)
    else:
        options = [*states.endings, *(single for each in states.endings for single in each.singly())]
    answers = {f"it is {each}": each.sql for each in options}
    if states.is_sure and (free := _served_for_nothing(profile, states.timeline, options[0])):
        answers[f"it is {options[0]}, or {free}"] = f"{options[0].sql} or {free.sql}"
    if states.is_sure and len(answers) == 1:
        profile.section.set("ended_when", options[0].sql, "These values close a customer's history.")
        return
    listed = "; or ".join([each.removeprefix("it is ") for each in answers][:6])
    if states.is_panel and not states.is_sure:
        answers["those who left just have no more rows"] = "false"
    profile.section.ask_for("ended_when", f"Which rows say that a customer left? It may be {listed}.", answers)


def _served_for_nothing(profile: Profile, timeline: Timeline, gone: Mark) -> Mark | None:
    """Rows with no fee that no word explains. A move to a free plan may be an ending, whatever the plan is called."""
    fees = [
        each for each in profile.numbers if (each == profile.amount or each.fits("plan")) and each.values.min() == 0
    ]
    is_explained = gone.rows
    for column in timeline.without_lagged(profile.categories):
        is_explained = is_explained | column.meaning("paused", "trial", "unpaid", "failed").rows
    free = [each.having("0") for each in timeline.without_lagged(fees) if not each.fits("before")]
    # A fee that only some kinds of row have, such as a discount, says nothing.
    free = [each for each in free if each.rows[gone.rows].mean() > 0.9 or each.column.fits("plan")]
    return next((each for each in free if 0.02 < each.rows[~is_explained].mean() < 0.7), None)


def _readings_of(named: Mark, profile: Profile, states: States) -> list[Mark]:
    """The endings as they behave, and as the words have them. Mostly the two are the same."""
    column = named.column
    gone = [*named.values, *column.meaning("free").values]
    if column not in profile.categories:
        return [column.having(*gone)]
    steps = states.timeline.transitions(column.text, merges_runs=states.is_panel)
    # An unknown word after which nothing follows may be one more way to end, unless the end came before it.
    final = steps.index[(steps.rows >= 5) & (steps.open == 0) & (steps.close > 0.95)]
    if states.is_log:
        values = states.timeline.text(column)
        final = final[final.isin(values[~values.isin(gone).groupby(states.timeline.owner).cummax()])]
    unknown = [value for value in final if value not in gone and vocabulary.meaning(value) in AFTER_ENDINGS]
    # Of two endings in a row, the first may be the notice.
    last = [value for value in gone if steps.successor.get(value) not in set(gone) - {value}]
    return [column.having(*last, *unknown), column.having(*gone)]


def _written_in_hindsight(profile: Profile, states: States) -> list[Column]:
    timeline = states.timeline
    flags = vocabulary.named((each.name for each in profile.unused), "has_left", "has_stayed")
    found = [*map(profile.columns.__getitem__, flags), *profile.candidates("after_leaving")]
    found += [*profile.candidates("reason"), *marks_of_last_rows(profile, timeline)]
    if ended_when := profile.section.trial.get("ended_when"):
        # Such as `is_last_month` and `last_active_month`, which say in advance which row will be the last.
        served = timeline.time[~profile.passes(ended_when)]
        last = served.groupby(timeline.owner).transform("max")
        found += [each for each in profile.categories if mirrors(each, served == last)]
        found += [each for each in profile.unused_dates if (each.dates[last.index] == last).mean() > 0.9]
    if states.is_prepaid:  # a payment's status is edited later, unlike its note of a cancellation
        edited = [each for each in profile.candidates("overwritten") if not each.has_dates]
        found += [each for each in edited if "cancel" not in each.name.lower()]
    return found
