"""The threading policy: work is cut into fixed pieces, and results are used in order.

Neither the pieces nor the order depend on the number of threads, so results do not either. For
the same reason BLAS runs on one thread inside `serial_blas`, and we thread its calls ourselves.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from threading import Event
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from countwise.core.progress import listening
from countwise.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CPU_QUOTA = "/sys/fs/cgroup/cpu.max"
_SHORT_TURN_SECONDS = 1e-4

_requested: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The number of threads in force: as set by `threads`, or else every CPU we may use."""
    if requested := _requested.get():
        return requested
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), _container_cpus())
    return os.cpu_count() or 1


@cache
def _container_cpus() -> int:
    """A container's quota of CPU time leaves every CPU in view."""
    quota = Path(_CPU_QUOTA).read_text().split() if os.access(_CPU_QUOTA, os.R_OK) else ["max"]
    return sys.maxsize if quota[0] == "max" else -(-int(quota[0]) // int(quota[1]))


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Use `count` threads for the countwise calls in a `with` block. Results stay the same.

    Parameters
    ----------
    count
        The number of threads.

    Examples
    --------
    >>> with threads(1):
    ...     thread_count()
    1
    """
    if count is not None and count < 1:
        raise InputError(f"The number of threads must be at least 1, not {count}.")
    token = _requested.set(count or _requested.get())
    try:
        yield
    finally:
        _requested.reset(token)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Loads NumPy's BLAS and SciPy's own, so that both are found.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Also works as a decorator."""
    with _blas().limit(limits=1):
        yield


def pieces(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of `size`, the last one shorter."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on threads. Only a few results wait at a time, which bounds memory."""
    count = thread_count()
    if count == 1 or (isinstance(items, Sized) and len(items) == 1):
        yield from map(function, items)
        return
    # A pool per call costs microseconds and leaves no threads behind to break a fork.
    pool = ThreadPoolExecutor(count, initializer=_requested.set, initargs=(1,))
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call `function` on every item, on threads, for what it writes to its own part of an array."""
    deque(ordered_map(function, items), maxlen=0)


@contextmanager
def meanwhile(job: Callable[[], object]) -> Iterator[None]:
    """Do `job` on one more thread beside a `with` block; with one thread in force, after the block.

    Its progress is not shown. If the block fails, the job ends at its next step.
    """
    if thread_count() == 1:
        yield
        job()
        return
    abandoned = Event()

    def check(*_: object) -> None:
        if abandoned.is_set():
            raise CancelledError

    def aside() -> None:
        with listening(check), threads(1):
            job()

    with serial_blas(), _short_turns(), ThreadPoolExecutor(1) as pool:
        done = pool.submit(copy_context().run, aside)
        try:
            yield
            done.result()
        finally:
            abandoned.set()


@contextmanager
def _short_turns() -> Iterator[None]:
    """Beside busy Python code, a thread waits a whole turn for the GIL after every kernel."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SHORT_TURN_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
