"""Amounts in the project's `currency`."""


def around_digits(currency: str | None) -> tuple[str, str]:
    """A symbol goes before the digits, and a code or a word after them: -€1,200, but -1,200 EUR."""
    is_word = currency and currency.rstrip(".")[-1:].isalpha()
    return ("", f" {currency}") if is_word else (currency or "", "")


def in_currency(amount: str, currency: str | None) -> str:
    (before, after), digits = around_digits(currency), amount.lstrip("+-−")
    return f"{amount.removesuffix(digits)}{before}{digits}{after}"


def whole_amount(value: float, currency: str | None) -> str:
    return in_currency(f"{value:z,.0f}", currency)
