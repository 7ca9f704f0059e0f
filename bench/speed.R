# Times the installed kiln beside PyTorch, and prints a Markdown table.
# Usage: Rscript bench/speed.R fit|predict [WORKLOAD...]
# Variables: PYTHON (one with torch; without it kiln runs alone), THREADS (2), EPOCHS (10),
# ROUNDS (3), and KILN_ISA=avx2, which caps both sides.
library(kiln)
source("bench/measure.R")
source("bench/workloads.R")

arguments <- commandArgs(trailingOnly = TRUE)
task <- match.arg(arguments[1L], c("fit", "predict"))
workloads <- read_workloads("bench/workloads.txt")
workloads <- if (length(arguments) > 1L) {
  workloads[arguments[-1L]]
} else {
  Filter(function(workload) workload$cpu != "-", workloads)
}
threads <- ggml_set_n_threads(setting("THREADS", 2L))
epochs <- setting("EPOCHS", 10L)
if (Sys.getenv("KILN_ISA") == "avx2") {
  Sys.setenv(
    ATEN_CPU_CAPABILITY = "avx2", ONEDNN_MAX_CPU_ISA = "AVX2", MKL_ENABLE_INSTRUCTIONS = "AVX2"
  )
}

kiln_rate <- function(workload) {
  data <- workload_data(workload)
  x <- data$x
  model <- ggml_compile(workload_model(workload), backend = "cpu")
  invisible(gc())
  if (task == "fit") {
    taken <- seconds(model <- ggml_fit(model, x, data$y, epochs, workload$batch, verbose = 0))
    stopifnot(epochs == 1L || model$history$train_loss[epochs] < model$history$train_loss[1L])
  } else {
    model <- ggml_set_weights(model, ggml_get_weights(model))
    taken <- seconds(
      for (i in seq_len(epochs)) {
        p <- ggml_predict(model, x)
      }
    )
    stopifnot(abs(rowSums(p) - 1) < 1e-5)
  }
  workload$rows * epochs / taken
}

set.seed(1)
cat("| Model | kiln | PyTorch | Ratio | Target | Share of peak |\n|---|--:|--:|--:|--:|--:|\n")
ratios <- vapply(
  workloads,
  function(workload) {
    rounds <- replicate(setting("ROUNDS", 3L), {
      c(
        kiln_rate(workload),
        kiln:::cpp_peak_gflops(),
        from_python("peer.py", task, threads, epochs, workload$name)
      )
    })
    rates <- apply(rounds, 1L, stats::median)
    share <- 0.1 * fit_mflop[workload$name] * rates[1L] / rates[2L]
    cat(sprintf(
      "| %s | %.0f | %.0f | %.1f | %s | %s |\n",
      workload$name,
      rates[1L],
      rates[3L],
      rates[1L] / rates[3L],
      if (task == "fit") workload$cpu else "2",
      if (task == "fit" && !is.na(share)) sprintf("%.0f%% of %.0f", share, rates[2L]) else ""
    ))
    rates[1L] / rates[3L]
  },
  0
)
held <- ratios[vapply(workloads, function(workload) workload$cpu == "held", NA)]
if (length(held) > 0L) {
  cat(sprintf("\nGeometric mean of the held models: %.1f\n", exp(mean(log(held)))))
}
