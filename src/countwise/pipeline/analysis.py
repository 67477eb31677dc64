"""The steps of a run, in order."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.expression import plot_layer
from countwise.api.labels import labels_of
from countwise.api.markers import Contrast, equal_depth_test, store_markers
from countwise.api.source import counts_of, matrix_name, require_anndata
from countwise.core import parallel
from countwise.core.cluster import active_client
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, collecting_warnings, plural, warn
from countwise.io.lazy import is_lazy
from countwise.io.own_store import share_protection
from countwise.io.read import INPUT_KEY
from countwise.pipeline import intake, names
from countwise.pipeline.budget import affordable_threads, require_room_to_start
from countwise.pipeline.clustering import RESOLUTION_COLUMNS
from countwise.pipeline.oddities import warn_of_oddities
from countwise.pipeline.quality import control_quality, scoring_doublets, without_doublets
from countwise.pipeline.record import Record, checksum, samples_checksum, timed
from countwise.pipeline.settings import AUTO, Settings
from countwise.pipeline.structure import find_structure

_SAMPLE_COLUMNS = ("sample", "batch")


def run(
    adata: AnnData,
    method: str = AUTO,
    *,
    n_comps: int | str = AUTO,
    n_neighbors: int = 15,
    resolution: float | None = None,
    n_clusters: int | None = None,
    layer: str | None = None,
    sample: str | None = None,
    integrate: bool = False,
    doublets: bool = True,
    remove_doublets: bool = False,
    round_counts: bool = False,
    qc: bool = True,
    min_counts: float | None = None,
    max_counts: float | None = None,
    min_genes: float | None = None,
    max_mito: float | None = None,
    mito_genes: Sequence[str] | None = None,
    stability: bool = True,
    umap: bool = True,
    threads: int | None = None,
    rng: Rng = 0,
    **options: Any,
) -> AnnData:
    """Go from raw counts to an embedding, clusters, a UMAP and markers. `adata` is not changed.

    Parameters
    ----------
    adata
        Raw counts, in `X` or else in one layer or `raw`.
    method, n_comps, **options
        As for `embed`. "auto" chooses by how well neighbours predict held-out genes.
    n_neighbors, resolution, n_clusters
        As for `neighbors` and `cluster`. By default several resolutions are kept, and held-out
        genes choose among them; cells with no structure make one. The spectral methods of
        count space cluster by k-means, and take their number from the eigenvalues.
    layer
        The layer that holds the counts.
    sample
        The column of `obs` that names the samples, within which quality, doublets, genes and
        markers are then judged. Unnamed, a column "sample" or "batch" is only shown in the report.
    integrate
        Cluster on an embedding that is corrected for the samples, as by `integrate`.
    doublets, remove_doublets
        Whether to score each cell as a doublet, and to set aside those that are called.
    round_counts
        Round fractional counts at random, for a method that needs whole ones. `X` keeps them.
    qc
        Whether to set poor cells aside. Cells with no counts always are.
    min_counts, max_counts, min_genes, max_mito, mito_genes
        As for `qc`.
    stability
        Whether to cluster again on thinned counts, to score each cluster.
    umap
        Whether to compute a UMAP.
    threads
        By default every CPU that this process may use. The result does not depend on it.
    rng
        A seed or generator.

    Returns
    -------
    The kept cells with all genes and annotations, counts in `X`, ``layers["logp1"]`` for plots,
    and what each step writes. ``uns["qc"]["set_aside"]`` lists the other cells with the reasons,
    and ``uns["countwise"]`` records the run. Lazy counts stay lazy, and get no layer for plots.

    Examples
    --------
    >>> import countwise as cw
    >>> result = cw.run(cw.simulate.cell_types(300, 1000, n_types=3))
    >>> result.obs["cluster"].cat.categories.tolist()
    ['0', '1', '2']
    """
    settings = Settings(
        method=method,
        options=options,
        n_comps=n_comps,
        n_neighbors=n_neighbors,
        resolution=resolution,
        n_clusters=n_clusters,
        layer=layer,
        sample=sample,
        integrate=integrate,
        doublets=doublets,
        remove_doublets=remove_doublets,
        round_counts=round_counts,
        qc=qc,
        min_counts=min_counts,
        max_counts=max_counts,
        min_genes=min_genes,
        max_mito=max_mito,
        mito_genes=mito_genes,
        stability=stability,
        umap=umap,
        seed=seed_of(rng),
    )
    require_anndata(adata)
    with parallel.threads(threads):
        result = analyse(lambda: Dataset(adata, adata.X), settings).to_anndata()
        if not is_lazy(result.X):
            layer_name, instead = matrix_name(keys.PLOT_LAYER), "Use cw.read(lazy=True)."
            result.layers[keys.PLOT_LAYER] = plot_layer(result).to_memory(layer_name, instead)
    share_protection(adata, result)
    for message in result.uns[keys.RUN]["warnings"]:
        warn(message)
    return result


def analyse(
    load: Callable[[], Dataset],
    settings: Settings,
    once_kept: Callable[[Dataset], None] | None = None,
    once_mapped: Callable[[Dataset, str | None], None] | None = None,
) -> Dataset:
    """Do all of `run` but the layer for plots.

    `once_kept` gets the cells before their analysis. `once_mapped` gets them again, with their
    column of samples, when they lack only the markers.
    """
    with collecting_warnings() as warnings:
        record = Record(asdict(settings) | {"threads": parallel.thread_count()}, warnings)
        require_room_to_start()
        adata = prepare(load, settings, record)
        if (threads := affordable_threads(adata.counts)) < parallel.thread_count():
            record.notes.append(f"There was memory for only {plural(threads, 'thread')}.")
        with parallel.threads(threads):
            adata = without_doublets(adata, settings, record)
            if once_kept is not None:
                once_kept(adata)
            with scoring_doublets(adata, settings, record):
                find_structure(adata, settings, record)
            if once_mapped is not None:
                once_mapped(adata, record.choices.get("sample"))
            find_markers(adata, settings.seed, record)
    if sample := record.choices.get("sample"):
        record.choices["samples_checksum"] = samples_checksum(adata, sample)
    adata.uns[keys.RUN] = record.as_dict()
    return adata


def prepare(load: Callable[[], Dataset], settings: Settings, record: Record) -> Dataset:
    """Read the counts, and keep the cells that pass quality control."""
    with timed(record.seconds, "read", "Reading"):
        adata = load()
        place, _ = intake.locate_counts(adata, settings.layer)
    with timed(record.seconds, "qc", "Checking cells"):
        adata = control_quality(_take_in(adata, place, settings, record), settings, record)
        warn_of_oddities(adata, counts_of(adata, allow_fractions=True))
    return adata


def find_markers(adata: AnnData, seed: int, record: Record) -> None:
    """Of the clusters, if there are any to compare."""
    with timed(record.seconds, "markers", "Finding markers"):
        if 1 < record.choices["n_clusters"] < adata.n_obs:
            contrast = Contrast(keys.CLUSTER, sample=record.analysed_by)
            store_markers(adata, contrast, equal_depth_test(seed))
        elif record.choices["clustering"] != "none":
            warn("There are no clusters to compare, and so no markers.")


def _take_in(adata: Dataset, place: str | None, settings: Settings, record: Record) -> Dataset:
    adata = intake.with_counts_in_x(adata, place, record.notes)
    counts = counts_of(adata, allow_empty=True, allow_fractions=True).counts
    origin = dict(adata.uns.pop(INPUT_KEY, {}))
    record.notes += list(origin.pop("notes", []))
    named = settings.sample or origin.pop("sample", None)
    record.input = origin | {
        "matrix": intake.place_name(place),
        "n_cells": counts.n_cells,
        "n_genes": counts.n_genes,
        "n_other_features": adata.n_vars - counts.n_genes,
        "total_counts": counts.depths.sum(),
        "checksum": checksum(counts.exact),
    }
    if counts.on_disk:
        where = "by the cluster's workers" if active_client() else "again"
        record.notes.append(f"The counts stayed on disk, and were read {where} for each pass.")
    if adata.fractional is not None:
        rounded = "the analysis" if settings.round_counts else "the markers' rank tests"
        record.notes.append(
            f"The counts are fractional, as from alevin or SoupX. They were rounded at random for "
            f"{rounded}; X holds them as they were."
        )
        if settings.round_counts:
            adata.round(settings.seed)
    names.make_names_unique(adata, record.notes)
    sample = named or next((name for name in _SAMPLE_COLUMNS if name in adata.obs), None)
    n_samples = 0 if sample is None else len(labels_of(adata, sample, "sample").categories)
    if settings.integrate and n_samples < 2:
        raise InputError(
            "Integration needs several samples: give several paths, or --batch COLUMN."
        )
    renamed = names.make_room(adata, record.notes, settings.method, RESOLUTION_COLUMNS)
    names.make_keys_storable(adata, record.notes)
    if sample is not None and n_samples:
        record.choices["sample"] = names.storable(renamed.get(sample, sample))
        record.choices["by_sample"] = bool(named or settings.integrate)
        if n_samples > 1 and record.analysed_by is None:
            record.notes.append(
                f"If {sample!r} names samples, --batch {sample} has the steps allow for them."
            )
    return adata
