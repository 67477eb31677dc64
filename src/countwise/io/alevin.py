"""The output of alevin-fry: quants_mat.mtx, with cells in rows, and its two lists of names."""

import re
from pathlib import Path

from anndata import AnnData
from scipy import sparse

from countwise.errors import InputError
from countwise.io.assembly import assemble, narrowed, refuse_genome
from countwise.io.matrix_market import pattern_notes, read_header, read_matrix
from countwise.io.name_files import check_length, first_present, read_features, read_names
from countwise.io.named_matrix import read_named
from countwise.io.notes import noted

_NAME = re.compile(r"(?P<stem>.*quants_mat)\.mtx(\.gz)?")
# In USA mode, each of these has a block of columns with one for every gene.
_STATES = ("spliced", "unspliced", "ambiguous")


def recognises(file: Path) -> bool:
    """Whether `file` is named as alevin-fry's matrix."""
    return _NAME.fullmatch(file.name) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read the matrix. In USA mode `X` is the sum of the three states, and each is a layer."""
    refuse_genome(file, genome)
    barcode_file, gene_file = _beside(file, "rows"), _beside(file, "cols")
    header, features = read_header(file), read_features(gene_file)
    n_genes, rest = divmod(header.shape[1], len(_STATES))
    names = features["gene_ids"].to_list()
    genes = names[:n_genes]
    with_states = [f"{gene}{suffix}" for suffix in ("", "-U", "-A") for gene in genes]
    # Early versions list each gene once, and later ones once for each state.
    if rest or len(genes) != n_genes or names not in (genes, with_states):
        return read_named(file, barcode_file, gene_file, features, cells_in_rows=True)

    barcodes = read_names(barcode_file)
    check_length(barcode_file, len(barcodes), file, header.shape[0], "row")
    matrix = sparse.csr_matrix(read_matrix(file))
    parts = [matrix[:, start : start + n_genes] for start in range(0, matrix.shape[1], n_genes)]
    adata = assemble(parts[0] + parts[1] + parts[2], barcodes, features[:n_genes])
    for state, part in zip(_STATES, parts, strict=True):
        part.data = narrowed(part.data)
        adata.layers[state] = part
    return noted(
        adata,
        *pattern_notes(header),
        "alevin-fry ran in USA mode. Each gene's spliced, unspliced and ambiguous counts were "
        "added up, as Cell Ranger counts introns too; each is also a layer of that name.",
    )


def _beside(file: Path, axis: str) -> Path:
    name = _NAME.sub(rf"\g<stem>_{axis}.txt", file.name)
    if (found := first_present(file.parent, [name])) is None:
        raise InputError(f"Found {file}, but no {name} beside it. Copy alevin-fry's whole folder.")
    return found
