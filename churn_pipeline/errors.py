"""Faults that users can fix. The command line prints them with no traceback and exits 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class ChurnError(Exception):
    """One or more problems, each naming its cause and its fix."""

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        return "\n".join(self.problems)


class TransientError(ChurnError):
    """A fault that may clear by itself, such as a database that is briefly down."""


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


def first_line(fault: Exception) -> str:
    """What a library said, less the class of its fault and the SQL that it quotes."""
    line = str(fault).partition("\n")[0]
    return line.partition("Error: ")[2] or line
