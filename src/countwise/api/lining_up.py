"""Lining a fit up with the genes, batches and depths of other cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.covariates import design
from countwise.api.fitted import Applied, Fit
from countwise.api.genes import GeneMask, gene_ids, gene_mask
from countwise.api.model_inputs import AS_ARRAY, batches, counts_for, own_size_factors
from countwise.core.counts import Counts
from countwise.errors import InputError, plural, some, warn
from countwise.methods.model import Cells

_LEAST_SHARE_OF_GENES = 0.5
_COMMON = 0.05


def line_up(
    adata: AnnData, fitted: Fit, layer: str | None, mask_var: GeneMask, given: Mapping[str, Any]
) -> Applied:
    """Apply a fit to any cells. `countwise.fit` says what happens where their genes differ."""
    options = _options(fitted, given)
    counts, columns = _in_genes_of(fitted, adata, layer)
    _warn_of_new_genes(fitted, counts)
    measured = columns >= 0
    wanted = (measured & gene_mask(adata.var, mask_var)[columns])[fitted.parameters.selected]
    if not wanted.any():
        raise InputError("None of the fit's selected genes is left.")
    batch = _batch_codes(fitted, batches(adata, options.get("batch")))
    rule = fitted.parameters.size_factors
    choice = options["size_factors"]
    if rule.measure != "given":
        size_factors = rule.apply(counts, measured)
    elif isinstance(choice, str) and choice == AS_ARRAY:
        raise InputError("This fit was made with your own size_factors: pass these cells' too.")
    else:
        size_factors = own_size_factors(adata, choice)
    cells = Cells(size_factors, batch, measured, fitted.seed, design(adata, fitted.covariates))
    return Applied(fitted, counts, cells, columns, wanted)


def _options(fitted: Fit, given: Mapping[str, Any]) -> dict[str, Any]:
    """Only an option that describes the cells may be given anew."""
    describes_cells = {
        "size_factors": fitted.parameters.size_factors.measure == "given",
        "batch": fitted.options.get("batch") is not None,
    }
    if settled := [name for name in given if not describes_cells.get(name)]:
        raise InputError(
            f"{settled[0]} was settled when this fit was made. Fit again to change it."
        )
    return fitted.options | dict(given)


def _in_genes_of(fitted: Fit, adata: AnnData, layer: str | None) -> tuple[Counts, np.ndarray]:
    """The counts with the fit's genes in its order, and each gene's place in `var`, or -1."""
    counts, features = counts_for(type(fitted.parameters.model), adata, layer)
    places = _match_genes(fitted.gene_ids, _silent(fitted), gene_ids(adata.var)[features])
    measured = places >= 0
    if not np.array_equal(places, np.arange(counts.n_genes)):
        counts = counts.move_genes(places[measured], np.flatnonzero(measured), len(places))
        if (empty := counts.margins.cell_totals == 0).any():
            raise InputError(f"No counts in the fit's genes for {some(adata.obs_names[empty])}.")
    return counts, np.where(measured, features[places], -1)


def _silent(fitted: Fit) -> np.ndarray:
    return fitted.parameters.size_factors.silent_genes(len(fitted.gene_ids))


def _warn_of_new_genes(fitted: Fit, counts: Counts) -> None:
    """They may be just what marks a new type of cell. Only a plain curve needs no fit of them."""
    parameters = fitted.parameters
    if getattr(parameters.model, "keeps_zeros", False) and parameters.factor is None:
        return
    is_common = counts.margins.gene_detected > max(_COMMON * counts.n_cells, 2)
    if len(new := np.array(fitted.gene_ids)[_silent(fitted) & is_common]):
        warn(
            f"The fit's cells had no counts of {plural(len(new), 'gene')} that many of these have "
            f"({some(new, 3)}), and most methods give such genes 0. Fit again with these cells."
        )


def _match_genes(known: list[str], silent: np.ndarray, found: np.ndarray) -> np.ndarray:
    """For each of the fit's genes, its position among those found, or -1."""
    known_ids = pd.Index(known, dtype=object)
    found_ids = pd.Index(found, dtype=object)
    if known_ids.equals(found_ids):
        return np.arange(len(known))
    shared = known_ids.intersection(found_ids)
    for ids in (known_ids, found_ids):
        if len(repeated := ids[ids.duplicated()].intersection(shared)):
            raise InputError(f"Genes cannot be matched, as IDs repeat: {some(repeated)}.")
    expressed = known_ids[~silent].unique()
    missing = expressed.difference(shared, sort=False)
    if (n_found := len(expressed) - len(missing)) < _LEAST_SHARE_OF_GENES * len(expressed):
        raise InputError(
            f"Only {n_found:,} of the fit's {len(expressed):,} genes with counts are in these "
            f"data. Its IDs look like {some(known[:2])}, and these like {some(found[:2])}."
        )
    if len(missing):
        warn(
            f"These data lack {len(missing):,} of the fit's genes ({some(missing, 3)}). "
            "Depth is taken from the others."
        )
    places = pd.Series(range(len(found)), found_ids)[shared]
    return places.reindex(known_ids, fill_value=-1).to_numpy()


def _batch_codes(fitted: Fit, batch: pd.Categorical) -> np.ndarray:
    if unseen := [name for name in batch.categories if name not in fitted.batches]:
        raise InputError(
            f"This fit has no intercepts for batch {some(unseen)}; it knows "
            f"{some(fitted.batches)}. Fit again with these cells included."
        )
    return batch.set_categories(fitted.batches).codes.astype(np.int64)
