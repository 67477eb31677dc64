"""Readying the user's AnnData for a run: counts in `X`, unique names, and room for the results."""

from collections.abc import MutableMapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from anndata.utils import make_index_unique

from countwise.api import keys
from countwise.api.aside import free_name, move_aside
from countwise.api.dataset import Dataset
from countwise.api.source import RAW, Source, counts_of, matrix_name, places_with_counts
from countwise.core.csr import NotCountsError
from countwise.core.rows import Rows
from countwise.errors import plural, some, warn
from countwise.io.read import open_counts
from countwise.pipeline.budget import must_stream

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


def locate_counts(adata: AnnData, layer: str | None) -> tuple[str | None, Source]:
    """Where the counts are (a layer, `RAW`, or None for `X`), and the counts, empty cells and all.

    If `X` does not hold counts and exactly one other place does, that is used.
    """
    try:
        return layer, counts_of(adata, layer, allow_empty=True, allow_fractions=True)
    except NotCountsError:
        places = places_with_counts(adata)
        if layer is not None or len(places) != 1:
            raise
    if places == [RAW]:
        return RAW, counts_of(_from_raw(adata), allow_empty=True, allow_fractions=True)
    return places[0], counts_of(adata, places[0], allow_empty=True, allow_fractions=True)


def place_name(place: str | None) -> str:
    return RAW if place == RAW else matrix_name(place)


def load(path: Path, genome: str | None, transpose: bool, *, whole_run: bool = False) -> Dataset:
    """Open a file. Its matrices stay on disk if they would not fit, or a cluster is active."""
    adata, rows = open_counts(path, genome, transpose, partial(must_stream, whole_run=whole_run))
    return Dataset(adata, adata.X if rows is None else rows)


def load_with_x(path: Path, genome: str | None, transpose: bool) -> AnnData:
    """Like `load`, as a plain AnnData."""
    adata, rows = open_counts(path, genome, transpose, partial(must_stream, whole_run=False))
    if rows is not None:
        adata.X = rows.whole()
    return adata


def counts_in_x(adata: Dataset, layer: str | None) -> Dataset:
    """Find the counts as a run would, and bring them to `X`."""
    return with_counts_in_x(adata, locate_counts(adata, layer)[0], [])


def result_with_counts(adata: Dataset, layer: str | None, notes: list[str]) -> Dataset:
    """Like `counts_in_x`. A result's counts may be where its lines for scanpy have put them."""
    try:
        place, _ = locate_counts(adata, layer)
    except NotCountsError:
        if layer is not None or keys.RUN not in adata.uns or keys.COUNTS_LAYER not in adata.layers:
            raise
        place = keys.COUNTS_LAYER
    return with_counts_in_x(adata, place, notes)


def with_counts_in_x(adata: Dataset, place: str | None, notes: list[str]) -> Dataset:
    """Bring the counts from `place` to `X`, keeping what was there where its shape allows."""
    if place is None:
        return adata
    if place == RAW:
        notes.append(
            "X does not hold counts, so those in raw.X were used. The result has raw's genes "
            "and var, and lacks the input's X, layers, var and varm."
        )
        return _from_raw(adata)
    note = f"The counts were taken from {matrix_name(place)}."
    if (earlier := adata.matrix) is not None:
        kept_as = free_name("X", adata.layers)
        adata.layers[kept_as] = earlier.whole() if isinstance(earlier, Rows) else earlier
        note += f" The input's X is now {matrix_name(kept_as)}."
    notes.append(note)
    adata.uns.get(keys.SUBSAMPLES, {}).pop(place, None)
    counts = adata.layers.pop(place)
    return Dataset(adata, counts)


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


def _from_raw(adata: AnnData) -> Dataset:
    per_cell = {slot: dict(getattr(adata, slot)) for slot in ("obsm", "obsp", "uns")}
    return Dataset(AnnData(obs=adata.obs, var=adata.raw.var, **per_cell), adata.raw.X)
