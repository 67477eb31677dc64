"""Small count files in each format, for the tests of the readers."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

COUNTS = np.array([[0, 2**24 + 1, 0, 1], [3, 0, 0, 0], [0, 5, 7, 2]])
BARCODES = ["001", "NA", "AAAC-1"]
SYMBOLS = ["nan", "1-Mar", "nan", "CD3"]
TYPES = ["Gene Expression"] * 3 + ["Antibody Capture"]
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def write_mtx(folder, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS, *, prefix="", gz=False):
    entries = [
        f"{gene + 1} {cell + 1} {counts[cell, gene]}\n" for cell, gene in np.argwhere(counts)
    ]
    size = f"% a, comment\n{counts.shape[1]} {counts.shape[0]} {len(entries)}\n"
    texts = {
        "matrix.mtx": BANNER + size + "".join(reversed(entries)),
        "barcodes.tsv": "".join(f"{name}\n" for name in barcodes),
        "features.tsv": "".join(
            f"G{i}\t{name}\t{TYPES[i % 4]}\n" for i, name in enumerate(symbols)
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        content = gzip.compress(text.encode()) if gz else text.encode()
        (folder / f"{prefix}{name}{'.gz' * gz}").write_bytes(content)
    return folder


def write_h5(file, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS, *, genomes=None):
    # Cell Ranger lists each cell's features in falling order.
    mirrored = sparse.csr_matrix(counts[:, ::-1])
    numbers = {
        "data": mirrored.data,
        "indices": counts.shape[1] - 1 - mirrored.indices.astype(np.int64),
        "indptr": mirrored.indptr,
        "shape": counts.shape[::-1],
    }
    texts = {
        "barcodes": barcodes,
        "features/id": [f"G{i}" for i in range(len(symbols))],
        "features/name": symbols,
        "features/feature_type": [TYPES[i % 4] for i in range(len(symbols))],
        "features/genome": genomes or ["hg"] * len(symbols),
    }
    with h5py.File(file, "w") as root:
        for name, values in numbers.items():
            root[f"matrix/{name}"] = values
        for name, values in texts.items():
            root[f"matrix/{name}"] = np.array([value.encode() for value in values])
    return file


def write_h5ad(file, layout=sparse.csr_matrix):
    adata = anndata.AnnData(layout(COUNTS), obs=pd.DataFrame({"n": [1, 2, 3]}, index=BARCODES))
    adata.layers["counts"] = layout(2 * COUNTS)
    adata.raw = adata
    adata.uns["countwise_input"] = {"path": "earlier", "format": "earlier", "more": 1}
    adata.write_h5ad(file)
    return file


def write_market(file, matrix):
    entries = [f"{i + 1} {j + 1} {matrix[i, j]}\n" for i, j in np.argwhere(matrix)]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{BANNER}{len(matrix)} {matrix.shape[1]} {len(entries)}\n{''.join(entries)}")
    return file


def write_names(file, names):
    file.write_text("".join(f"{name}\n" for name in names), "utf-8")


def write_kallisto(folder, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS):
    write_market(folder / "cells_x_genes.mtx", counts)
    write_names(folder / "cells_x_genes.barcodes.txt", barcodes)
    write_names(folder / "cells_x_genes.genes.txt", [f"G{i}" for i in range(len(symbols))])
    write_names(folder / "cells_x_genes.genes.names.txt", symbols)
    return folder


def write_alevin(folder, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS):
    write_market(folder / "alevin/quants_mat.mtx", counts)
    write_names(folder / "alevin/quants_mat_rows.txt", barcodes)
    write_names(folder / "alevin/quants_mat_cols.txt", symbols)
    return folder


def write_loom(file, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS, *, chunks=None):
    with h5py.File(file, "w") as root:
        root.create_dataset("matrix", data=counts.T, chunks=chunks)
        root["col_attrs/CellID"] = np.array([name.encode() for name in barcodes])
        root["row_attrs/Gene"] = np.array([name.encode() for name in symbols])
    return file


def write_table(file, counts=COUNTS, barcodes=BARCODES, symbols=SYMBOLS, **options):
    pd.DataFrame(counts.T, index=symbols, columns=barcodes).to_csv(file, **options)
    return file


def notes_of(adata):
    return " ".join(adata.uns["countwise_input"].get("notes", []))
