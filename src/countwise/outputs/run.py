"""The files of a run."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.expression import plot_layer
from countwise.api.genes import all_genes
from countwise.api.marker_records import marker_table
from countwise.core.parallel import meanwhile
from countwise.core.streamed import Streamed
from countwise.io.write_h5ad import (
    ZARR,
    add_annotations,
    check_annotations,
    require_disk,
    write_matrices,
)
from countwise.io.write_table import write_table
from countwise.outputs.press import Press
from countwise.pipeline.digest import Digest, annotations_of, digest_of
from countwise.pipeline.quality import cell_columns
from countwise.pipeline.record import timed

CELLS, MARKERS, REPORT, RECORD = "cells.csv", "markers.csv", "report.html", "run.json"

_BYTES_PER_ENTRY = 16  # At most, in X and in the layer for plots.
# A longer run has more use for the 0.2 GB of a second process than for the half second it saves.
_MOST_ENTRIES_WITH_PRESS, _MOST_CELLS_WITH_PRESS = 20_000_000, 50_000
_SLOW_TO_IMPORT = "matplotlib.backends.backend_svg"
_MARKERS_PER_CLUSTER = 200
_MARKER_COLUMNS = [
    *("group", "rank", "gene", "symbol", "auc", "log2_fold_change"),
    *("detected_in", "detected_out", "p_value", "p_adjusted"),
]


@dataclass(frozen=True)
class Files:
    """The names of a run's files. Iterating gives those that are written."""

    zarr: bool = False
    report: bool = True

    @property
    def result(self) -> str:
        return f"result{ZARR}" if self.zarr else "result.h5ad"

    @property
    def replaced(self) -> list[str]:
        """Every file of any run, so that none of an earlier one stays to contradict this one."""
        return list(dict.fromkeys([*self, *Files(zarr=not self.zarr)]))

    def __iter__(self) -> Iterator[str]:
        return iter([self.result, CELLS, MARKERS, *[REPORT] * self.report, RECORD])


class Writer(ExitStack):
    """Writes a run's files into a folder. The counts go first, while the analysis goes on."""

    def __init__(self, folder: Path, files: Files, press: Press | None = None) -> None:
        super().__init__()
        self._folder, self._files, self._press = folder, files, press

    def begin(self, cells: Dataset) -> None:
        """Start on the counts and the layer for plots, or raise what would stop the saving."""
        require_disk(_BYTES_PER_ENTRY * cells.counts.n_entries, self._folder)
        check_annotations(cells)
        given = cells.fractional
        job = partial(
            write_matrices,
            self._folder / self._files.result,
            {keys.PLOT_LAYER: plot_layer(cells.as_given())},
            Streamed.of_counts(cells.counts) if given is None else Streamed.of_matrix(given),
            # The layer lacks features that are not genes, and fractions may be stored untidily.
            one_pattern=given is None and len(all_genes(cells.var)) == cells.n_vars,
        )
        self.enter_context(meanwhile(job))
        if self._press and (
            cells.counts.n_entries > _MOST_ENTRIES_WITH_PRESS
            or cells.n_obs > _MOST_CELLS_WITH_PRESS
        ):
            self._press.close()
            self._press = None
        if self._files.report and not self._press:
            self.enter_context(meanwhile(partial(import_module, _SLOW_TO_IMPORT)))

    def draft(self, cells: Dataset, sample: str | None) -> None:
        """Start on the report's figures, if there is a press to draw them."""
        if self._press:
            self._press.draft(annotations_of(cells), sample)

    def finish(self, result: Dataset) -> None:
        """Write the rest, for the same cells as `analyse` returned them."""
        folder, files, record = self._folder, self._files, result.uns[keys.RUN]
        with timed(record["seconds"], "write", "Writing"):
            digest = digest_of(result.as_given()) if files.report else None
            if digest and self._press:
                self._press.order(digest, folder / REPORT)
            write_table(cell_table(result), folder / CELLS)
            write_table(_top_markers(result), folder / MARKERS)
            if digest and not self._press:
                _write_report(digest, folder / REPORT)
            self.close()
            add_annotations(result, folder / files.result)
            # If the press has failed, the cause will show here, or the page be written after all.
            if digest and self._press and not self._press.close():
                _write_report(digest, folder / REPORT)
        (folder / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _write_report(digest: Digest, path: Path) -> None:
    # This waits for `begin`'s import, as two threads at once can deadlock in a package.
    import_module(_SLOW_TO_IMPORT)
    from countwise.report.page import write

    write(digest, path)


def write_outputs(result: Dataset, folder: Path, files: Files) -> None:
    """Write the files of a finished analysis."""
    with Writer(folder, files) as writer:
        writer.begin(result)
        writer.finish(result)


def scanpy_lines(result: AnnData, path: Path) -> str:
    """The code that carries on from the h5ad at `path` in scanpy."""
    basis = "umap" if keys.UMAP in result.obsm else result.uns[keys.LATEST_EMBEDDING]
    lines = [
        "import scanpy as sc",
        f"adata = sc.read_{path.suffix[1:]}({str(path)!r})",
        f"adata.layers[{keys.COUNTS_LAYER!r}], adata.X = adata.X.copy(), "
        f"adata.layers[{keys.PLOT_LAYER!r}]",
        f"sc.pl.embedding(adata, {basis!r}, color={keys.CLUSTER!r})",
    ]
    return "\n".join(lines)


def cell_table(result: AnnData) -> pd.DataFrame:
    """Every cell of the input, in its order: whether it was kept, why not, and its results."""
    set_aside = result.uns[keys.QC]["set_aside"]
    measures = cell_columns(result.obs, result.uns[keys.RUN]["choices"].get("sample"))
    # A subset of a result has fewer cells, which keep their order but not their places.
    n_read = max(result.uns[keys.RUN]["input"]["n_cells"], result.n_obs + len(set_aside))
    positions = np.delete(np.arange(n_read), set_aside[keys.POSITION])[: result.n_obs]
    kept = result.obs[[*measures, keys.CLUSTER]].assign(kept=True, **{keys.POSITION: positions})
    if keys.UMAP in result.obsm:
        kept[["umap_1", "umap_2"]] = result.obsm[keys.UMAP]
    cells = pd.concat([kept, set_aside.assign(kept=False)]) if len(set_aside) else kept
    cells = cells.sort_values(keys.POSITION).round({keys.MITO_PERCENT: 2, keys.DOUBLET_SCORE: 4})
    results = [name for name in kept if name not in ("kept", keys.POSITION)]
    return (
        cells.reindex(columns=["kept", keys.QC_REASON, *results]).rename_axis("cell").reset_index()
    )


def _top_markers(result: AnnData) -> pd.DataFrame:
    if keys.MARKERS not in result.uns:
        return pd.DataFrame(columns=_MARKER_COLUMNS)
    return marker_table(result, n_genes=_MARKERS_PER_CLUSTER).query("auc > 0.5")
