"""Where results live in an AnnData. The names are scanpy's wherever scanpy has one."""

CLUSTER = "cluster"
PCA = "X_pca"
UMAP = "X_umap"
NEIGHBORS = "neighbors"
MARKERS = "rank_genes_groups"
SELECTED_GENES = "highly_variable"
LATEST_EMBEDDING = "countwise_embedding"
PLOT_LAYER = "logp1"

QC = "qc"
TOTAL_COUNTS = "total_counts"
GENES_DETECTED = "n_genes_by_counts"
MITO_PERCENT = "pct_counts_mt"
QC_REASON = "qc_reason"

RUN = "countwise"
"""The entry of `uns` that records a whole run, as `run.json` does."""
