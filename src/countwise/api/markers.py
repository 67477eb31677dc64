"""Marker genes of an AnnData's groups, stored where scanpy looks for them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import gene_symbols
from countwise.api.source import (
    chosen_labels,
    counts_of,
    gene_mask,
    labels_of,
    sample_codes,
    sample_column,
)
from countwise.core.counts import Counts
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, some, warn
from countwise.steps.markers import Markers, find_markers

# Each column of the table, with its record array in `uns` and that array's type.
_RECORDS = {
    "auc": ("auc", np.float32),
    "log2_fold_change": ("logfoldchanges", np.float32),
    "detected_in": ("detected_in", np.float32),
    "detected_out": ("detected_out", np.float32),
    "p_value": ("pvals", np.float64),
    "p_adjusted": ("pvals_adj", np.float64),
}
_MAX_GROUPS = 2000


def markers(
    adata: AnnData,
    groupby: str = keys.CLUSTER,
    *,
    groups: Any | Iterable[Any] | None = None,
    reference: Any | None = None,
    sample: str | Literal[False] | None = None,
    layer: str | None = None,
    mask_var: str | Iterable[Any] | None = None,
    key_added: str = keys.MARKERS,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Compare each group of cells with all the others, gene by gene, from the counts.

    The AUC and the two-sided, tie-corrected rank-sum test compare cells of like depth, subsampled
    to equal depth. P-values for clusters that came from the same counts are optimistic.

    Writes ``uns["rank_genes_groups"]`` for scanpy's functions and plots.

    Parameters
    ----------
    adata
        Raw counts.
    groupby
        A column of `obs`. Cells with no label are left out, and a group of one cell is skipped.
    groups
        Report only these labels.
    reference
        Compare with this group, in place of all other cells.
    sample
        A column of `obs`. Cells are then compared only within samples, so that what differs
        between samples marks no group. By default the samples that `run` followed, unless they are
        the groups themselves. False compares across samples.
    layer
        Where the counts are, if not in `X`.
    mask_var
        The genes to report: a column of `var`, a mask, or a list of names. Depth counts them all.
    key_added
        Where to write in `uns`.
    rng
        A seed or generator for the subsampling.

    Returns
    -------
    A row for each group and gene, by falling AUC: `group`, `rank`, `gene`, `symbol`, `auc`,
    `log2_fold_change`, `detected_in`, `detected_out`, `p_value` and `p_adjusted`.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(300, 200, n_types=2)
    >>> best = cw.markers(adata, "label").query("rank == 1")
    >>> adata.var.loc[best["gene"], "marker_of"].tolist()
    ['type 1', 'type 2']
    """
    if sample is None and (sample := sample_column(adata, analysed_by=True)) == groupby:
        sample = None
    contrast = Contrast(groupby, groups, reference, sample or None)
    store_markers(adata, contrast, equal_depth_test(seed_of(rng)), layer, mask_var, key_added)
    return marker_table(adata, key_added)


class Contrast(NamedTuple):
    """Which cells are compared with which. `markers` explains each."""

    groupby: str
    groups: Any = None
    reference: Any = None
    sample: str | None = None


class Test(NamedTuple):
    """A way to find markers from counts, groups, genes and samples, and its entry in `params`."""

    find: Callable[[Counts, np.ndarray, np.ndarray, np.ndarray], Markers]
    params: dict[str, Any]
    takes_empty_cells: bool = False


def equal_depth_test(seed: int) -> Test:
    params = {"method": "wilcoxon_equal_depth", "random_state": seed}
    return Test(partial(find_markers, seed=seed), params)


def store_markers(
    adata: AnnData,
    contrast: Contrast,
    test: Test,
    layer: str | None = None,
    mask_var: str | Iterable[Any] | None = None,
    key: str = keys.MARKERS,
) -> None:
    """Do what `markers` does, without building its table."""
    storage_key(key)
    counts, features = counts_of(
        adata, layer, allow_empty=test.takes_empty_cells, allow_fractions=True
    )
    labels, samples = group_labels(adata, contrast.groupby), sample_codes(adata, contrast.sample)[0]
    if not (tested := gene_mask(adata, mask_var)[features]).any():
        raise InputError("mask_var leaves no gene to test.")
    groups, reference = _reported(labels, contrast)

    def compare(cells: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        own_samples = np.unique(samples[cells], return_inverse=True)[1]
        found = test.find(counts.select(cells=cells), codes[cells], tested, own_samples)
        return [values[rows] for values in vars(found).values()]

    if reference is None:
        parts = [compare(labels.codes >= 0, labels.codes, labels.categories.get_indexer(groups))]
    else:
        is_reference, first = np.asarray(labels == reference), np.array([0])
        parts = [
            compare(is_reference | (labels == group), 1 * is_reference, first) for group in groups
        ]
    found = Markers(*(np.concatenate(values) for values in zip(*parts, strict=True)))
    if not found.compared.all():
        warn(
            f"{some(np.array(groups)[~found.compared])} share no sample with the cells that they "
            "are compared with, and so have no markers. To compare conditions, use pseudobulk "
            "counts; to compare across samples regardless, pass sample=False or --batch none."
        )
    named = {
        "groupby": contrast.groupby,
        "reference": reference or "rest",
        "sample": contrast.sample,
        "layer": layer,
    }
    params = test.params | {name: value for name, value in named.items() if value is not None}
    _write(adata, key, found, groups, features[tested], params)


def _reported(labels: pd.Categorical, contrast: Contrast) -> tuple[list[str], str | None]:
    """The groups that get markers, and their reference."""
    groupby, groups, reference = contrast.groupby, list(labels.categories), None
    if contrast.groups is not None:
        groups = chosen_labels(labels, contrast.groups, groupby)
    if contrast.reference is not None and (contrast.reference != "rest" or "rest" in groups):
        reference = chosen_labels(labels, contrast.reference, groupby)[0]
    sizes = labels.value_counts()
    if lone := [group for group in groups if sizes[group] == 1 and group != reference]:
        warn(f"A group of one cell has no markers: {some(lone)}.")
    if not (groups := [group for group in groups if sizes[group] > 1 and group != reference]):
        raise InputError("No group of several cells is left to compare.")
    return groups, reference


def group_labels(adata: AnnData, groupby: str) -> pd.Categorical:
    """Labels that can be compared: at least two groups, one of them with several cells."""
    labels = labels_of(adata, groupby, "groupby")
    sizes = labels.value_counts()
    if not 2 <= len(sizes) <= _MAX_GROUPS or sizes.max() < 2:
        raise InputError(
            f"Markers need 2 to {_MAX_GROUPS:,} groups, one of them with several cells; "
            f"obs[{groupby!r}] has {len(sizes):,} distinct values."
        )
    return labels


def _write(
    adata: AnnData,
    key: str,
    found: Markers,
    groups: list[str],
    features: np.ndarray,
    params: dict[str, Any],
) -> None:
    """Store markers as record arrays with a field per group, each sorted best first."""
    order = found.order

    def records(rows: np.ndarray, dtype: type) -> np.ndarray:
        return np.rec.fromarrays(list(rows), dtype=[(group, dtype) for group in groups])

    def ranked(values: np.ndarray, dtype: type) -> np.ndarray:
        return records(np.take_along_axis(values, order, 1), dtype)

    scanpy_params = {"use_raw": False, "corr_method": "benjamini-hochberg"}
    adata.uns[key] = {
        "params": params | scanpy_params,
        "names": records(adata.var_names.to_numpy(object)[features][order], object),
        "positions": records(features[order], np.int32),
        "scores": ranked(found.z, np.float32),
        **{
            name: ranked(getattr(found, column), dtype)
            for column, (name, dtype) in _RECORDS.items()
        },
    }


def marker_table(
    adata: AnnData, key: str = keys.MARKERS, *, n_genes: int | None = None
) -> pd.DataFrame:
    """The table that `markers` returned, from ``uns[key]``.

    Parameters
    ----------
    adata
        Cells on which `markers` or `run` has been called.
    key
        The entry of `uns` that holds the markers.
    n_genes
        Keep only this many of each group's best genes.
    """
    stored = adata.uns.get(key, {})
    if "auc" not in stored:
        raise InputError(f"uns[{key!r}] holds no markers from countwise. Call cw.markers first.")
    groups = list(stored["names"].dtype.names)
    top = slice(None if n_genes is None else whole("n_genes", n_genes))

    def column(name: str) -> np.ndarray:
        return np.concatenate([stored[name][group][top] for group in groups])

    genes = column("names").astype(object)
    per_group = len(genes) // len(groups)
    return pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(np.arange(len(groups)).repeat(per_group), groups),
            "rank": np.tile(np.arange(1, per_group + 1), len(groups)),
            "gene": genes,
            "symbol": _symbols(adata.var, genes, column("positions")),
            **{heading: column(name) for heading, (name, _) in _RECORDS.items()},
        }
    )


def _symbols(var: pd.DataFrame, genes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """By position, as names may repeat; by name if the genes have since been subset."""
    names, symbols = var.index.to_numpy(object), gene_symbols(var)
    if positions.max() < len(names) and (names[positions] == genes).all():
        return symbols[positions]
    symbol_of = dict(zip(names, symbols, strict=True))
    return np.array([symbol_of.get(gene, gene) for gene in genes], object)
