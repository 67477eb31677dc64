"""Clusters with correlated genes, in the manner of scDesign2 (Sun et al. 2021)."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from countwise.core.jit import kernel
from countwise.core.options import whole
from countwise.core.parallel import serial_blas
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.simulate import drawing
from countwise.simulate.drawing import Generator
from countwise.simulate.reference import clusters_of, likeliest_overdispersion, read_reference, sums

_COPULA_DETECTION, _MOST_CELLS_IF_ABSENT, _EDGE, _ABSENT_MEAN = 0.2, 2, 1e-5, 1e-8
_BUILT_IN_CLUSTERS, _BUILT_IN_FACTORS = 12, 10


class _Cluster(NamedTuple):
    """Marginals, and normal scores `e @ loadings + noise * e'` for the `joined` genes."""

    means: np.ndarray
    overdispersion: np.ndarray
    joined: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray


def scdesign2_like(
    n_cells: int | None = None,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    groupby: str | None = None,
    min_cells: int = 20,
    rng: Rng = 0,
) -> AnnData:
    """Simulate clusters from gamma-Poisson marginals joined by a Gaussian copula.

    Parameters
    ----------
    n_cells, n_genes
        By default the reference's clustered cells and expressed genes, or 2,838 and 16,000.
    reference
        Counts, each of whose clusters is fitted alone. The clusters keep their proportions.
    groupby
        A column of the reference's `obs`. By default the reference is clustered.
    min_cells
        Smaller clusters of the reference are left out.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, the cluster in `obs["label"]`, and coordinates of the clusters' log10 means in
    `obsm["truth"]`.
    """
    whole("min_cells", min_cells, _MOST_CELLS_IF_ABSENT + 1)
    generator = np.random.default_rng(seed_of(rng))
    if reference is None:
        if groupby is not None:
            raise InputError("groupby names a column of a reference: give one.")
        n_cells, gene_names = drawing.size("n_cells", n_cells, 2838), None
        shares = drawing.lognormal_shares(generator, drawing.size("n_genes", n_genes, 16_000), 1.5)
        names = drawing.counted("cluster ", _BUILT_IN_CLUSTERS)
        weights = 1 / np.arange(4, len(names) + 4)
        models = (_built_in(generator, shares) for _ in names)
    else:
        data = read_reference(reference)
        labels = clusters_of(generator, reference, data, groupby)
        names = [name for name, cells in labels.value_counts().items() if cells >= min_cells]
        if not names:
            raise InputError(f"No cluster of the reference has {min_cells} cells. Lower min_cells.")
        weights = labels.value_counts().loc[names].to_numpy()
        n_cells = drawing.size("n_cells", n_cells, weights.sum())
        n_genes = drawing.size("n_genes", n_genes, len(data.genes))
        genes = np.sort(drawing.pick(generator, len(data.genes), n_genes))
        gene_names = data.genes[genes]
        models = (_fit(generator, data.counts[labels == name][:, genes], name) for name in names)

    sizes = np.diff(np.rint(np.r_[0, weights.cumsum()] * n_cells / weights.sum()).astype(int))
    parts, profiles = [], []
    with serial_blas():
        for model, cells in zip(models, sizes, strict=True):
            profiles.append(np.log10(model.means.clip(_ABSENT_MEAN)))
            if cells:
                parts.append(_draw(generator, model, cells))
    order = generator.permutation(n_cells)
    codes = np.repeat(np.arange(len(names)), sizes)[order]
    return drawing.assemble(
        sparse.vstack(parts, format="csr")[order],
        drawing.coordinates(np.array(profiles))[codes],
        gene_names,
        label=pd.Categorical.from_codes(codes, names).remove_unused_categories(),
    )


def _built_in(generator: Generator, shares: np.ndarray) -> _Cluster:
    """A cluster whose first factor acts as depth does, raising all genes."""
    means = shares * generator.lognormal(0, 0.3, len(shares))
    means *= generator.lognormal(np.log(5500), 0.3) / means.sum()
    overdispersion = generator.lognormal(np.log(0.3), 0.4, len(shares))
    joined = np.flatnonzero(
        1 - (1 + overdispersion * means) ** (-1 / overdispersion) > _COPULA_DETECTION
    )
    loadings = generator.normal(0, 0.12, (_BUILT_IN_FACTORS, len(joined)))
    loadings[0] = 1
    excess = (overdispersion * means)[joined]
    explained = 0.7 * excess / (1 + excess)
    loadings *= np.sqrt(explained) / np.linalg.norm(loadings, axis=0)
    return _Cluster(means, overdispersion, joined, loadings, np.sqrt(1 - explained))


def _fit(generator: Generator, counts: sparse.csr_matrix, name: str) -> _Cluster:
    n_cells, detected = counts.shape[0], counts.getnnz(axis=0)
    means = sums(counts, 0) / n_cells
    variances = (sums(counts.multiply(counts), 0) - n_cells * means**2) / (n_cells - 1)
    overdispersion = np.where(variances > means, likeliest_overdispersion(counts, means), 0)
    joined = np.flatnonzero(detected > _COPULA_DETECTION * n_cells)
    absent = detected <= _MOST_CELLS_IF_ABSENT
    absent[joined] = False
    means[absent] = 0
    if not means.any():
        raise InputError(
            f"Cluster {name!r} expresses none of the genes. Raise n_genes or min_cells."
        )
    values = counts[:, joined].toarray()
    below, upto = (
        _distribution(y, means[joined], overdispersion[joined]) for y in (values - 1, values)
    )
    u = below + generator.random(values.shape) * (upto - below)
    scores = special.ndtri(u + _EDGE * (u < _EDGE) - _EDGE * (u > 1 - _EDGE))
    scores -= scores.mean(axis=0)
    # With columns of length 1, `e @ scores` has their correlation matrix, which is never formed.
    scores /= np.linalg.norm(scores, axis=0)
    return _Cluster(means, overdispersion, joined, scores, np.zeros(len(joined)))


def _distribution(y: np.ndarray, means: np.ndarray, overdispersion: np.ndarray) -> np.ndarray:
    """`P(Y <= y)`, evaluated once for each gene and distinct count."""
    keys, inverse = np.unique((y + 1) * len(means) + np.arange(len(means)), return_inverse=True)
    above, gene = np.divmod(keys, len(means))
    a, mean = overdispersion[gene], means[gene]
    gamma_poisson = special.betainc(1 / a.clip(1e-8), above.clip(1), 1 / (1 + a * mean))
    table = np.where(a > 0, gamma_poisson, special.gammaincc(above.clip(1), mean)) * (above > 0)
    return table[inverse].reshape(y.shape)


def _draw(generator: Generator, model: _Cluster, n_cells: int) -> sparse.csr_matrix:
    a, means = model.overdispersion, model.means
    log_zero = np.where(a > 0, -np.log1p(a * means) / a.clip(1e-8), -means)

    def draw(stream: Generator, cells: slice) -> np.ndarray:
        rows = cells.stop - cells.start
        scores = stream.standard_normal((rows, len(model.loadings))) @ model.loadings
        scores += model.noise * stream.standard_normal(scores.shape)
        u = stream.random((rows, len(means)))
        u[:, model.joined] = special.ndtr(scores)
        return drawing.without_empty_cells(stream, _quantiles(u, means, a, log_zero), means)

    return drawing.in_blocks(generator, n_cells, draw)


@kernel
def _quantiles(u: np.ndarray, means: np.ndarray, a: np.ndarray, log_zero: np.ndarray) -> np.ndarray:
    """Add up probabilities from 0, kept as logarithms since the first underflow for large means."""
    counts = np.zeros(u.shape, np.int32)
    zero = np.exp(log_zero)
    for cell in range(u.shape[0]):
        for gene in range(u.shape[1]):
            y, log_mass, total, mean = 0, log_zero[gene], zero[gene], means[gene]
            while total < u[cell, gene] and (y < mean or log_mass > -40):
                log_mass += math.log(mean * (1 + a[gene] * y) / ((1 + a[gene] * mean) * (y + 1)))
                total += math.exp(log_mass)
                y += 1
            counts[cell, gene] = y
    return counts
