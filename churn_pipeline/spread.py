"""How independent jobs are run: here, one after another, unless a flow hands them to Dask."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Spread(Protocol):
    """Like `map`. The job, items and results must pickle, and a job may be run twice."""

    def __call__(self, job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]: ...


def in_turn(job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    return [job(item) for item in items]
