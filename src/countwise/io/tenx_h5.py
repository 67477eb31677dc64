"""Cell Ranger's HDF5 matrix: a group for each genome in version 2, one `matrix` from version 3.

CellBender writes the same layouts, with its estimates beside them.
"""

from pathlib import Path

import h5py
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.errors import InputError, plural, some
from countwise.io.assembly import assemble
from countwise.io.damage import check_compressed, reading
from countwise.io.hdf5_checks import check_hdf5
from countwise.io.limits import check_shape
from countwise.io.notes import noted

_V2_COLUMNS = {"gene_ids": "genes", "symbol": "gene_names"}
_V3_COLUMNS = {
    "gene_ids": "id",
    "symbol": "name",
    "feature_types": "feature_type",
    "genome": "genome",
}
# In a probe matrix, `id` names the probe and the gene has a column of its own.
_PROBE_COLUMNS = _V3_COLUMNS | {"gene_ids": "gene_id", "probe_ids": "id"}


def recognises(file: Path) -> bool:
    """Whether `file` holds a 10x matrix, or is named as HDF5 and is not HDF5 at all."""
    if not h5py.is_hdf5(file):
        return file.suffix.lower() == ".h5"
    with h5py.File(file) as root:
        return bool(_matrix_groups(root))


def read(file: Path, genome: str | None) -> AnnData:
    """Read the features of one genome, and those that belong to none, such as antibodies."""
    with reading(file), h5py.File(file) as root:
        groups = _matrix_groups(root)
        if "features" not in root[groups[0]]:
            group = root[chosen := _choose(file, groups, genome)]
            _check_size(file, group)
            adata = assemble(*_contents(group, _table(group, _V2_COLUMNS)))
            return noted(adata, *_other_genomes(groups, chosen), *_cellbender(root, group))

        group = root[groups[0]]
        _check_size(file, group)
        notes = _cellbender(root, group)
        columns = _PROBE_COLUMNS if "gene_id" in group["features"] else _V3_COLUMNS
        counts, barcodes, features = _contents(group, _table(group["features"], columns))
        genomes = [name for name in dict.fromkeys(features.get("genome", ())) if name]
        if genome is not None or len(genomes) > 1:
            chosen = _choose(file, genomes, genome)
            keep = features["genome"].isin([chosen, ""]).to_numpy()
            counts, features = counts[:, keep], features[keep]
            notes += _other_genomes(genomes, chosen)
        if "probe_ids" in features:
            notes.append("The features are probes. Those of one gene were not added up.")
        return noted(assemble(counts, barcodes, features), *notes)


def _check_size(file: Path, group: h5py.Group) -> None:
    check_hdf5(file, group.name)
    check_shape(file, group["shape"][:].tolist(), group["data"].size)


def _other_genomes(genomes: list[str], chosen: str) -> list[str]:
    others = [name for name in genomes if name != chosen]
    return [f"The genome {chosen!r} was read, and {some(others)} left out."] if others else []


def _cellbender(root: h5py.File, group: h5py.Group) -> list[str]:
    if "droplet_latents" not in root and "latent_cell_probability" not in group:
        return []
    return [
        "These are CellBender's corrected counts, for every barcode in the file. Its cell "
        "probabilities were not used; its _filtered.h5 file holds only the cells that it called."
    ]


def _matrix_groups(root: h5py.File) -> list[str]:
    return [
        name
        for name, item in root.items()
        if isinstance(item, h5py.Group) and "barcodes" in item and "indptr" in item
    ]


def _choose(file: Path, genomes: list[str], wanted: str | None) -> str:
    if wanted is None and len(genomes) == 1:
        return genomes[0]
    if wanted is not None and wanted in genomes:
        return wanted
    if not genomes:
        raise InputError(f"{file} names no genomes, so {wanted!r} cannot be chosen. Leave it out.")
    problem = plural(len(genomes), "genome") if wanted is None else f"no genome {wanted!r}"
    raise InputError(
        f"{file} holds {problem}. Set --genome or genome= to one of: {', '.join(genomes)}."
    )


def _table(group: h5py.Group, columns: dict[str, str]) -> pd.DataFrame:
    present = {column: _text(group[name]) for column, name in columns.items() if name in group}
    if missing := [columns[column] for column in ("gene_ids", "symbol") if column not in present]:
        raise ValueError(f"{group.name} lacks {' and '.join(missing)}")
    return pd.DataFrame(present, dtype=str)


def _text(dataset: h5py.Dataset) -> list[str]:
    # Cell Ranger labels its strings ASCII whatever they hold.
    return dataset.asstr("utf-8")[:].tolist()


def _contents(
    group: h5py.Group, features: pd.DataFrame
) -> tuple[sparse.csr_matrix, list[str], pd.DataFrame]:
    barcodes = _text(group["barcodes"])
    shape = len(barcodes), len(features)
    n_features, n_cells = group["shape"][:]
    if (n_cells, n_features) != shape:
        raise ValueError(
            f"the matrix has {plural(n_cells, 'cell')} and {plural(n_features, 'feature')}, "
            f"but there are names for {shape[0]:,} and {shape[1]:,}"
        )
    # Features x cells by column, as stored, is the same arrays as cells x features by row.
    data, indices, indptr = (group[name][:] for name in ("data", "indices", "indptr"))
    check_compressed("the matrix", data, indices, indptr, shape)
    return sparse.csr_matrix((data, indices, indptr), shape=shape), barcodes, features
