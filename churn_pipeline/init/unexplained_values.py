"""Questions about the values and dates that the config does not explain, in the table that defines churn."""

from collections.abc import Iterator
from itertools import combinations, permutations, product

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.column import MAX_OUTCOMES, MAX_PAIRED, MONTH, Column, Mark
from churn_pipeline.init.definition import Activity, Candidate
from churn_pipeline.init.events import for_whole_order, none_of
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Answers, Section
from churn_pipeline.init.states import States
from churn_pipeline.init.subscriptions import Service
from churn_pipeline.quoting import literal
from churn_pipeline.sources import vocabulary

NO_PAUSES = {"paused_at": ""}  # a key must be set to answer its question
MAX_REASONS = 30


def ask_about_columns(churn: Section, chosen: Candidate) -> None:
    profile = chosen.profile
    match chosen.shape:
        case Activity():
            _ask_which_rows_count(churn, "counts_when", profile, {})
        case Service() as service:
            _ask_who_is_a_customer(profile, service)
            _ask_about_pauses(profile, service)
            _ask_about_reasons(churn, profile)
        case States() as states:
            if states.is_prepaid:
                _ask_which_rows_count(profile.section, "where", profile, _early_ends(profile, states))
            else:
                _ask_about_passing_states(profile, states)
                _ask_about_returns(profile, states)
            _ask_about_reasons(churn, profile)


def _ask_which_rows_count(section: Section, key: str, profile: Profile, more: Answers) -> None:
    """A rare value or date may mean "cancelled" or "failed" in some language or code."""
    is_idle = " or ".join(profile.section.values.get(each, "false") for each in ("void_when", "paused_when"))
    counted = profile.passes(f"coalesce({section.trial.get(key, 'true')}, true)") & ~profile.passes(is_idle)
    marks = list(filter(None, (_rare_values(profile, column, counted) for column in profile.categories)))
    marks += list(_outlasting_values(profile, counted)) if key == "counts_when" else []
    doubted = {str(mark): mark.sql for mark in marks}
    singles = {str(single): single.sql for mark in marks for single in mark.parts()}
    # A date or a reason that few rows have may be a cancellation's, and a date that few lack that of the payment.
    reasons = [each for each in profile.categories if not (each.is_number or each.fits("descriptive", "personal"))]
    for column in [*profile.unused_dates, *reasons]:
        filled = column.values[counted].notna().mean()
        if 0.02 < filled < (0.4 if column.is_time else 0.2):
            doubted[f"a {column}"] = f"{column.sql} is not null"
        elif 0.6 < filled < 0.98 and column.is_time:
            doubted[f"no {column}"] = f"{column.sql} is null"
    if not (doubted or more):
        return
    answers = {"they all do": {key: "true"}}
    for rows, sql in _subsets(doubted, singles).items():
        answers[f"all do but those with {rows}"] = {key: for_whole_order(profile, none_of(sql))}
    question = f"Do all rows of {profile.name} count in full? Some may have failed, been called off or be automatic"
    section.ask_among(f"{question}: those with {'; '.join(doubted or more)}.", answers | more)


def _subsets(doubted: dict[str, str], singles: dict[str, str]) -> dict[str, str]:
    """SQL for the rows that meet one of the conditions, any two of a few, or any at all, by what to call them."""
    pairs = list(combinations(doubted, 2)) if len(doubted) <= MAX_PAIRED else []
    joined = {
        ", or with ".join(some): " or ".join(map(doubted.__getitem__, some)) for some in [*pairs, doubted] if some
    }
    return doubted | singles | joined


def _early_ends(profile: Profile, states: States) -> Answers:
    """Answers for dates that fall inside a customer's last period, and so may have cut it short."""
    timeline, end, answers = states.timeline, states.keys["end"], {}
    for date in profile.unused_dates if isinstance(end, Column) else []:
        dated = timeline.index[date.dates[timeline.index].notna()]
        is_inside = date.dates.between(states.keys["time"].dates, end.dates)[dated]
        if len(dated) >= FEW and date.filled < 0.4 and (is_inside & timeline.is_last[dated]).mean() > 0.7:
            # An end that is known in advance would show which periods are going to be cut short.
            keys = {"derive": {"served_until": f"least({end.sql}, {date.sql})"}, "end": "served_until"}
            answers[f"service ended early on {date}"] = {"where": "true", **keys, "end_known_at": "served_until"}
    return answers


def _rare_values(profile: Profile, column: Column, counted: pd.Series) -> Mark | None:
    """Those of a status, or of any column that is like one: mostly the same, but not for each customer."""
    values = column.text[counted]
    shares = values.value_counts(normalize=True)
    is_status = column.fits("status_of_event")
    if not (rarer := [value for value in shares.index[1:] if shares[value] >= (0.001 if is_status else 0.01)]):
        return None
    doubted = column.having(*(value for value in rarer if not _says(value, "live", "settled")))
    if is_status:
        return doubted
    is_explained = column.fits("descriptive", "figure") or (profile.is_of_usage and column.fits("kind_of_event"))
    # Several words may stand for success, such as "shipped" and "delivered", so the commonest need not have most rows.
    has_rare_word = not column.is_number and shares.iloc[0] >= max(0.4, 5 * shares[rarer].min())
    is_like_status = len(shares) <= MAX_OUTCOMES and (shares.iloc[0] >= 0.6 or has_rare_word)
    if is_explained or not is_like_status or not column.varies_within(profile.owner.values[counted]):
        return None
    return doubted


def _says(value: str, *meanings: str) -> bool:
    """A subscription that is overdue or about to be cancelled is live, but such a row shows no payment or return."""
    return vocabulary.meaning(value) in meanings and not names.fits(value, "unsettled")


def _outlasting_values(profile: Profile, counted: pd.Series) -> Iterator[Mark]:
    """Kinds of row that go on after a customer's others have stopped, as fees, interest and mailings do."""
    assert profile.event_time
    for column in profile.categories:
        is_of_calendar = column.varies_within(profile.event_time.days.dt.to_period("M")) < 0.1
        if column.is_number or is_of_calendar or column.fits("overwritten", "descriptive"):
            continue
        by_kind = profile.event_time.dates[counted].groupby([profile.owner.values, column.text])
        first, last, shares = by_kind.min().unstack(), by_kind.max().unstack(), column.text.value_counts(normalize=True)
        usual = [value for value in last if shares[value] >= 0.1]
        outlasting = set()
        for value, other in product(last, usual):
            # By chance alone, a kind would begin before another as often as it ends after it.
            earlier, later = (
                (gaps > 3 * MONTH).sum() for gaps in (first[other] - first[value], last[value] - last[other])
            )
            if later > max(FEW, len(last) / 10) + 3 * earlier:
                outlasting.add(value)
        if outlasting:
            yield column.having(*sorted(outlasting))


def _ask_who_is_a_customer(profile: Profile, service: Service) -> None:
    """Rows that pay nothing, or that never end as those of staff and tests do not, may be no customers."""
    end, keys = service.end, profile.section.trial
    is_open = end.dates.isna() & profile.passes(keys.get("where", "true"))
    for column in profile.categories:  # these explain why a row pays nothing
        is_open &= ~column.meaning("paused", "trial", "unpaid", "never_paid", "ended").rows
    free = [column.meaning("free") for column in profile.categories]
    free += [profile.amount.having("0")] if profile.amount else []
    marks = [mark for mark in free if 0.02 < mark.rows[is_open].mean() < 1][:1]
    is_paying = is_open & ~marks[0].rows if marks else is_open
    marks += [mark for mark in _never_ending(profile, service) if is_paying[mark.rows].mean() > 0.5]
    if not marks:
        return
    doubted = {str(mark): mark.sql for mark in marks}
    for mark in marks:
        # If nearly all ended rows have the value, it was written when they left, and they were customers until then.
        if mark.rows[end.dates.notna()].mean() > 0.9:
            doubted[str(mark)] += f" and {end.sql} is null"
    answers = {f"those with {rows} are not": none_of(sql) for rows, sql in _subsets(doubted, {}).items()}
    shares = "; ".join(f"{mark.rows[is_open].mean():.0%} have {mark}" for mark in marks)
    question = f"Of the open rows, {shares}. Are they customers?"
    profile.section.ask_for("where", question, answers | {"they all are": "true"})


def _never_ending(profile: Profile, service: Service) -> Iterator[Mark]:
    """Rare values that no word explains, whose rows have none of the endings that their age would lead to expect."""
    start, end = service.start.dates, service.end.dates
    exposure = (end.fillna(start.max()) - start).dt.days.clip(lower=0)
    endings = pd.DataFrame({"expected": exposure * end.count() / max(exposure.sum(), 1), "seen": end.notna()})
    is_only_row = ~profile.owner.values.duplicated(keep=False)
    for column in (each for each in profile.categories if not each.fits("figure") and end.isna().any()):
        values = column.text.fillna("")
        by_value, usual = endings[is_only_row].groupby(values).sum(), values[end.isna()].mode()[0]
        # Where the usual value has no endings either, the column is a status, which the runs' checks look into.
        if by_value.seen.get(usual, 0) <= by_value.expected.get(usual, 0) / 2:
            continue
        is_rare = values.value_counts(normalize=True)[by_value.index] < 0.15
        for value in by_value.index[is_rare & (by_value.expected >= FEW / 2) & (by_value.seen == 0)]:
            if value and vocabulary.meaning(value) in (None, "yes", "no", "void"):
                yield column.having(value)


def _ask_about_pauses(profile: Profile, service: Service) -> None:
    """Two dates that some customers have, one after the other and in the midst of their service."""
    dates = [each for each in profile.unused_dates if each.filled < 0.6 and each != service.end]
    answers: Answers = {"they are": NO_PAUSES}
    for since, until in find_spans([each for each in dates if not each.fits("not_service", "billing_period")]):
        goes_on = ~(service.end.dates <= until.dates + MONTH / 4)[until.dates.notna()]
        if goes_on.mean() > 0.7 and (since.since(service.start) > 7 * DAY).mean() > 0.7:
            answers[f"they pause from {since} to {until}"] = {"paused_at": since, "resumed_at": until}
    if len(answers) > 1 and "paused_at" not in profile.section.trial:
        spans = " or ".join(f"from {each['paused_at']} to {each['resumed_at']}" for each in list(answers.values())[1:])
        profile.section.ask_among(f"Are customers served {spans}?", answers)


def find_spans(dates: list[Column]) -> Iterator[tuple[Column, Column]]:
    """Pairs of dates of which the second, once it is filled in, comes days or months after the first."""
    for since, until in permutations([each for each in dates if each.dates.count() >= FEW], 2):
        lengths = until.since(since)
        are_paired = (lengths > DAY).sum() > 0.9 * until.dates.count() > 0.5 * since.dates.count()
        if are_paired and 10 * DAY < lengths.median() < 7 * MONTH:
            yield since, until


def _ask_about_passing_states(profile: Profile, states: States) -> None:
    """Unknown states that customers only pass through: a pause in the midst of a history, or a trial at its start."""
    timeline = states.timeline
    doubted: dict[str, str] = {}
    statuses = [each for each in timeline.without_lagged(profile.categories) if each.fits("status_of_event")]
    for column in [each.column for each in states.endings[:1] if each.column in profile.categories] or statuses:
        steps = timeline.transitions(column.text, merges_runs=True)
        gone = [value for each in [*states.endings, column.gone] if each.column == column for value in each.values]
        lasts = (timeline.next_time - timeline.time).groupby(timeline.text(column)).median()
        is_detour = (steps.open == 0) & steps.successor.notna()
        is_prelude = (steps.open > 0.95) & (steps.close < 0.1) & lasts.between(2 * DAY, MONTH) & (not states.is_panel)
        passing = steps.index[(steps.rows >= 5) & (is_detour | is_prelude) & ~steps.successor.isin(gone)]
        unknown = [value for value in passing if value not in gone and not vocabulary.meaning(value)]
        doubted |= {str(mark): mark.sql for mark in column.having(*unknown).singly()}
    if doubted:
        answers = {f"they are not with {rows}": sql for rows, sql in _subsets(doubted, {}).items()}
        question = f"Are customers served while they have {' or '.join(doubted)}? It may be a pause or a trial."
        profile.section.ask_for("paused_when", question, answers | {"they are": "false"})


def _ask_about_returns(profile: Profile, states: States) -> None:
    """In a log, a value that opens histories brings a leaver back. Any other may be only a survey or a note."""
    timeline = states.timeline
    column = next((each.column for each in states.endings if each.column in profile.categories), None)
    if not column or not states.is_log or (column.is_number and column.fits("amount")):
        return
    values = timeline.text(column)
    gone = [value for each in states.endings if each.column == column for value in each.values]
    opens = timeline.is_first.groupby(values).mean()
    starts = [value for value in opens.index if value not in gone and (opens[value] > 0.2 or _says(value, "live"))]
    if (is_ending := values.isin(gone)).all():
        return  # each value is a state, and it is open which is the ending
    is_away = (
        timeline.previous(is_ending.where(is_ending | values.isin(starts))).groupby(timeline.owner).ffill().eq(True)
    )
    # What comes after a return is no candidate for one, unless it hardly ever comes otherwise.
    follows = timeline.previous(is_ending).eq(True) | (is_away & (is_away.groupby(values).transform("mean") > 0.5))
    counts = values[follows & ~values.isin([*starts, *gone] if states.is_sure else starts)].value_counts()
    if not (doubted := column.having(*counts.index[counts >= 3])):
        return
    answers = {
        f"only {part} does": column.having(*starts, *part.values).sql for part in doubted.parts() if part != doubted
    }
    answers = {"each of them does": "true", **answers, "none does": column.having(*starts).sql if starts else "false"}
    question = f"After an ending, some customers have a row with {doubted}. Which of these brings them back?"
    profile.section.ask_for("resumed_when", question, answers)


def _ask_about_reasons(churn: Section, profile: Profile) -> None:
    """A death ends a subscription, and no call could have prevented it."""
    worded = [each for each in profile.unused if not (each.is_number or each.is_time)]
    if not (column := profile.best("reason", [each for each in worded if 1 < each.cardinality <= MAX_REASONS])):
        return
    counts = column.text.value_counts()
    listed = f"The values of {column}: {', '.join(f'{reason} ({rows:,})' for reason, rows in counts.items())}."
    unpreventable = [reason for reason in counts.index if names.fits(reason, "unpreventable")]
    doubtful = unpreventable or [reason for reason in counts.index if names.fits(reason, "doubtful_ending")]
    others = f"{column.sql} not in ({', '.join(map(literal, doubtful or counts.index[-1:]))})"
    if unpreventable:
        question = f"Are endings with {column.having(*unpreventable)} churn? {listed}"
        churn.ask_for("counts_when", question, {"they are no churn": others, "every ending is churn": "true"})
    else:
        churn.offer("counts_when", others, f"Leave out endings that no call could prevent. {listed}")
