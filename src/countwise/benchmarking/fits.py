"""One method on one view of the counts: its graphs, and what they cost."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import psutil

from countwise.api.dataset import Dataset
from countwise.api.embed import embedding_of
from countwise.api.fits import apply_method
from countwise.errors import collecting_warnings
from countwise.methods.registry import USER, get_method
from countwise.simulate import cell_types
from countwise.steps.neighbors import nearest_neighbors

_MEMORY_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Graphs:
    """For each number of dimensions, a cells x k graph and its CPU seconds."""

    graphs: np.ndarray
    cpu_seconds: np.ndarray
    peak_mb: np.ndarray


def fit_graphs(
    view: Dataset, method: str, options: Mapping[str, Any], dims: Sequence[int], k: int, seed: int
) -> Graphs:
    """Fit once, in the most dimensions. Several are only for a nested model or a metric."""
    if get_method(method).family != USER:
        _load_kernels(method)
    with _growth() as grown, collecting_warnings():
        graphs, seconds = _timed_graphs(view, method, options, dims, k, seed)
    return Graphs(np.stack(graphs), np.array(seconds), np.array(max(grown) / 1e6))


def _timed_graphs(
    view: Dataset, method: str, options: Mapping[str, Any], dims: Sequence[int], k: int, seed: int
) -> tuple[list[np.ndarray], list[float]]:
    start = time.process_time()
    entry = get_method(method)
    options = {**options, **entry.options_for_dims(max(dims))}
    applied = apply_method(view, method, rng=seed, options=options)
    if entry.gives == "neighbors":
        graph = applied.neighbors(k).indices
        return [graph] * len(dims), [time.process_time() - start] * len(dims)
    points = embedding_of(applied, max(dims), seed).scores
    fitting = time.process_time() - start
    graphs = []
    seconds = []
    for number in dims:
        start = time.process_time()
        graphs.append(nearest_neighbors(points[:, :number], k, exact=True).indices)
        seconds.append(fitting + time.process_time() - start)
    return graphs, seconds


@cache
def _load_kernels(method: str) -> None:
    """So that no fit is charged for compiling."""
    with collecting_warnings():
        small = Dataset.of(cell_types(120, 120, n_types=3, damaged=0))
        _timed_graphs(small, method, {"n_genes": 100}, [2], 5, 0)


@contextmanager
def _growth() -> Iterator[list[int]]:
    """Samples of how far the process's memory has grown."""
    process = psutil.Process()
    done = threading.Event()
    before = process.memory_info().rss
    samples = [0]

    def watch() -> None:
        while not done.wait(_MEMORY_SAMPLE_SECONDS):
            samples.append(process.memory_info().rss - before)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
