# Times the ggml API beside ggmlR, built with configure.args = "--with-simd". The two packages share
# their names, so each runs in a process of its own, in turn.
# Usage: Rscript bench/contexts.R [REGEX of cases]
source("bench/measure.R")

measure <- function(package, pattern) {
  suppressPackageStartupMessages(library(package, character.only = TRUE))
  source("bench/measure.R")
  source("bench/context-cases.R")
  microseconds <- function(f) {
    for (i in 1:3) f()
    calls <- ceiling(0.01 / (seconds(f()) + 1e-6))
    stats::median(replicate(5L, seconds(for (i in seq_len(calls)) f()))) / calls * 1e6
  }
  all <- c(get("cases"), get("blocks"))
  found <- list()
  for (name in grep(pattern, names(all), value = TRUE)) {
    for (size in 1:2) {
      set.seed(1)
      ctx <- ggml_init(4e8)
      result <- all[[name]](ctx, size)
      graph <- ggml_build_forward_expand(ctx, result)
      # ggmlR's threads cost more than they save on small work, so it has its better count.
      time <- min(vapply(if (package == "kiln") 2L else 2:1, function(threads) {
        ggml_set_n_threads(threads)
        microseconds(function() ggml_graph_compute(ctx, graph))
      }, 0))
      read <- if (ggml_tensor_type(result) == GGML_TYPE_I32) ggml_get_i32 else ggml_get_f32
      found[[paste(name, c("small", "large")[size])]] <- list(time = time, values = read(result))
      ggml_free(ctx)
    }
  }
  five_ops <- function() {
    ctx <- ggml_init(2^20)
    a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
    b <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
    ggml_set_f32(a, c(1, 2, 3, 4))
    ggml_set_f32(b, c(4, 3, 2, 1))
    y <- ggml_sum(ctx, ggml_sqr(ctx, ggml_relu(ctx, ggml_mul(ctx, ggml_add(ctx, a, b), b))))
    ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
    value <- ggml_get_f32(y)
    ggml_free(ctx)
    value
  }
  found$`five ops, built and run` <- list(time = microseconds(five_ops), values = five_ops())
  if (package == "kiln" && grepl(pattern, "memory")) {
    megabytes <- vapply(1:10, function(i) {
      for (cycle in 1:10000) five_ops()
      status_megabytes("VmRSS")
    }, 0)
    attr(found, "megabytes") <- megabytes
  }
  found
}

pattern <- c(commandArgs(TRUE), ".")[1]
rounds <- replicate(setting("ROUNDS", 3), simplify = FALSE, {
  lapply(c(kiln = "kiln", ggmlR = "ggmlR"), function(package) {
    callr::r(measure, list(package, pattern))
  })
})
time_of <- function(package) {
  times <- lapply(rounds, function(round) vapply(round[[package]], `[[`, 0, "time"))
  apply(do.call(cbind, times), 1, stats::median)
}
results <- data.frame(kiln = time_of("kiln"), ggmlR = time_of("ggmlR"))
results$ratio <- results$ggmlR / results$kiln
# ggml's GELU and convolution round to 16 bits, and its sort may order ties differently.
results$difference <- mapply(function(ours, theirs) {
  mean(abs(ours$values - theirs$values)) / mean(abs(theirs$values))
}, rounds[[1]]$kiln, rounds[[1]]$ggmlR)
print(format(results, digits = 3))
stopifnot(results$difference < 2e-3)

ops <- results[!grepl("^block|^five", rownames(results)), ]
cat("Geometric mean over the ops:", signif(exp(mean(log(ops$ratio))), 3), "(target: 2)\n")
behind <- results$ratio < 1 & results$kiln > 20 & !startsWith(rownames(results), "five")
cat("Behind, above 20 microseconds:", toString(rownames(results)[behind]), "(target: none)\n")
cat("MB after each 10,000 cycles:", round(as.numeric(attr(rounds[[1]]$kiln, "megabytes"))), "\n")
