# One-row prediction, the time from layers to a first step, and a fit's peak memory (Linux).
# Usage: Rscript bench/latency.R
library(kiln)
source("bench/measure.R")
source("bench/workloads.R")
workloads <- read_workloads("bench/workloads.txt")[1:5]
ggml_set_n_threads(2L)

random_data <- function(workload, rows) {
  x <- rnorm(rows * prod(workload$shape))
  dim(x) <- c(rows, workload$shape)
  list(x = x, y = factor(sample.int(workload$classes, rows, TRUE), seq_len(workload$classes)))
}

data <- random_data(workloads$tabular, 64L)
model <- ggml_fit(ggml_compile(workload_model(workloads$tabular)), data$x, data$y, verbose = 0)
row <- data$x[1L, , drop = FALSE]
stopifnot(all.equal(
  ggml_predict(model, row)[1L, ], ggml_predict(model, data$x)[1L, ], tolerance = 1e-6
))
times <- replicate(
  21L,
  seconds(
    for (i in 1:1000) {
      ggml_predict(model, row)
    }
  )
)
cat(sprintf("One row of the tabular model: %.0f microseconds (target 50)\n\n", 1e3 * median(times)))

cat(
  "| Model | Compile, ms | f32 data, MB | Peak in 1 epoch, MB | In 5 epochs, MB |\n",
  "|---|--:|--:|--:|--:|\n",
  sep = ""
)
for (workload in workloads) {
  building <- seconds(model <- ggml_compile(workload_model(workload)))
  # A new batch size misses the program cache; the second call is the same work without compiling.
  compiling <- building +
    median(vapply(
      1:9,
      function(fewer) {
        data <- random_data(workload, workload$batch - fewer)
        step <- function() {
          seconds(ggml_fit(model, data$x, data$y, batch_size = workload$batch, verbose = 0))
        }
        step() - step()
      },
      0
    ))
  data <- random_data(workload, workload$rows)
  peaks <- vapply(
    c(1L, 5L),
    function(epochs) {
      peak_megabytes(ggml_fit(model, data$x, data$y, epochs, workload$batch, verbose = 0))
    },
    0
  )
  cat(sprintf(
    "| %s | %.0f | %.0f | %.0f | %.0f |\n", workload$name, 1e3 * compiling,
    length(data$x) * 4 / 2^20, peaks[1L], peaks[2L]
  ))
}
