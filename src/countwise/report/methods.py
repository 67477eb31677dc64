"""The methods paragraph and its references, written from the record of the run."""

from dataclasses import dataclass

from anndata import AnnData

from countwise.api import keys
from countwise.errors import plural
from countwise.report.overview import rules

_REFERENCES = {
    "leiden": "Traag, Waltman and van Eck (2019). From Louvain to Leiden: guaranteeing "
    "well-connected communities. Scientific Reports 9, 5233",
    "umap": "McInnes, Healy and Melville (2018). UMAP: Uniform Manifold Approximation and "
    "Projection for dimension reduction. arXiv:1802.03426",
    "strata": "van Elteren (1960). On the combination of independent two-sample tests of "
    "Wilcoxon. Bulletin of the International Statistical Institute 37, 351-361",
    "integration": "Korsunsky et al. (2019). Fast, sensitive and accurate integration of "
    "single-cell data with Harmony. Nature Methods 16, 1289-1296",
    "fdr": "Benjamini and Hochberg (1995). Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300",
}

_LOW_BOUND = "for counts and genes, on a log scale and at most a fifth of the median"
_BOUNDS = {
    "min_counts": _LOW_BOUND,
    "min_genes": _LOW_BOUND,
    "max_mito": "for the mitochondrial share, at least 10%",
}


@dataclass(frozen=True)
class Methods:
    """A paragraph whose bracketed numbers point into `references`."""

    paragraph: str
    references: list[str]
    versions: dict[str, str]


def describe_methods(adata: AnnData) -> Methods:
    """Say what was done, in words that can go into a paper."""
    record = adata.uns[keys.RUN]
    choices = record["choices"]
    references: list[str] = []

    def cite(reference: str | None) -> str:
        if not reference:
            return ""
        references.append(reference.rstrip("."))
        return f" [{len(references)}]"

    search = "exact" if choices["exact_neighbors"] else "approximate"
    reduced = "considered"
    if "dims" in choices:
        reduced = f"reduced to {choices['dims']} {choices['embedding']}"
    sentences = [
        f"Counts were analysed with countwise {record['versions']['countwise']} "
        f"(random seed {record['parameters']['seed']}).",
        *_quality_control(adata),
        *_doublets(adata),
        f"Expression was represented by {choices['method_description']}"
        f"{cite(choices.get('method_citation'))}, and {plural(choices['n_genes_used'], 'gene')} "
        f"were {reduced}.",
    ]
    if choices.get("integrated"):
        sentences.append(
            "These were corrected for samples by a variant of "
            f"Harmony{cite(_REFERENCES['integration'])}."
        )
    clusters = plural(choices.get("n_clusters_at_first", choices["n_clusters"]), "cluster")
    if choices["clustering"] == "leiden":
        sentences.append(
            f"A graph of each cell's {choices['n_neighbors']} nearest neighbours ({search} search) "
            f"was divided into {clusters} with the Leiden algorithm{cite(_REFERENCES['leiden'])} "
            f"at resolution {choices['resolution']:.3g}."
        )
        if "why_clusters" in choices:
            sentences.append(
                "That resolution was chosen by held-out genes, and any adjoining clusters whose "
                "split those genes did not support were merged."
            )
    elif choices["clustering"] == "none":
        sentences.append("Held-out genes showed no structure, so the cells were not clustered.")
    elif choices["clustering"] == "k-means":
        sentences.append(f"These were divided into {clusters} by k-means, from ten starts.")
    sentences += filter(None, [choices.get("second_pass")])
    if keys.UMAP in adata.obsm:
        sentences.append(f"Cells were displayed with UMAP{cite(_REFERENCES['umap'])}.")
    if keys.MARKERS in adata.uns:
        strata = "strata of sample and depth" if choices.get("by_sample") else "depth strata"
        sentences.append(
            "Each cluster was compared with all other cells by tie-corrected rank-sum tests, on "
            f"counts subsampled to equal depth within {strata}{cite(_REFERENCES['strata'])}. "
            f"P-values were adjusted by the Benjamini-Hochberg method{cite(_REFERENCES['fdr'])}, "
            "and genes were ranked by the area under the ROC curve (AUC)."
        )
    return Methods(" ".join(sentences), references, dict(record["versions"]))


def _doublets(adata: AnnData) -> list[str]:
    if keys.DOUBLET_SCORE not in adata.obs:
        return []
    removed = adata.uns[keys.RUN]["parameters"]["remove_doublets"]
    fate = (
        "Those called were removed, and are not among the cells above"
        if removed
        else "The run removed none"
    )
    return [f"Doublets were scored against sums of random pairs of cells of one sample. {fate}."]


def _quality_control(adata: AnnData) -> list[str]:
    record = adata.uns[keys.RUN]
    n_read = record["input"]["n_cells"]
    kept = f"leaving {n_read - len(adata.uns[keys.QC]['set_aside']):,} of {plural(n_read, 'cell')}"
    applied = rules(adata)
    if knee := applied.pop("knee", None):
        called = f"Barcodes with {knee.lower()}, were taken for empty droplets."
        return [called, *_thresholds(record, applied, kept)]
    return _thresholds(record, applied, kept)


def _thresholds(record: dict, applied: dict[str, str], kept: str) -> list[str]:
    if not applied:
        return [f"No quality thresholds were applied; only empty cells were removed, {kept}."]

    by_hand = [name for name in applied if record["parameters"].get(name) is not None]
    mixed = 0 < len(by_hand) < len(applied)
    phrases = [
        rule.lower() + (" (set by the analyst)" if mixed and name in by_hand else "")
        for name, rule in applied.items()
    ]
    listed = " or ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
    if len(by_hand) == len(applied):
        origin = "The analyst set these thresholds."
    else:
        adapted = applied.keys() - by_hand
        bounds = dict.fromkeys(bound for name, bound in _BOUNDS.items() if name in adapted)
        origin = (
            f"{'The other' if mixed else 'These'} thresholds were three scaled median absolute "
            f"deviations from the median ({'; '.join(bounds)})."
        )
    return [f"Cells with {listed} were removed, {kept}.", origin]
