# Times fits on a GPU beside PyTorch's CUDA graphs, and prints Markdown tables.
# Usage: Rscript bench/gpu.R [WORKLOAD...]
# Variables: PYTHON (one with torch; without it kiln runs alone), BACKEND (gpu), PRECISIONS
# ("f32 tf32"), THREADS (all), EPOCHS (10), ROUNDS (3), and EAGER, for PyTorch without graphs.
library(kiln)
source("bench/measure.R")
source("bench/workloads.R")

workloads <- read_workloads("bench/workloads.txt")
workloads <- if (length(commandArgs(TRUE)) > 0L) {
  workloads[commandArgs(TRUE)]
} else {
  Filter(function(workload) workload$gpu != "-", workloads)
}
backend <- Sys.getenv("BACKEND", "gpu")
threads <- ggml_set_n_threads(setting("THREADS", ggml_get_n_threads()))
epochs <- setting("EPOCHS", 10L)

# Samples a second over the whole call and within the epochs, and the most bytes on the device.
measure_fit <- function(workload, data, precision, epochs) {
  model <- ggml_compile(workload_model(workload), backend = backend, precision = precision)
  kiln_memory(release = TRUE)
  times <- new.env()
  clock <- list(
    on_epoch_begin = function(...) times$starts <- c(times$starts, Sys.time()),
    on_epoch_end = function(...) times$last <- Sys.time()
  )
  taken <- seconds(
    model <- ggml_fit(
      model, data$x, data$y, epochs, workload$batch, verbose = 0, callbacks = list(clock)
    )
  )
  stopifnot(epochs == 1L || model$history$train_loss[epochs] < model$history$train_loss[1L])
  looped <- as.numeric(times$last) - as.numeric(times$starts[1L])
  c(nrow(data$y) * epochs / c(taken, looped), sum(kiln_memory()$peak))
}

measure_kiln <- function(workload, precision) {
  measure_fit(workload, workload_data(workload, 2L * workload$batch), precision, 1L)
  data <- workload_data(workload)
  rounds <- replicate(setting("ROUNDS", 3L), measure_fit(workload, data, precision, epochs))
  apply(rounds, 1L, stats::median)
}

# A fit of two batches in a new process, with the kernel cache empty and then filled.
first_fit_seconds <- function(workload) {
  first_fit <- function(workload, backend) {
    source("bench/measure.R")
    source("bench/workloads.R")
    data <- workload_data(workload, 2L * workload$batch)
    model <- kiln::ggml_compile(workload_model(workload), backend = backend)
    seconds(kiln::ggml_fit(model, data$x, data$y, 1L, workload$batch, verbose = 0))
  }
  cache <- c(R_USER_CACHE_DIR = withr::local_tempdir())
  replicate(2L, callr::r(first_fit, list(workload, backend), env = cache))
}

report <- function(precision) {
  ours <- vapply(workloads, measure_kiln, numeric(3L), precision)
  theirs <- from_python("peer.py", precision, threads, epochs, names(workloads))
  theirs <- matrix(theirs, 2L, length(workloads))
  ratios <- ours[1L, ] / theirs[1L, ]
  targets <- vapply(workloads, `[[`, "", "gpu")
  has_targets <- precision == "f32" && Sys.getenv("EAGER") == ""
  peak <- max(kiln_devices()$gflops, na.rm = TRUE)
  shares <- 0.1 * fit_mflop[names(workloads)] * ours[2L, ] / peak
  cat(
    "\n| ", precision, " | kiln | PyTorch | Ratio | Target | Epochs alone | Share of f32 peak |",
    " MB | PyTorch's MB |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
    sprintf(
      "| %s | %.0f | %.0f | %.2f | %s | %.0f | %s | %.0f | %.0f |\n",
      names(workloads), ours[1L, ], theirs[1L, ], ratios, if (has_targets) targets else "",
      ours[2L, ], ifelse(is.na(shares), "", sprintf("%.1f%%", shares)), ours[3L, ] / 1e6,
      theirs[2L, ] / 1e6
    ),
    sep = ""
  )
  means <- tapply(log(ratios), ifelse(targets == "held", "held models", "others"), mean)
  cat("\n", sprintf("Geometric mean of the %s: %.2f\n", names(means), exp(means)), sep = "")
}

set.seed(1)
print(kiln_devices())
for (precision in strsplit(Sys.getenv("PRECISIONS", "f32 tf32"), " ")[[1L]]) {
  report(precision)
}

first <- vapply(workloads, first_fit_seconds, numeric(2L))
cat(
  "\n| First fit | Empty cache, s | Warm cache, s |\n|---|--:|--:|\n",
  sprintf("| %s | %.2f | %.2f |\n", names(workloads), first[1L, ], first[2L, ]),
  sep = ""
)
