"""Numbers and dates as the report writes them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date

from churn_pipeline.money import around_digits, in_currency

UNKNOWN = "n/a"
_currency: ContextVar[str | None] = ContextVar("currency", default=None)


@contextmanager
def amounts_in(currency: str | None) -> Iterator[None]:
    """One page has one currency, which every panel's `money` uses."""
    token = _currency.set(currency)
    try:
        yield
    finally:
        _currency.reset(token)


def around_amounts() -> tuple[str, str]:
    return around_digits(_currency.get())


def number(value: float | None, decimals: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def money(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    is_small_change = abs(value) < 10 and value != round(value)
    written = in_currency(number(value, 2 if is_small_change else 0), _currency.get())
    return written.replace("−", "−\u2060", 1) if around_amounts()[0] else written  # or a line may break after the sign


def with_unit(title: str) -> str:
    """For an axis of money."""
    return f"{title} ({currency})" if (currency := _currency.get()) else title


def percent(share: float | None, decimals: int | None = None) -> str:
    """Small shares get a decimal, unless `decimals` says otherwise."""
    if share is None:
        return UNKNOWN
    if decimals is None:
        decimals = 1 if 0 < abs(share) < 0.0995 else 0
    return f"{number(100 * share, decimals)}%"


def whole_percent(share: float | None) -> str:
    return percent(share, 0)


def joined(parts: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{number(ratio, 1)}×"


def counted(count: float | None, noun: str) -> str:
    return f"{number(count)} {noun}{'' if number(count) == '1' else 's'}"


def day(value: date | None) -> str:
    return UNKNOWN if value is None else f"{value.day} {value:%B %Y}"


def short_day(value: date) -> str:
    return f"{value.day} {value:%b %Y}"


def days(first: date, last: date) -> str:
    """Says a shared month or year once."""
    if first.year != last.year:
        return f"{day(first)} to {day(last)}"
    return f"{first.day}{'' if first.month == last.month else f' {first:%B}'} to {day(last)}"


def month(cutoff: date) -> str:
    """Monthly runs use the 1st; any other cutoff needs its day to be told apart."""
    return f"{cutoff:%b %Y}" if cutoff.day == 1 else short_day(cutoff)
