# f64 products beside R's own, in GFLOP/s. R should have a fast BLAS on two threads, for example:
# OPENBLAS_NUM_THREADS=2 LD_PRELOAD=libopenblas.so Rscript bench/products.R
library(kiln)
source("bench/measure.R")
ggml_set_n_threads(2L)

rate <- function(flops, f) {
  repeats <- ceiling(2e9 / flops)
  # Long enough for the other library's threads to stop spinning.
  Sys.sleep(0.3)
  flops *
    repeats /
    min(replicate(
      3L,
      seconds(
        for (i in seq_len(repeats)) {
          f()
        }
      )
    )) /
    1e9
}

compare <- function(label, flops, ours, theirs) {
  stopifnot(all.equal(ours(), theirs()))
  rates <- apply(replicate(3L, c(rate(flops, ours), rate(flops, theirs))), 1L, median)
  cat(sprintf("| %s | %.1f | %.1f | %.2f |\n", label, rates[1L], rates[2L], rates[1L] / rates[2L]))
}

cat("| Product | kiln | R | Ratio |\n|---|--:|--:|--:|\n")
shapes <- c(
  lapply(c(64, 128, 256, 1000, 2048, 4096), rep, 3L),
  list(c(1e5, 50, 50), c(1e5, 20, 1), c(50, 1e5, 50), c(2000, 16, 2000))
)
for (s in shapes) {
  a <- matrix(rnorm(s[1L] * s[2L]), s[1L])
  b <- matrix(rnorm(s[2L] * s[3L]), s[2L])
  compare(
    paste(as.integer(s), collapse = " x "), 2 * prod(s), function() ggml_matmul(a, b),
    function() a %*% b
  )
}
a <- matrix(rnorm(5e6), 1e5)
compare("crossprod of 100000 x 50", 5e8, function() ggml_crossprod(a), function() crossprod(a))
