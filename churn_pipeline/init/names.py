"""The candidates for each role, by the names in `names.toml` and `vendors.toml`."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from churn_pipeline.sources.names import snake_case


@cache
def _data(file: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(file).read_text("utf-8"))


def _expanded(pattern: str) -> str:
    spelt = re.sub(r"\{([a-z]+)\}", lambda found: _expanded(_data("names.toml")["words"][found[1]]), pattern)
    return re.sub(r"<(.*?)>", r"(?:^|_)(?:\1)(?:$|_)", spelt)


@cache
def _patterns(role: str) -> list[re.Pattern[str]]:
    found = []
    for entry in _data("names.toml")["roles"].get(role, []):
        found += _patterns(entry[1:]) if entry.startswith("@") else [re.compile(_expanded(entry))]
    return found


@cache
def rank(name: str, role: str) -> int | None:
    """0 for the likeliest names, and None for one that does not suggest the role."""
    return next((place for place, pattern in enumerate(_patterns(role)) if pattern.search(snake_case(name))), None)


def fits(name: str, role: str) -> bool:
    return rank(name, role) is not None


def candidates(names: Iterable[str], role: str, vendor: str | None = None) -> list[str]:
    """The likeliest first."""
    by_key = {snake_case(name): name for name in names}
    known = [by_key[key] for key in _data("vendors.toml").get(vendor or "", {}).get(role, []) if key in by_key]
    ranks = {name: place for name in by_key.values() if (place := rank(name, role)) is not None}
    return list(dict.fromkeys([*known, *sorted(ranks, key=ranks.__getitem__)]))


def vendor_of(names: Iterable[str]) -> str | None:
    keys = set(map(snake_case, names))
    return next((vendor for vendor, facts in _data("vendors.toml").items() if keys.issuperset(facts["has"])), None)


def entity(column: str, table: str) -> str:
    """What a column's ids are of: "user" for `user_id`, and for the `id` of the table `users`."""
    number = _expanded("{number}")
    stem = re.sub(rf"^id_|{number}$", "", snake_case(column))
    return re.sub("ies$", "y", table if stem in ("", "object", "record", "pk") else stem).removesuffix("s")


def are_alike(one: str, other: str) -> bool:
    """Also where one is short for the other, as "sub" is for "subscription"."""
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) >= 3 and long.startswith(short) and "_" not in long)


def listing(things: Iterable[object], most: int = 6) -> str:
    names = list(map(str, things))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
