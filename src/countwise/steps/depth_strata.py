"""Strata of depth within which groups of cells can be compared at equal depth."""

import numpy as np

_CANDIDATES = 200
_MIN_GAIN = 0.01
MAX_STRATA = 16


def depth_strata(
    depth: np.ndarray, groups: np.ndarray, most: int = MAX_STRATA
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the cells by depth, to be subsampled to the shallowest of their stratum.

    Narrow strata discard few molecules, but a group can be compared only in strata that it shares
    with other cells. A stratum informs about a group in proportion to its depth times
    `n_in * n_out / n`, so cuts are added while one raises the groups' mean log information by
    1%. Groups of quite different depth thus keep a common stratum.

    Returns
    -------
    Each cell's stratum, and each stratum's depth.

    Examples
    --------
    >>> depth_strata(np.array([100, 100, 900, 900]), np.array([0, 1, 0, 1]))
    (array([0, 0, 1, 1]), array([100, 900]))
    >>> depth_strata(np.array([100, 100, 900, 900]), np.array([0, 0, 1, 1]))
    (array([0, 0, 0, 0]), array([100]))
    """
    n_groups = int(groups.max()) + 1
    shallowest = np.full(n_groups, depth.max())
    np.minimum.at(shallowest, groups, depth)
    # The lowest depths are candidates one by one, so that a few near-empty cells cost little.
    quantiles = np.quantile(depth, np.arange(_CANDIDATES) / _CANDIDATES, method="lower")
    floors = np.unique(np.concatenate([quantiles, shallowest, np.unique(depth)[:10]]))
    bins = np.searchsorted(floors, depth, "right")
    tally = np.bincount(bins * n_groups + groups, minlength=(len(floors) + 1) * n_groups)
    below = tally.reshape(-1, n_groups).cumsum(axis=0).astype(np.float64)

    def information(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        inside = below[stop] - below[start]
        size = inside.sum(axis=1, keepdims=True)
        return floors[start, None] * inside * (size - inside) / size

    cuts = np.array([0, len(floors)])
    while len(cuts) <= most:
        current = information(cuts[:-1], cuts[1:])
        candidates = np.setdiff1d(np.arange(len(floors)), cuts)
        split = np.searchsorted(cuts, candidates) - 1
        change = (
            information(cuts[split], candidates)
            + information(candidates, cuts[split + 1])
            - current[split]
        )
        ratio = 1 + change / current.sum(axis=0)
        gains = np.where(ratio.min(axis=1) > 1e-9, np.log(ratio.clip(1e-9)).mean(axis=1), 0)
        if gains.max(initial=0) < _MIN_GAIN:
            break
        cuts = np.sort(np.append(cuts, candidates[gains.argmax()]))
    depths = floors[cuts[:-1]]
    return np.searchsorted(depths, depth, "right") - 1, depths
