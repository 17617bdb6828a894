"""Tables of subscriptions: which columns start and end the service, and what counts as leaving."""

import re
from dataclasses import dataclass
from datetime import date

import pandas as pd

from churn_pipeline.dates import DAY, DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.init import names
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.source import Source

SHORTEST_SUBSCRIPTION = pd.Timedelta(days=3)
MONTH = pd.Timedelta(days=32)
AGREES = 0.8  # balanced accuracy of an end against the status; the runs' checks find the rows that disagree
PLACEHOLDER_SHARE = 0.1  # a placeholder is the last end date, with at least this share of all rows
UNPREVENTABLE = re.compile(r"(?i)death|deceased|died|\bclaim|matur|fixed.term")
DOUBTFUL = re.compile(r"(?i)bankrupt|fraud|duplicate|migrat")
MAX_REASONS = 30
MANY_ENDINGS = 100  # a month; enough to learn from one month at a time
WHY_WINDOW = {
    1: "A short window shows soonest what a list earned.",
    3: "One month holds few leavers to learn from, though what a list earned would show sooner.",
}


@dataclass(frozen=True)
class Status:
    column: str
    gone_values: list[str]
    is_gone: pd.Series
    is_live: pd.Series


@dataclass(frozen=True)
class Service:
    start: str
    end: str
    status: Status | None
    is_sure: bool  # the end's name or the status says that it is one
    other_ends: tuple[str, ...] = ()
    lasts_long: bool = False  # as no order does until it is shipped


def _find_status(profile: Profile) -> Status | None:
    """The column that says who has left: a status, or else a flag."""
    for name in vocabulary.named(profile.categories(), "status", "has_left", "has_stayed"):
        if gone := profile.gone_values(name):
            values = profile.text(name)
            unclear = profile.values_meaning(name, "paused", "unpaid", "never_paid")
            return Status(name, gone, values.isin(gone), ~values.isin([*gone, *unclear]))
    return None


def find_service(profile: Profile, customer: str) -> Service | None:
    """The start and end, if the rows are subscriptions."""
    times = profile.service_dates
    status, start = _find_status(profile), _find_start(profile, times)
    if not start:
        return None
    later = [name for name in times if name != start and _lasts(profile, start, name)]
    # The billing period is the end only for want of another.
    named = sorted(
        dict.fromkeys([*profile.candidates("end", later), *profile.candidates("paid_through", later)]),
        key=lambda name: names.fits(name, "billing_period"),
    )
    if status:
        agreement = {name: _agreement(profile, start, name, status) for name in [*named, *later]}
        best = max(agreement.values(), default=0)
        agreeing = [name for name in agreement if agreement[name] >= max(best - 0.25 * (name in named), AGREES)]
        # An end that is missing for some who left, or stale for some who stayed, is found out by the runs' checks.
        is_labelled = profile.repeats(customer) <= REPEATED and not vocabulary.suggests(status.column, "status")
        named = [name for name in agreeing if name in named] or agreeing or ([] if is_labelled else named)
    unnamed = [name for name in later if 0.02 < profile.dates(name).isna().mean() < 0.98]
    # An end that has happened lies in the past, unlike a renewal.
    unnamed.sort(key=lambda name: (profile.dates(name).dropna() > profile.dates(start).max()).mean())
    if not (ends := named or unnamed) or not _are_ongoing(profile, customer, start, ends[0]):
        return None
    end, is_sure = _last_of_ends(profile, ends), bool(named) or _follows_a_category(profile, ends[0])
    lasts_long = bool((profile.dates(end) - profile.dates(start)).median() > MONTH)
    return Service(start, end, status, is_sure, tuple(name for name in ends if name != end), lasts_long)


def _find_start(profile: Profile, times: list[str]) -> str | None:
    """The first of the likeliest names that does not move with the billing period."""
    own = [name for name in times if name in profile.evidence or not profile.joined]
    filled = [name for name in own if profile.dates(name).notna().mean() > 0.6]
    periods = [name for name in profile.candidates("start", times) if names.fits(name, "billing_period")]
    starts = [
        name for name in profile.candidates("start", filled) if name not in periods and not names.fits(name, "ended")
    ]
    steady = [name for name in starts if not any(_moves(profile, name, other, periods) for other in starts)]
    # Each row may be one period of a longer subscription. Else no name helps, and the earliest is the start.
    unnamed = sorted(
        (name for name in filled if not names.fits(name, "end")), key=lambda name: profile.dates(name).median()
    )
    return next(iter([*steady, *(name for name in periods if name in filled), *unnamed]), None)


def _moves(profile: Profile, start: str, other: str, periods: list[str]) -> bool:
    """Whether it runs ahead of another start, and then lands on the current period, a renewal day or near today."""
    dates, first = profile.dates(start).dt.normalize(), profile.dates(other).dt.normalize()
    is_ahead = dates > first + MONTH
    if is_ahead.mean() < 0.02:
        return False
    on_period = any((dates == profile.dates(each).dt.normalize())[is_ahead].mean() > 0.5 for each in periods)
    renews = ((dates.dt.day - first.dt.day).abs() <= 1) | ((dates - first).dt.days % 30 == 0)
    on_renewal = renews[is_ahead].mean() > 0.9 and (dates == first).any() and not dates.dt.is_month_start.all()
    is_recent = (dates[is_ahead] > dates.max() - MONTH).mean() > 0.4
    are_both_starts = names.fits(start, "service_start") and names.fits(other, "service_start")
    return bool(on_period or on_renewal or is_recent or are_both_starts)


def _lasts(profile: Profile, start: str, end: str) -> bool:
    lengths = (profile.dates(end) - profile.dates(start)).dropna()
    return (lengths >= -DAY).mean() > 0.7 and lengths[lengths >= -DAY].quantile(0.75) >= SHORTEST_SUBSCRIPTION


def _agreement(profile: Profile, start: str, end: str, status: Status) -> float:
    """Those who have left have an end that has come, and the others have none that has passed."""
    ends, today = profile.dates(end), profile.dates(start).max()
    found, spared = (ends < today + 2 * MONTH)[status.is_gone], ~(ends < today - MONTH)[status.is_live]
    return (found.mean() + (spared.mean() if len(spared) else 1)) / 2


def _follows_notice(profile: Profile, notice: str, end: str) -> bool:
    gaps = (profile.dates(end) - profile.dates(notice))[profile.dates(notice).notna()]
    return bool((gaps >= -DAY).mean() > 0.8 and DAY / 2 < gaps.mean() < 13 * MONTH)


def _last_of_ends(profile: Profile, ends: list[str]) -> str:
    """Of a notice and the end that follows it, the end."""
    first, *others = ends
    later = [
        name for name in others if not names.fits(name, "billing_period") and _follows_notice(profile, first, name)
    ]
    return later[0] if later and names.fits(first, "notice") else first


def _are_ongoing(profile: Profile, customer: str, start: str, end: str) -> bool:
    """Unlike orders that were cancelled or rentals that came back, a customer's subscriptions follow each other."""
    if profile.is_named("event_table"):
        return False
    if profile.is_named("subscription_table") or (profile.vendor and not profile.best("order_id")):
        return True
    if profile.best("order_id") and not profile.best("agreement_id"):
        return False
    rows = pd.DataFrame({"who": profile.sample[customer], "start": profile.dates(start), "end": profile.dates(end)})
    rows = rows.drop_duplicates(["who", "start"]).sort_values("start")
    follows = (rows.start - rows.groupby("who").end.shift()).abs() <= 7 * DAY
    return len(rows) - follows.sum() <= 2 * rows.who.nunique()


def _follows_a_category(profile: Profile, end: str) -> bool:
    """As an end follows a status, in any language."""
    is_blank = profile.dates(end).isna()
    shares = (is_blank.groupby(profile.sample[name]).transform("mean") for name in profile.categories())
    return any(((share - is_blank).abs() < 0.05).mean() > 0.95 for share in shares)


def describe_subscriptions(profile: Profile, service: Service) -> None:
    section, start, end = profile.section, service.start, service.end
    section.set("kind", "subscriptions", profile.origin)
    _propose_start(profile, service)
    _propose_end(profile, service)
    if profile.dates(start).isna().any() and service.status:
        section.set("where", f"{identifier(start)} is not null", "Some subscriptions never started.")
    if not profile.is_time(end):
        undated = profile.text(end)[profile.dates(end).isna()].dropna()
        words = sorted(undated[~undated.str.contains(r"\d|^#")].unique())
        if 0 < len(words) <= 3 and not vocabulary.meaning_any(words, "ended", "paused", "unpaid"):
            section.set("no_end", words, "These stand where a date would, so they are taken as no end yet.")
    _propose_id(profile, service)
    _propose_notice(profile, service)
    _propose_trials(profile, service)
    if section.values.get("end") == end:
        _complete_end(profile, service)
    _ask_about_free_plans(profile, service)
    times = profile.other_dates()
    if paused_at := profile.best("paused_at", times):
        section.set("paused_at", paused_at, "A customer is not active during a pause, and has not churned.")
        if resumed_at := profile.best("resumed_at", times) or _end_of_pause(profile, paused_at):
            section.set("resumed_at", resumed_at)


def _propose_start(profile: Profile, service: Service) -> None:
    """With no name to go by, the earliest date may as well be a birth or a registration."""
    start, ends = service.start, profile.dates(service.end).dropna()

    def is_rival(name: str) -> bool:
        dates = profile.dates(name)
        differs = ((dates - profile.dates(start)) > 7 * DAY).mean() > 0.05
        # The last payment or login comes just before the end, and the start does not.
        return differs and dates.notna().mean() > 0.9 and (ends - dates[ends.index] > 2 * MONTH).mean() > 0.5

    is_named = start in profile.candidates("start", profile.times)
    others = [] if is_named else [name for name in profile.service_dates if name != service.end]
    if rivals := list(filter(is_rival, others)):
        question = f"From which date on is a customer served: {names.listing([start, *rivals])}?"
        profile.section.ask_for("start", question, {f"it is {name}": name for name in [start, *rivals]})
    else:
        profile.section.set("start", start)


def _propose_end(profile: Profile, service: Service) -> None:
    section, end = profile.section, service.end
    may_be_notice = not profile.vendor and not names.fits(end, "service_end") and profile.is_time(end)
    later = [name for name in profile.other_dates() if name in profile.service_dates]
    served = next((name for name in later if may_be_notice and _follows_notice(profile, end, name)), None)
    if served:
        section.set("derive", {"service_end": f"if({identifier(end)} is null, null, {identifier(served)})"})
        question = f"Those who left have a date in {end}, and a later one in {served}. Until when were they served?"
        answers = {f"until {served}": "service_end", f"until {end}": end}
        section.ask_for("end", question, answers, also={f"until {served}": {"end_known_at": end}})
    elif service.is_sure:
        section.set("end", end)
    else:
        answers = {"it is": end} | {f"{name} is": name for name in service.other_ends}
        way_out = f" If not, run `churn init` without {names.listing(list(profile.joined))}." * (
            end not in profile.evidence
        )
        section.ask_for("end", f"Is {end} the day on which a customer left?{way_out}", answers)


def _end_of_pause(profile: Profile, paused_at: str) -> str | None:
    """A date that only those who paused have, and that follows the pause."""
    paused = profile.dates(paused_at)
    others = profile.other_dates()
    return next(
        (name for name in others if (profile.dates(name) >= paused)[profile.dates(name).notna()].mean() > 0.95), None
    )


def _end_of_trial(profile: Profile, service: Service) -> str | None:
    """A date that comes a fixed few weeks after the start, and on which many leave."""
    for name in profile.other_dates():
        days = (profile.dates(name) - profile.dates(service.start)).dt.days.dropna()
        leave_then = profile.dates(name).dt.normalize() == profile.dates(service.end).dt.normalize()
        is_short = _is_term(profile, service, name) and 2 < days.median() < 27
        if is_short and leave_then.sum() >= max(10, 0.03 * len(days)):
            return name
    return None


def _is_term(profile: Profile, service: Service, name: str) -> bool:
    """Whether the date comes a fixed time after the start, and so records nothing that happened."""
    weeks = (profile.dates(name) - profile.dates(service.start)).dt.days.dropna() // 7
    return weeks.value_counts().head(3).sum() > 0.9 * len(weeks)


def _propose_trials(profile: Profile, service: Service) -> None:
    """A trial shows as its end, as its length, or as a row of its own."""
    section = profile.section
    why = "A customer counts from the end of their trial, and not at all if they left by then."
    if trial_end := profile.best("trial_end", profile.other_dates()) or _end_of_trial(profile, service):
        section.set("trial_end", trial_end, why)
        return
    if days := profile.best("trial_days", profile.numbers()):
        section.set("derive", {"trial_over": f"{identifier(service.start)} + to_days({identifier(days)}::integer)"})
        section.set("trial_end", "trial_over", why)
        return
    starts = profile.dates(service.start)
    lengths = profile.dates(service.end).fillna(starts.max()) - starts
    for name in profile.categories():
        values = profile.values_meaning(name, "trial", "yes" if names.fits(name, "is_trial") else "")
        # Where marked rows go on for long, the mark only says how a customer came.
        if values and (lengths[profile.text(name).isin(values)] <= 2 * MONTH).mean() > 0.95:
            section.set("where", f"not {profile.holds(name, values)}", "A trial makes no customer.")


def _ask_about_free_plans(profile: Profile, service: Service) -> None:
    is_open = profile.dates(service.end).isna()
    free = {name: profile.values_meaning(name, "free") for name in profile.categories()}
    free |= {name: ["0"] for name in profile.candidates("amount", profile.numbers())[:1]}
    for name, values in free.items():
        if 0.02 < (share := profile.text(name)[is_open].isin(values).mean()) < 1:
            # An ended row stays in, as its plan may have been overwritten when the customer left.
            paying = f"not ({profile.holds(name, values)} and {identifier(service.end)} is null)"
            question = f"{share:.0%} of the open rows have {name} {' or '.join(values)}. Are they customers?"
            profile.section.ask_for("where", question, {"they are not": paying, "they are": "true"})
            return


def _propose_id(profile: Profile, service: Service) -> None:
    if not (name := profile.best("agreement_id")):
        return
    repeated = profile.sample[profile.sample[name].duplicated(keep=False)]
    varies = (repeated.groupby(name).nunique(dropna=False) > 1).any()
    if varies.get(service.start) or varies.get(profile.owner):
        return  # its rows are periods, and none replaces another
    # Of versions, each has a date of its own.
    stamps = [name for name in profile.others() if profile.is_time(name) and profile.dates(name).notna().all()]
    stamps = [stamp for stamp in stamps if repeated.duplicated([name, stamp]).mean() < 0.1 and profile.plain.files == 1]
    since = profile.best("valid_from", set(profile.times) & set(profile.others()))
    if (since := since or (varies.get(service.end) and next(iter(stamps), None))) and varies.get(since):
        profile.section.set("id", name, "Rows that share it are versions of one subscription.")
        profile.section.set("known_at", since)
        return
    # Rows that differ, but never in their end, are its items, and all of them count.
    are_items = varies.any() and not varies[service.end]
    # Whole exports replace each other with no id, which would keep only one item of each subscription.
    are_exports = profile.plain.files > 1 and profile.repeats(name) > 1.5
    if not (are_items or are_exports):
        profile.section.set("id", name, "Rows that share it are one subscription.")


def _propose_notice(profile: Profile, service: Service) -> None:
    for notice in profile.candidates("notice", profile.other_dates()):
        gaps = (profile.dates(service.end) - profile.dates(notice)).dropna()
        if notice != service.end and (gaps >= pd.Timedelta(0)).mean() >= 0.5:
            profile.section.set("end_known_at", notice, f"It comes before {service.end}, so it is taken as the notice.")
            return


def _complete_end(profile: Profile, service: Service) -> None:
    """Where no one column holds the end of all who left and of nobody else, derives one that does."""
    section, status, end = profile.section, service.status, identifier(service.end)
    is_open, derived, why = profile.dates(service.end).isna(), None, ""
    dated = [name for name in profile.other_dates() if name in profile.service_dates]
    others = [name for name in profile.candidates("end", dated) if not names.fits(name, "billing_period")]
    others = [name for name in others if not _is_term(profile, service, name)]
    if status and names.fits(service.end, "billing_period") and profile.repeats(profile.owner) < 2:
        derived = f"if({profile.holds(status.column, status.gone_values)}, {end}, null)"
        why = f"{service.end} moves on with each bill, so it is an end only for those who left."
    for other in others if profile.is_time(service.end) else []:
        dates = profile.dates(other)[is_open]
        if (profile.dates(service.end) - profile.dates(other)).median() > 13 * MONTH:  # too long for a notice
            derived = f"least({end}, {identifier(other)})"
        elif status and dates[status.is_gone].count():
            derived = (
                f"coalesce({end}, if({profile.holds(status.column, status.gone_values)}, {identifier(other)}, null))"
            )
        elif not status and (dates < profile.dates(service.start).max() - 13 * MONTH).sum() > dates.count() / 10:
            derived = f"coalesce({end}, {identifier(other)})"
        else:
            continue
        why = f"Some left on {other}."
        break
    if derived:
        section.set("derive", {"service_end": derived}, why)
        section.set("end", "service_end")


def propose_endings(profile: Profile, source: Source) -> None:
    """What the spread of the ends says about placeholders, and about the last day served."""
    section = profile.section
    ends = profile.query(render("init/ends", subscriptions=source.sql)).iloc[0]
    if ends.last_end_rows >= max(PLACEHOLDER_SHARE * source.rows, 3 * ends.other_peak_rows, 5) and not ends.open_rows:
        last: date = ends.last_end.date()
        share = ends.last_end_rows / source.rows
        section.set("no_end", [last], f"{share:.0%} of the rows end on this last date, so it is taken as no end yet.")
        if (ends.last_end - ends.last_other_day).days <= 2 * DAYS_PER_MONTH:
            section.set("complete_through", last - DAY, "The data seem to stop then. Move both dates with each export.")
    elif not ends.open_rows and "end_known_at" not in section.values and "start" in section.values:
        why = "Every row has an end. If periods are prepaid, so that it is known from the start, set this."
        section.offer("end_known_at", section.values["start"], why)

    renewals = profile.query(render("history/subscription_faults", subscriptions=source.sql), {"grace_days": 7}).iloc[0]
    if renewals.next_day_count > renewals.renewal_count / 2:
        section.set(
            "end_inclusive", True, "Most renewals start the day after an end, so an end is the last day served."
        )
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


def ask_about_reasons(churn: Section, profile: Profile) -> None:
    for name in profile.candidates("reason", (name for name in profile.others() if not profile.is_number(name))):
        counts = profile.text(name).value_counts()
        if profile.is_time(name) or not 1 < len(counts) <= MAX_REASONS:
            continue
        listed = f"The values of {name}: {', '.join(f'{reason} ({rows:,})' for reason, rows in counts.items())}."
        unpreventable = [reason for reason in counts.index if UNPREVENTABLE.search(reason)]
        doubtful = unpreventable or [reason for reason in counts.index if DOUBTFUL.search(reason)] or counts.index[-1:]
        others = f"{identifier(name)} not in ({', '.join(map(literal, doubtful))})"
        if unpreventable:
            question = f"Are endings with {name} {' or '.join(unpreventable)} churn? {listed}"
            churn.ask_for("counts_when", question, {"they are no churn": others, "every ending is churn": "true"})
        else:
            churn.offer("counts_when", others, f"Leave out endings that no call could prevent. {listed}")
        return
