# Each block format beside ggmlR: whether decoding random blocks gives the same bits, and the
# encoders' error and speed, with and without importance weights.
# Targets: the same bits; an error at most 1.02 times ggmlR's; at least twice its speed.
# Usage: Rscript bench/quantize.R [TYPE...]
library(kiln)
peer <- suppressMessages(asNamespace("ggmlR"))
types <- commandArgs(TRUE)
if (length(types) == 0L) {
  types <- sub("quantize_", "", ls(peer, pattern = "^quantize_[a-z0-9]+(_[0-9a-zK]+)?$"))
  types <- types[!grepl("row", types)]
}

peer_codes <- c(
  iq2_xxs = 16L, iq2_xs = 17L, iq3_xxs = 18L, iq1_s = 19L, iq4_nl = 20L, iq3_s = 21L, iq2_s = 22L,
  iq4_xs = 23L, iq1_m = 29L
)

best_time <- function(run) {
  run()
  min(replicate(3L, {
    start <- Sys.time()
    run()
    as.double(Sys.time() - start, units = "secs")
  }))
}

same_bits <- function(type) {
  format <- ggml_quant_block_info(type)
  blocks <- as.raw(sample(0:255, 500L * format$type_size, TRUE))
  decoded <- lapply(list(asNamespace("kiln"), peer), function(home) {
    x <- home[[paste0("dequantize_row_", type)]](blocks, 500L * format$block_size)
    replace(x, is.na(x), NA)
  })
  identical(decoded[[1L]], decoded[[2L]], num.eq = FALSE)
}

compare <- function(type, weighted) {
  width <- 2048L
  rows <- if (grepl("^iq[123]", type)) 32L else 512L
  if (grepl("^iq", type)) peer$ggml_quantize_init(peer_codes[[type]])
  x <- 0.02 * rt(width * rows, df = 8)
  weights <- if (weighted) rlnorm(width)
  if (!weighted && ggml_quantize_requires_imatrix(type)) weights <- rep(1, width)
  figures <- vapply(list(asNamespace("kiln"), peer), function(home) {
    run <- function() home[[paste0("quantize_", type)]](x, rows, width, weights)
    miss <- peer[[paste0("dequantize_row_", type)]](run(), length(x)) - x
    c(sqrt(mean(miss^2 * if (weighted) weights else 1)), best_time(run))
  }, c(0, 0))
  c(error = figures[1L, 1L] / figures[1L, 2L], speed = figures[2L, 2L] / figures[2L, 1L])
}

set.seed(1)
cat("type     same bits   error  speed   weighted: error  speed\n")
for (type in types) {
  figures <- c(compare(type, FALSE), compare(type, TRUE))
  cat(do.call(sprintf, c(
    list("%-8s %-9s %7.3f %6.1f %17.3f %6.1f\n", type, same_bits(type)), as.list(figures)
  )))
}
