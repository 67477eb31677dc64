# The peers' side of factor_models.py: Rscript factor_models.R PEER FOLDER
arguments <- commandArgs(trailingOnly = TRUE)
in_folder <- function(name) file.path(arguments[2], name)
counts <- as(Matrix::readMM(in_folder("counts.mtx")), "CsparseMatrix")
depth <- Matrix::colSums(counts) / mean(Matrix::colSums(counts))
rank <- 10

from_glmpca <- function(...) {
  fit <- glmpca::glmpca(as.matrix(counts), rank, sz = depth, ...)
  function() list(mu = predict(fit), theta = c(fit$glmpca_family$nb_theta, Inf)[1])
}
# Each fits, and returns a function for the means, which are not timed.
peers <- list(
  poisson = function() from_glmpca(fam = "poi"),
  nb = function() from_glmpca(fam = "nb", nb_theta = 20),
  fastglmpca = function() {
    fastglmpca::set_fastglmpca_threads(1)
    start <- fastglmpca::init_glmpca_pois(counts, K = rank)
    fit <- fastglmpca::fit_glmpca_pois(counts, fit0 = start, verbose = FALSE)
    log_mu <- function() with(fit, U %*% (d * t(V)) + X %*% t(B) + W %*% t(Z))
    function() list(mu = exp(log_mu()), theta = Inf)
  },
  newwave = function() {
    fit <- NewWave::newFit(as.matrix(counts), K = rank, n_gene_disp = 100, children = 1)
    function() list(mu = t(NewWave::newMu(fit)), theta = NewWave::newTheta(fit)[1])
  }
)

set.seed(1)
used <- system.time(result <- peers[[arguments[1]]]())
result <- result()
likelihood <- sum(dnbinom(as.matrix(counts), size = result$theta, mu = as.matrix(result$mu), log = TRUE))
best <- sum(dnbinom(as.matrix(counts), size = result$theta, mu = as.matrix(counts), log = TRUE))
# NewWave works in a child process, whose CPU time R does not always see.
seconds <- if (arguments[1] == "newwave") used[["elapsed"]] else sum(used[1:2])
writeLines(format(c(seconds, likelihood, 2 * (best - likelihood), result$theta), digits = 12), in_folder("figures"))
