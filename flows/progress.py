"""Where a flow's progress lines go. A callback cannot be a flow's parameter, so it is set around the call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


def print_line(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=print_line)


@contextmanager
def reporting_to(show: Callable[[str], None]) -> Iterator[None]:
    token = listener.set(show)
    try:
        yield
    finally:
        listener.reset(token)
