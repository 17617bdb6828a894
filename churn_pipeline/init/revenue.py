"""Proposals for `[revenue]`: what each customer brings in, when they renew, and how that has changed."""

from churn_pipeline.campaign.units import CURRENCY
from churn_pipeline.dates import DAYS_PER_MONTH
from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.events import amount_of
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Proposal, Section
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.names import snake_case

DAY = 1 / DAYS_PER_MONTH
MONTHS_BY_PREFIX = {"day": DAY, "dai": DAY, "week": 7 * DAY, "month": 1, "quarter": 3, "year": 12, "annual": 12}


def propose_revenue(proposal: Proposal, used: list[Profile]) -> None:
    profile = used[0]
    kind, section = profile.section.values["kind"], Section("revenue")
    # A figure that is often negative is a change in the fee, and not the fee.
    fees = [each.name for each in profile.candidates("amount", profile.numbers) if (each.values < 0).mean() < 0.05]
    if not (name := amount_of(profile) if kind == "events" else next(iter(fees), None)):
        return
    amount = identifier(name) if kind == "events" else _monthly_amount(profile, profile.columns[name])
    if _mixes_currencies(profile) and not CURRENCY.settled.search(snake_case(name)):
        lacking = "is in several currencies. To forecast revenue, convert it"
    elif name in profile.section.values.get("ignore", []):
        lacking = "is changed when a customer leaves. To forecast revenue, name what they paid while they stayed"
    elif not amount:
        lacking = "is for periods of unknown length. To forecast revenue, turn it into an amount a month"
    else:
        why = "What each row brought in." if kind == "events" else "What each customer pays a month. Check the period."
        section.set("amount", amount, why)
        if kind == "subscriptions":
            _propose_renewals(section, profile)
            _propose_changes(section, used[1:])
        proposal.others.append(section)
        return
    proposal.remarks.append(f"{name} of {profile.name} {lacking} as `amount` under [revenue].")


def _mixes_currencies(profile: Profile) -> bool:
    signs = {sign for each in profile.plain.columns if names.fits(each.name, "amount") for sign in each.currency_signs}
    codes = [column for name, column in profile.columns.items() if CURRENCY.column.search(snake_case(name))]
    return len(signs) > 1 or any(column.text.str.lower().nunique() > 1 for column in codes[:1])


def _propose_renewals(section: Section, profile: Profile) -> None:
    """A date that lies ahead for many subscriptions: the end of the term, which may be the `end` itself."""
    keys = profile.section.trial
    today = profile.columns[keys["start"]].dates.quantile(0.99)
    for date in [
        *profile.candidates("paid_through"),
        *profile.candidates("billing_period"),
        profile.columns.get(keys["end"]),
    ]:
        if date and date in profile.service_dates and (date.dates > today).mean() > 0.1:
            section.set("renews_on", date, "It fills the table `renewals`.")
            return


def _propose_changes(section: Section, logs: list[Profile]) -> None:
    """A log with a price or a number of seats from before and after each change."""
    for log in (each for each in logs if each.section.values.keys() & {"time", "valid_from"}):
        sizes = [each for each in log.numbers if each.fits("size")]
        if (old := log.best("before", sizes)) and (new := log.best("after", sizes)):
            why = "Today's amounts are wound back by these changes, so that the forecast learns how accounts grow."
            section.set("changes", {"source": log.name, "old": old, "new": new}, why)
            return


def _monthly_amount(profile: Profile, column: Column) -> str | None:
    keys, amount = profile.section.trial, column.sql
    if column in profile.candidates("per_unit") and (quantity := profile.best("quantity", profile.numbers)):
        amount += f" * coalesce({quantity.sql}, 1)"
    if column in profile.candidates("in_cents"):
        amount += " / 100"
    if column.fits("per_month") or keys.get("every"):
        return amount
    if column.fits("per_year"):
        return f"{amount} / 12"
    if keys["kind"] == "states" and "end_known_at" in keys:
        days = f"date_diff('day', {identifier(keys['time'])}, {identifier(keys['end'])})"
        length = f"greatest({days}, 1) / {DAYS_PER_MONTH}"
        return f"{amount} / if({days} < 25, {length}, round({length}))"
    if interval := profile.best("interval", [each for each in profile.categories if not each.is_number]):
        divisor = _per_interval(column, interval, profile.best("interval_count", profile.numbers))
        return None if divisor is None else amount + divisor
    return None if keys["kind"] == "attributes" else amount  # a labelled table's may be a total so far


def _per_interval(amount: Column, interval: Column, count: Column | None) -> str | None:
    """SQL that divides by the months in each row's billing interval, if all are known."""
    words = interval.text.str.lower()
    months = {word: _months_in(word) for word in words.value_counts().index}
    if None in months.values():
        return None
    typical = amount.values.groupby(words.map(months)).median()
    if not count and len(typical) > 1 and typical.iloc[-1] < 2 * typical.iloc[0]:
        return ""  # yearly plans cost no more, so the amount is a month's already
    cases = " ".join(f"when {literal(word)} then {length:.4g}" for word, length in months.items())
    stated = f"coalesce(lower({interval.sql}), {literal(next(iter(months)))})"
    divisor = f" / case {stated} {cases} else error({literal(f'a new {interval}')}) end"
    return f"{divisor} / coalesce({count.sql}, 1)" if count else divisor


def _months_in(interval: str) -> float | None:
    return next((months for prefix, months in MONTHS_BY_PREFIX.items() if interval.startswith(prefix)), None)
