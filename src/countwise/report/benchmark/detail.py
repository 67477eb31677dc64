"""The detail on cells and the diagnostics, summarised and thinned to keep the page small."""

from typing import Any

import numpy as np

from countwise.api.diagnostics import Diagnostics
from countwise.benchmarking.results import CellDetail, Choice
from countwise.pl.diagnostics import marker_histogram
from countwise.report.benchmark.packing import Arrays

MAX_POINTS = 1000
"""Cells or genes in one scatter plot. Curves and histograms are made from all of them."""

_FEWEST_POINTS = 400
_BYTES_FOR_MAPS = 1_500_000
_N_BINS = 8


def describe_cells(details: list[CellDetail], arrays: Arrays) -> list[dict[str, Any]]:
    """Each data set's curves, agreement and maps. A larger grid has fewer cells on its maps."""
    n_maps = sum(len(choice.methods) for detail in details for choice in detail.choices)
    n_points = int(np.clip(_BYTES_FOR_MAPS // max(n_maps, 1), _FEWEST_POINTS, MAX_POINTS))
    described = []
    for detail in details:
        shown = _sample(len(detail.depth), n_points)
        described.append(
            {
                "benchmark": detail.benchmark,
                "dataset": detail.dataset,
                "nCells": len(detail.depth),
                "embedding": [arrays.add(axis, 2) for axis in detail.embedding[shown].T[:2]],
                "choices": [_choice(detail, choice, shown, arrays) for choice in detail.choices],
            }
        )
    return described


def describe_diagnostics(
    diagnostics: dict[str, dict[str, Diagnostics]], arrays: Arrays
) -> list[dict[str, Any]]:
    """The diagnostics of each data set that has any."""
    return [
        {
            "dataset": dataset,
            "methods": [_diagnosis(name, found, arrays) for name, found in by_method.items()],
        }
        for dataset, by_method in diagnostics.items()
        if by_method
    ]


def _choice(
    detail: CellDetail, choice: Choice, shown: np.ndarray, arrays: Arrays
) -> dict[str, Any]:
    overlap = np.asarray(choice.overlap, dtype=np.float64)
    overlap = overlap.reshape(len(choice.methods), len(detail.depth))
    reliable = np.asarray([] if choice.reliable is None else choice.reliable)
    return {
        "k": int(choice.k),
        "dims": int(choice.dims),
        "setting": str(choice.setting),
        "methods": list(choice.methods),
        "overlap": [arrays.add(cells) for cells in overlap[:, shown]],
        "byDepth": _curves(detail.depth, overlap, arrays),
        "byClusterSize": _curves(detail.cluster_size, overlap, arrays),
        "agreement": arrays.add(choice.agreement, 2),
        "reliable": np.bincount(reliable[np.isfinite(reliable)].astype(int)).tolist(),
    }


def _curves(along: np.ndarray, overlap: np.ndarray, arrays: Arrays) -> dict[str, Any] | None:
    """Each method's mean overlap in bins with about equally many of the scored cells."""
    scored = np.isfinite(along) & (along > 0) & np.isfinite(overlap).any(axis=0)
    if not scored.any():
        return None
    along = along[scored]
    overlap = overlap[:, scored]
    edges = np.quantile(along, np.arange(1, _N_BINS) / _N_BINS)
    _, bins = np.unique(np.searchsorted(edges, along), return_inverse=True)
    members = np.eye(bins.max() + 1)[bins]
    with np.errstate(invalid="ignore"):
        means = (np.nan_to_num(overlap) @ members) / (np.isfinite(overlap) @ members)
    centres = [float(np.median(along[cells > 0])) for cells in members.T]
    return {"x": centres, "y": arrays.add(means, 2)}


def _diagnosis(name: str, found: Diagnostics, arrays: Arrays) -> dict[str, Any]:
    cells = _sample(len(found.size_factors), MAX_POINTS)
    correlation = float(found.depth_correlation)
    described: dict[str, Any] = {
        "name": name,
        "correlation": correlation if np.isfinite(correlation) else None,
        "components": [arrays.add(axis[cells]) for axis in found.components.T],
        "logSizeFactors": arrays.add(_log10(found.size_factors[cells])),
    }
    if found.gene_means is not None and found.gene_variances is not None:
        genes = _sample(len(found.gene_means), MAX_POINTS)
        moments = (found.gene_means, found.gene_variances)
        described["logMoments"] = [arrays.add(_log10(values[genes])) for values in moments]
    if found.marker_counts is not None and found.marker_values is not None:
        histogram = marker_histogram(found.marker_counts, found.marker_values)
        described["marker"] = str(found.marker)
        described["histogram"] = [part.tolist() for part in histogram]
    return described


def _sample(n_items: int, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_items)[:most]


def _log10(values: np.ndarray) -> np.ndarray:
    return np.log10(np.where(values > 0, values, np.nan))
