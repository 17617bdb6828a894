"""Questions about what the config does not explain: values, dates and tables that could change who churned."""

from collections.abc import Iterator

import pandas as pd

from churn_pipeline.init import names
from churn_pipeline.init.column import Column, Mark
from churn_pipeline.init.definition import Activity, Candidate, Doubt, is_outlived, wide_months
from churn_pipeline.init.events import for_whole_order, none_of
from churn_pipeline.init.labels import Label
from churn_pipeline.init.links import Catalog
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.states import States
from churn_pipeline.init.subscriptions import Service
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.quoting import literal
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import fold

MAX_OUTCOMES = 8  # values of a column that could say how an event went
MAX_REASONS = 30
SAME_CUSTOMERS = 0.95  # a table with a smaller share of its ids in another has customers of its own

# Values and dates of the table that defines churn


def ask_about_columns(churn: Section, chosen: Candidate) -> None:
    profile = chosen.profile
    match chosen.shape:
        case Activity():
            _ask_which_rows_count(churn, "counts_when", profile)
        case Service() as service:
            _ask_about_free_plans(profile, service.end)
            _ask_about_reasons(churn, profile)
        case States() as states:
            if states.is_prepaid:
                _ask_which_rows_count(profile.section, "where", profile)
            if states.endings:
                _ask_about_detours(profile, states.timeline, states.endings[0])
            _ask_about_reasons(churn, profile)


def _ask_which_rows_count(section: Section, key: str, profile: Profile) -> None:
    """A rare value or date may mean "cancelled" or "failed" in some language or code."""
    void = profile.section.values.get("void_when", "false")
    counted = profile.passes(f"coalesce({section.trial.get(key, 'true')}, true)") & ~profile.passes(void)
    marks = list(filter(None, (_rare_values(profile, column, counted) for column in profile.categories)))
    doubted = {str(mark): mark.sql for mark in marks}
    # A date that few rows have may be that of a cancellation, and one that few lack that of the payment.
    for date in profile.unused_dates:
        filled = date.values[counted].notna().mean()
        if 0.02 < filled < 0.4:
            doubted[f"a {date}"] = f"{date.sql} is not null"
        elif 0.6 < filled < 0.98:
            doubted[f"no {date}"] = f"{date.sql} is null"
    if not doubted:
        return
    singles = {str(single): single.sql for mark in marks for single in mark.singly()}
    answers = {f"all do but those with {rows}": none_of(sql) for rows, sql in (doubted | singles).items()}
    if len(doubted) > 1:
        answers["none of those does"] = none_of(*doubted.values())
    answers = {"they all do": "true"} | {meaning: for_whole_order(profile, sql) for meaning, sql in answers.items()}
    listed = "; ".join(doubted)
    question = f"Do all rows of {profile.name} count? Some may have failed or been called off: those with {listed}."
    section.ask_for(key, question, answers)


def _rare_values(profile: Profile, column: Column, counted: pd.Series) -> Mark | None:
    """Those of a status, or of any column that is like one: mostly the same, but not for each customer."""
    values = column.text[counted]
    shares = values.value_counts(normalize=True)
    if not (rarer := [value for value in shares.index[1:] if shares[value] >= 0.01]):
        return None
    if column.fits("status_of_event"):
        return column.having(*(value for value in rarer if vocabulary.meaning(value) in (None, "yes", "no", "unpaid")))
    is_explained = column.fits("descriptive", "figure") or (profile.is_of_usage and column.fits("kind_of_event"))
    is_like_status = len(shares) <= MAX_OUTCOMES and shares.iloc[0] >= 0.6
    if is_explained or not is_like_status or not column.varies_within(profile.owner.values[counted]):
        return None
    return column.having(*(value for value in rarer if vocabulary.meaning(value) not in ("live", "settled")))


def _ask_about_free_plans(profile: Profile, end: Column) -> None:
    free = [column.meaning("free") for column in profile.categories]
    if profile.amount:
        free.append(profile.amount.having("0"))
    for mark in free:
        if 0.02 < (share := mark.rows[end.dates.isna()].mean()) < 1:
            # An ended row stays in, as its plan may have been overwritten when the customer left.
            answers = {"they are not": f"not ({mark.sql} and {end.sql} is null)", "they are": "true"}
            profile.section.ask_for("where", f"{share:.0%} of the open rows have {mark}. Are they customers?", answers)
            return


def _ask_about_detours(profile: Profile, timeline: Timeline, endings: Mark) -> None:
    """A state that customers reach only later, and always leave in the same way, may be a pause."""
    column = endings.column
    if column not in profile.categories:
        return
    steps, gone = timeline.transitions(column.text, merges_runs=True), [*endings.values, *column.gone.values]
    detours = steps[(steps.rows >= 5) & (steps.open == 0) & steps.successor.notna() & ~steps.successor.isin(gone)]
    if unknown := [value for value in detours.index if value not in gone and not vocabulary.meaning(value)]:
        answers = {f"{value} is a pause": column.having(value).sql for value in unknown} | {"they are": "false"}
        question = f"Are customers served while their {column} is {' or '.join(unknown)}?"
        profile.section.ask_for("paused_when", question, answers)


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


# Other tables


def ask_about_inactivity(
    churn: Section, events: Profile, candidates: list[Candidate], catalog: Catalog, unread: list[str]
) -> None:
    """Any table of events gives some list, so it defines churn unasked only if nothing hints at real endings."""
    hints = [*_hints_in_events(events), *(_hint_in(table, events, candidates, catalog) for table in catalog.tables)]
    hints += [f"{name} could not be read." for name in unread]
    if any(hints):
        question = (
            f"Is churn to be a time with no rows in {events.name}? {' '.join(filter(None, hints))} If customers cancel, "
            "export a table with the start and any end of each customer's service, and run `churn init` again."
        )
        churn.ask_for("definition", question, {"it is": "inactivity"})


def _hints_in_events(events: Profile) -> Iterator[str | None]:
    time, owner = events.event_time, events.owner
    assert time
    if owner.rows_per_value > 2 and time.varies_within(owner.values) < 0.02:
        yield f"All rows of a customer have the same {time}. If they are lists of members, each needs its own date."
    months = Timeline(owner, time).months_to_next()
    if len(months) > len(events.sample) / 4 and (months > 0).mean() > 0.7:
        yield "They recur as bills do, but none says until when it pays."
    for column in events.numbers:
        by_customer = column.values.groupby(owner.values)
        if ((by_customer.sum().abs() < 0.005) & (by_customer.min() < 0)).mean() > 0.15:
            yield f"For many customers {column} adds up to zero, as changes in a fee do once they have left."


def _hint_in(table: Profile, events: Profile, candidates: list[Candidate], catalog: Catalog) -> str | None:
    own = [each for each in candidates if each.profile is table]
    endings, is_shop = [each for each in own if each.doubt < Doubt.ACTIVITY], events.is_of_sales
    is_named = table.is_named("subscription_table") and not table.is_named("event_table")
    has_fees = table is not events and table.best("monthly_fee", table.numbers)
    is_of_contracts = has_fees or (is_named and not (is_shop and table.is_named("party_table")))
    if advice := wide_months(table):
        return advice
    if is_shop and not is_of_contracts:
        return None  # a shop has members and promotions too
    if any(is_outlived(each, candidates, catalog) for each in endings):
        return f"{table.name} has ends, but customers go on long after them."
    if endings:
        return f"{table.name} says who left, but lacks many of the customers."
    if is_of_contracts:
        return f"{table.name} looks like subscriptions, but no column says when they end."
    if table.times and table is not events and not any(each.is_plain_log for each in own):
        return f"They are no purchases, and {table.name} may say who has left."
    return None


def ask_about_rest(
    chosen: Candidate, tables: list[Profile], candidates: list[Candidate], catalog: Catalog
) -> list[Profile]:
    """Returns the tables that may hold more of the rows that define churn, as another system's export does."""
    defining = chosen.profile
    if rest := [table for table in tables if _is_rest_of(chosen, table, candidates, catalog)]:
        question = (
            f"Are the rows of {names.listing(each.name for each in rest)} more of those in {defining.name}? If so, "
            "save them as files with the same columns in one folder, and run `churn init` on that."
        )
        location = next(key for key in ("sheet", "table", "path") if key in defining.table.written)
        defining.section.ask_for(location, question, {f"only {defining.name} counts": defining.table.written[location]})
    return rest


def _is_rest_of(chosen: Candidate, table: Profile, candidates: list[Candidate], catalog: Catalog) -> bool:
    defining, own = chosen.profile, [each for each in candidates if each.profile is table]
    columns, theirs = (set(map(fold, each.columns)) for each in (table, defining))
    if columns == theirs:
        return True
    if isinstance(chosen.shape, Label) or not table.times or not chosen.customers:
        return False
    if isinstance(chosen.shape, Activity):
        is_alike = defining.is_of_sales and table.is_of_sales and any(each.is_plain_log for each in own)
    else:
        is_named = table.is_named("subscription_table") and not table.is_named("party_table") and len(table.times) > 1
        has_most_columns = columns < theirs and len(columns) > len(theirs) / 2
        is_alike = is_named or has_most_columns or any(each.doubt == Doubt.NONE for each in own)
    return is_alike and catalog.share(table, defining, [*chosen.customers, *defining.ids]) < SAME_CUSTOMERS
