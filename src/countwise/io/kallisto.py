"""The output of kallisto and bustools: NAME.mtx, NAME.barcodes.txt and NAME.genes.txt."""

from pathlib import Path

from anndata import AnnData

from countwise.io.assembly import refuse_genome
from countwise.io.name_files import check_length, first_present, read_features, read_names
from countwise.io.named_matrix import MATRIX_NAME, read_named


def recognises(file: Path) -> bool:
    """Whether `file` is a Matrix Market file with kallisto's lists of names beside it."""
    return MATRIX_NAME.fullmatch(file.name) is not None and _name_files(file) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read the cells x genes matrix, with symbols if kb wrote them."""
    refuse_genome(file, genome)
    found = _name_files(file)
    assert found is not None
    barcode_file, gene_file, symbol_file = found
    features = read_features(gene_file)
    if symbol_file is not None:
        symbols = read_names(symbol_file)
        check_length(symbol_file, len(symbols), gene_file, len(features), "gene")
        features["symbol"] = symbols
    return read_named(file, barcode_file, gene_file, features, cells_in_rows=True)


def _name_files(file: Path) -> tuple[Path, Path, Path | None] | None:
    stem = MATRIX_NAME.sub(r"\g<stem>", file.name)
    # cells_x_genes.mature.mtx and its siblings share the names of cells_x_genes.
    for name in (stem, stem.rpartition(".")[0]):
        barcodes, genes, symbols = (
            first_present(file.parent, [f"{name}.{kind}.txt"])
            for kind in ("barcodes", "genes", "genes.names")
        )
        if barcodes and genes:
            return barcodes, genes, symbols
    return None
