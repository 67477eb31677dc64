"""The facts about an input that `countwise info` prints."""

from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api.genes import mitochondrial
from countwise.api.source import RAW, layer_names
from countwise.io.read import INPUT_KEY
from countwise.pipeline.intake import locate_counts, place_name


def describe(adata: AnnData, layer: str | None) -> dict[str, Any]:
    """Totals and sizes count gene expression only."""
    place, (counts, features) = locate_counts(adata, layer)
    var = adata.raw.var if place == RAW else adata.var
    margins = counts.exact.margins
    depths = counts.depths
    return dict(adata.uns.get(INPUT_KEY, {})) | {
        "matrix": place_name(place),
        "cells": counts.n_cells,
        "genes": counts.n_genes,
        "other_features": len(var) - counts.n_genes,
        "total_counts": round(depths.sum().item(), 3),
        "fractional": counts.fractions is not None,
        "nonzeros": int(margins.cell_detected.sum()),
        "median_counts_per_cell": float(np.median(depths)),
        "median_genes_per_cell": float(np.median(margins.cell_detected)),
        "empty_cells": int((margins.cell_totals == 0).sum()),
        "empty_genes": int((margins.gene_totals == 0).sum()),
        "mitochondrial_genes": int(mitochondrial(var)[features].sum()),
        "cell_annotations": [str(name) for name in adata.obs],
        "layers": layer_names(adata),
    }
