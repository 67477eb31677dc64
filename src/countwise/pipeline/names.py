"""The names in the user's AnnData: unique, fit for an h5ad, and out of the results' way."""

from collections.abc import MutableMapping
from itertools import product
from typing import Any

import numpy as np
from anndata import AnnData
from anndata.utils import make_index_unique

from countwise.api import keys
from countwise.api.aside import free_name, move_aside
from countwise.errors import plural, some, warn

_RESULT_KEYS = {
    "obs": [
        keys.CLUSTER,
        keys.TOTAL_COUNTS,
        keys.GENES_DETECTED,
        keys.MITO_PERCENT,
        keys.QC_REASON,
        keys.DOUBLET_SCORE,
        keys.DOUBLET,
    ],
    "var": [keys.SELECTED_GENES],
    "layers": [keys.PLOT_LAYER],
    # scanpy prefers "pca" and "umap" to our keys.
    "obsm": [keys.PCA, keys.UMAP, keys.INTEGRATED, "pca", "umap"],
    "varm": [keys.LOADINGS],
    "obsp": [keys.CONNECTIVITIES, keys.DISTANCES],
    "uns": [
        keys.CLUSTER,
        keys.MARKERS,
        keys.NEIGHBORS,
        keys.QC,
        keys.QC_OF_RUN,
        keys.RUN,
        "pca",
        "umap",
        "log1p",
        keys.DOUBLETS,
        keys.INTEGRATION,
        f"dendrogram_{keys.CLUSTER}",
    ],
}
# The fields in `uns` that name an entry of some slot.
_REFERENCES = {"groupby": "obs", "groups": "obs", "use_rep": "obsm"}


def make_names_unique(adata: AnnData, notes: list[str]) -> None:
    """Number the repeats of a name, as scanpy's functions look genes and cells up by name."""
    if repeats := int(adata.var_names.duplicated().sum()):
        if "symbol" not in adata.var:
            adata.var[free_name("name", adata.var)] = adata.var_names
        adata.var_names = make_index_unique(adata.var_names.astype(object)).rename(None)
        notes.append(f"{plural(repeats, 'repeated gene name')} got a number; none was merged.")
    if repeats := int(adata.obs_names.duplicated().sum()):
        adata.obs_names = make_index_unique(adata.obs_names.astype(object)).rename(None)
        warn(f"{plural(repeats, 'repeated cell name')} got a number. Are these several samples?")


def storable(column: str) -> str:
    """HDF5 takes a slash in a column's name for a path, so it becomes a look-alike."""
    return str(column).replace("/", "\N{DIVISION SLASH}")


def make_keys_storable(adata: AnnData, notes: list[str]) -> None:
    for table in (adata.obs, adata.var):
        if slashed := [name for name in table if "/" in str(name)]:
            table.columns = [storable(name) for name in table]
            notes.append(
                f"An h5ad cannot hold a / in a column's name, so {some(slashed)} got a look-alike."
            )


def make_room(adata: AnnData, notes: list[str], method: str, columns: list[str]) -> dict[str, str]:
    """Rename the user's entries that a run would overwrite, or that would pass for its own.

    Returns the new name of each renamed column of `obs`.
    """
    renamed: dict[str, dict[str, str]] = {}
    own = {
        "obs": columns,
        "obsm": [f"X_{method}", f"{method}_factors"],
        "varm": [method],
        "uns": [method],
    }
    for slot, names in _RESULT_KEYS.items():
        entries = getattr(adata, slot)
        for name in [*names, *own.get(slot, [])]:
            if name in entries:
                renamed.setdefault(slot, {})[name] = move_aside(entries, name)
    _follow_renames(adata.uns, renamed)
    if listed := [f"{slot}.{name}" for slot, names in renamed.items() for name in names]:
        notes.append(f"The input's {some(listed)} are kept under names that end in _input.")
    return renamed.get("obs", {})


def _follow_renames(uns: MutableMapping[str, Any], renamed: dict[str, dict[str, str]]) -> None:
    """Keep scanpy's references between entries true."""
    for name, new_name in renamed.get("obs", {}).items():
        if f"{name}_colors" in uns:
            uns[f"{new_name}_colors"] = uns.pop(f"{name}_colors")
    if graph := renamed.get("uns", {}).get(keys.NEIGHBORS):
        matrices = {f"{name}_key": new_name for name, new_name in renamed.get("obsp", {}).items()}
        uns[graph] = {**uns[graph], **matrices}
    entries = [entry for entry in uns.values() if isinstance(entry, dict)]
    entries += [entry["params"] for entry in entries if isinstance(entry.get("params"), dict)]
    for entry, (field, slot) in product(entries, _REFERENCES.items()):
        for name, new_name in renamed.get(slot, {}).items():
            if np.ravel(given := entry.get(field, [])).tolist() == [name]:
                entry[field] = new_name if isinstance(given, str) else [new_name]
