"""Opening the user's data, and bringing its counts to `X` from wherever they are."""

from functools import partial
from pathlib import Path

from anndata import AnnData

from countwise.api import keys
from countwise.api.aside import free_name
from countwise.api.dataset import Dataset
from countwise.api.source import RAW, Source, counts_of, matrix_name, places_with_counts
from countwise.core.csr import NotCountsError
from countwise.core.rows import Rows
from countwise.io.read import open_counts
from countwise.pipeline.budget import must_stream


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


def _from_raw(adata: AnnData) -> Dataset:
    per_cell = {slot: dict(getattr(adata, slot)) for slot in ("obsm", "obsp", "uns")}
    return Dataset(AnnData(obs=adata.obs, var=adata.raw.var, **per_cell), adata.raw.X)
