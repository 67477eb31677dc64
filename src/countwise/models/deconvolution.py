"""Size factors by pooling and deconvolution (Lun, Bach and Marioni 2016), with scran's defaults."""

import numpy as np
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.groups import members
from countwise.core.parallel import ordered_map, pieces
from countwise.core.progress import tracked
from countwise.errors import plural, warn

_POOL_SIZES = range(21, 102, 5)
_MAX_CLUSTER = 3000
_WEAK_WEIGHT = 0.001
_READS_DEPTH = 100_000
_POOLS_AT_ONCE = 256


def deconvolve(
    counts: Counts, clusters: np.ndarray | None = None, *, base: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Unscaled size factors, and the average profile that has a factor of 1.

    That profile is `base` if given, which puts new cells on the scale of earlier ones.
    """
    totals = counts.margins.cell_totals
    least_mean = 1.0 if np.median(totals) >= _READS_DEPTH else 0.1
    parts = _parts(np.zeros(len(totals), int) if clusters is None else clusters)
    factors, profiles = np.empty(len(totals)), []
    for cells in tracked(parts, "Pooling cells", len(parts)):
        factors[cells], profile = _within_part(counts.select(cells=cells).to_csr(), least_mean)
        profiles.append(profile)
    if base is None:
        base = max(profiles, key=np.count_nonzero)
    for cells, profile in zip(parts, profiles, strict=True):
        factors[cells] *= _ratio(profile, base, least_mean)
    return factors, base


def _parts(clusters: np.ndarray) -> list[np.ndarray]:
    """Each cluster's cells, dealt round-robin into parts where there are too many."""
    parts = []
    for cells in members(np.unique(clusters, return_inverse=True)[1]):
        n_parts = -(-len(cells) // _MAX_CLUSTER)
        parts += [cells[start::n_parts] for start in range(n_parts)]
    return parts


def _within_part(counts: sparse.csr_matrix, least_mean: float) -> tuple[np.ndarray, np.ndarray]:
    totals = np.asarray(counts.sum(axis=1, dtype=np.float64)).ravel()
    profile = (counts.T @ (1 / totals)) / len(totals) * totals.mean()
    used = profile >= least_mean
    sizes = [size for size in _POOL_SIZES if size <= len(totals)]
    if not sizes or not used.any():
        warn(
            f"Too few cells or counts to pool among {plural(len(totals), 'cell')}: their size "
            "factors follow their totals."
        )
        return totals / totals.mean(), profile

    by_depth = np.argsort(totals, kind="stable")
    ring = np.concatenate([by_depth[::2], by_depth[1::2][::-1]])
    counts = counts[:, used]
    ratios = sparse.diags(1 / totals[ring]) @ counts[ring] @ sparse.diags(1 / profile[used])
    factors = np.empty(len(ring))
    factors[ring] = _solve_ring(_pool_medians(ratios, sizes), sizes, 1 / profile[used].sum())
    return _repaired(factors * totals, np.diff(counts.indptr), totals), profile


def _pool_medians(ratios: sparse.csr_matrix, sizes: list[int]) -> np.ndarray:
    """For each pool size and each start on the ring, the median over genes of the pool's sum."""
    n_cells, n_genes = ratios.shape

    def from_starts(starts: slice) -> np.ndarray:
        n_starts = starts.stop - starts.start
        rows = np.arange(starts.start, starts.stop + sizes[-1]) % n_cells
        running = np.zeros((len(rows) + 1, n_genes))
        np.cumsum(ratios[rows].toarray(), axis=0, out=running[1:])
        medians = np.empty((len(sizes), n_starts))
        for median, size in zip(medians, sizes, strict=True):
            pools = running[size : size + n_starts] - running[:n_starts]
            # `np.median` partitions at several places, which forgoes NumPy's vectorised selection.
            pools.partition(n_genes // 2, axis=1)
            median[:] = (pools[:, n_genes // 2] + pools[:, : (n_genes + 1) // 2].max(axis=1)) / 2
        return medians

    return np.hstack(list(ordered_map(from_starts, pieces(n_cells, _POOLS_AT_ONCE))))


def _solve_ring(medians: np.ndarray, sizes: list[int], default: float) -> np.ndarray:
    """Least squares for the cells' shares of their pools, whose normal equations are circulant."""
    n_cells = medians.shape[1]
    windows = np.fft.rfft(np.arange(n_cells) < np.array(sizes)[:, None])
    right = (windows * np.fft.rfft(medians)).sum(axis=0)
    right[0] += _WEAK_WEIGHT**2 * default * n_cells
    return np.fft.irfft(right / ((np.abs(windows) ** 2).sum(axis=0) + _WEAK_WEIGHT**2), n_cells)


def _repaired(factors: np.ndarray, detected: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Replace factors that are not positive by what their number of detected genes suggests."""
    # Pools whose median is 0 leave rounding noise, of either sign, where the factor should be 0.
    bad = factors <= 1e-8 * totals / totals.mean()
    if not bad.any():
        return factors
    warn(
        f"Deconvolution gave {plural(int(bad.sum()), 'cell')} a size factor that is not positive; "
        "each was replaced. Shallow cells cause this: stricter quality control may help."
    )
    if bad.all():
        return totals / totals.mean()
    repaired = np.where(bad, factors[~bad].min(), factors)
    good = ~bad & (detected > 0)
    if good.sum() > 2:
        # Importing scipy.optimize is slow, and few data sets come this far.
        from scipy.optimize import least_squares

        size, genes = factors[good], detected[good]

        def misfit(log_ab: np.ndarray) -> np.ndarray:
            return log_ab[0] + np.log(size / genes) - np.log1p(np.exp(log_ab[1]) * size)

        start = [np.log(np.median(genes / size)), -np.log(size.max())]
        fit = least_squares(misfit, start, loss="soft_l1", f_scale=0.1)
        slope, saturation = np.exp(fit.x)
        room = slope - saturation * detected
        invertible = bad & (detected > 0) & (room > 0) & fit.success
        repaired[invertible] = detected[invertible] / room[invertible]
    return repaired


def _ratio(profile: np.ndarray, base: np.ndarray, least_mean: float) -> float:
    """How much deeper one average profile is than another, in its typical gene."""
    total, base_total = profile.sum(), base.sum()
    used = (profile / total + base / base_total) * (total + base_total) / 4 >= least_mean
    with np.errstate(divide="ignore"):
        ratio = np.median(profile[used] / base[used]) if used.any() else 0.0
    return float(ratio if 0 < ratio < np.inf else total / base_total)
