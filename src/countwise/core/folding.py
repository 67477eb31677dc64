"""Joining the results of a pass in one fixed tree, whoever joins which branch.

Sums of floats depend on their order. Here neighbours are joined, then neighbouring pairs, and so
on. A worker can thus join a whole branch and send back only that, without changing a digit.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, starmap
from operator import iadd
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
Join = Callable[[Result, Result], Result]
"""Makes one result of an earlier and a later one, and may use up both."""

# A worker that dies loses its branch.
_LARGEST_BRANCH = 8


def branches(n_leaves: int, n_threads: int) -> list[slice]:
    """Cut the leaves into rounds of branches, which shrink so that the threads end together.

    >>> [branch.stop - branch.start for branch in branches(25, 2)]
    [4, 4, 4, 4, 2, 2, 1, 1, 1, 1, 1]
    """
    edges, size = [0], _LARGEST_BRANCH
    while size > 1:
        if n_leaves - edges[-1] >= 2 * n_threads * size:
            edges += [edges[-1] + size * (1 + thread) for thread in range(n_threads)]
        else:
            size //= 2
    edges += range(edges[-1] + 1, n_leaves + 1)
    return list(starmap(slice, pairwise(edges)))


def joined(parts: Iterable[tuple[int, Result]], join: Join[Result]) -> Result:
    """Finish the tree, from each branch's number of leaves and result.

    The numbers must be powers of two that do not rise, as from `branches`.

    >>> joined([(2, "(ab)"), (1, "c"), (1, "d"), (1, "e")], "({}{})".format)
    '(((ab)(cd))e)'
    """
    waiting: list[tuple[int, Result]] = []
    for size, result in parts:
        while waiting and waiting[-1][0] == size:
            size, result = 2 * size, join(waiting.pop()[1], result)
        waiting.append((size, result))
    result = waiting.pop()[1]
    while waiting:
        result = join(waiting.pop()[1], result)
    return result


def add_each(totals: Sequence[Any], terms: Sequence[Any]) -> list[Any]:
    """Add each of some statistics to its total, in place if that is an array."""
    return [iadd(total, term) for total, term in zip(totals, terms, strict=True)]


def added(terms: Iterable[Sequence[Any]]) -> list[Any]:
    """The sum of each of some statistics over the terms, in double precision."""
    totals: list[Any] = []
    for parts in terms:
        totals = add_each(totals, parts) if totals else [_widened(part) for part in parts]
    return totals


def _widened(part: Any) -> Any:
    return part.astype(np.float64) if getattr(part, "dtype", None) == np.float32 else part
