"""Running the pieces of a pass on a Dask cluster, which retries those of a worker that dies."""

import io
import pickle
import pkgutil
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any, TypeVar

from numba.core.dispatcher import Dispatcher

from countwise.core.parallel import serial_blas, threads
from countwise.core.progress import announce
from countwise.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 3

_latest: dict[str, Callable] = {}


def active_client() -> Any:
    """The user's `distributed.Client`, or None. A worker's own tasks never have one."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    with suppress(ValueError):
        return distributed.default_client()
    return None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Make the scheduler at `address`, if there is one, the active one for a `with` block."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler needs `pip install 'countwise[cluster]'`.") from error
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Found no Dask scheduler at {address}: {error}") from error
    with client:
        yield


def total_threads(workers: dict[str, int]) -> int:
    """Those of all workers together, or one while they are still starting."""
    return max(sum(workers.values()), 1)


def cluster_map(
    client: Any, function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Like `ordered_map`. The function travels once to each worker, with all that it refers to."""
    with warnings.catch_warnings():
        # Dask would have it scattered, but what is scattered is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        parcel = client.submit(bytes, _packed(function), pure=False)
    if not (workers := client.nthreads()):
        announce("Waiting for workers")
    name, most_waiting = uuid.uuid4().hex, _TASKS_PER_THREAD * total_threads(workers)
    waiting: deque[Any] = deque()
    for item, place in zip(items, _places(workers), strict=False):
        waiting.append(client.submit(_run, name, parcel, pickle.dumps(item), pure=False, **place))
        if len(waiting) > most_waiting:
            yield pickle.loads(waiting.popleft().result())
    while waiting:
        yield pickle.loads(waiting.popleft().result())


def _places(workers: dict[str, int]) -> Iterator[dict[str, Any]]:
    """Where each task should preferably run.

    Until it has over two tasks for each thread, Dask gives them all to the worker with the parcel.
    """
    seats = sorted((thread, worker) for worker in workers for thread in range(workers[worker]))
    for _, worker in 2 * seats:
        yield {"workers": worker, "allow_other_workers": True}
    yield from repeat({})


def _packed(function: Callable) -> bytes:
    import cloudpickle

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            # Numba would send a kernel's code, and the worker would compile it afresh.
            if isinstance(thing, Dispatcher) and thing.__module__.startswith("countwise."):
                return pkgutil.resolve_name, (f"{thing.__module__}:{thing.__qualname__}",)
            return super().reducer_override(thing)

    Packer(stream := io.BytesIO()).dump(function)
    return stream.getvalue()


def _run(name: str, parcel: bytes, item: bytes) -> bytes:
    """On a worker. Results go back as bytes, since Dask would make their arrays read-only."""
    if (function := _latest.get(name)) is None:
        _latest.clear()
        function = _latest[name] = pickle.loads(parcel)
    with threads(1), serial_blas():
        return pickle.dumps(function(pickle.loads(item)), protocol=5)
