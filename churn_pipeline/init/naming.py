"""Picking columns and tables by what they are called."""

import re
from collections.abc import Collection, Iterable

from churn_pipeline.sources.names import snake_case


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """The names that have the pattern in their snake_case."""
    return [name for name in names if re.search(pattern, snake_case(name))]


def best_named(names: Collection[str], patterns: Iterable[str]) -> str | None:
    """The first name that fits the earliest pattern."""
    return next((name for pattern in patterns for name in matching(names, pattern)), None)


def words(*alternatives: str) -> str:
    """A pattern for any of these as whole words of a snake_case name."""
    return rf"(^|_)({'|'.join(alternatives)})($|_)"


def listing(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
