"""A sparse matrix gathered from dense blocks of rows."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import sparse

from countwise.io.assembly import narrowed
from countwise.io.limits import require_room

# Joining the blocks and turning the result each take one more copy.
_COPIES = 2


def stacked(file: Path, blocks: Iterable[np.ndarray]) -> sparse.csr_matrix:
    """The blocks one below the other. Stops as soon as the result cannot fit in memory."""
    parts, n_bytes = [], 0
    for block in blocks:
        part = sparse.csr_matrix(block)
        part.data = narrowed(part.data)
        parts.append(part)
        n_bytes += part.data.nbytes + part.indices.nbytes + part.indptr.nbytes
        require_room(file, _COPIES * n_bytes)
    return sparse.vstack(parts, format="csr")
