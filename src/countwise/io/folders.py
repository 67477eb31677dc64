"""Which file a folder stands for."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from countwise.errors import InputError, plural, some, warn
from countwise.io import h5ad, table

# Levels of the user's own folders. Those that Cell Ranger makes are not counted.
_DEPTH = 3
_PER_SAMPLE = "per_sample_outs"
_OF_CELL_RANGER = re.compile(rf"outs|count|{_PER_SAMPLE}|\w+_bc_matri(x|ces)")
_OF_A_RUN = re.compile(r"result\.(h5ad|zarr)|(cells|markers)\.csv")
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
    found = [file for file in _files(folder, _DEPTH) if recognises(file)]
    found = [file for file in found if not _is_of_a_run(file)] or found
    files = [file.relative_to(folder) for file in found]
    # Every pipeline leaves tables beside its matrix that are not counts.
    tables = [file for file in files if table.recognises(file)]
    matrices = _without_pools([file for file in files if file not in tables])
    files = matrices or [file for file in tables if not _is_side_table(file)]
    files = _without_repeats(_without_raw(files))
    if matrices and len(files) > 1:
        _warn_of_count_tables(tables)
    return [folder / file for file in files]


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


def _is_of_a_run(file: Path) -> bool:
    """An earlier result, which holds the very cells that lie beside it."""
    return bool(_OF_A_RUN.fullmatch(file.name)) and file.with_name("run.json").is_file()


def _warn_of_count_tables(tables: list[Path]) -> None:
    names = [file.name for file in tables if not _SIDE_TABLE.search(file.name)]
    if passed_over := list(filter(_COUNT_TABLE.search, names)):
        warn(f"The tables {some(passed_over)} were not read. If they are samples, name each file.")


def _is_side_table(file: Path) -> bool:
    return bool(_SIDE_TABLE.search(file.name)) and not _COUNT_TABLE.search(file.name)


def _files(folder: Path, depth: int) -> Iterator[Path]:
    # Hidden entries include the "._matrix.mtx" stubs that macOS adds to archives.
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_file() or h5ad.is_zarr(entry):
            yield entry
        elif _OF_CELL_RANGER.fullmatch(entry.name):
            yield from _files(entry, depth)
        elif depth:
            yield from _files(entry, depth - 1)


def _data_set(file: Path) -> Path:
    """The name that Cell Ranger's HDF5 and Matrix Market forms of one matrix share."""
    return Path(_ENDING.sub("", file.as_posix()))


def _without_pools(files: list[Path]) -> list[Path]:
    """`cellranger multi` writes the pooled library beside the samples that it found in it."""
    outputs = {up.parent for file in files for up in file.parents if up.name == _PER_SAMPLE}
    return [f for f in files if _PER_SAMPLE in f.parts or outputs.isdisjoint(f.parents)]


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
    repeats = {file.with_name(f"{file.name}.gz") for file in files}
    # On GEO, the folder's name gives way to a prefix.
    flattened = {str(name).removesuffix("filtered_feature_bc_matrix") for name in as_hdf5}
    repeats |= {Path(f"{start}matrix.mtx{end}") for start in flattened for end in ("", ".gz")}
    return [file for file in files if as_hdf5.isdisjoint(file.parents) and file not in repeats]
