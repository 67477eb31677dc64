"""Outputs that appear whole or not at all, and replace nothing unasked."""

import glob
import os
import shutil
import socket
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from countwise.errors import InputError
from countwise.io.h5ad import is_zarr
from countwise.io.write_h5ad import ZARR


@contextmanager
def staged(
    folder: Path, names: Iterable[str], *, overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield a scratch folder, and move the files `names` from it into `folder` on success.

    Whatever would stop the move is raised on entry, before any work. Other files in `folder` are
    left alone, and none of the `inputs` is ever replaced. If one of `names` was not written, an
    earlier file of that name is removed, as it would pass for one of the new.
    """
    names = list(dict.fromkeys(names))
    _check_targets(folder, names, overwrite, inputs)
    # The nearest folder that exists is on the target's file system, so moves are atomic.
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        _clear_leftovers(nearest)
        scratch = tempfile.TemporaryDirectory(
            prefix=f"{_scratch_prefix()}{os.getpid()}-", dir=nearest
        )
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    with scratch as scratch_name:
        staging = Path(scratch_name) / "output"
        staging.mkdir()
        yield staging
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(folder)
            return
        _check_targets(folder, names, overwrite, inputs)
        for name in names:
            if (folder / name).is_dir():
                # A Zarr store cannot be replaced in one step. The old one goes with the scratch.
                (folder / name).rename(Path(scratch_name) / name)
            if (staging / name).exists():
                (staging / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


@contextmanager
def staged_file(path: Path, *, overwrite: bool, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Like `staged`, for one file."""
    with staged(path.parent, [path.name], overwrite=overwrite, inputs=inputs) as scratch:
        yield scratch / path.name


def _scratch_prefix() -> str:
    return f".countwise-{socket.gethostname()}-"


def _clear_leftovers(folder: Path) -> None:
    """Remove the scratch folders of this machine's processes that were killed outright."""
    for path in folder.glob(f"{glob.escape(_scratch_prefix())}*"):
        owner = path.name.removeprefix(_scratch_prefix()).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(path, ignore_errors=True)


def _check_targets(
    folder: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path]
) -> None:
    for target in (folder / name for name in names):
        if not target.exists():
            continue
        if target.is_dir() and not (target.suffix == ZARR and is_zarr(target)):
            raise InputError(f"{target} is a folder, and a file was to be written there.")
        if any(path.exists() and target.samefile(path) for path in inputs):
            raise InputError(f"{target} is the input, which is never overwritten. Write elsewhere.")
        if not overwrite:
            raise InputError(
                f"{target} already exists. Write elsewhere, or use --overwrite or overwrite=True."
            )
