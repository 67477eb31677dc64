"""Cells that differ in depth and in nothing else."""

import numpy as np
from anndata import AnnData

from countwise.core.options import within
from countwise.core.random import Rng, seed_of
from countwise.simulate.drawing import assemble, gamma_poisson, in_blocks
from countwise.simulate.reference import margins


def null(
    n_cells: int | None = 2000,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    overdispersion: float = 0.0,
    depth_range: float = 10.0,
    rng: Rng = 0,
) -> AnnData:
    """Simulate counts in which every cell has the same expression profile.

    Parameters
    ----------
    n_cells, n_genes
        The size. The genes are by default the reference's expressed ones, or 17,000.
    reference
        Counts that supply each gene's share and the median depth.
    overdispersion
        `a` in `variance = mu + a mu^2`; 0 gives Poisson counts.
    depth_range
        The fold range over which expected depth is log-uniform.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, the expected total in `obs["depth"]`, and zeros in `obsm["truth"]`.
    """
    within("overdispersion", overdispersion, 0, 100)
    within("depth_range", depth_range, 1, 1e4)
    generator = np.random.default_rng(seed_of(rng))
    totals, shares, genes = margins(generator, reference, n_cells, n_genes)
    depth = np.median(totals) * depth_range ** generator.uniform(-0.5, 0.5, len(totals))
    counts = in_blocks(
        generator,
        len(depth),
        lambda stream, cells: gamma_poisson(stream, depth[cells, None] * shares, overdispersion),
    )
    return assemble(counts, np.zeros((len(depth), 1)), genes, depth=depth)
