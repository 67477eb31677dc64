"""Setting cells aside, with a reason for each."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.doublets import doublets
from countwise.api.qc import annotate_quality
from countwise.api.source import counts_of
from countwise.errors import InputError, plural, some, warn
from countwise.pipeline.beside import beside
from countwise.pipeline.record import Record, timed
from countwise.pipeline.settings import Settings

_MIN_CELLS = 3
_HEAVY_LOSS = 0.25
_SHALLOW_SAMPLE = 0.2


def control_quality(adata: Dataset, settings: Settings, record: Record) -> Dataset:
    """The cells that pass. The others are listed in ``uns["qc"]["set_aside"]``."""
    source = counts_of(adata, allow_empty=True, allow_fractions=True)
    sample = record.analysed_by
    annotate_quality(
        adata, source, settings.thresholds, settings.mito_genes, sample, adapt=settings.qc
    )
    reasons = adata.obs.pop(keys.QC_REASON).to_numpy(object)
    droplets = np.zeros(adata.n_obs, bool)
    if "knee" in adata.uns[keys.QC]["thresholds"]:
        droplets = np.isin(reasons, ["no counts", "empty droplet"])
        record.notes.append(
            f"The matrix is unfiltered. {plural(int(droplets.sum()), 'barcode')} below the knee "
            "of the rank plot were taken for empty droplets. To draw the line yourself, set "
            "min_counts."
        )
    adata = _set_aside(adata, reasons, record)
    if (lost := (reasons[~droplets] != "").mean()) > _HEAVY_LOSS:
        warn(f"{lost:.0%} of the cells were set aside. Check the quality thresholds.")
    if sample is not None:
        _tell_of_samples(adata.uns[keys.QC]["samples"], settings.qc, record)
    return adata


def without_doublets(adata: Dataset, settings: Settings, record: Record) -> Dataset:
    """Set them aside, if that was asked for."""
    if not settings.remove_doublets:
        return adata
    _score_doublets(settings, record, adata)
    reasons = np.where(adata.obs[keys.DOUBLET], "doublet", "").astype(object)
    return _set_aside(adata, reasons, record)


def scoring_doublets(
    adata: Dataset, settings: Settings, record: Record
) -> AbstractContextManager[None]:
    """Doublets that are kept have their scores by the end of the `with` block."""
    if not settings.doublets or settings.remove_doublets:
        return nullcontext()
    # A method's options may name the scores, as a covariate for one.
    return beside(adata, partial(_score_doublets, settings, record), first=bool(settings.options))


def _score_doublets(settings: Settings, record: Record, adata: AnnData) -> None:
    with timed(record.seconds, "doublets", "Scoring doublets"):
        doublets(adata, record.analysed_by, rng=settings.seed)


def _set_aside(adata: Dataset, reasons: np.ndarray, record: Record) -> Dataset:
    """Add to the list, whose positions are those in the input."""
    failed = reasons != ""
    quality = adata.uns[keys.QC]
    if (n_kept := int((~failed).sum())) < _MIN_CELLS:
        raise InputError(
            f"Only {n_kept} of {plural(adata.n_obs, 'cell')} would be kept, and a run needs "
            f"{_MIN_CELLS}. Check the input and the quality thresholds."
        )
    earlier = quality.get("set_aside")
    gone = [] if earlier is None else earlier[keys.POSITION]
    positions = np.delete(np.arange(adata.n_obs + len(gone)), gone)
    listed = adata.obs.loc[failed, cell_columns(adata.obs, record.choices.get("sample"))]
    listed = listed.assign(**{keys.QC_REASON: reasons[failed], keys.POSITION: positions[failed]})
    quality["set_aside"] = pd.concat([earlier, listed]) if len(gone) else listed
    return adata.of_cells(~failed) if failed.any() else adata


def cell_columns(obs: pd.DataFrame, sample: str | None) -> list[str]:
    """What is told of every cell, kept or not."""
    measures = keys.TOTAL_COUNTS, keys.GENES_DETECTED, keys.MITO_PERCENT, keys.DOUBLET_SCORE
    return [name for name in (sample, *measures) if name is not None and name in obs]


def _tell_of_samples(samples: pd.DataFrame, adapted: bool, record: Record) -> None:
    if adapted and len(pooled := samples.index[samples["pooled"]]):
        record.notes.append(
            f"Samples too small for thresholds of their own got those of all cells: {some(pooled)}."
        )
    if len(lost := samples.index[samples["n_passed"] == 0]):
        warn(f"No cell is left of {some(lost)}.")
    depth = samples["median_counts"]
    if len(shallow := samples.index[depth < _SHALLOW_SAMPLE * depth.median()]):
        warn(f"Cells have under a fifth of the usual sample's counts in {some(shallow)}.")
