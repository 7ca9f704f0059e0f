# Times a fit on one rank and on several, each with one thread, and prints a model of more ranks.
# Usage: Rscript bench/mpi.R [WORKLOAD]. Variables: RANKS (2), EPOCHS (10) and ROUNDS (3).
library(kiln)
source("bench/measure.R")
source("bench/workloads.R")

name <- c(commandArgs(TRUE), "cnn")[1L]
workload <- read_workloads("bench/workloads.txt")[[name]]
epochs <- setting("EPOCHS", 10L)

# Seconds for a step, the last loss and the number of weights.
measure_fit <- function() {
  ggml_set_n_threads(1L)
  set.seed(1)
  fit <- function(data, epochs) {
    model <- ggml_compile(workload_model(workload), backend = "cpu")
    ggml_fit(model, data$x, data$y, epochs, workload$batch, verbose = 0)
  }
  fit(workload_data(workload, 2L * workload$batch), 1L)
  data <- workload_data(workload)
  taken <- seconds(model <- fit(data, epochs))
  losses <- model$history$train_loss
  stopifnot(losses[epochs] < losses[1L])
  steps <- epochs * workload$rows / workload$batch
  c(taken / steps, losses[epochs], length(unlist(ggml_get_weights(model))))
}

on_ranks <- function(ranks) {
  command <- c("--allow-run-as-root", "--use-hwthread-cpus", "-np", ranks, "Rscript bench/mpi.R")
  as.numeric(system2("mpirun", c(command, name), TRUE, env = "MEASURE=1"))
}

# Each rank keeps the workload's batch. A step is then one rank's time, plus a roll call by
# recursive doubling and a ring of doubles (Thakur, Rabenseifner and Gropp, 2005).
modelled_speedup <- function(ranks, step, weights, latency, bytes_a_second) {
  exchange <- (log2(ranks) + 2 * (ranks - 1)) * latency +
    2 * (ranks - 1) / ranks * 8 * weights / bytes_a_second
  ranks * step / (step + exchange)
}

if (nzchar(Sys.getenv("MEASURE"))) {
  figures <- measure_fit()
  if (kiln_mpi()$rank == 0L) cat(figures, sep = "\n")
} else {
  ranks <- setting("RANKS", 2L)
  rounds <- replicate(setting("ROUNDS", 3L), cbind(on_ranks(1L), on_ranks(ranks)))
  found <- apply(rounds, 1:2, stats::median)
  cat(sprintf(
    "%d ranks: %.2f ms a step, %.2f times one rank, last loss %.3f\n",
    c(1L, ranks), 1e3 * found[1L, ], found[1L, 1L] / found[1L, ], found[2L, ]
  ), sep = "")
  # What sharing adds to a step, beside the network.
  step <- found[1L, 1L] + max(0, found[1L, 2L] - found[1L, 1L] / ranks)
  speedup <- function(...) {
    found[1L, 1L] / step * modelled_speedup(c(4, 16, 64), step, found[3L, 1L], ...)
  }
  cat("Model of 4, 16 and 64 ranks, with", found[3L, 1L], "weights\n")
  cat("  2 microseconds, 100 Gb/s:", round(speedup(2e-6, 12.5e9), 1L), "\n")
  cat("  30 microseconds, 10 Gb/s:", round(speedup(30e-6, 1.25e9), 1L), "\n")
}
