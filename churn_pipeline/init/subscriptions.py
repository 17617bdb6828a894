"""Proposals for a table of subscriptions, and for the churn that it defines."""

import re
from datetime import date

from churn_pipeline.dates import DAY, DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.init.profile import Profile, best_named, matching
from churn_pipeline.init.proposal import Section
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.source import Source

NOT_CHURN = re.compile(r"(?i)death|deceased|died|\bclaim|matur|fixed.term|bankrupt|fraud|duplicate|migrat")
NEVER_PAID = ("incomplete", "incomplete_expired")
# A placeholder is the last end date, with at least this share of all rows.
PLACEHOLDER_SHARE = 0.1
MAX_REASONS = 30
WHY_WINDOW = {
    1: "A short window shows soonest what a list earned.",
    3: "One month holds few leavers to learn from, though what a list earned would show sooner.",
}
MANY_ENDINGS = 100  # a month; enough to learn from one month at a time


def describe_subscriptions(profile: Profile, start: str, end: str) -> None:
    section = profile.section
    section.set("start", start)
    section.set("end", end)
    if not profile.is_time(end):
        values = profile.sample[end].dropna().astype(str)
        wordy = sorted(set(values[~values.str.contains(r"\d")]))
        if 0 < len(wordy) <= 3:
            section.set("no_end", wordy, "These stand where a date would, so they are taken as no end yet.")
    propose_notice(profile, end)
    propose_id(profile, start)
    status = best_named(profile.others(), ["^status$"])
    if status and profile.sample[status].isin(NEVER_PAID).any():
        condition = f"coalesce({identifier(status)}, '') not in ({', '.join(map(literal, NEVER_PAID))})"
        section.set("where", condition, "Stripe keeps sign-ups whose first payment never went through.")


def propose_notice(profile: Profile, end: str) -> None:
    times = [name for name in profile.others() if profile.is_time(name)]
    notice = best_named(times, ["notice|request", "cancell?ed|cancellation"])
    if notice and profile.is_time(end):
        both = profile.sample[[notice, end]].dropna()
        if (both[notice] <= both[end]).mean() >= 0.5:
            profile.section.set("end_known_at", notice, f"It comes before {end}, so it is taken as the notice.")


def propose_id(profile: Profile, start: str) -> None:
    name = best_named(profile.others(), ["^(subscription|sub|contract|policy)_?id$", "^id$"])
    if name:
        # Rows that share an id but not a start are periods of one subscription, and none replaces another.
        varies = (profile.sample.groupby(name).nunique(dropna=False) > 1).any()
        # Rows that differ, but never in their end, are its items, and all of them count.
        are_items = varies.any() and not varies[profile.section.values["end"]]
        # Whole exports replace each other with no id, which would keep only one item of each subscription.
        are_exports = profile.files > 1 and profile.repeats(name) > 1.5
        if not (are_items or are_exports or varies[start] or varies[profile.section.values["customer"]]):
            profile.section.set("id", name, "Rows that share it are one subscription.")


def propose_endings(profile: Profile) -> None:
    section, source = profile.section, profile.load()
    ends = profile.query(render("init/ends", subscriptions=source.sql)).iloc[0]
    if ends.last_end_rows >= max(PLACEHOLDER_SHARE * source.rows, 3 * ends.other_peak_rows, 5) and not ends.open_rows:
        last: date = ends.last_end.date()
        share = ends.last_end_rows / source.rows
        section.set("no_end", [last], f"{share:.0%} of the rows end on this last date, so it is taken as no end yet.")
        if (ends.last_end - ends.last_other_day).days <= 2 * DAYS_PER_MONTH:
            section.set("complete_through", last - DAY, "The data seem to stop then. Move both dates with each export.")
    elif not ends.open_rows and "end_known_at" not in section.values:
        why = "Every row has an end. If periods are prepaid, so that it is known from the start, set this."
        section.offer("end_known_at", section.values["start"], why)

    faults = render("history/subscription_faults", subscriptions=source.sql)
    renewals = profile.query(faults, {"grace_days": 7}).iloc[0]
    if renewals.next_day_count > renewals.renewal_count / 2:
        why = "Most renewals start the day after an end, so an end is the last day served."
        section.set("end_inclusive", True, why)
    elif ends.month_end_share > 0.9 and ends.month_start_share > 0.9:
        why = "Subscriptions run from a month's first day to a last, so an end is the last day served."
        section.set("end_inclusive", True, why)


def define_subscription_churn(churn: Section, profile: Profile, source: Source | None) -> None:
    churn.set("definition", "subscription", "Its rows have a start and an end.")
    churn.set("source", profile.table.name)
    if source is None:
        churn.set("window", "3 months")
        return
    pace = profile.query(render("init/pace", subscriptions=source.sql)).iloc[0]
    months, rate = (pace.history_days / DAYS_PER_MONTH, pace.endings / max(pace.days_served / DAYS_PER_MONTH, 1))
    window = Span(months=3 if months >= 15 and rate < 0.03 and rate * pace.active < MANY_ENDINGS else 1)
    why = f"About {rate:.1%} of customers leave in a month, and there are {months:.0f} months of history."
    churn.set("window", str(window), f"{why} {WHY_WINDOW[window.months]}")
    churn.offer("lead", "7 days", "The time that your team needs to act on a list.")
    ask_about_reasons(churn, profile, source)


def ask_about_reasons(churn: Section, profile: Profile, source: Source) -> None:
    texts = {column.name: column.key for column in source.columns if column.kind == "text"}
    for name in matching(texts, "reason|cause|grund|(end|termination|exit)_type"):
        counted = profile.query(
            f"select {identifier(texts[name])} as reason, count(*) as endings from ({source.sql}) "
            f"where _end is not null and {identifier(texts[name])} is not null group by 1 order by 2 desc, 1"
        )
        if not 1 < len(counted) <= MAX_REASONS:
            continue
        doubtful = [reason for reason in counted.reason if NOT_CHURN.search(reason)]
        listed = ", ".join(f"{reason} ({endings:,})" for reason, endings in counted.itertuples(index=False))
        excluded = ", ".join(map(literal, doubtful or list(counted.reason[-1:])))
        why = f"Leave out endings that no call could prevent. The values of {name}: {listed}."
        churn.offer("counts_when", f"{identifier(name)} not in ({excluded})", why)
        if doubtful:
            churn.questions.append(
                f"Are endings with {name} {excluded} churn? They count as churn until you set churn.counts_when."
            )
        return
