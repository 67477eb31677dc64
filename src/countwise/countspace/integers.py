"""The counts approximated in whole numbers."""

from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.embed import embed
from countwise.api.fits import apply_method
from countwise.api.genes import GeneMask
from countwise.api.source import to_annotate
from countwise.core.options import whole
from countwise.core.random import Rng, seed_of

_METHOD = "countland_ima"


def approximate(
    adata: AnnData,
    n_comps: int = 15,
    *,
    u_min: int = 0,
    u_max: int = 5,
    v_min: int = 0,
    v_max: int = 10,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Approximate the counts `C` by ``U diag(weights) V'``, all in whole numbers.

    Writes the embedding ``C V diag(weights)`` to ``obsm["X_countland_ima"]``, `U` to
    ``obsm["countland_ima_factors"]`` and `V` to ``varm["countland_ima"]``, with the most useful
    component first. ``uns["countland_ima"]`` has the `weights`, the `fit`, and the `errors` with
    0, 1, 2, ... components. The optimum is local, and depends on the seed.

    Parameters
    ----------
    n_comps
        The rank.
    u_min, u_max, v_min, v_max
        The least and greatest entry of `U` and of `V`.
    adata, layer, mask_var, key_added, rng, copy
        As for `countwise.embed`.
    """
    options = _options(u_min, u_max, v_min, v_max)
    return embed(
        adata,
        _METHOD,
        n_comps=n_comps,
        layer=layer,
        mask_var=mask_var,
        key_added=key_added,
        rng=rng,
        copy=copy,
        **options,
    )


def elbow(
    adata: AnnData,
    max_comps: int = 15,
    *,
    u_min: int = 0,
    u_max: int = 5,
    v_min: int = 0,
    v_max: int = 10,
    layer: str | None = None,
    mask_var: GeneMask = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Fit every rank up to `max_comps` afresh, to choose one with `countwise.pl.elbow`.

    Writes the errors at ranks 0, 1, 2, ... to ``uns["countland_elbow"]["errors"]``.

    Parameters
    ----------
    max_comps
        The highest rank to fit.
    adata, u_min, u_max, v_min, v_max, layer, mask_var, rng, copy
        As for `approximate`.
    """
    seed = seed_of(rng)
    errors = np.empty(whole("max_comps", max_comps) + 1)
    for rank in range(1, max_comps + 1):
        options = _options(u_min, u_max, v_min, v_max) | {"n_comps": rank}
        found = apply_method(adata, _METHOD, layer, mask_var, seed, options).embedded()
        errors[[0, rank]] = found.facts["errors"][[0, -1]]
    adata = to_annotate(adata, copy)
    adata.uns[keys.ELBOW] = {"errors": errors}
    return adata if copy else None


def _options(u_min: int, u_max: int, v_min: int, v_max: int) -> dict[str, Any]:
    bounds = {"u_min": u_min, "u_max": u_max, "v_min": v_min, "v_max": v_max}
    return bounds | {"gene_cap": None, "cell_total": None}
