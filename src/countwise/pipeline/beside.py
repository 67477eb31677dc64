"""Doing a step beside others that do not depend on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from anndata import AnnData

from countwise.api.dataset import Dataset
from countwise.core.parallel import meanwhile

# The steps on so few leave threads idle. On more, each step is best given all of them.
_FEW_CELLS = 10_000


@contextmanager
def beside(
    adata: Dataset, step: Callable[[AnnData], None], *, first: bool = False
) -> Iterator[None]:
    """By the end of the `with` block, it is as if `step` had come before it.

    The step may only add new names to `obs`, `obsm` and `uns`. If the block may need them, it
    must come `first`.
    """
    if first or adata.n_obs > _FEW_CELLS:
        step(adata)
        yield
        return
    # Two threads must not annotate one AnnData.
    shared = AnnData(obs=adata.obs, var=adata.var, obsm=dict(adata.obsm), obsp=dict(adata.obsp))
    twin = Dataset(shared, adata.counts)
    twin.uns.update(adata.uns)
    n_columns = adata.obs.shape[1]
    with meanwhile(partial(step, twin)):
        yield
    for place, name in enumerate(twin.obs.columns[n_columns:], n_columns):
        adata.obs.insert(place, name, twin.obs[name].array)
    for entries, added in ((adata.obsm, twin.obsm), (adata.uns, twin.uns)):
        entries.update({name: added[name] for name in added if name not in entries})
