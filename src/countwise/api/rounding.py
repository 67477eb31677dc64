"""Whole counts from estimates of counts."""

from anndata import AnnData

from countwise.api.source import new_layer_key, to_annotate, validated
from countwise.core.fractions import Rounded
from countwise.core.random import Rng, seed_of


def round_counts(
    adata: AnnData,
    *,
    layer: str | None = None,
    key_added: str = "rounded",
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Round fractional counts at random into a layer, for the methods that need whole ones.

    A value of 2.3 becomes 3 with a chance of 0.3, and otherwise 2. A cell's total moves by less
    than 1.

    Parameters
    ----------
    adata
        Counts, which may be fractional.
    layer, key_added, rng, copy
        As for `transform`.
    """
    key = new_layer_key(key_added, layer)
    whole = rounded(adata, layer, seed_of(rng)).to_csr()
    adata = to_annotate(adata, copy)
    adata.layers[key] = whole
    return adata if copy else None


def rounded(adata: AnnData, layer: str | None, seed: int) -> Rounded:
    """Every feature's counts, rounded as they are read."""
    return Rounded(validated(adata, layer, allow_fractions=True).exact, seed)
