"""Several samples' files as one AnnData."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.core.progress import quietly, tracked
from countwise.errors import InputError, plural, some, warn
from countwise.io import sample_list
from countwise.io.read import INPUT_KEY, read
from countwise.io.sample_list import PATH, SAMPLE
from countwise.pipeline import intake
from countwise.pipeline.joining import joined_cells, joined_genes

_HEAVY_LOSS = 0.1


def read_samples(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    *,
    sheet: str | os.PathLike[str] | None = None,
    layer: str | None = None,
    genome: str | None = None,
    transpose: bool = False,
) -> AnnData:
    """Read several samples and join them.

    Cells are named ``<sample>_<barcode>``, and ``obs["sample"]`` says where each came from. Genes
    are aligned by ID. One that some sample did not measure is kept, with
    ``var["in_all_samples"]`` false, and no step uses it. The files' `obs` and `var` are kept, and
    nothing else of them but the counts.

    Parameters
    ----------
    paths
        Files or folders, as `read` takes them. A folder stands for every data set in it.
    sheet
        In place of `paths`, a CSV, TSV or Excel table with a `path` column, perhaps a `sample`
        column, and any others, which are copied to `obs` as categories.
    layer, genome, transpose
        For every file. Without a `layer`, the counts are found as `run` finds them.
    """
    listed = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    samples = _samples_of(listed, None if sheet is None else Path(sheet))
    return _joined(samples, layer, genome, transpose)


class Located(NamedTuple):
    """An input that is still to be read, and the layer that will then hold its counts."""

    load: Callable[[], Dataset]
    files: list[Path]
    layer: str | None


def locate(
    paths: list[Path],
    sheet: Path | None,
    layer: str | None,
    genome: str | None,
    transpose: bool,
    *,
    whole_run: bool = False,
) -> Located:
    """One data set, or several samples, as the command line names them."""
    listed = _samples_of(paths, sheet)
    files = [*listed[PATH], *filter(None, [sheet])]
    # With a genome, the folders within one are not samples.
    if len(paths) == 1 and (genome or len(listed) == 1):
        load = partial(intake.load, paths[0], genome, transpose, whole_run=whole_run)
        return Located(load, files, layer)
    return Located(lambda: Dataset.of(_joined(listed, layer, genome, transpose)), files, None)


def _samples_of(paths: list[Path], sheet: Path | None) -> pd.DataFrame:
    """A row for each sample, with its name, its path and what else a sheet says."""
    if sheet is not None and paths:
        raise InputError("Give paths or a sample sheet, not both.")
    return sample_list.from_paths(paths) if sheet is None else sample_list.from_sheet(sheet)


def _joined(
    samples: pd.DataFrame, layer: str | None, genome: str | None, transpose: bool
) -> AnnData:
    """Do what `read_samples` does."""
    notes: dict[str, list[str]] = {}
    matrices = []
    tables = []
    genes = []
    for _, row in tracked(samples.iterrows(), "Reading", len(samples)):
        with quietly():
            part, said = _read_one(row, layer, genome, transpose)
        for note in said:
            notes.setdefault(note, []).append(row[SAMPLE])
        matrix = part.counts.to_csr() if part.fractional is None else part.fractional
        if keys.IN_ALL_SAMPLES in part.var:
            measured = part.var.pop(keys.IN_ALL_SAMPLES).to_numpy(bool)
            matrix = matrix[:, measured]
            part = part[:, measured]
        matrices.append(matrix)
        tables.append(part.obs)
        genes.append(part.var)

    _warn_of_copies(matrices, list(samples[SAMPLE]))
    var, columns = joined_genes(genes)
    for matrix, own in zip(matrices, columns, strict=True):
        matrix.resize(matrix.shape[0], len(var))
        matrix.indices = own[matrix.indices].astype(np.int32)
        matrix.has_sorted_indices = False
        matrix.sort_indices()
    adata = AnnData(sparse.vstack(matrices, format="csr"), joined_cells(tables, samples), var)
    told = [
        note if len(who) == len(samples) else f"{some(who, 3)}: {note}"
        for note, who in notes.items()
    ]
    told += _overlap(adata, matrices, list(samples[SAMPLE]))
    paths = [str(path) for path in samples[PATH]]
    adata.uns[INPUT_KEY] = {"paths": paths, "format": "several samples", "sample": SAMPLE}
    if told:
        adata.uns[INPUT_KEY]["notes"] = told
    return adata


def _read_one(
    row: pd.Series, layer: str | None, genome: str | None, transpose: bool
) -> tuple[Dataset, list[str]]:
    try:
        part = Dataset.of(read(row[PATH], genome=genome, transpose=transpose))
        notes = list(part.uns[INPUT_KEY].get("notes", []))
        place = intake.locate_counts(part, layer)[0]
    except InputError as error:
        raise InputError(f"In sample {row[SAMPLE]}: {error}") from error
    if place is not None:
        notes.append(f"The counts were taken from {intake.place_name(place)}.")
    if place is not None or part.raw is not None or any([part.obsm, part.obsp, part.layers]):
        notes.append("Only the counts and the annotations of cells and genes were read.")
    return intake.with_counts_in_x(part, place, []), notes


def _warn_of_copies(matrices: list[sparse.csr_matrix], names: list[str]) -> None:
    first_with: dict[bytes, str] = {}
    for matrix, name in zip(matrices, names, strict=True):
        totals = np.sort(np.asarray(matrix.sum(axis=1), float).ravel())
        first = first_with.setdefault(totals.tobytes(), name)
        if first != name and len(np.unique(totals)) > 1:
            warn(f"The samples {first} and {name} seem to be the same cells, read twice.")


def _overlap(adata: AnnData, matrices: list[sparse.csr_matrix], names: list[str]) -> list[str]:
    in_all = adata.var[keys.IN_ALL_SAMPLES].to_numpy()
    if in_all.all():
        return []
    lost = [
        matrix.data[~in_all[matrix.indices]].sum() / max(matrix.data.sum(), 1)
        for matrix in matrices
    ]
    worst = f"{max(lost):.1%} of the counts of {names[int(np.argmax(lost))]}"
    if max(lost) > _HEAVY_LOSS:
        warn(f"Genes that not every sample has hold {worst}. Were the references the same?")
    return [
        f"{in_all.sum():,} of {plural(len(in_all), 'feature')} are in every sample. The others, at "
        f"most {worst}, are kept in the result but not analysed."
    ]
