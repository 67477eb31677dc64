"""What Sanity learns about each gene, and what that implies for any cell."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from countwise.core.counts import Counts
from countwise.core.gene_major import GeneBlock, map_genes
from countwise.core.jit import fast_inline, fast_kernel
from countwise.models.sanity.evidence import MAX_NODES, fit_genes
from countwise.models.sanity.points import Depths
from countwise.models.sanity.special import omega_of


@dataclass(frozen=True)
class Posterior:
    """Each gene's mean log quotient, its error bar and its variance; all 0 for an empty gene.

    The rows of `rules` from `indptr[g]` are a quadrature rule over gene `g`'s variance, with the
    columns probability, variance, offset and curvature.
    """

    mean: np.ndarray
    mean_error: np.ndarray
    variance: np.ndarray
    indptr: np.ndarray
    rules: np.ndarray

    @classmethod
    def fit(
        cls,
        counts: Counts,
        depths: Depths,
        wanted: np.ndarray,
        log_grid: np.ndarray,
        *,
        best_only: bool,
    ) -> "Posterior":
        """Fit the genes in the mask `wanted`, which need have no count in these cells.

        `log_grid` holds the evenly spaced logarithms of the variances to consider.
        """
        totals = counts.margins.gene_totals
        log_all_counts = float(special.logsumexp(depths.log_depth))

        def fit_block(block: GeneBlock) -> tuple[np.ndarray, np.ndarray]:
            points, genes = depths.points(block), block.genes
            rules = np.zeros((block.n_genes, MAX_NODES, 4))
            fit_genes(
                *points, totals[genes], wanted[genes], log_all_counts, log_grid, best_only, rules
            )
            used = rules[:, :, 0] > 0
            return used.sum(axis=1), rules[used]

        parts = zip(*map_genes(counts, fit_block, "Fitting Sanity"), strict=True)
        sizes, rules = map(np.concatenate, parts)
        gene, (probability, v, z, _) = np.repeat(np.arange(len(sizes)), sizes), rules.T

        def average(values: np.ndarray) -> np.ndarray:
            return np.bincount(gene, probability * values, len(sizes)).astype(np.float64)

        m = totals + 1.0
        level = (special.digamma(m) - np.log(m))[gene] + z - np.log(v)
        mean = average(level)
        error = np.sqrt(average(special.polygamma(1, m)[gene] + (level - mean[gene]) ** 2))
        return cls(mean, error, average(v), np.concatenate([[0], sizes.cumsum()]), rules)

    def of_genes(self, genes: np.ndarray) -> "Posterior":
        """The same for the genes at some positions."""
        sizes = np.diff(self.indptr)[genes]
        indptr = np.concatenate([[0], sizes.cumsum()])
        rows = np.arange(indptr[-1]) + np.repeat(self.indptr[genes] - indptr[:-1], sizes)
        by_gene = self.mean[genes], self.mean_error[genes], self.variance[genes]
        return Posterior(*by_gene, indptr, self.rules[rows])

    def log_quotient(self, genes: np.ndarray, log_depth: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The posterior mean for each gene, depth and count of three equally long arrays."""
        return self.mean[genes] + self.change(genes, log_depth, y)

    def error_bar(self, genes: np.ndarray, log_depth: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The standard deviation of `log_quotient`."""
        return np.sqrt(self.mean_error[genes] ** 2 + self.noise(genes, log_depth, y))

    def change(self, genes: np.ndarray, log_depth: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log fold change from the gene's mean."""
        return self._moments(genes, log_depth, y, errors=False)[0]

    def noise(self, genes: np.ndarray, log_depth: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The variance of `change`."""
        return self._moments(genes, log_depth, y, errors=True)[1]

    def signal_to_noise(self, counts: Counts, depths: Depths) -> np.ndarray:
        """The variance of each gene's log fold changes, over their mean squared error bar."""
        n_cells = counts.n_cells

        def ratios(block: GeneBlock) -> np.ndarray:
            points = depths.points(block)
            genes = np.arange(block.genes.start, block.genes.stop).repeat(np.diff(points.indptr))
            delta, noise = self._moments(genes, points.log_depth, points.counts, errors=True)
            terms = points.weight * np.array([delta, delta**2, noise])
            mean, square, noise = np.add.reduceat(terms, points.indptr[:-1], axis=1) / n_cells
            signal = (square - mean**2).clip(0) * n_cells / max(n_cells - 1, 1)
            return np.divide(signal, noise, out=np.zeros_like(noise), where=noise > 0)

        return np.concatenate(list(map_genes(counts, ratios, "Weighing genes")))

    def _moments(
        self, genes: np.ndarray, log_depth: np.ndarray, y: np.ndarray, *, errors: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """`change` and, if `errors`, `noise`. Each run of one gene is vectorised."""
        delta, noise = np.zeros((2, len(y)))
        runs = np.flatnonzero(np.diff(genes, prepend=-1, append=-1))
        _average(runs, genes, log_depth, y, self.indptr, self.rules, errors, delta, noise)
        return delta, noise


@fast_kernel
def _average(
    runs: np.ndarray,
    genes: np.ndarray,
    log_depth: np.ndarray,
    count: np.ndarray,
    rule_starts: np.ndarray,
    rules: np.ndarray,
    errors: bool,
    delta: np.ndarray,
    noise: np.ndarray,
) -> None:
    modes, stiffness = np.empty(len(count)), np.empty(len(count))
    for run in range(len(runs) - 1):
        gene, own = genes[runs[run]], slice(runs[run], runs[run + 1])
        depth, y, mean, spread = log_depth[own], count[own], delta[own], noise[own]
        for row in range(rule_starts[gene], rule_starts[gene + 1]):
            probability, v, z, curvature = rules[row]
            for point in range(len(y)):
                stiffness[point], log_w = omega_of(depth[point] + z + v * y[point])
                modes[point] = log_w - depth[point] - z
            for point in range(len(y)):
                mean[point] += probability * modes[point]
            if not errors:
                continue
            for point in range(len(y)):
                w = stiffness[point]
                if y[point] == 0:
                    variance = _upward_step(v, w) ** 2
                else:
                    variance = v / (1 + w) * (1 + w * w / ((1 + w) * curvature))
                spread[point] += probability * (variance + modes[point] ** 2)
        if errors:
            for point in range(len(y)):
                spread[point] = max(spread[point] - mean[point] ** 2, 0.0)


@fast_inline
def _upward_step(v: float, w: float) -> float:
    """How far above its mode a zero's skewed log posterior has fallen by 1/2."""
    step = np.sqrt(v / (1 + w))
    if step > 2:
        # Also above the root, and far closer where the exponential dominates.
        step = min(step, np.log(1 + step + v / (2 * w)))
    for _ in range(50):
        grown = np.exp(step) - 1 if step > 0.01 else np.expm1(step)
        change = ((step * step - v) / 2 + w * (grown - step)) / (step + w * grown)
        step -= change
        if change < 1e-4 * step:
            break
    return float(step)
