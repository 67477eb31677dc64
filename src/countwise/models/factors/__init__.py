"""Low-rank models of the log mean of counts, fitted in dense tiles that are never kept."""
