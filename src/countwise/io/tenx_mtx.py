"""A Matrix Market matrix with its barcodes and features, as Cell Ranger and STARsolo write them."""

from pathlib import Path

from anndata import AnnData

from countwise.errors import InputError
from countwise.io.name_files import first_present, read_features
from countwise.io.named_matrix import MATRIX_NAME, read_named


def recognises(file: Path) -> bool:
    """Whether `file` is named as a Matrix Market file."""
    return MATRIX_NAME.fullmatch(file.name) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read the matrix `file` with the barcodes and features that share its folder and prefix."""
    if genome not in (None, file.absolute().parent.name):
        raise InputError(
            f"{file} is not in a folder named after the genome {genome!r}, and Matrix Market files "
            "do not record genomes. Leave `genome` out, or pass Cell Ranger's HDF5 file."
        )
    barcode_file, feature_file = _beside(file, "barcodes"), _beside(file, "features", "genes")
    features = read_features(feature_file)
    return read_named(file, barcode_file, feature_file, features, cells_in_rows=False)


def _beside(matrix: Path, *kinds: str) -> Path:
    stem = MATRIX_NAME.sub(r"\g<stem>", matrix.name)
    before, word, after = stem.rpartition("matrix")
    if word:
        stems = [f"{before}{kind}{after}" for kind in kinds]
    else:
        stems = [f"{stem}{joint}{kind}" for joint in ("_", ".", "") for kind in kinds]
    # Samples may share their features, and STARsolo's spliced.mtx shares its barcodes too.
    shared = list(kinds) if not word or "features" in kinds else []
    names = [f"{name}.{ending}" for name in stems + shared for ending in ("tsv", "txt")]
    if (found := first_present(matrix.parent, names)) is not None:
        return found
    wanted = " or ".join(f"{name}.tsv" for name in stems[: len(kinds)])
    raise InputError(
        f"Found {matrix}, but no {wanted} (gzipped or not) beside it. "
        "Put the matrix, its barcodes and its features in one folder, with the same prefix."
    )
