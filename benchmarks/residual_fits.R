# The originals' side of residual_fits.py: Rscript residual_fits.R METHOD FOLDER
arguments <- commandArgs(trailingOnly = TRUE)
in_folder <- function(name) file.path(arguments[2], name)
counts <- as(Matrix::readMM(in_folder("counts.mtx")), "CsparseMatrix")
dimnames(counts) <- list(paste0("g", seq_len(nrow(counts))), paste0("c", seq_len(ncol(counts))))

pearson <- function() {
  totals <- Matrix::colSums(counts)
  fit <- glmGamPoi::glm_gp(counts, size_factors = totals / mean(totals), on_disk = FALSE)
  # The residuals of the published comparison use the trend, not each gene's own estimate.
  fit$overdispersions <- fit$overdispersion_shrinkage_list$dispersion_trend
  residuals(fit, type = "pearson")
}
sctransform <- function() sctransform::vst(counts, vst.flavor = "v2", verbosity = 0)$y

invisible(loadNamespace("glmGamPoi"))
if (arguments[1] == "sctransform") invisible(loadNamespace("sctransform"))
set.seed(1)
used <- system.time(found <- get(arguments[1])())

full <- matrix(0, nrow(counts), ncol(counts), dimnames = dimnames(counts))
full[rownames(found), ] <- found
writeBin(as.vector(full), in_folder("residuals"), size = 4)
writeLines(format(used[["user.self"]] + used[["sys.self"]]), in_folder("seconds"))
