"""What names and values suggest, as `vocabulary.toml` lists it."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from churn_pipeline.sources.names import snake_case


@cache
def _patterns(table: str) -> dict[str, str]:
    """`re` compiles each when it is first used, as compiling all takes longer than a small source does to load."""
    listed = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))[table]
    return {name: pattern.replace("\n", "") for name, pattern in listed.items()}


def meaning(value: object) -> str | None:
    """Such as "ended" for `Cancelled`."""
    words = snake_case(str(value), "")
    return next((name for name, pattern in _patterns("values").items() if re.fullmatch(pattern, words)), None)


def meaning_any(values: Iterable[object], *meanings: str) -> list[str]:
    return sorted(str(value) for value in values if meaning(value) in meanings)


def suggests(name: str, role: str) -> bool:
    return bool(re.search(_patterns("columns")[role], snake_case(name)))


def named(names: Iterable[str], *roles: str) -> list[str]:
    """The names that suggest any of the roles, those of an earlier role first."""
    names = list(names)
    return list(dict.fromkeys(name for role in roles for name in names if suggests(name, role)))
