"""Tables of events: their time, which rows are one order, and which are no sign of activity."""

import math
import re
from collections.abc import Callable

import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH, Span
from churn_pipeline.engine import render
from churn_pipeline.features.sentences import singular
from churn_pipeline.init import names
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.static import set_ignored
from churn_pipeline.quoting import identifier
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.locate import partition_values
from churn_pipeline.sources.names import is_identifier, snake_case
from churn_pipeline.sources.source import Source

SAMPLED_CUSTOMERS = 20_000
UNMISTAKABLE = re.compile(r"(?i)refund|credit|charge.?back|declined|void")
# What a flag of each role says about a row, and by which of its values.
FLAGS = {
    "succeeded": ("failed", "no"),
    "failed": ("failed", "yes"),
    "undone": ("void", "yes"),
    "refunded": ("refund", "yes"),
}
MAX_OUTCOMES = 8  # values of a column that could say how an event went
LATEST_ARRIVAL = LATEST_RETRY = pd.Timedelta(days=14)


def event_time(profile: Profile) -> str | None:
    """A date that is the same in all of a customer's rows, such as their sign-up, is not the event's."""
    filled = [name for name in profile.times if profile.sample[name].notna().mean() > 0.9]
    likeliest = list(dict.fromkeys([*profile.candidates("time", filled), *filled]))
    # A partition's day, or a month, is coarser than the time that it was taken from.
    partitions = partition_values(profile.inputs[0].labels[0])
    customer = next(iter(profile.named_customers()), None)
    if customer and likeliest[1:]:
        rows = profile.sample
        variety = {name: len(rows.drop_duplicates([customer, name])) for name in likeliest}
        likeliest = [
            name
            for name in likeliest
            if variety[name] >= 0.9 * max(variety.values()) or variety[name] > 1.5 * rows[customer].nunique()
        ]
    return min(
        likeliest, key=lambda name: (name in partitions, profile.dates(name).dt.is_month_start.all()), default=None
    )


def failures(profile: Profile, *meanings: str) -> str:
    """SQL for the rows whose status, type or flags say one of these, such as "failed" or "void". May be empty."""
    conditions = []
    for name in profile.categories():
        values = profile.values_meaning(name, *meanings)
        is_status = names.fits(name, "status_of_event")
        if not (is_status or names.fits(name, "kind_of_event")):  # a "return" may be a ticket, and "test" a group
            values = [value for value in values if UNMISTAKABLE.search(value)]
        elif "void" in meanings and "type" not in name.lower():
            values += [value for value in profile.values_meaning(name, "ended") if "cancel" in value.lower()]
        for role, (meant, answer) in FLAGS.items():
            values += profile.values_meaning(name, answer) if meant in meanings and names.fits(name, role) else []
        if values and not profile.text(name).isin(values).all():
            conditions.append(profile.holds(name, values))
    if (
        "failed" in meanings
        and (reason := profile.best("failure_reason"))
        and 0 < profile.sample[reason].notna().mean() < 0.5
    ):
        conditions.append(f"{identifier(reason)} is not null")
    return " or ".join(conditions)


def none_of(*conditions: str) -> str:
    """SQL for the rows that meet none of them. Some may be empty."""
    return f"not ({' or '.join(filter(None, conditions))})" if any(conditions) else "true"


def failed_attempts(profile: Profile) -> str:
    """SQL for failed charges, unless they are invoices whose status is overwritten once a later attempt succeeds."""
    failed, time = failures(profile, "failed"), event_time(profile)
    if not (failed and time and "invoice" in profile.name):
        return failed
    times = profile.dates(time).sort_values()
    is_retried = times.groupby(profile.sample[profile.owner]).shift(-1) - times <= LATEST_RETRY
    return failed if is_retried[profile.passes(failed)].mean() > 0.5 else ""


def are_sales(profile: Profile) -> bool:
    return bool(profile.best("amount", profile.numbers())) or profile.is_named("sales_table")


def is_usage(profile: Profile) -> bool:
    return profile.is_named("usage_table") and not profile.is_named("sales_table")


def is_of_one_day(profile: Profile, name: str) -> bool:
    """Whether all rows with one value of the column share their day, as an order's lines do and no customer's."""
    days = profile.dates(event_time(profile) or "").dt.normalize()
    return bool((days.groupby(profile.sample[name]).nunique() <= 1).mean() > 0.98)


def months_to_next(profile: Profile, owner: str, time: str) -> pd.Series:
    """From each row to the customer's next, if that is no retry. 0 where it is not whole months, as bills are."""
    days = profile.dates(time).dt.normalize().sort_values()
    gaps = (days.groupby(profile.sample[owner]).shift(-1) - days).dt.days
    months = gaps[gaps > 7] / DAYS_PER_MONTH
    return months.round().where((months - months.round()).abs() < 0.1, 0)


def describe_events(profile: Profile, churn: Section | None = None) -> None:
    """`churn` is given if these events define it."""
    section, time = profile.section, event_time(profile) or ""
    section.set("kind", "events", profile.origin)
    set_time(profile, time)
    amount = _propose_amount(profile)
    _propose_orders(profile, time)
    are_purchases = bool(amount and churn) and (profile.is_named("sales_table") or not profile.is_named("event_table"))
    section.set("noun", _noun(profile, are_purchases), "What reasons call one row.")
    replaced = _propose_outcomes(profile, amount, churn)

    others = profile.others()
    # An event's other times are hidden until they pass, but one that keeps moving would still tell.
    moving = [name for name in others if name not in profile.times or vocabulary.suggests(name, "updated")]
    overwritten = profile.candidates("overwritten", moving)
    unhelpful = [*profile.candidates("personal"), *profile.candidates("arrival"), *_calendar_partitions(profile, time)]
    if features := profile.candidates("features"):
        unhelpful = [name for name in others if name not in features]
    groups = {
        "Columns that are overwritten after the event would show the future.": overwritten,
        "Names, addresses and bookkeeping predict nothing.": [name for name in unhelpful if name not in overwritten],
        "The net amount stands for the amount.": replaced,
    }
    set_ignored(profile, groups)


def _noun(profile: Profile, are_purchases: bool) -> str:
    """From the table's name, or else from its ids, as in `InvoiceNo`."""
    name = snake_case(profile.name).replace("_", " ")
    ids = [names.entity(column, profile.name) for column in profile.names if is_identifier(column)]
    if names.fits((singular(name) or "").rpartition(" ")[2], "noun"):
        return singular(name) or name
    words = [*(singular(word) or word for word in name.split()), *ids]
    if noun := next((word for word in words if names.fits(word, "noun")), None):
        return noun
    if are_purchases:
        return "purchase"
    return singular(name) or (f"{name} event" if profile.is_named("event_table") else "event")


def set_time(profile: Profile, time: str) -> None:
    section = profile.section
    section.set("time", time)
    if profile.sample[time].isna().any():
        section.set("where", f"{identifier(time)} is not null", "Some rows have no time, so they are left out.")
    # A table that is reloaded whole has a load time too, which says nothing about when rows were known.
    arrival = profile.best("arrival", profile.other_dates())
    if arrival and pd.Timedelta(0) <= (profile.dates(arrival) - profile.dates(time)).median() <= LATEST_ARRIVAL:
        section.set("known_at", arrival, "Rows count only from when they arrived.")


def _calendar_partitions(profile: Profile, time: str) -> list[str]:
    """Folders such as `year=2024` or `month=03`, which only repeat the time."""
    days = profile.dates(time).dt.normalize()
    partitions = [name for name in partition_values(profile.inputs[0].labels[0]) if name in profile.others()]
    return [name for name in partitions if (profile.sample[name].groupby(days).nunique() <= 1).mean() > 0.9]


def amount_of(profile: Profile) -> str | None:
    """The column, stored or derived, that says what an event was worth."""
    derived = profile.section.values.get("derive", {})
    return next(
        (name for name in ("net_amount", "amount") if name in derived), profile.best("amount", profile.numbers())
    )


def _propose_amount(profile: Profile) -> str | None:
    """SQL for what a row was worth."""
    amount, quantity = amount_of(profile), profile.best("quantity", profile.numbers())
    if amount and quantity and names.fits(amount, "unit_price"):
        totals = [
            name for name in profile.candidates("amount", profile.numbers()) if not names.fits(name, "unit_price")
        ]
        if not totals and "amount" not in map(str.lower, profile.names):
            product = f"{identifier(quantity)} * {identifier(amount)}"
            profile.section.set("derive", {"amount": product}, "What each row was worth.")
            return product
    return amount and identifier(amount)


def _propose_orders(profile: Profile, time: str) -> None:
    """Whatever it is called, an id whose rows all have one customer and day is an order's."""
    unnamed = [name for name in profile.id_like() if name in profile.others()] if are_sales(profile) else []
    # Attempts to pay one invoice share its number too, but not their day or their outcome.
    together = [profile.owner, time, *profile.candidates("status_of_event", profile.categories())]
    rows = profile.sample.assign(**{time: profile.dates(time).dt.normalize()})
    for order in profile.candidates("order_id") or unnamed:
        by_order = rows[rows[order].duplicated(keep=False)].groupby(order)
        if profile.repeats(order) <= REPEATED or (by_order[together].nunique() > 1).any(axis=1).mean() > 0.02:
            continue
        profile.section.set("id", order, "Rows that share it are the lines of one order.")
        numbers = [name for name in profile.numbers() if not names.fits(name, "of_line") or "total" in name.lower()]
        spread = by_order[numbers].nunique().where(by_order[numbers].count() > 1)
        if repeated := [name for name in numbers if (spread[name].dropna() == 1).mean() > 0.98]:
            profile.section.set(
                "per_order", repeated, "Each line repeats the order's figure, so these are not added up."
            )
        return


def _propose_outcomes(profile: Profile, amount: str | None, churn: Section | None) -> list[str]:
    """Leaves out void orders, and keeps failures and refunds from counting. Returns the columns that it replaces."""
    section, column = profile.section, amount_of(profile)
    is_money = are_sales(profile)
    undone_at = profile.best("undone", profile.other_dates())
    void = failures(profile, "void", "never_paid") or (undone_at and f"{identifier(undone_at)} is not null")
    if (is_money or churn) and void:
        section.set("void_when", void, "These orders were called off.")
    failed, refund = failures(profile, "failed"), failures(profile, "refund") if is_money or churn else ""
    if failed_attempts(profile):
        section.set("derive", {"is_failure": failed}, "Failures are a feature.")
    if churn:
        _propose_activity(churn, profile, [failed, refund, _negative_rows(profile)])
    if not amount or not (failed or refund):
        return []
    # A refund with a row of its own takes money back. An order that is marked as refunded brought none in.
    is_own_row = any(
        not value.lower().endswith("ed")
        for name in profile.categories()
        for value in profile.values_meaning(name, "refund")
    )
    cases = {failed: "0", refund: f"-abs({amount})" if is_own_row else f"least({amount}, 0)"}
    net = f"case {' '.join(f'when {rows} then {worth}' for rows, worth in cases.items() if rows)} else {amount} end"
    section.set("derive", {"net_amount": net}, "The net amount is what was really paid.")
    return [column] if column else []


def _propose_activity(churn: Section, profile: Profile, idle: list[str]) -> None:
    status = profile.best("status_of_event", profile.categories())

    def counts(*more: str) -> str:
        condition = none_of(*idle, *more)
        if status and "id" in profile.section.values and _is_on_one_line(profile, status):
            return f"if({identifier(status)} is null, null, {condition})"  # so that line decides for the order
        return condition

    if not ask_which_rows_count(churn, "counts_when", profile, counts) and any(idle):
        churn.set("counts_when", counts(), "Failures and refunds are no sign of activity.")


def ask_which_rows_count(section: Section, key: str, profile: Profile, without: Callable[..., str]) -> bool:
    """Asks about values that could mean "cancelled" or "failed" in some language or code, if there are any.

    `without` gives the key's SQL for leaving out the rows that meet its conditions, or none.
    """
    void = profile.section.values.get("void_when", "false")
    counted = profile.passes(without()) & ~profile.passes(void)
    doubted: dict[str, str] = {}
    single: dict[str, str] = {}
    for name in profile.categories():
        if values := _unknown_values(profile, name, counted):
            doubted[f"{name} {' or '.join(values)}"] = profile.holds(name, values)
            single |= {f"{name} {value}": profile.holds(name, [value]) for value in values}
    # A date that few rows have may be that of a cancellation, and one that few lack that of the payment.
    for name in profile.other_dates():
        filled = profile.sample[name][counted].notna().mean()
        if 0.02 < min(filled, 1 - filled) < 0.4:
            rows, test = (f"a {name}", "is not null") if filled < 0.5 else (f"no {name}", "is null")
            doubted[rows] = f"{identifier(name)} {test}"
    if not doubted:
        return False
    answers = {"they all do": without()}
    answers |= {f"all do but those with {rows}": without(sql) for rows, sql in (doubted | single).items()}
    if len(doubted) > 1:
        answers["none of those does"] = without(*doubted.values())
    question = (
        f"Do all rows of {profile.name} count? Some may have failed or been called off: those with "
        f"{'; '.join(doubted)}."
    )
    section.ask_for(key, question, answers)
    return True


def _unknown_values(profile: Profile, name: str, counted: pd.Series) -> list[str]:
    """The rarer values of a status, or of any column that is like one: mostly the same, but not for each customer."""
    values = profile.text(name)[counted]
    shares = values.value_counts(normalize=True)
    rarer = [value for value in shares.index[1:] if shares[value] >= 0.01]
    if not rarer:
        return []
    if names.fits(name, "status_of_event"):
        return [value for value in rarer if vocabulary.meaning(value) in (None, "yes", "no", "unpaid")]
    is_explained = any(names.fits(name, role) for role in ("descriptive", "amount", "quantity", "measure"))
    is_explained |= is_usage(profile) and names.fits(name, "kind_of_event")  # any use is activity
    varies = (values.groupby(profile.sample[profile.owner]).nunique() > 1).any()
    if is_explained or not varies or len(shares) > MAX_OUTCOMES or shares.iloc[0] < 0.6:
        return []
    return [value for value in rarer if vocabulary.meaning(value) not in ("live", "settled")]


def _negative_rows(profile: Profile) -> str:
    """SQL for rows that take goods or money back, if any figure shows some."""
    numbers = profile.numbers()
    named = [*profile.candidates("quantity", numbers), *profile.candidates("amount", numbers)]
    unnamed = [] if is_usage(profile) else numbers
    signed = [name for name in named or unnamed if 0 < (profile.sample[name] < 0).mean() < 0.4]
    return f"coalesce({identifier(signed[0])}, 0) < 0" if signed else ""


def _is_on_one_line(profile: Profile, name: str) -> bool:
    filled = profile.sample.groupby(profile.section.values["id"])[name].count()
    return bool((filled == 1).all())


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
