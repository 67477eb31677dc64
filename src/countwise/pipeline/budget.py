"""Whether a run fits in memory, with its counts or without them, and on how many threads."""

import numpy as np

from countwise.core.cluster import active_client
from countwise.core.counts import Counts
from countwise.core.memory import available_bytes, fits, require_memory
from countwise.core.parallel import thread_count
from countwise.io.stored import Stored, StoredRows

# Peak memory beyond the imports, with the counts on disk. See docs/large-data.md.
_FIXED_BYTES, _BYTES_PER_CELL = 3e8, 2500
# A thread works on about so many cells at a time, at so many bytes for each count.
_CELLS_IN_HAND, _BYTES_IN_HAND = 2048, 30
# Barcodes with fewer genes may be empty droplets, which cost little.
_SURELY_A_CELL = 200


def working_bytes(n_cells: int) -> float:
    return _FIXED_BYTES + _BYTES_PER_CELL * n_cells


def require_room_to_start() -> None:
    """Refuse at once a run that would not fit even with no cells."""
    _require(_FIXED_BYTES)


def affordable_threads(counts: Counts) -> int:
    """Those in force, or as many as memory allows. A run that cannot fit is refused."""
    # Reading may have taken the fixed part, which the allocator keeps for the next steps.
    _require(for_cells := _BYTES_PER_CELL * counts.n_cells)
    per_thread = _CELLS_IN_HAND * _BYTES_IN_HAND * counts.n_entries / counts.n_cells
    # With more than one, another writes the counts.
    affordable = int((available_bytes() - for_cells) / per_thread) - 1
    return min(thread_count(), max(affordable, 1))


def _require(n_bytes: float) -> None:
    require_memory(
        n_bytes,
        "Even with the counts on disk, this run",
        "Allow more memory, or run on some of the cells. cw.embed alone needs far less.",
    )


def must_stream(stored: Stored, *, whole_run: bool) -> bool:
    """Whether to leave the matrices on disk. A `whole_run` that cannot fit even so is refused."""
    x = stored.matrices["X"]
    if whole_run and x.is_sparse and not x.is_turned:
        _require(working_bytes(int((np.diff(x.pointers()) >= _SURELY_A_CELL).sum())))
    held = sum(_bytes_held(rows, place == "X") for place, rows in stored.matrices.items())
    needed = held + working_bytes(len(stored.annotations["obs"]))
    return active_client() is not None or not fits(needed)


def _bytes_held(rows: StoredRows, is_x: bool) -> int:
    """`X` is packed as it is read. Others are held again, turned or without the cells set aside."""
    if is_x and not rows.is_turned:
        return 4 * rows.n_entries
    return 2 * (rows.dtype.itemsize + 4 * rows.is_sparse) * rows.n_entries
