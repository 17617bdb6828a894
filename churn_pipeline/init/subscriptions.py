"""Tables of subscriptions: which columns start and end the service, and its notices, trials and pauses."""

from dataclasses import dataclass

import pandas as pd

from churn_pipeline.dates import DAY, DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.init import names
from churn_pipeline.init.column import MAX_OUTCOMES, MONTH, Column, Mark
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Answers, Section
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.source import Source

SHORTEST_SUBSCRIPTION = pd.Timedelta(days=3)
LONGEST_NOTICE = 13 * MONTH
AGREES = 0.8  # balanced accuracy of an end against the status; the runs' checks find the rows that disagree
PLACEHOLDER_SHARE = 0.1  # a placeholder is the last end date, with at least this share of all rows
MANY_ENDINGS = 100  # a month; enough to learn from one month at a time
WHY_WINDOW = {
    1: "A short window shows soonest what a list earned.",
    3: "One month holds few leavers to learn from, though what a list earned would show sooner.",
}


@dataclass(frozen=True)
class Service:
    start: Column
    end: Column
    gone: Mark | None  # the status or flag of those who have left
    is_sure: bool  # the end's name or the status says that it is one
    other_ends: list[Column]

    @property
    def lasts_long(self) -> bool:
        """As no order does until it is shipped."""
        return bool(self.end.since(self.start).median() > MONTH)


def find_service(profile: Profile, customer: Column) -> Service | None:
    """The start and end, if the rows are subscriptions."""
    if not (start := _find_start(profile)):
        return None
    statuses = vocabulary.named((each.name for each in profile.categories), "status", "has_left", "has_stayed")
    gone = next(filter(None, (profile.columns[name].gone for name in statuses)), None)
    later = [each for each in profile.service_dates if each != start and _lasts(start, each)]
    supported = _supported_ends(profile, customer, start, later, gone)
    unnamed = [each for each in later if 0.02 < each.dates.isna().mean() < 0.98]
    # An end mostly lies in the past, unlike a renewal, and more customers have one than have a pause.
    unnamed.sort(key=lambda each: ((each.dates.dropna() > start.dates.max()).mean() > 0.25, -each.dates.count()))
    if not (ends := supported or unnamed) or not _follow_each_other(profile, customer, start, ends[0]):
        return None
    end = ends[0]
    if end.fits("notice") or not (supported or gone):
        end = next((each for each in ends[1:] if not each.fits("billing_period") and _follows_notice(end, each)), end)
    is_sure = bool(supported) or _follows_a_category(profile, ends[0])
    return Service(start, end, gone, is_sure, [each for each in ends if each != end])


def _find_start(profile: Profile) -> Column | None:
    """The first of the likeliest names that does not move with the billing period."""
    times = profile.service_dates
    own = [each for each in times if each.name in profile.evidence or not profile.joined]
    filled = [each for each in own if each.dates.notna().mean() > 0.6]
    newest = max((each.dates.median() for each in filled), default=None)
    filled = [each for each in filled if newest - each.dates.quantile(0.99) < 120 * MONTH]  # no births
    periods = [each for each in profile.candidates("start", times) if each.fits("billing_period")]
    starts = [each for each in profile.candidates("start", filled) if not each.fits("billing_period", "ended")]
    steady = [each for each in starts if not any(_moves(each, other, periods) for other in starts)]
    # Each row may be one period of a longer subscription. Else no name helps, and the earliest is the start.
    unnamed = sorted((each for each in filled if not each.fits("end")), key=lambda each: each.dates.median())
    return next(iter([*steady, *(each for each in periods if each in filled), *unnamed]), None)


def _moves(start: Column, other: Column, periods: list[Column]) -> bool:
    """Whether it runs ahead of another start, and then lands on the current period, a renewal day or near today."""
    days, first = start.days, other.days
    is_ahead = days > first + MONTH
    if is_ahead.mean() < 0.02:
        return False
    on_period = any((days == period.days)[is_ahead].mean() > 0.5 for period in periods)
    renews = ((days.dt.day - first.dt.day).abs() <= 1) | ((days - first).dt.days % 30 == 0)
    on_renewal = renews[is_ahead].mean() > 0.9 and (days == first).any() and not days.dt.is_month_start.all()
    is_recent = (days[is_ahead] > days.max() - MONTH).mean() > 0.4
    return bool(on_period or on_renewal or is_recent or (start.fits("service_start") and other.fits("service_start")))


def _lasts(start: Column, end: Column) -> bool:
    lengths = end.since(start)
    return (lengths >= -DAY).mean() > 0.7 and lengths[lengths >= -DAY].quantile(0.75) >= SHORTEST_SUBSCRIPTION


def _supported_ends(
    profile: Profile, customer: Column, start: Column, later: list[Column], gone: Mark | None
) -> list[Column]:
    """The dates that a name or the status speaks for. The billing period is the end only for want of another."""
    named = list(dict.fromkeys([*profile.candidates("end", later), *profile.candidates("paid_through", later)]))
    named.sort(key=lambda each: each.fits("billing_period"))
    if not gone:
        return named
    agreement = {each: _agreement(each, gone, today=start.dates.max()) for each in [*named, *later]}
    best = max(agreement.values(), default=0)
    if agreeing := [each for each in named if agreement[each] >= max(best - 0.25, AGREES)]:
        return agreeing
    # A flag that no date agrees with is a label. A status that none agrees with is left to the runs' checks.
    is_label = not customer.repeats and not vocabulary.suggests(gone.column.name, "status")
    return [each for each in agreement if agreement[each] >= max(best, AGREES)] or ([] if is_label else named)


def _agreement(end: Column, gone: Mark, today: pd.Timestamp) -> float:
    """Those who have left have an end that has come, and the others have none that has passed."""
    is_live = ~(gone.rows | gone.column.meaning("paused", "unpaid", "never_paid").rows)
    found, spared = (end.dates < today + 2 * MONTH)[gone.rows], ~(end.dates < today - MONTH)[is_live]
    return (found.mean() + (spared.mean() if len(spared) else 1)) / 2


def _follows_notice(notice: Column, end: Column) -> bool:
    gaps = end.since(notice)
    return bool((gaps >= -DAY).sum() > 0.8 * notice.dates.count() and DAY / 2 < gaps.mean() < LONGEST_NOTICE)


def _follow_each_other(profile: Profile, customer: Column, start: Column, end: Column) -> bool:
    """As a customer's subscriptions do, unlike orders that were cancelled or rentals that came back."""
    if profile.is_named("event_table"):
        return False
    if profile.is_named("subscription_table") or (profile.vendor and not profile.best("order_id")):
        return True
    if profile.best("order_id") and not profile.best("agreement_id"):
        return False
    rows = pd.DataFrame({"who": customer.values, "start": start.dates, "end": end.dates})
    rows = rows.drop_duplicates(["who", "start"]).sort_values("start")
    follows = (rows.start - rows.groupby("who").end.shift()).abs() <= 7 * DAY
    return len(rows) - follows.sum() <= 2 * rows.who.nunique()


def _follows_a_category(profile: Profile, end: Column) -> bool:
    """As an end follows a status, in any language."""
    is_blank = end.dates.isna()
    shares = (is_blank.groupby(column.values).transform("mean") for column in profile.categories)
    return any(((share - is_blank).abs() < 0.05).mean() > 0.95 for share in shares)


def describe_subscriptions(profile: Profile, service: Service) -> None:
    profile.section.set("kind", "subscriptions", profile.origin)
    _propose_start(profile, service)
    _propose_end(profile, service)
    _propose_id(profile, service)
    _propose_trials(profile, service)
    if profile.section.values.get("end") == service.end.name:
        _end_only_leavers(profile, service)
    _propose_pauses(profile)


def _propose_start(profile: Profile, service: Service) -> None:
    start, others = service.start, [each for each in profile.service_dates if each not in (service.start, service.end)]
    rivals = (
        [] if start.fits("service_start") and profile.vendor else [each for each in others if _may_start(each, service)]
    )
    answers: Answers = {}
    for each in [start, *rivals]:
        lacks_some = each.dates.isna().any() and (service.gone or each != start)
        answers[f"it is {each}"] = {"start": each} | ({"where": f"{each.sql} is not null"} if lacks_some else {})
    question = f"From which date on is a customer served: {names.listing([start, *rivals])}?"
    profile.section.choose(question, answers, {"where": "Some subscriptions never started."})


def _may_start(date: Column, service: Service) -> bool:
    """Whether the start may be only a registration, and this the day of the installation or the first payment."""
    start, end = service.start, service.end
    is_later = (date.dates - start.dates > 5 * DAY).mean() > 0.05
    is_soon = date.since(start).quantile(0.9) < 3 * MONTH and not date.fits("end", "billing_period")
    # The last payment or login comes just before the end, and the start does not.
    is_early = (end.since(date) > 2 * MONTH).mean() > 0.5
    lasted = end.dates.fillna(start.dates.max()) - start.dates > 2 * MONTH
    is_needed = date.dates[lasted].notna().mean() > 0.95  # whoever lacks it did not stay
    is_open_to_doubt = not start.fits("start") or (is_soon and not _ends_trials(date, service))
    return bool(is_later and is_early and is_needed and is_open_to_doubt)


def _propose_end(profile: Profile, service: Service) -> None:
    end, answers = service.end, _possible_ends(profile, service)
    question = f"On which day does a customer's service end: {names.listing(answers)}?"
    if not service.is_sure and len(answers) == 1:
        question = f"Is {end} the day on which a customer's service ends?"
    if withdrawn := _withdrawn_endings(profile, service):
        question += f" Some of the endings may have been called off: those with {names.listing(withdrawn, 3)}."
        for rows, sql in withdrawn.items():
            keys = {"end": "service_end", "derive": {"service_end": f"if({sql}, null, {end.sql})"}}
            answers[f"{end}, but those with {rows} stayed"] = answers[end.name] | keys
    if end.name not in profile.evidence:
        question += f" If {end} is no ending, run `churn init` without {names.listing(profile.joined)}."
    answers = {f"it is {name}": {key: each for key, each in keys.items() if each} for name, keys in answers.items()}
    reasons = {"end_known_at": f"It comes before {end}, so it is taken as the notice."}
    profile.section.choose(question, answers, reasons, service.is_sure)
    if not end.is_time:
        undated = end.text[end.dates.isna()].dropna()
        words = sorted(undated[~undated.str.contains(r"\d|^#")].unique())
        if 0 < len(words) <= 3 and not vocabulary.meaning_any(words, "ended", "paused", "unpaid"):
            profile.section.set("no_end", words, "These stand where a date would, so they are taken as no end yet.")


def _propose_id(profile: Profile, service: Service) -> None:
    """Rows that share an id may be a subscription's periods, its versions, its items or copies."""
    keys = profile.candidates("agreement_id")
    # Each version may have an id of its own, beside the number that they share.
    shared_keys = [
        each for each in keys if each.repeats and each.could_be_ids and not service.start.varies_within(each.values)
    ]
    if not (key := next(iter([*shared_keys, *keys]), None)):
        return
    shared = profile.sample[key.values.duplicated(keep=False)]
    varies = (shared.groupby(key.name).nunique(dropna=False) > 1).any()
    if varies.get(service.start.name) or varies.get(profile.owner.name):
        return  # periods, of which none replaces another
    stamps = profile.candidates("valid_from", [each for each in profile.unused if each.has_dates])
    if varies.get(service.end.name) and profile.plain.files == 1:
        filled = [each for each in profile.unused_dates if each.dates.notna().all()]
        stamps += [each for each in filled if shared.duplicated([key.name, each.name]).mean() < 0.1]
    are_items = varies.any() and not varies[service.end.name]
    # Whole exports replace each other with no id, which would keep only one item of each subscription.
    are_exports = profile.plain.files > 1 and key.rows_per_value > 1.5
    if since := next((each for each in stamps if varies.get(each.name)), None):
        profile.section.set("id", key, "Rows that share it are versions of one subscription.")
        profile.section.set("known_at", since)
    elif not (are_items or are_exports):
        profile.section.set("id", key, "Rows that share it are one subscription.")


def _possible_ends(profile: Profile, service: Service) -> Answers:
    """The keys for each date that may be the last day served."""
    end, ends = service.end, [service.end] if service.is_sure else [service.end, *service.other_ends]
    found: Answers = {each.name: {"end": each, "end_known_at": _notice_of(profile, each)} for each in ends}
    if profile.vendor or not end.is_time:
        return found
    for other in (each for each in profile.unused_dates if each in profile.service_dates and each != end):
        is_event = not (other.fits("billing_period") or _is_term(other, service.start))
        may_end = other.fits("end") or (end.dates.notna().all() and other.dates.notna().mean() < 0.6)
        if other not in ends and not end.fits("service_end") and _follows_notice(end, other):
            # The end may be only the notice, and this, which the others may have too, the last day.
            derived = {"service_end": f"if({end.sql} is null, null, {other.sql})"}
            found[other.name] = {"end": "service_end", "derive": derived, "end_known_at": end}
        elif is_event and may_end and end.since(other).median() > 3 * MONTH:
            # A cancellation or a lapse may have cut the term short.
            found[other.name] = {"end": "service_end", "derive": {"service_end": f"least({end.sql}, {other.sql})"}}
        elif is_event and other != found[end.name]["end_known_at"] and _is_rival_end(other, service):
            found[other.name] = {"end": other, "end_known_at": _notice_of(profile, other)}
            if other.dates[end.dates < service.start.dates.max() - MONTH].isna().mean() > 0.05:
                derived = {"service_end": f"coalesce({other.sql}, {end.sql})"}  # or some leavers would never end
                found[other.name] |= {"end": "service_end", "derive": derived}
    return found


def _is_rival_end(date: Column, service: Service) -> bool:
    """Whatever it is called: those who have left have it, the others lack it, and for many it is another day."""
    has_date, has_left = date.dates.notna(), service.end.dates < service.start.dates.max()
    differs = (service.end.since(date).abs() > DAY).mean() > 0.05
    # Beside an end that only leavers have, a date that few of them have is rather a return.
    share, least = has_date[has_left].mean(), 0.1 if service.end.dates.notna().all() else 0.8
    return bool(differs and share > least and has_date[~has_left].mean() < share / 3)


def _withdrawn_endings(profile: Profile, service: Service) -> dict[str, str]:
    """SQL for the rows whose ending may have been only a request, by a value or a date that only endings have."""
    has_end, found = service.end.dates.notna(), {}
    for column in profile.unused if service.end.is_time and not (service.gone or has_end.all()) else []:
        is_filled = column.values.notna()
        is_of_ending = column.name not in profile.evidence or column.fits("status_of_event")
        if not is_of_ending or is_filled[~has_end].mean() > 0.02 or column.fits("reason", "descriptive", "personal"):
            continue
        if column.is_time and 0.02 < is_filled[has_end].mean() < 0.5:
            found[f"a {column}"] = f"{column.sql} is not null"
        elif not column.is_time and 1 < len(values := column.text[has_end].fillna("").unique()) <= MAX_OUTCOMES:
            doubted = column.having(*sorted(value for value in values if vocabulary.meaning(value) != "settled"))
            found |= {str(part): part.sql for part in doubted.parts() if len(part.values) < len(values)}
    return found


def _notice_of(profile: Profile, end: Column) -> Column | None:
    named = [each for each in profile.candidates("notice", profile.unused_dates) if each != end]
    return next((each for each in named if (end.since(each) >= pd.Timedelta(0)).mean() >= 0.5), None)


def _propose_trials(profile: Profile, service: Service) -> None:
    """A trial shows as its end, as its length, or as a row of its own."""
    section, start, dates = profile.section, service.start, profile.unused_dates
    why = "A customer counts from the end of their trial, and not at all if they left by then."
    if ends := profile.candidates("trial_end", dates) or [each for each in dates if _ends_trials(each, service)]:
        section.set("trial_end", ends[0], why)
    elif days := profile.best("trial_days", profile.numbers):
        section.set("derive", {"trial_over": f"{start.sql} + to_days({days.sql}::integer)"})
        section.set("trial_end", "trial_over", why)
    else:
        lengths = service.end.dates.fillna(start.dates.max()) - start.dates
        for column in profile.categories:
            # Where marked rows go on for long, the mark only says how a customer came.
            if column.trials and (lengths[column.trials.rows] <= 2 * MONTH).mean() > 0.95:
                section.set("where", f"not {column.trials.sql}", "A trial makes no customer.")


def _ends_trials(date: Column, service: Service) -> bool:
    """It comes a fixed few weeks after the start, and many leave on it."""
    days = date.since(service.start).dt.days
    is_short = _is_term(date, service.start) and 2 < days.median() < 27
    return is_short and (date.days == service.end.days).sum() >= max(10, 0.03 * len(days))


def _is_term(date: Column, start: Column) -> bool:
    """Whether it comes a fixed time after the start, and so records nothing that happened."""
    weeks = date.since(start).dt.days // 7
    return weeks.value_counts().head(3).sum() > 0.9 * len(weeks)


def _end_only_leavers(profile: Profile, service: Service) -> None:
    end, gone = service.end, service.gone
    if gone and end.fits("billing_period") and profile.owner.rows_per_value < 2:
        why = f"{end} moves on with each bill, so it is an end only for those who left."
        profile.section.set("derive", {"service_end": f"if({gone.sql}, {end.sql}, null)"}, why)
        profile.section.set("end", "service_end")


def _propose_pauses(profile: Profile) -> None:
    if not (paused := profile.best("paused_at", profile.unused_dates)):
        return
    profile.section.set("paused_at", paused, "A customer is not active during a pause, and has not churned.")
    dates = profile.unused_dates
    # Unnamed, it is a date that only those who paused have, and that follows the pause.
    following = [each for each in dates if (each.dates >= paused.dates).sum() > 0.95 * each.dates.count()]
    if resumed := profile.candidates("resumed_at", dates) or following:
        profile.section.set("resumed_at", resumed[0])


def propose_endings(profile: Profile, source: Source) -> None:
    """What the spread of the ends says about placeholders, and about the last day served."""
    section = profile.section
    ends = profile.query(render("init/ends", subscriptions=source.sql)).iloc[0]
    if ends.last_end_rows >= max(PLACEHOLDER_SHARE * source.rows, 3 * ends.other_peak_rows, 5) and not ends.open_rows:
        last, share = ends.last_end.date(), ends.last_end_rows / source.rows
        section.set("no_end", [last], f"{share:.0%} of the rows end on this last date, so it is taken as no end yet.")
        if (ends.last_end - ends.last_other_day).days <= 2 * DAYS_PER_MONTH:
            section.set("complete_through", last - DAY, "The data seem to stop then. Move both dates with each export.")
    elif not ends.open_rows and "end_known_at" not in section.values and "start" in section.values:
        why = "Every row has an end. If periods are prepaid, so that it is known from the start, set this."
        section.offer("end_known_at", section.values["start"], why)

    renewals = profile.query(render("history/subscription_faults", subscriptions=source.sql), {"grace_days": 7}).iloc[0]
    if renewals.next_day_count > renewals.renewal_count / 2:
        why = "Most renewals start the day after an end, so an end is the last day served."
        section.set("end_inclusive", True, why)
    elif ends.month_end_share > 0.9 and ends.month_start_share > 0.9:
        why = "Subscriptions run from a month's first day to a last, so an end is the last day served."
        section.set("end_inclusive", True, why)


def propose_window(churn: Section, profile: Profile, source: Source) -> None:
    pace = profile.query(render("init/pace", subscriptions=source.sql)).iloc[0]
    months, rate = (pace.history_days / DAYS_PER_MONTH, pace.endings / max(pace.days_served / DAYS_PER_MONTH, 1))
    window = Span(months=3 if months >= 15 and rate < 0.03 and rate * pace.active < MANY_ENDINGS else 1)
    why = f"About {rate:.1%} of customers leave in a month, and there are {months:.0f} months of history."
    churn.set("window", str(window), f"{why} {WHY_WINDOW[window.months]}")
    churn.offer("lead", "7 days", "The time that your team needs to act on a list.")
