"""An embedding of an AnnData without the differences between its samples."""

from anndata import AnnData

from countwise.api import keys
from countwise.api.embeddings import default_embedding, points_of, record_of
from countwise.api.labels import complete_labels
from countwise.api.source import to_annotate
from countwise.core.options import storage_key, whole, within
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.steps.integration import DIVERSITY, MAX_DIVERSITY, MAX_ROUNDS, shifted_harmony

_METHOD = "shifted_harmony"


def integrate(
    adata: AnnData,
    sample: str,
    *,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    diversity: float = DIVERSITY,
    n_clusters: int | None = None,
    max_rounds: int = MAX_ROUNDS,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Correct an embedding for the differences between samples, by a variant of Harmony.

    Writes ``obsm["X_integrated"]`` and ``uns["integrated"]``, and `neighbors` then uses that
    embedding. The counts and the uncorrected embedding stay as they are. Any difference between
    samples is removed, whether it is technical or biological.

    Parameters
    ----------
    adata
        Cells with an embedding.
    sample
        The column of `obs` that names each cell's sample. With only one sample, the result is a
        copy of the embedding, and a warning says so.
    use_rep
        The embedding's key in `obsm`. By default the latest one; if that is itself corrected,
        the one that it was made from.
    n_pcs
        Use only this many leading dimensions.
    diversity
        How strongly clusters are made to mix samples, from 0 to 10. It is Harmony's theta.
    n_clusters
        The number of soft clusters. By default one for every 30 cells, up to 100.
    max_rounds
        The most rounds of clustering and correction.
    key_added
        Write ``obsm[key]`` and ``uns[key]``.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 300)
    >>> adata.obs["donor"] = ["a", "b"] * 100
    >>> cw.embed(adata, n_comps=10)
    >>> integrate(adata, "donor")
    >>> cw.neighbors(adata)
    >>> adata.uns["neighbors"]["params"]["use_rep"]
    'X_integrated'
    """
    seed = seed_of(rng)
    diversity = within("diversity", diversity, 0, MAX_DIVERSITY)
    max_rounds = whole("max_rounds", max_rounds)
    n_clusters = None if n_clusters is None else whole("n_clusters", n_clusters)
    if key_added is not None:
        storage_key(key_added)
    in_obsm = key_added or keys.INTEGRATED
    in_uns = key_added or keys.INTEGRATION
    samples = complete_labels(adata, sample, "sample")
    use_rep = _uncorrected_embedding(adata) if use_rep is None else use_rep
    points = points_of(adata, use_rep, n_pcs)
    if use_rep in (in_obsm, f"X_{in_uns}"):
        raise InputError(
            f"The result would replace obsm[{use_rep!r}] or its record. Choose another key_added."
        )
    found = shifted_harmony(
        points,
        samples.codes,
        diversity=diversity,
        n_clusters=n_clusters,
        max_rounds=max_rounds,
        seed=seed,
    )
    params = {
        "method": _METHOD,
        "sample": sample,
        "use_rep": use_rep,
        "n_pcs": points.shape[1],
        "diversity": diversity,
        "max_rounds": max_rounds,
        "random_state": seed,
    }
    adata = to_annotate(adata, copy)
    adata.obsm[in_obsm] = found.points
    adata.uns[in_uns] = {
        "n_samples": len(samples.categories),
        "n_clusters": found.clusters,
        "rounds": found.rounds,
        "params": params,
    }
    adata.uns[keys.LATEST_EMBEDDING] = in_obsm
    return adata if copy else None


def _uncorrected_embedding(adata: AnnData) -> str:
    """The latest embedding or its source, so that a second call does not correct twice."""
    latest = default_embedding(adata)
    params = record_of(adata, latest).get("params", {})
    return str(params["use_rep"]) if params.get("method") == _METHOD else latest
