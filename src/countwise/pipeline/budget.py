"""Whether a run fits in memory, with its counts or without them."""

import numpy as np

from countwise.core.cluster import active_client
from countwise.core.memory import fits, require_memory
from countwise.io.stored import Stored, StoredRows

# Peak memory beyond the imports, with the counts on disk. See docs/large-data.md.
_FIXED_BYTES, _BYTES_PER_CELL = 3e8, 2500
# Barcodes with fewer genes may be empty droplets, which cost little.
_SURELY_A_CELL = 200


def working_bytes(n_cells: int) -> float:
    return _FIXED_BYTES + _BYTES_PER_CELL * n_cells


def require_room_for(n_cells: int) -> None:
    """Refuse a run whose embedding and graph would not fit."""
    require_memory(
        working_bytes(n_cells),
        "Even with the counts on disk, this run",
        "Allow more memory, or run on some of the cells. cw.embed alone needs far less.",
    )


def must_stream(stored: Stored, *, whole_run: bool) -> bool:
    """Whether to leave the matrices on disk. A `whole_run` that cannot fit even so is refused."""
    x = stored.matrices["X"]
    if whole_run and x.is_sparse and not x.is_turned:
        require_room_for(int((np.diff(x.pointers()) >= _SURELY_A_CELL).sum()))
    held = sum(_bytes_held(rows, place == "X") for place, rows in stored.matrices.items())
    needed = held + working_bytes(len(stored.annotations["obs"]))
    return active_client() is not None or not fits(needed)


def _bytes_held(rows: StoredRows, is_x: bool) -> int:
    """`X` is packed as it is read. Others are held again, turned or without the cells set aside."""
    if is_x and not rows.is_turned:
        return 4 * rows.n_entries
    return 2 * (rows.dtype.itemsize + 4 * rows.is_sparse) * rows.n_entries
