"""Marker genes of an AnnData's groups."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import GeneMask, wanted_genes
from countwise.api.labels import chosen_labels, fingerprints, labels_of, sample_codes, sample_column
from countwise.api.marker_records import marker_table, write_markers
from countwise.api.source import counts_of
from countwise.core.counts import Counts
from countwise.core.options import storage_key
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, some, warn
from countwise.steps.markers import Markers, find_markers

EQUAL_DEPTH = "wilcoxon_equal_depth"

_MAX_GROUPS = 2000


def markers(
    adata: AnnData,
    groupby: str = keys.CLUSTER,
    *,
    groups: Any | Iterable[Any] | None = None,
    reference: Any | None = None,
    sample: str | Literal[False] | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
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
    if sample is None and (followed := sample_column(adata, analysed_by=True)) != groupby:
        sample = followed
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
    params = {"method": EQUAL_DEPTH, "random_state": seed}
    return Test(partial(find_markers, seed=seed), params)


def store_markers(
    adata: AnnData,
    contrast: Contrast,
    test: Test,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key: str = keys.MARKERS,
) -> None:
    """Do what `markers` does, without building its table."""
    storage_key(key)
    counts, features = counts_of(
        adata, layer, allow_empty=test.takes_empty_cells, allow_fractions=True
    )
    labels = _comparable_labels(adata, contrast.groupby)
    samples, _ = sample_codes(adata, contrast.sample)
    tested = wanted_genes(adata.var, mask_var, features)
    groups, reference = _reported(labels, contrast)

    def compare(
        cells: np.ndarray, codes: np.ndarray, rows: np.ndarray | list[int]
    ) -> list[np.ndarray]:
        own_samples = np.unique(samples[cells], return_inverse=True)[1]
        found = test.find(counts.select(cells=cells), codes[cells], tested, own_samples)
        return [values[rows] for values in vars(found).values()]

    if reference is None:
        parts = [compare(labels.codes >= 0, labels.codes, labels.categories.get_indexer(groups))]
    else:
        # In each pair, the group has the code 0 and the reference 1.
        is_reference = np.asarray(labels == reference)
        codes = is_reference.astype(np.int64)
        parts = [compare(is_reference | (labels == group), codes, [0]) for group in groups]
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
    write_markers(adata, key, found, groups, features[tested], params)
    adata.uns[key]["fingerprints"] = fingerprints(labels)[groups].to_numpy()


def _reported(labels: pd.Categorical, contrast: Contrast) -> tuple[list[str], str | None]:
    """The groups that get markers, and their reference."""
    groups = list(labels.categories)
    reference = None
    if contrast.groups is not None:
        groups = chosen_labels(labels, contrast.groups, contrast.groupby)
    if contrast.reference is not None and (contrast.reference != "rest" or "rest" in groups):
        reference = chosen_labels(labels, contrast.reference, contrast.groupby)[0]
    sizes = labels.value_counts()
    if lone := [group for group in groups if sizes[group] == 1 and group != reference]:
        warn(f"A group of one cell has no markers: {some(lone)}.")
    if not (groups := [group for group in groups if sizes[group] > 1 and group != reference]):
        raise InputError("No group of several cells is left to compare.")
    return groups, reference


def _comparable_labels(adata: AnnData, groupby: str) -> pd.Categorical:
    """Labels that can be compared: at least two groups, one of them with several cells."""
    labels = labels_of(adata, groupby, "groupby")
    sizes = labels.value_counts()
    if not 2 <= len(sizes) <= _MAX_GROUPS or sizes.max() < 2:
        raise InputError(
            f"Markers need 2 to {_MAX_GROUPS:,} groups, one of them with several cells; "
            f"obs[{groupby!r}] has {len(sizes):,} distinct values."
        )
    return labels
