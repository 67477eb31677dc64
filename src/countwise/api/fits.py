"""Fitting a method to an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import model_inputs
from countwise.api.covariates import coding_of, design
from countwise.api.fitted import Applied, Fit
from countwise.api.genes import GeneMask, gene_ids, wanted_genes
from countwise.api.labels import sample_codes
from countwise.api.lining_up import line_up
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.methods.fitting import fit_parameters
from countwise.methods.registry import DEFAULT_METHOD, Method, get_method


def fit(
    adata: AnnData,
    method: str = DEFAULT_METHOD,
    *,
    layer: str | None = None,
    mask_var: GeneMask = None,
    rng: Rng = 0,
    **options: Any,
) -> Fit:
    """Fit a method, to save or to apply to other cells. `adata` is not changed.

    When a fit is applied, genes are matched by ID. Genes that it has not seen get 0 and do not
    count towards depth. If some of its own are missing, depth is corrected for their share of the
    counts, with a warning; past half of them it refuses, as it does a batch that it has not seen.

    Parameters
    ----------
    adata, method, layer, mask_var, rng, **options
        As for `transform`.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(300, 200)
    >>> fitted = cw.fit(adata[:200], "pearson_clip")
    >>> cw.transform(adata[200:], fitted, copy=True).layers["pearson_clip"].shape
    (100, 200)
    """
    if not get_method(method).model.fits_new_cells:
        raise InputError(f"{method} leaves no fit that suits other cells. Call it on those cells.")
    return _fit(adata, method, layer, mask_var, seed_of(rng), options).fit


def method_of(method: str | Fit) -> Method:
    return get_method(method.method if isinstance(method, Fit) else method)


def apply_method(
    adata: AnnData,
    method: str | Fit,
    layer: str | None = None,
    mask_var: GeneMask = None,
    rng: Rng = 0,
    options: Mapping[str, Any] | None = None,
) -> Applied:
    """Fit a method that is given by name, or line up one that is already fitted."""
    if isinstance(method, Fit):
        return line_up(adata, method, layer, mask_var, options or {})
    return _fit(adata, method, layer, mask_var, seed_of(rng), options or {})


def _fit(
    adata: AnnData,
    name: str,
    layer: str | None,
    mask_var: GeneMask,
    seed: int,
    given: Mapping[str, Any],
) -> Applied:
    method = get_method(name)
    options = method.resolve(given)
    counts, features = model_inputs.counts_for(method.model, adata, layer)
    candidates = np.flatnonzero(wanted_genes(adata.var, mask_var, features))
    recorded = {key: model_inputs.recordable(value) for key, value in options.items()}
    options["size_factors"] = model_inputs.size_factor_choice(adata, options["size_factors"])
    if "overdispersion" in options:
        asked = options["overdispersion"]
        options["overdispersion"] = model_inputs.overdispersion_choice(adata, features, asked)
    batch = model_inputs.batches(adata, options.get("batch"))
    coding = coding_of(adata, options.get("covariates"))
    if coding:
        recorded["covariates"] = list(coding)
    parameters, cells, embedding, moments = fit_parameters(
        method.model,
        counts,
        options,
        batch=batch.codes.astype(np.int64),
        covariates=design(adata, coding),
        samples=sample_codes(adata, options["sample"])[0],
        candidates=candidates,
        seed=seed,
    )
    ids = list(gene_ids(adata.var)[features])
    fitted = Fit(name, recorded, seed, ids, list(batch.categories), coding, parameters)
    wanted = np.ones(len(parameters.selected), bool)
    return Applied(fitted, counts, cells, features, wanted, embedding, moments)
