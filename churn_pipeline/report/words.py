"""Numbers and dates as the report writes them. Money has no currency, since the config names none."""

from datetime import date

UNKNOWN = "n/a"


def number(value: float | None, decimals: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def money(value: float | None) -> str:
    is_small_change = value is not None and abs(value) < 10 and value != round(value)
    return number(value, 2 if is_small_change else 0)


def percent(share: float | None, decimals: int | None = None) -> str:
    """Small shares get a decimal, unless `decimals` says otherwise."""
    if share is None:
        return UNKNOWN
    if decimals is None:
        decimals = 1 if 0 < abs(share) < 0.0995 else 0
    return f"{number(100 * share, decimals)}%"


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{number(ratio, 1)}×"


def counted(count: float | None, noun: str) -> str:
    return f"{number(count)} {noun}{'' if number(count) == '1' else 's'}"


def day(value: date | None) -> str:
    return UNKNOWN if value is None else f"{value.day} {value:%B %Y}"


def days(first: date, last: date) -> str:
    """Says a shared month or year once."""
    if first.year != last.year:
        return f"{day(first)} to {day(last)}"
    return f"{first.day}{'' if first.month == last.month else f' {first:%B}'} to {day(last)}"


def month(cutoff: date) -> str:
    """Monthly runs use the 1st; any other cutoff needs its day to be told apart."""
    return f"{cutoff:%b %Y}" if cutoff.day == 1 else f"{cutoff.day} {cutoff:%b %Y}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
