"""Which file a folder stands for."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from countwise.errors import InputError, plural
from countwise.io import h5ad, table

# Deep enough for SAMPLE/outs/filtered_gene_bc_matrices/GENOME/matrix.mtx.
_DEPTH = 3
_MOST_LISTED = 20
_RAW = re.compile(r"(?<![a-z])raw(?![a-z])")
_SIDE_TABLE = re.compile(
    r"(?i)barcodes|features|genes|meta(data)?\b|annot|readme|summary|metrics|clusters|filelist"
)
_COUNT_TABLE = re.compile(r"(?i)count|umi|matrix|expr|dge")
_ENDING = re.compile(r"(_h5)?\.h5$|(/matrix)?\.mtx(\.gz)?$")


def data_sets(folder: Path, recognises: Callable[[Path], object]) -> list[Path]:
    """The count files in or below `folder`, not counting raw or repeated forms of them."""
    if h5ad.is_zarr(folder):
        return [folder]
    for name in ("matrix.mtx.gz", "matrix.mtx"):
        if (folder / name).is_file() and len(list(folder.glob("*matrix.mtx*"))) == 1:
            return [folder / name]
    files = [file.relative_to(folder) for file in _files(folder, _DEPTH) if recognises(file)]
    # Every pipeline leaves tables beside its matrix that are not counts.
    matrices = [file for file in files if not table.recognises(file)]
    files = matrices or [file for file in files if not _is_side_table(file)]
    return [folder / file for file in _without_repeats(_without_raw(files))]


def choose(folder: Path, files: list[Path], genome: str | None) -> Path:
    """The one data set among those of `folder`."""
    if not files:
        raise InputError(
            f"Found no count matrix in {folder}. Pass an h5ad, 10x HDF5 or loom file, a table of "
            "counts, or a folder with a Matrix Market file and its barcodes and features."
        )
    # Cell Ranger 1-2 writes one folder for each genome.
    files = [file for file in files if file.parent.name == genome] or files
    if len(files) > 1:
        listed = "".join(f"\n  {file}" for file in files[:_MOST_LISTED])
        more = "\n  ..." if len(files) > _MOST_LISTED else ""
        raise InputError(
            f"{folder} holds {plural(len(files), 'data set')}. Pass one of them:{listed}{more}"
        )
    return files[0]


def _is_side_table(file: Path) -> bool:
    return bool(_SIDE_TABLE.search(file.name)) and not _COUNT_TABLE.search(file.name)


def _files(folder: Path, depth: int) -> Iterator[Path]:
    # Hidden entries include the "._matrix.mtx" stubs that macOS adds to archives.
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_file() or h5ad.is_zarr(entry):
            yield entry
        elif depth:
            yield from _files(entry, depth - 1)


def _data_set(file: Path) -> Path:
    """The name that Cell Ranger's HDF5 and Matrix Market forms of one matrix share."""
    return Path(_ENDING.sub("", file.as_posix()))


def _without_raw(files: list[Path]) -> list[Path]:
    present = {_data_set(file) for file in files}

    def has_filtered_form(file: Path) -> bool:
        filtered, changes = _RAW.subn("filtered", _data_set(file).as_posix())
        # CellBender writes NAME.h5 and NAME_filtered.h5.
        if file.suffix == ".h5" and file.with_stem(f"{file.stem}_filtered") in files:
            return True
        return changes > 0 and any(name.is_relative_to(filtered) for name in present)

    return [file for file in files if not has_filtered_form(file)]


def _without_repeats(files: list[Path]) -> list[Path]:
    """Drop files whose HDF5 or unpacked form, which reads faster, lies beside them."""
    as_hdf5 = {_data_set(file) for file in files if file.match("*_bc_matri*.h5")}
    unpacked = {file.with_name(f"{file.name}.gz") for file in files}
    return [file for file in files if as_hdf5.isdisjoint(file.parents) and file not in unpacked]
