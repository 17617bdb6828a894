"""Tables of events: their time, which rows are one order, and which are no sign of activity."""

import math

import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.features.sentences import singular
from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.static import set_ignored
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import is_identifier, snake_case
from churn_pipeline.sources.source import Source

SAMPLED_CUSTOMERS = 20_000
# What a flag of each role says about a row, and by which of its values.
FLAGS = {
    "succeeded": ("failed", "no"),
    "failed": ("failed", "yes"),
    "undone": ("void", "yes"),
    "refunded": ("refund", "yes"),
}
LATEST_ARRIVAL = LATEST_RETRY = pd.Timedelta(days=14)


def failures(profile: Profile, *meanings: str) -> str:
    """SQL for the rows whose status, type or flags say one of these, such as "failed" or "void". May be empty."""
    marks = [column.having(*_failure_values(column, meanings)) for column in profile.categories]
    conditions = [mark.sql for mark in marks if mark and not mark.rows.all()]
    if "failed" in meanings and (reason := profile.best("failure_reason")) and 0 < reason.filled < 0.5:
        conditions.append(f"{reason.sql} is not null")
    return " or ".join(conditions)


def _failure_values(column: Column, meanings: tuple[str, ...]) -> list[str]:
    values = column.meaning(*meanings).values
    if not column.fits("status_of_event", "kind_of_event"):  # a "return" may be a ticket, and "test" a group
        values = [value for value in values if names.fits(value, "plain_failure")]
    elif "void" in meanings and "type" not in column.name.lower():
        values += [value for value in column.meaning("ended").values if "cancel" in value.lower()]
    for role, (meant, answer) in FLAGS.items():
        if meant in meanings and column.fits(role):
            values += column.meaning(answer).values
    return values


def none_of(*conditions: str) -> str:
    """SQL for the rows that meet none of them. Some may be empty."""
    return f"not ({' or '.join(filter(None, conditions))})" if any(conditions) else "true"


def for_whole_order(profile: Profile, condition: str) -> str:
    """Where only one of an order's lines has its status, that line decides."""
    status, order = profile.best("status_of_event", profile.categories), profile.section.values.get("id")
    if status and order and (status.values.groupby(profile.sample[order]).count() == 1).all():
        return f"if({status.sql} is null, null, {condition})"
    return condition


def failed_attempts(profile: Profile) -> str:
    """SQL for failed charges, unless they are invoices whose status is overwritten once a later attempt succeeds."""
    failed = failures(profile, "failed")
    if not (failed and profile.event_time and "invoice" in profile.name):
        return failed
    timeline = Timeline(profile.owner, profile.event_time)
    is_retried = timeline.next_time - timeline.time <= LATEST_RETRY
    return failed if is_retried[profile.passes(failed)].mean() > 0.5 else ""


def describe_events(profile: Profile, churn: Section | None = None) -> None:
    """`churn` is given if these events define it."""
    section, time = profile.section, profile.event_time
    assert time
    section.set("kind", "events", profile.origin)
    set_time(profile, time)
    amount = _propose_amount(profile)
    _propose_orders(profile, time)
    are_purchases = bool(amount and churn) and (profile.is_named("sales_table") or not profile.is_named("event_table"))
    section.set("noun", _noun(profile, are_purchases), "What reasons call one row.")

    is_business = profile.is_of_sales or churn is not None
    undone_at = profile.best("undone", profile.unused_dates)
    void = failures(profile, "void", "never_paid") or (undone_at and f"{undone_at.sql} is not null")
    if is_business and void:
        section.set("void_when", void, "These orders were called off.")
    failed, refund = failures(profile, "failed"), failures(profile, "refund") if is_business else ""
    if failed_attempts(profile):
        section.set("derive", {"is_failure": failed}, "Failures are a feature.")
    if churn and any(idle := [failed, refund, _negative_rows(profile)]):
        churn.set(
            "counts_when", for_whole_order(profile, none_of(*idle)), "Failures and refunds are no sign of activity."
        )
    _ignore_columns(profile, time)
    if amount and (failed or refund):
        _propose_net_amount(profile, amount, failed, refund)


def set_time(profile: Profile, time: Column) -> None:
    profile.section.set("time", time)
    if time.filled < 1:
        profile.section.set("where", f"{time.sql} is not null", "Some rows have no time, so they are left out.")
    # A table that is reloaded whole has a load time too, which says nothing about when rows were known.
    arrival = profile.best("arrival", profile.unused_dates)
    if arrival and pd.Timedelta(0) <= arrival.since(time).median() <= LATEST_ARRIVAL:
        profile.section.set("known_at", arrival, "Rows count only from when they arrived.")


def _noun(profile: Profile, are_purchases: bool) -> str:
    """From the table's name, or else from its ids, as in `InvoiceNo`."""
    name = snake_case(profile.name).replace("_", " ")
    ids = [column.entity for column in profile.columns.values() if is_identifier(column.name)]
    if names.fits((singular(name) or "").rpartition(" ")[2], "noun"):
        return singular(name) or name
    words = [*(singular(word) or word for word in name.split()), *ids]
    if noun := next((word for word in words if names.fits(word, "noun")), None):
        return noun
    if are_purchases:
        return "purchase"
    return singular(name) or (f"{name} event" if profile.is_named("event_table") else "event")


def amount_of(profile: Profile) -> str | None:
    """The name of the column, stored or derived, that says what a row was worth."""
    derived = [name for name in ("net_amount", "amount") if name in profile.section.values.get("derive", {})]
    return derived[0] if derived else profile.amount.name if profile.amount else None


def _propose_amount(profile: Profile) -> str | None:
    """SQL for what a row was worth."""
    amounts, quantity = profile.candidates("amount", profile.numbers), profile.best("quantity", profile.numbers)
    if not amounts:
        return None
    if (
        quantity
        and all(each.fits("unit_price") for each in amounts)
        and "amount" not in map(str.lower, profile.columns)
    ):
        product = f"{quantity.sql} * {amounts[0].sql}"
        profile.section.set("derive", {"amount": product}, "What each row was worth.")
        return product
    return amounts[0].sql


def _propose_net_amount(profile: Profile, amount: str, failed: str, refund: str) -> None:
    profile.section.set("ignore", [amount_of(profile)], "The net amount stands for the amount.")
    # A refund with a row of its own takes money back. An order that is marked as refunded brought none in.
    words = [value for column in profile.categories for value in column.meaning("refund").values]
    is_own_row = any(not word.lower().endswith("ed") for word in words)
    cases = {failed: "0", refund: f"-abs({amount})" if is_own_row else f"least({amount}, 0)"}
    net = f"case {' '.join(f'when {rows} then {worth}' for rows, worth in cases.items() if rows)} else {amount} end"
    profile.section.set("derive", {"net_amount": net}, "The net amount is what was really paid.")


def _propose_orders(profile: Profile, time: Column) -> None:
    """Whatever it is called, an id whose rows all have one customer and day is an order's."""
    unnamed = [each for each in profile.unused if each.could_be_ids and profile.is_of_sales]
    # Attempts to pay one invoice share its number too, but not their day or their outcome.
    together = [profile.owner, time, *profile.candidates("status_of_event", profile.categories)]
    for order in profile.candidates("order_id") or unnamed:
        lines = order.values[order.values.duplicated(keep=False)]
        if not order.repeats or any(each.varies_within(lines) > 0.02 for each in together):
            continue
        profile.section.set("id", order, "Rows that share it are the lines of one order.")
        figures = [each for each in profile.numbers if not each.fits("of_line") or "total" in each.name.lower()]
        if repeated := [each for each in figures if _is_repeated(each, lines)]:
            why = "Each line repeats the order's figure, so these are not added up."
            profile.section.set("per_order", repeated, why)
        return


def _is_repeated(figure: Column, orders: pd.Series) -> bool:
    by_order = figure.values.groupby(orders)
    return bool((by_order.nunique()[by_order.count() > 1] == 1).mean() > 0.98)


def _negative_rows(profile: Profile) -> str:
    """SQL for rows that take goods or money back, if any figure shows some."""
    named = [*profile.candidates("quantity", profile.numbers), *profile.candidates("amount", profile.numbers)]
    unnamed = [] if profile.is_of_usage else profile.numbers
    signed = [each for each in named or unnamed if 0 < (each.values < 0).mean() < 0.4]
    return f"coalesce({signed[0].sql}, 0) < 0" if signed else ""


def _ignore_columns(profile: Profile, time: Column) -> None:
    # An event's other times are hidden until they pass, but one that keeps moving would still tell.
    visible = [each for each in profile.unused if not each.has_dates or vocabulary.suggests(each.name, "updated")]
    overwritten = profile.candidates("overwritten", visible)
    if features := profile.candidates("features"):
        unhelpful = [each for each in profile.unused if each not in features]
    else:
        calendar = [
            each for each in profile.partitions if each in profile.unused and each.varies_within(time.days) < 0.1
        ]
        unhelpful = [*profile.candidates("personal"), *profile.candidates("arrival"), *calendar]
    groups = {
        "Columns that are overwritten after the event would show the future.": overwritten,
        "Names, addresses and bookkeeping predict nothing.": [each for each in unhelpful if each not in overwritten],
    }
    set_ignored(profile, groups)


def propose_lengths(churn: Section, profile: Profile, source: Source) -> None:
    sql = render("init/rhythm", events=source.sql, rows=source.rows, customers=SAMPLED_CUSTOMERS)
    rhythm = profile.query(sql).iloc[0]
    months = rhythm.history_days / DAYS_PER_MONTH
    gap_days = 90 if pd.isna(rhythm.long_gap_days) else rhythm.long_gap_days
    # Training needs several closed windows, so a short history caps both lengths.
    window = max(1, min(math.ceil(gap_days / DAYS_PER_MONTH), round(months / 6), 12))
    why = f"Customers who come back mostly do so within {gap_days:.0f} days. There are {months:.0f} months of history."
    churn.set("window", str(Span(months=window)), why)
    within = max(window, min(2 * window, round(months / 3)))
    churn.set("active_within", str(Span(months=within)), "Customers who were silent for longer are not scored.")
