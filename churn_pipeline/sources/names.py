"""Column names: how they are matched, what they suggest, and the keys made from them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

SPELT_OUT = str.maketrans(
    {"€": " eur ", "$": " usd ", "£": " gbp ", "%": " pct ", "#": " no "}
    | {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i"}
)
IDENTIFIER = re.compile(
    r"(^|_)(id|uuid|guid|no|nr|number|code|zip|zipcode|postcode|plz|sku|ref|key|ean|iban)$"
    r"|^id_|^(customer|user|account|order|invoice|product|client|subscription)id$|^(invoice|stock)(no|code)$"
)
TIME = re.compile(
    r"(^|_)(at|on|(?<!to_)date|datetime|timestamp|created|updated|closed)(_utc)?$|^(time|ts|start|end)$|^date_|_period_end$"
    r"|^((billing|report|reporting|snapshot|calendar|year)_?)?month$|^period$"
)
UNNAMED = re.compile(r"Unnamed: \d+")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b\0]", "", name)).split())


@lru_cache(maxsize=10_000)
def fold(name: str) -> str:
    """Equal for names that differ only in letter case or spacing."""
    return _tidy(name).casefold()


def snake_case(name: str, otherwise: str = "column") -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    letters = unicodedata.normalize("NFKD", spaced.lower().translate(SPELT_OUT))
    unaccented = unicodedata.normalize("NFC", re.sub("(?<=[a-z])[\u0300-\u036f]+", "", letters))
    return "_".join(re.findall(r"[^\W_]+", unaccented.lower())) or otherwise


def unique_keys(names: Iterable[str]) -> dict[str, str]:
    """A key for each name, whatever their order. A name that is a key already keeps it."""
    ordered = sorted(names, key=lambda name: (fold(name) != snake_case(name), fold(name)))
    return dict(zip(ordered, numbered([snake_case(name) for name in ordered], "{}_{}"), strict=True))


def header_names(cells: Iterable[str]) -> list[str]:
    """Distinct names for a header's cells, of which some may be blank or repeated."""
    return numbered([_tidy(cell) or f"Unnamed: {place}" for place, cell in enumerate(cells)], "{} ({})")


def numbered(names: list[str], pattern: str) -> list[str]:
    taken = {fold(name) for name in names}
    distinct: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while fold(candidate) in (taken if number > 1 else distinct):
            number += 1
            candidate = pattern.format(name, number)
        taken.add(fold(candidate))
        distinct[fold(candidate)] = candidate
    return list(distinct.values())


def is_identifier(name: str) -> bool:
    return bool(IDENTIFIER.search(snake_case(name)))


def suggests_time(name: str) -> bool:
    return bool(TIME.search(snake_case(name)))


def says_utc(name: str) -> bool:
    return snake_case(name).endswith("_utc")


def is_unnamed(name: str) -> bool:
    return bool(UNNAMED.fullmatch(name))


def first_of(labels: Iterable[str]) -> str:
    """Such as "a.csv and 2 more file(s)"."""
    first, *others = dict.fromkeys(labels)
    return f"{first} and {len(others)} more file(s)" if others else first


def suggestion(written: str, names: Iterable[str]) -> str:
    """What to say about a name that is not among `names`."""
    by_key = {snake_case(name): name for name in names}
    if close := difflib.get_close_matches(snake_case(written), by_key, n=1):
        return f'Did you mean "{by_key[close[0]]}"?'
    listed = [name[:40] for name in by_key.values()]
    return f"Its columns are: {', '.join(listed[:30])}{', ...' if listed[30:] else '.'}"
