"""From the kept cells to a graph, clusters and a UMAP, by the route that suits the method."""

from collections.abc import Mapping
from functools import partial

from anndata import AnnData

from countwise import countspace
from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.embed import embed_in_place
from countwise.api.embeddings import record_of
from countwise.api.fitted import Applied
from countwise.api.graph import umap
from countwise.api.integrate import integrate
from countwise.api.neighbors import link_by_method, neighbors
from countwise.errors import plural
from countwise.methods.model import Embedder
from countwise.methods.registry import get_method
from countwise.pipeline.beside import beside
from countwise.pipeline.choice import Choice, choose, method_options
from countwise.pipeline.clustering import cluster_graph, spectral_stability
from countwise.pipeline.record import Record, clusters_checksum, reasons, timed
from countwise.pipeline.settings import Settings

_EIGENVALUES_TO_CHOOSE_FROM = 30


def find_structure(adata: Dataset, settings: Settings, record: Record) -> None:
    """Annotate `adata`, and note in `record` what was done."""
    choice = choose(adata, settings, record)
    method = get_method(choice.method)
    route = _spectral_route if method.model.is_spectral else _graph_route
    route(adata, choice, settings, record)
    graph = adata.uns[keys.NEIGHBORS]["params"]
    n_genes = int(adata.var[keys.SELECTED_GENES].sum())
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
        "clusters_checksum": clusters_checksum(adata),
    }
    if reasons(record.choices):
        named = [name for name in ("method", "dims", "resolution") if name in record.choices]
        record.choices["pin"] = " ".join(f"--{name} {record.choices[name]}" for name in named)


def _graph_route(adata: Dataset, choice: Choice, settings: Settings, record: Record) -> None:
    if get_method(choice.method).gives == "neighbors":
        applied = _link_by_distance(adata, choice, settings, record)
    else:
        applied = _embed(adata, choice.method, choice.dims, settings, record)
        if settings.integrate:
            with timed(record.seconds, "integrate", "Integrating"):
                integrate(adata, record.choices["sample"], rng=settings.seed)
            record.choices["integrated"] = True
        with timed(record.seconds, "neighbors", "Finding neighbours"):
            neighbors(adata, n_neighbors=settings.n_neighbors, rng=settings.seed)
    with beside(adata, partial(_lay_out, settings, record)):
        cluster_graph(adata, applied, choice, settings, record)


def _spectral_route(adata: Dataset, choice: Choice, settings: Settings, record: Record) -> None:
    """k-means on the leading eigenvectors. The graph serves only the UMAP and scanpy."""
    asked, seed = choice.dims or 0, settings.seed
    shown = max(_EIGENVALUES_TO_CHOOSE_FROM, (settings.n_clusters or 0) + 5)
    applied = _embed(adata, choice.method, max(asked, min(shown, adata.n_obs)), settings, record)
    n_clusters = settings.n_clusters or adata.uns[choice.method]["suggested_clusters"]
    if settings.n_clusters is None:
        record.notes.append(
            f"The last clear gap in the eigenvalues suggests {plural(n_clusters, 'cluster')}. "
            "Look at their plot in the report, and set the number of clusters if you disagree."
        )
    wanted = asked or max(n_clusters + get_method(choice.method).spare_components, 2)
    dims = record.choices["dims"] = min(wanted, record.choices["dims"])
    with timed(record.seconds, "cluster", "Clustering"):
        countspace.cluster(adata, n_clusters, n_comps=dims, rng=seed)
    if settings.stability:
        with timed(record.seconds, "stability", "Thinning the counts"):
            spectral_stability(adata, applied, seed)
    with timed(record.seconds, "neighbors", "Finding neighbours"):
        neighbors(adata, n_neighbors=settings.n_neighbors, n_pcs=dims, rng=seed)
    record.choices["clustering"] = "k-means"
    _lay_out(settings, record, adata)


def _lay_out(settings: Settings, record: Record, adata: AnnData) -> None:
    if settings.umap:
        with timed(record.seconds, "umap", "Laying out the UMAP"):
            umap(adata, rng=settings.seed)


def _link_by_distance(
    adata: AnnData, choice: Choice, settings: Settings, record: Record
) -> Applied:
    with timed(record.seconds, "neighbors", "Finding neighbours"):
        options = method_options(choice.method, settings, record)
        applied = link_by_method(adata, choice.method, settings.n_neighbors, settings.seed, options)
    record.choices["method_options"] = applied.fit.set_options
    _note_sample(applied, record)
    if choice.dims is not None:
        record.notes.append(
            f"{choice.method} has no embedding, so it took no number of dimensions."
        )
    if not adata.uns[keys.NEIGHBORS]["params"]["exact"]:
        record.notes.append(f"Neighbours were ranked by {choice.method} within a shortlist.")
    return applied


def _embed(
    adata: AnnData, method: str, n_comps: int | None, settings: Settings, record: Record
) -> Applied:
    with timed(record.seconds, "embed", "Embedding"):
        applied = embed_in_place(
            adata, method, n_comps, settings.seed, method_options(method, settings, record)
        )
    key = adata.uns[keys.LATEST_EMBEDDING]
    facts, model = record_of(adata, key), applied.model
    record.choices |= {
        "method_options": applied.fit.set_options,
        "embedding": model.coordinates if isinstance(model, Embedder) else "principal components",
        "dims": adata.obsm[key].shape[1],
    }
    if "converged" in facts:
        record.choices |= {"converged": facts["converged"], "steps": len(facts["objective"]) - 1}
    _note_sample(applied, record)
    if "share_kept" in facts:
        record.notes.append(_subsampling_note(facts))
    return applied


def _note_sample(applied: Applied, record: Record) -> None:
    size = applied.fit.options.get("fitting_cells")
    if size and size < applied.counts.n_cells:
        cells = plural(size, "random cell")
        record.notes.append(f"{applied.fit.method} was fitted to {cells}, and then applied to all.")


def _subsampling_note(facts: Mapping) -> str:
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
