"""Harmony's soft clusters of directions, and each sample's offset within them."""

import numpy as np
from scipy import sparse

from countwise.core.jit import fast_kernel
from countwise.core.parallel import for_each, ordered_map, pieces

LEAST_RIDGE = 1.0
"""Keeps the few cells of a small sample from being taken for their clusters' centres."""

# The ridge penalty, as a multiple of the cells that a sample would have in a well-mixed cluster.
_RIDGE = 3.0
_BANDWIDTH = 0.1
_BACKFITS = 10
_SWEEPS = 2
_BLOCKS = 20
_TRAINING_CELLS = 10_000
_KMEANS_ROUNDS = 10
_PIECE = 1024
_TINY = 1e-12


def directions(points: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    return (points / np.maximum(lengths, _TINY)[:, None]).astype(np.float32, copy=False)


def first_centres(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Spherical k-means of a sample, from k-means++ seeds so that rare types get a centre."""
    sample = directions(points[rng.permutation(len(points))[:_TRAINING_CELLS]])
    seeds = [0]
    gaps = np.full(len(sample), np.inf)
    while len(seeds) < min(count, len(sample)):
        gaps = np.minimum(gaps, np.maximum(1 - sample @ sample[seeds[-1]], _TINY))
        seeds.append(int(rng.choice(len(sample), p=gaps / gaps.sum())))
    centres = sample[seeds]
    for _ in range(_KMEANS_ROUNDS):
        _, nearest = np.unique((sample @ centres.T).argmax(axis=1), return_inverse=True)
        members = sparse.csc_matrix(
            (np.ones(len(sample), np.float32), nearest, np.arange(len(sample) + 1))
        )
        centres = directions(members @ sample)
    return centres


class SoftClusters:
    """Each cell's shares in the clusters, for cells that are sorted by sample."""

    def __init__(self, codes: np.ndarray, sizes: np.ndarray, count: int, diversity: float) -> None:
        self.codes = codes
        self.diversity = diversity
        self.proportions = (sizes / len(codes))[:, None]
        self.shares = np.zeros((len(codes), count), np.float32)
        self.observed = np.zeros((len(sizes), count))
        self.runs = [
            (sample, slice(start + rows.start, start + rows.stop))
            for sample, start in enumerate(np.cumsum(sizes) - sizes)
            for rows in pieces(sizes[sample], _PIECE)
        ]

    def assign(self, points: np.ndarray, centres: np.ndarray, rng: np.random.Generator) -> None:
        """Share the cells out by distance, then a block at a time under the diversity penalty."""
        sharpened = np.ascontiguousarray(centres.T) * np.float32(2 / _BANDWIDTH)
        affinities = np.empty_like(self.shares)

        def measure(rows: slice) -> None:
            # Cosines keep the exponent within 20 of zero, which float32 holds.
            np.exp(directions(points[rows]) @ sharpened, out=affinities[rows])

        for_each(measure, pieces(len(points), _PIECE))
        self._reassign(np.arange(len(points)), affinities, 0)
        for _ in range(_SWEEPS):
            block_of = rng.permutation(len(points)) % _BLOCKS
            for block in range(_BLOCKS):
                self._reassign(np.flatnonzero(block_of == block), affinities, self.diversity)

    def _reassign(self, cells: np.ndarray, affinities: np.ndarray, diversity: float) -> None:
        _withdraw(cells, self.codes, self.shares, self.observed)
        expected = self._expected()
        balance = ((2 * expected + 1) / (self.observed + expected + 1)).astype(np.float32)
        _share_out(cells, self.codes, affinities, balance**diversity, self.shares, self.observed)

    def mixing(self) -> float:
        """The chance that two cells of a cluster are of different samples, over that of any two."""
        within = self.observed / np.maximum(self.observed.sum(axis=0), _TINY)
        differing = (self.observed * (1 - within)).sum() / len(self.codes)
        return float(differing / (1 - np.square(self.proportions).sum()))

    def _expected(self) -> np.ndarray:
        """Samples x clusters: the cells in each, were all clusters evenly mixed."""
        return self.proportions * self.observed.sum(axis=0)

    def regress(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's intercept, and samples x clusters x dimensions of offsets from it."""
        sums = np.zeros((*self.observed.shape, points.shape[1]), np.float32)
        parts = ordered_map(lambda run: self.shares[run[1]].T @ points[run[1]], self.runs)
        for (sample, _), part in zip(self.runs, parts, strict=True):
            sums[sample] += part
        return _fit_offsets(sums, self.observed, _RIDGE * self._expected() + LEAST_RIDGE)

    def correct(self, points: np.ndarray, offsets: np.ndarray, corrected: np.ndarray) -> float:
        """Overwrite `corrected`, and return how far it moved as a share of its size."""

        def move(run: tuple[int, slice]) -> np.ndarray:
            sample, rows = run
            new = points[rows] - self.shares[rows] @ offsets[sample]
            step = new - corrected[rows]
            corrected[rows] = new
            return np.array([np.vdot(step, step), np.vdot(new, new)], np.float64)

        moved, size = np.sum(list(ordered_map(move, self.runs)), axis=0)
        return float(np.sqrt(moved / max(size, _TINY)))


def _fit_offsets(
    sums: np.ndarray, observed: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit point = cluster's mean + sample's shift + a penalised offset of the two together.

    Solving for the offsets leaves a weighted two-way table, whose margins are fitted in turn.
    `sums` is samples x clusters x dimensions, and is overwritten.
    """
    kept = (ridge / (observed + ridge)).astype(np.float32)
    weights = kept * observed
    by_cluster, by_sample = np.einsum("sk,skd->kd", kept, sums), np.einsum("sk,skd->sd", kept, sums)
    cluster_weights = np.maximum(weights.sum(axis=0), _TINY)[:, None]
    sample_weights = weights.sum(axis=1)[:, None] + LEAST_RIDGE
    means = by_cluster / cluster_weights
    shifts = np.zeros_like(by_sample)
    for _ in range(_BACKFITS):
        shifts = (by_sample - weights @ means) / sample_weights
        means = (by_cluster - weights.T @ shifts) / cluster_weights
    sums -= observed.astype(np.float32)[:, :, None] * means.astype(np.float32)
    sums /= (observed + ridge).astype(np.float32)[:, :, None]
    sums += kept[:, :, None] * shifts.astype(np.float32)[:, None]
    return means, sums


@fast_kernel
def _withdraw(
    cells: np.ndarray, codes: np.ndarray, shares: np.ndarray, observed: np.ndarray
) -> None:
    for cell in cells:
        own, counted = shares[cell], observed[codes[cell]]
        for cluster in range(len(own)):
            counted[cluster] = max(counted[cluster] - own[cluster], 0.0)


@fast_kernel
def _share_out(
    cells: np.ndarray,
    codes: np.ndarray,
    affinities: np.ndarray,
    penalties: np.ndarray,
    shares: np.ndarray,
    observed: np.ndarray,
) -> None:
    for cell in cells:
        own, affinity = shares[cell], affinities[cell]
        penalty, counted = penalties[codes[cell]], observed[codes[cell]]
        total = np.float32(0)
        for cluster in range(len(own)):
            own[cluster] = affinity[cluster] * penalty[cluster]
            total += own[cluster]
        for cluster in range(len(own)):
            own[cluster] /= total
            counted[cluster] += own[cluster]
