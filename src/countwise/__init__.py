"""Single-cell RNA-seq counts to embedding, clusters, markers and a report."""
