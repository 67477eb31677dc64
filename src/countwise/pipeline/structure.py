"""From the kept cells to a graph, clusters and a UMAP, by the route that suits the method."""

from anndata import AnnData

from countwise import countspace
from countwise.api import keys
from countwise.api.embed import embed
from countwise.api.embeddings import record_of
from countwise.api.graph import cluster, umap
from countwise.api.integrate import integrate
from countwise.api.neighbors import neighbors
from countwise.errors import plural
from countwise.methods.model import Embedder, Metric
from countwise.methods.registry import Method, get_method
from countwise.pipeline.record import Record, timed
from countwise.pipeline.settings import Settings

_EIGENVALUES_TO_CHOOSE_FROM = 30


def find_structure(adata: AnnData, settings: Settings, record: Record) -> None:
    """Annotate `adata`, and note in `record` what was done."""
    method = get_method(settings.method)
    route = _spectral_route if method.model.is_spectral else _graph_route
    route(adata, method, settings, record)
    if settings.umap:
        with timed(record.seconds, "umap", "Laying out the UMAP"):
            umap(adata, rng=settings.seed)
    graph, n_genes = adata.uns[keys.NEIGHBORS]["params"], int(adata.var[keys.SELECTED_GENES].sum())
    if n_genes < (asked := record.choices["method_options"].get("n_genes", 0)):
        record.notes.append(f"There are only {plural(n_genes, 'gene')} to select, not {asked:,}.")
    record.choices |= {
        "method": method.name,
        "method_description": method.description,
        "method_citation": method.citation,
        "n_genes_used": n_genes,
        "n_neighbors": graph["n_neighbors"],
        "exact_neighbors": graph["exact"],
        "n_clusters": len(adata.obs[keys.CLUSTER].cat.categories),
    }


def _graph_route(adata: AnnData, method: Method, settings: Settings, record: Record) -> None:
    if issubclass(method.model, Metric):
        _link_by_distance(adata, method, settings, record)
    else:
        _embed(adata, method, settings.n_comps, settings, record)
        if settings.integrate:
            with timed(record.seconds, "integrate", "Integrating"):
                integrate(adata, record.choices["sample"], rng=settings.seed)
            record.choices["integrated"] = True
        with timed(record.seconds, "neighbors", "Finding neighbours"):
            neighbors(adata, n_neighbors=settings.n_neighbors, rng=settings.seed)
    with timed(record.seconds, "cluster", "Clustering"):
        resolution = settings.resolution or 1.0
        cluster(adata, resolution=resolution, n_clusters=settings.n_clusters, rng=settings.seed)
    resolution = adata.uns[keys.CLUSTER]["params"]["resolution"]
    record.choices |= {"clustering": "leiden", "resolution": resolution}


def _spectral_route(adata: AnnData, method: Method, settings: Settings, record: Record) -> None:
    """k-means on the leading eigenvectors. The graph serves only the UMAP and scanpy."""
    asked = settings.n_comps or 0
    shown = max(_EIGENVALUES_TO_CHOOSE_FROM, (settings.n_clusters or 0) + 5)
    _embed(adata, method, max(asked, min(shown, adata.n_obs)), settings, record)
    n_clusters = settings.n_clusters or adata.uns[method.name]["suggested_clusters"]
    if settings.n_clusters is None:
        record.notes.append(
            f"The last clear gap in the eigenvalues suggests {plural(n_clusters, 'cluster')}. "
            "Look at their plot in the report, and set the number of clusters if you disagree."
        )
    wanted = asked or max(n_clusters + method.spare_components, 2)
    dims = record.choices["dims"] = min(wanted, record.choices["dims"])
    with timed(record.seconds, "cluster", "Clustering"):
        countspace.cluster(adata, n_clusters, n_comps=dims, rng=settings.seed)
    with timed(record.seconds, "neighbors", "Finding neighbours"):
        neighbors(adata, n_neighbors=settings.n_neighbors, n_pcs=dims, rng=settings.seed)
    record.choices["clustering"] = "k-means"


def _link_by_distance(adata: AnnData, method: Method, settings: Settings, record: Record) -> None:
    with timed(record.seconds, "neighbors", "Finding neighbours"):
        size, seed = settings.n_neighbors, settings.seed
        neighbors(
            adata, method.name, n_neighbors=size, rng=seed, **_options(method, settings, record)
        )
    graph = adata.uns[keys.NEIGHBORS]["params"]
    record.choices["method_options"] = graph["options"]
    if settings.n_comps is not None:
        record.notes.append(f"{method.name} has no embedding, so it took no number of dimensions.")
    if not graph["exact"]:
        record.notes.append(f"Neighbours were ranked by {method.name} within a shortlist.")


def _embed(
    adata: AnnData, method: Method, n_comps: int | None, settings: Settings, record: Record
) -> None:
    with timed(record.seconds, "embed", "Embedding"):
        embed(
            adata,
            method.name,
            n_comps=n_comps,
            rng=settings.seed,
            **_options(method, settings, record),
        )
    key, model = adata.uns[keys.LATEST_EMBEDDING], method.model
    facts = record_of(adata, key)
    record.choices |= {
        "method_options": facts["params"]["options"],
        "embedding": model.coordinates if issubclass(model, Embedder) else "principal components",
        "dims": adata.obsm[key].shape[1],
    }
    if "converged" in facts:
        record.choices |= {"converged": facts["converged"], "steps": len(facts["objective"]) - 1}
    if facts.get("fitting_cells", adata.n_obs) < adata.n_obs:
        record.notes.append(
            f"The factors were fitted to {plural(facts['fitting_cells'], 'random cell')}, and all "
            "cells were then projected onto them."
        )
    if "share_kept" in facts:
        record.notes.append(_subsampling_note(dict(facts)))


def _options(method: Method, settings: Settings, record: Record) -> dict:
    """The method's options, with genes selected within samples."""
    selects = method.resolve(settings.options)["n_genes"] is not None
    return ({"sample": record.analysed_by} if selects else {}) | dict(settings.options)


def _subsampling_note(facts: dict) -> str:
    steps = []
    if "gene_cap" in facts:
        steps.append(f"each gene to at most {plural(facts['gene_cap'], 'molecule')}")
    if "cell_total" in facts:
        whole = f" ({plural(facts['n_shallow'], 'cell')} had fewer, and kept them all)"
        steps.append(f"each cell to {facts['cell_total']:,}{whole if facts['n_shallow'] else ''}")
    return (
        f"For the embedding, counts were subsampled: {', then '.join(steps)}. "
        f"That kept {facts['share_kept']:.0%} of the molecules."
    )
