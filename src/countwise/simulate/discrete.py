"""Discrete cell types, with the nuisances of a droplet experiment."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.core.options import positive, whole, within
from countwise.core.parallel import pieces
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.simulate.drawing import assemble, coordinates, counted, uneven_types

_MITO_GENES = ["MT-ND1", "MT-CO1", "MT-CO2", "MT-ATP6", "MT-CYB"]
_MITO_SHARE, _DAMAGED_MITO_SHARE, _DAMAGED_DEPTH = 0.03, 0.35, 0.25
_MARKER_SHARE = 0.03
_OVERDISPERSION = 0.1
_CELLS_AT_ONCE = 1000


def cell_types(
    n_cells: int = 3000,
    n_genes: int = 4000,
    *,
    n_types: int = 6,
    depth: float = 2500,
    damaged: float = 0.03,
    rng: Rng = 0,
) -> AnnData:
    """Simulate gamma-Poisson counts of cell types that differ in size, depth and marker genes.

    Parameters
    ----------
    n_cells, n_genes, n_types
        The size of the experiment. Five of the genes are mitochondrial.
    depth
        The typical total count of a cell.
    damaged
        The share of cells with few counts and a high mitochondrial share.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, and the truth in `obs["label"]`, `obs["damaged"]` and `var["marker_of"]`.
    `obsm["truth"]` has coordinates of the types' log10 profiles.

    Examples
    --------
    >>> cell_types(100, 50, n_types=2).obs["label"].cat.categories.tolist()
    ['type 1', 'type 2']
    """
    positive("depth", depth)
    within("damaged", damaged, 0, 1)
    n_nuclear = whole("n_genes", n_genes) - len(_MITO_GENES)
    if whole("n_types", n_types) > min(whole("n_cells", n_cells), n_nuclear):
        raise InputError(
            f"{n_types} cell types need at least as many cells, and five more genes than that."
        )
    generator = np.random.default_rng(seed_of(rng))
    label = uneven_types(generator, n_types, n_cells)
    types = label.codes
    is_damaged = generator.random(n_cells) < damaged

    per_type = min(max(3, round(_MARKER_SHARE * n_nuclear)), n_nuclear // n_types)
    markers = generator.permutation(n_nuclear)[: n_types * per_type]
    marker_of = np.full(n_genes, -1)
    marker_of[markers] = np.repeat(np.arange(n_types), per_type)
    profiles = np.tile(generator.lognormal(0, 1.3, n_nuclear), (n_types, 1))
    profiles[marker_of[markers], markers] *= 2 ** generator.uniform(1.5, 4, len(markers))
    profiles /= profiles.sum(axis=1, keepdims=True)

    totals = depth * generator.lognormal(0, 0.2, n_types)[types]
    totals *= generator.lognormal(0, 0.35, n_cells) * np.where(is_damaged, _DAMAGED_DEPTH, 1)
    mito = np.where(is_damaged, _DAMAGED_MITO_SHARE, _MITO_SHARE)[:, None]

    def draw(cells: slice) -> sparse.csr_matrix:
        mito_shares = mito[cells].repeat(len(_MITO_GENES), axis=1) / len(_MITO_GENES)
        shares = np.hstack([profiles[types[cells]] * (1 - mito[cells]), mito_shares])
        rates = generator.gamma(1 / _OVERDISPERSION, _OVERDISPERSION * totals[cells, None] * shares)
        return sparse.csr_matrix(generator.poisson(rates).astype(np.int32))

    counts = sparse.vstack([draw(cells) for cells in pieces(n_cells, _CELLS_AT_ONCE)], format="csr")
    truth, genes = coordinates(np.log10(profiles))[types], counted("GENE", n_nuclear) + _MITO_GENES
    adata = assemble(counts, truth, genes, label=label, damaged=is_damaged)
    adata.var["marker_of"] = pd.Categorical.from_codes(marker_of, label.categories)
    return adata
