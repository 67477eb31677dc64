"""Fit a method to one AnnData, and line the fit up with the cells and genes of another."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.covariates import Coding, coding_of, design
from countwise.api.genes import gene_ids
from countwise.api.source import Source, counts_of, gene_mask, labels_of, obs_column, sample_codes
from countwise.core.counts import Counts
from countwise.core.options import positive
from countwise.core.random import Rng, seed_of
from countwise.core.transformed import Transformed
from countwise.errors import InputError, plural, some, warn
from countwise.io.fit_file import read_fit_file, write_fit_file
from countwise.methods.fitting import Parameters, fit_parameters
from countwise.methods.model import Cells, Embedder, Embedding, Model
from countwise.methods.registry import DEFAULT_METHOD, Method, get_method
from countwise.models.gamma_poisson import ESTIMATES
from countwise.models.size_factors import RULES

_GIVEN = "given as an array"
_LEAST_SHARE_OF_GENES = 0.5


@dataclass(frozen=True, repr=False)
class Fit:
    """A fitted method. Pass it to `transform` or `embed`, in place of a name, for any cells.

    Attributes
    ----------
    method
        The method's name.
    options
        The options that it was fitted with.
    gene_ids, batches, covariates
        The genes, batches and covariates that it knows.
    """

    method: str
    options: dict[str, Any]
    seed: int
    gene_ids: list[str]
    batches: list[str]
    covariates: Coding
    parameters: Parameters

    def __repr__(self) -> str:
        return f"<Fit of {self.method} to {plural(len(self.gene_ids), 'gene')}>"

    @property
    def set_options(self) -> dict[str, Any]:
        """The options that have a value."""
        return {name: value for name, value in self.options.items() if value is not None}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file that `load_fit` reads, here and in later releases. It holds no code.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace a file that exists.
        """
        write_fit_file(self, Path(path), overwrite=overwrite)


class Applied(NamedTuple):
    """A fit with some cells. `counts` has the fit's genes, and `columns` their places in `var`.

    A gene that the cells lack has the place -1. `wanted` masks the fit's selected genes.
    """

    fit: Fit
    counts: Counts
    cells: Cells
    columns: np.ndarray
    wanted: np.ndarray
    embedding: Embedding | None = None

    @property
    def genes(self) -> np.ndarray:
        """The genes in use, as positions among the fit's."""
        return self.fit.parameters.selected[self.wanted]

    def transformed(self) -> Transformed:
        return self.fit.parameters.transform(self.counts, self.cells, self.wanted)

    def selection(self) -> tuple[Counts, Cells]:
        """The cells as a model that was fitted to the selected genes sees them."""
        selected = self.fit.parameters.selected
        counts = self.counts.move_genes(self.genes, np.flatnonzero(self.wanted), len(selected))
        return counts, replace(self.cells, measured=self.wanted)

    def embedded(self) -> Embedding:
        """The embedding that the fit gave these cells, or else their projection."""
        if self.embedding is not None:
            return self.embedding
        model = self.fit.parameters.model
        assert isinstance(model, Embedder)
        return model.project(*self.selection())


def fit(
    adata: AnnData,
    method: str = DEFAULT_METHOD,
    *,
    layer: str | None = None,
    mask_var: str | Iterable[Any] | None = None,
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


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Parameters
    ----------
    path
        The file to read.
    """

    def concrete_types(method: str) -> dict[type, type]:
        return {Model: get_method(method).model}

    return read_fit_file(Fit, Path(path), concrete_types)


def method_of(method: str | Fit) -> Method:
    return get_method(method.method if isinstance(method, Fit) else method)


def apply_method(
    adata: AnnData,
    method: str | Fit,
    layer: str | None,
    mask_var: str | Iterable[Any] | None,
    rng: Rng,
    options: Mapping[str, Any],
) -> Applied:
    """Fit a method that is given by name, or line up one that is already fitted."""
    if isinstance(method, Fit):
        return _line_up(adata, method, layer, mask_var, options)
    return _fit(adata, method, layer, mask_var, seed_of(rng), options)


def _fit(
    adata: AnnData,
    name: str,
    layer: str | None,
    mask_var: str | Iterable[Any] | None,
    seed: int,
    given: Mapping[str, Any],
) -> Applied:
    method = get_method(name)
    options = method.resolve(given)
    counts, features = _counts_for(method.model, adata, layer)
    candidates = np.flatnonzero(gene_mask(adata, mask_var)[features])
    if len(candidates) == 0:
        raise InputError("mask_var leaves no gene.")
    recorded = {key: _recordable(value) for key, value in options.items()}
    options["size_factors"] = _size_factors(adata, options["size_factors"])
    if "overdispersion" in options:
        options["overdispersion"] = _per_gene(adata, features, options["overdispersion"])
    batch = _batches(adata, options.get("batch"))
    coding = coding_of(adata, options.get("covariates"))
    if coding:
        recorded["covariates"] = list(coding)
    parameters, cells, embedding = fit_parameters(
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
    return Applied(fitted, counts, cells, features, wanted, embedding)


def _line_up(
    adata: AnnData,
    fitted: Fit,
    layer: str | None,
    mask_var: str | Iterable[Any] | None,
    given: Mapping[str, Any],
) -> Applied:
    rule = fitted.parameters.size_factors
    describe_cells = {
        "size_factors": rule.measure == "given",
        "batch": fitted.options.get("batch") is not None,
    }
    if settled := [name for name in given if not describe_cells.get(name)]:
        raise InputError(
            f"{settled[0]} was settled when this fit was made. Fit again to change it."
        )
    options = fitted.options | dict(given)

    counts, features = _counts_for(type(fitted.parameters.model), adata, layer)
    source = _match_genes(fitted.gene_ids, gene_ids(adata.var)[features])
    measured = source >= 0
    if not np.array_equal(source, np.arange(counts.n_genes)):
        counts = counts.move_genes(source[measured], np.flatnonzero(measured), len(source))
        if (empty := counts.margins.cell_totals == 0).any():
            raise InputError(f"No counts in the fit's genes for {some(adata.obs_names[empty])}.")
    columns = np.where(measured, features[source], -1)
    wanted = (measured & gene_mask(adata, mask_var)[columns])[fitted.parameters.selected]
    if not wanted.any():
        raise InputError("None of the fit's selected genes is left.")

    batch = _batches(adata, options.get("batch"))
    if unseen := [name for name in batch.categories if name not in fitted.batches]:
        raise InputError(
            f"This fit has no intercepts for batch {some(unseen)}; it knows "
            f"{some(fitted.batches)}. Fit again with these cells included."
        )
    own_factors = None
    if rule.measure == "given":
        if isinstance(options["size_factors"], str) and options["size_factors"] == _GIVEN:
            raise InputError("This fit was made with your own size_factors: pass these cells' too.")
        own_factors = _own_size_factors(adata, options["size_factors"])
    size_factors = rule.apply(counts, measured) if own_factors is None else own_factors
    codes = batch.set_categories(fitted.batches).codes.astype(np.int64)
    cells = Cells(size_factors, codes, measured, fitted.seed, design(adata, fitted.covariates))
    return Applied(fitted, counts, cells, columns, wanted)


def _counts_for(model: type[Model], adata: AnnData, layer: str | None) -> Source:
    allowed = {"allow_empty": model.takes_empty_cells, "allow_fractions": model.takes_fractions}
    counts, features = counts_of(adata, layer, **allowed)
    return Source(counts.exact, features)


def _match_genes(known: list[str], found: np.ndarray) -> np.ndarray:
    """For each of the fit's genes, its position among those found, or -1."""
    known_ids, found_ids = pd.Index(known, dtype=object), pd.Index(found, dtype=object)
    if known_ids.equals(found_ids):
        return np.arange(len(known))
    shared = known_ids.intersection(found_ids)
    for ids in (known_ids, found_ids):
        if len(repeated := ids[ids.duplicated()].intersection(shared)):
            raise InputError(f"Genes cannot be matched, as IDs repeat: {some(repeated)}.")
    if len(shared) < _LEAST_SHARE_OF_GENES * len(known):
        raise InputError(
            f"Only {len(shared):,} of the fit's {len(known):,} genes are in these data. Its IDs "
            f"look like {some(known[:2])}, and these like {some(found[:2])}."
        )
    if len(missing := known_ids.difference(shared, sort=False)):
        warn(
            f"These data lack {len(missing):,} of the fit's genes ({some(missing, 3)}). "
            "Depth is taken from the others."
        )
    return (
        pd.Series(range(len(found)), found_ids)[shared].reindex(known_ids, fill_value=-1).to_numpy()
    )


def _size_factors(adata: AnnData, choice: Any) -> str | float | np.ndarray:
    if isinstance(choice, str):
        if choice in RULES:
            return choice
        if choice not in adata.obs:
            raise InputError(
                f"size_factors must be {', '.join(RULES)}, a target total or a column of obs, "
                f"not {choice!r}."
            )
    elif np.ndim(choice) == 0:
        return positive("size_factors, as a target total,", choice)
    return _own_size_factors(adata, choice)


def _own_size_factors(adata: AnnData, choice: Any) -> np.ndarray:
    given = obs_column(adata, choice, "size_factors") if isinstance(choice, str) else choice
    factors = np.asarray(given)
    if factors.shape != (adata.n_obs,) or factors.dtype.kind not in "iuf":
        raise InputError(
            f"size_factors needs one number for each of {plural(adata.n_obs, 'cell')}."
        )
    if (bad := ~((factors >= 1e-10) & (factors <= 1e15))).any():
        raise InputError(
            f"Size factors must lie between 1e-10 and 1e15, and do not for "
            f"{some(adata.obs_names[bad])}."
        )
    return factors.astype(np.float64)


def _per_gene(adata: AnnData, features: np.ndarray, choice: Any) -> Any:
    if isinstance(choice, str) and choice not in ESTIMATES and choice in adata.var:
        choice = adata.var[choice]
    return np.asarray(choice)[features] if np.shape(choice) == (adata.n_vars,) else choice


def _batches(adata: AnnData, column: str | None) -> pd.Categorical:
    if column is None:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), ["all"])
    batch = labels_of(adata, column, "batch")
    if (missing := batch.codes < 0).any():
        raise InputError(f"obs[{column!r}] names no batch for {some(adata.obs_names[missing])}.")
    return batch


def _recordable(value: Any) -> Any:
    if np.ndim(value) > 0:
        return _GIVEN
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
