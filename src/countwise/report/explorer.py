"""The data behind the interactive map, packed small for `static/explorer.js`."""

import base64
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import Colormap, to_hex
from scipy import sparse

from countwise.api import keys
from countwise.pipeline.digest import Digest
from countwise.pl import colors, lookup
from countwise.pl.canvas import round_numbers
from countwise.pl.cells import label_positions

_MAX_CATEGORIES = 100


def explorer_data(digest: Digest, sample: str | None) -> dict[str, Any]:
    """Everything that the map can show, ready for JSON."""
    adata, cells = digest.annotations, digest.mapped
    points, axis_name, components, _ = lookup.coordinates(adata)
    labels = label_positions(points, lookup.categories(adata, keys.CLUSTER))
    depths = adata.obs[keys.TOTAL_COUNTS].to_numpy()[cells]
    return {
        "names": adata.obs_names[cells].tolist(),
        "axis": axis_name,
        "components": components,
        "x": _pack(points[cells, 0], "<f4"),
        "y": _pack(points[cells, 1], "<f4"),
        "labels": [{"name": name, "x": x, "y": y} for name, (x, y) in labels.items()],
        "depths": _pack(depths, "<f4"),
        "doublets": _doublet_scores(adata, cells),
        "depthTicks": round_numbers(depths.min(), depths.max()),
        "annotations": [_annotation(adata, name, cells) for name in _annotations(adata, sample)],
        "sample": sample,
        "genes": _genes(digest.markers.drop_duplicates("gene"), digest.expression),
        "colors": {
            "absent": colors.ABSENT,
            "depth": _stops(colors.QUANTITY),
            "expression": _stops(colors.EXPRESSION),
        },
    }


def _doublet_scores(adata: AnnData, cells: np.ndarray) -> str | None:
    if keys.DOUBLET_SCORE not in adata.obs:
        return None
    return _pack(np.round(100 * adata.obs[keys.DOUBLET_SCORE].to_numpy()[cells]), "u1")


def _annotations(adata: AnnData, sample: str | None) -> list[str]:
    """The columns to colour by: clusters, samples, then others that split cells into groups."""
    others = [
        name
        for name, values in adata.obs.items()
        if not lookup.is_quantity(values)
        and 1 < values.nunique(dropna=False) <= min(_MAX_CATEGORIES, adata.n_obs - 1)
    ]
    return list(dict.fromkeys([keys.CLUSTER, *([] if sample is None else [sample]), *others]))


def _annotation(adata: AnnData, name: str, cells: np.ndarray) -> dict[str, Any]:
    groups = lookup.categories(adata, name)
    return {
        "name": str(name),
        "categories": [str(category) for category in groups.categories],
        "colors": colors.category_colors(adata, name, len(groups.categories)),
        "codes": _pack(groups.codes[cells], "<i2"),
    }


def _genes(markers: pd.DataFrame, expression: sparse.csc_matrix) -> list[dict[str, Any]]:
    """Each gene as a bit per cell for detection, and a byte per detection for its level."""
    genes = []
    for gene, symbol, column in zip(markers["gene"], markers["symbol"], expression.T, strict=True):
        values = column.toarray()[0]
        detected, highest = values > 0, float(values.max()) or 1.0
        genes.append(
            {
                "id": gene,
                "symbol": symbol,
                "highest": highest,
                "detected": _pack(np.packbits(detected, bitorder="little"), "u1"),
                "levels": _pack(np.round(255 * values[detected] / highest).clip(1, 255), "u1"),
            }
        )
    return genes


def _pack(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _stops(colormap: Colormap) -> list[str]:
    return [to_hex(color) for color in colormap(np.linspace(0, 1, 9))]
