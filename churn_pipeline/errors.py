"""Faults that users can fix. The command line prints them with no traceback and exits 2."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Control characters but for tabs and line ends, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ChurnError(Exception):
    """One or more problems, each naming its cause and its fix."""

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        return printable("\n".join(self.problems))


class TransientError(ChurnError):
    """A fault that may clear by itself, such as a database that is briefly down."""


class BrokenFeed(ChurnError):
    """A source has changed in a way that only a broken feed explains."""


class WeakModel(ChurnError):
    """A model that validates no better than chance would replace a good list."""


class TooLittleHistory(ChurnError):
    """A cutoff has too few closed windows, churners or stayers to learn from."""


@contextmanager
def collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except ChurnError as fault:
        problems.extend(fault.problems)


def printable(text: str) -> str:
    """Ids and values come from outside, and a terminal would obey the control characters in them."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def print_line(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def first_line(fault: Exception) -> str:
    """What a library said, less the class of its fault and the SQL that it quotes."""
    line = str(fault).partition("\n")[0]
    return line.partition("Error: ")[2] or line
