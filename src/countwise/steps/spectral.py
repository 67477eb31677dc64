"""Spectral embedding and clustering of a graph that is known only through its products."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from countwise.core.lanes import LANES
from countwise.core.parallel import serial_blas
from countwise.errors import InputError, plural, warn
from countwise.steps.affinity import Affinity
from countwise.steps.labels import by_size
from countwise.steps.subspace import Subspace

# A vector is settled when its residual is this share of its eigenvalue's lead over the crowd.
_RESIDUAL, _ROUNDING = 0.01, 2e-6
_MAX_PRODUCTS = 30
# Below every true eigenvalue, so that the known vector is never found again.
_BANISHED = -2.0

_STARTS, _MAX_ITERATIONS = 10, 300
_LATER_GAPS = 3


@dataclass(frozen=True)
class Spectrum:
    """The smallest eigenvalues of the normalised Laplacian, and the nodes' coordinates.

    The first column is constant. A node with no link (`linked` is False) is 0 in the others.
    """

    eigenvalues: np.ndarray
    coordinates: np.ndarray
    linked: np.ndarray


@serial_blas()
def spectral_embedding(affinity: Affinity, n_comps: int, seed: int) -> Spectrum:
    """At most `n_comps` eigenvectors of `I - D^-1/2 A D^-1/2`, each divided by root degrees."""
    linked = affinity.degrees > 0
    if not linked.any():
        raise InputError("No two cells or genes have counts in common, so there is no graph.")
    roots = np.sqrt(affinity.degrees[linked])[:, None]
    n_sought = min(n_comps, len(roots)) - 1
    values, vectors = np.ones(1), roots / np.linalg.norm(roots)
    if n_sought:
        found = _leading_pairs(affinity, linked, roots, n_sought, np.random.default_rng(seed))
        values, vectors = np.append(values, found[0]), np.hstack([vectors, found[1]])
    coordinates = np.zeros((len(linked), len(values)))
    coordinates[linked] = vectors / roots
    coordinates[:, 0] = 1 / np.linalg.norm(roots)
    largest = coordinates[np.abs(coordinates).argmax(axis=0), np.arange(len(values))]
    return Spectrum((1 - values).clip(0, 2), coordinates * np.sign(largest), linked)


def suggest_clusters(eigenvalues: np.ndarray) -> int:
    """The number of eigenvalues before the last clear gap, or 1 if there is none.

    A gap is clear if it is twice as wide as any later one, and covers a fifth of the way that is
    left to 1 and a thirtieth of the way from the second eigenvalue. The last three gaps serve only
    for comparison.

    >>> suggest_clusters(np.array([0, 0.33, 0.69, 0.998, 0.999, 1.001, 1.001, 1.001, 1.001]))
    3
    """
    gaps, left = np.diff(eigenvalues), 1 - eigenvalues
    for last in range(len(gaps) - _LATER_GAPS - 1, 0, -1):
        needed = max(2 * gaps[last + 1 :].max(), left[last] / 5, left[1] / 30)
        if left[last] > 0 and gaps[last] > needed:
            return last + 1
    return 1


@serial_blas()
def k_means(points: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Labels from the best of ten starts, numbered from the largest cluster down."""
    # Imported here because it takes half a second, and most runs do not need it.
    from sklearn.cluster import KMeans

    if n_clusters > (distinct := len(np.unique(points, axis=0))):
        raise InputError(
            f"{plural(distinct, 'distinct point')} cannot make {n_clusters} clusters. "
            "Ask for fewer clusters or more components."
        )
    model = KMeans(n_clusters, n_init=_STARTS, max_iter=_MAX_ITERATIONS, random_state=seed % 2**32)
    # Its sums, and so its labels, would depend on the number of threads.
    with _openmp().limit(limits=1):
        labels = model.fit_predict(points)
    return by_size(labels)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _leading_pairs(
    affinity: Affinity, linked: np.ndarray, roots: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenpairs of `D^-1/2 A D^-1/2` after the known one, by block Lanczos."""
    size, scale = len(roots), (1 / roots).astype(np.float32)
    known = (roots / np.linalg.norm(roots)).astype(np.float32)

    def product(vectors: np.ndarray) -> np.ndarray:
        scaled = np.zeros((len(linked), vectors.shape[1]), np.float32)
        scaled[linked] = scale * vectors
        along_known = np.float32(_BANISHED - 1) * (known.T @ vectors)
        return scale * affinity.product(scaled)[linked] + known @ along_known

    space = Subspace(size, rng)
    candidates = scale * affinity.sketch(rng)[linked]
    for _ in range(_MAX_PRODUCTS + 3 * count // LANES):
        candidates = space.record(product(space.extend(candidates[:, : size - space.size])))
        # Random vectors and their first products say nothing yet.
        if space.size < min(size, count + 2 * LANES):
            continue
        values, rotation = (part[..., ::-1] for part in np.linalg.eigh(space.gram))
        if space.size == size:
            break
        newest = rotation[-candidates.shape[1] :, :count].astype(np.float32)
        lead = values[:count] - values[count + LANES // 2]
        if (np.linalg.norm(candidates @ newest, axis=0) < _RESIDUAL * lead + _ROUNDING).all():
            break
    else:
        warn("The last eigenvectors had not settled. Ask for fewer components.")
    return values[:count], space.combine(rotation[:, :count])
