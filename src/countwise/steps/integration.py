"""Remove the differences between samples from an embedding, by a variant of Harmony.

As in Korsunsky et al. (2019), cells are softly clustered by direction, with a penalty on clusters
that one sample dominates. A ridge regression finds each sample's offset in each cluster, and each
cell loses its clusters' offsets. The two steps alternate.

Here the offsets are shrunk towards a shift of the whole sample, not towards zero. That allows a
much stronger ridge, so a type that only one sample has moves with its sample, and is not drawn to
the nearest cells of the others.
"""

from dataclasses import dataclass

import numpy as np

from countwise.core.parallel import pieces, serial_blas
from countwise.core.progress import announce
from countwise.errors import warn
from countwise.steps.soft_clusters import LEAST_RIDGE, SoftClusters, directions, first_centres

DIVERSITY = 1.0
MAX_DIVERSITY = 10.0
MAX_ROUNDS = 10

_CELLS_PER_CLUSTER = 30
_MAX_CLUSTERS = 100
_TOLERANCE = 0.05
_APART = 0.02
_PIECE = 1024


@dataclass(frozen=True)
class Integration:
    """Corrected points, and how they were reached.

    Attributes
    ----------
    points
        Cells x dimensions, in the units of the input; float32 unless that needs float64.
    clusters, rounds
        The numbers of soft clusters and of corrections; both 0 if there was nothing to correct.
    """

    points: np.ndarray
    clusters: int
    rounds: int


@serial_blas()
def shifted_harmony(
    points: np.ndarray,
    samples: np.ndarray,
    *,
    diversity: float = DIVERSITY,
    n_clusters: int | None = None,
    max_rounds: int = MAX_ROUNDS,
    seed: int = 0,
) -> Integration:
    """Move the cells of each sample towards like cells of the others.

    Parameters
    ----------
    points
        Cells x dimensions, finite.
    samples
        A code for each cell's sample.
    diversity, n_clusters, max_rounds
        As for `countwise.integrate`.
    seed
        Seeds the first clusters and the order in which cells are reassigned.
    """
    if np.shape(samples) != (len(points),):
        raise ValueError(f"There are {np.size(samples)} sample codes for {len(points)} points.")
    result = np.array(points, np.result_type(points, np.float32))
    _, codes, sizes = np.unique(samples, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        warn("All cells are from one sample, so there is nothing to integrate.")
        return Integration(result, 0, 0)
    if not (scale := float(np.ptp(result, axis=0).max())):
        return Integration(result, 0, 0)

    order = np.argsort(codes, kind="stable")
    original = result[order]
    original -= result.mean(axis=0, dtype=np.float64)
    original /= scale
    original = original.astype(np.float32, copy=False)
    corrected = original.copy()

    rng = np.random.default_rng(seed)
    count = n_clusters or min(max(round(len(points) / _CELLS_PER_CLUSTER), 1), _MAX_CLUSTERS)

    def start() -> tuple[np.ndarray, SoftClusters]:
        centres = first_centres(corrected, count, rng)
        clusters = SoftClusters(codes[order], sizes, len(centres), diversity)
        clusters.assign(corrected, centres, rng)
        return centres, clusters

    centres, clusters = start()
    if clusters.mixing() < _APART:
        # No cluster spans two samples, so nothing says how far apart they lie but their means.
        for cells in np.split(corrected, sizes.cumsum()[:-1]):
            cells -= cells.sum(axis=0) / (len(cells) + LEAST_RIDGE)
        centres, clusters = start()
    rounds = 0
    while rounds < max_rounds:
        announce("Integrating samples", rounds, max_rounds)
        if rounds:
            clusters.assign(corrected, centres, rng)
        means, offsets = clusters.regress(original)
        moved = clusters.correct(original, offsets, corrected)
        centres = directions(means)
        rounds += 1
        if moved < _TOLERANCE:
            break

    corrected -= original
    for rows in pieces(len(order), _PIECE):
        result[order[rows]] += scale * corrected[rows].astype(result.dtype)
    return Integration(result, len(centres), rounds)
