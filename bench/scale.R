# Checks that time and memory grow no faster than the job. It needs 12 GB.
# Usage: Rscript bench/scale.R
library(kiln)
source("bench/measure.R")

stacked <- function(layers, units = 32L) {
  model <- ggml_layer_dense(ggml_model_sequential(), units, input_shape = 50L)
  for (i in seq_len(layers)) model <- ggml_layer_dense(model, units, activation = "tanh")
  ggml_compile(ggml_layer_dense(model, 1L), loss = "mse", backend = "cpu")
}

fitted_to <- function(model, x) ggml_fit(model, x, x[, 1L], verbose = 0)
noise <- function(rows) matrix(stats::rnorm(rows * 50), rows)
path <- tempfile()

# Each prepares a job of size n, and returns a function that does it.
jobs <- list(
  "rows, from 200,000" = function(n) {
    x <- noise(2e5 * n)
    function() ggml_predict(fitted_to(stacked(2L), x), x)
  },
  "layers, from 100" = function(n) {
    x <- noise(64L)
    function() ggml_predict(fitted_to(stacked(100L * n), x), x)
  },
  "operations on the tape, from 2,000" = function(n) {
    w <- ag_param(noise(2L))
    function() {
      backward(with_grad_tape(sum(Reduce(function(x, i) sin(x) + w, seq_len(1000L * n), w))))
    }
  },
  "compiled operations, from 2,000" = function(n) {
    step <- function(w) Reduce(function(x, i) sin(x %*% w) + w, seq_len(667L * n), w)
    function() ag_compile(step)(ag_tensor(diag(4)))
  },
  "layers in an ONNX file, from 100" = function(n) {
    onnx_save(stacked(100L * n), path)
    function() predict(onnx_load(path, "cpu"), noise(8L))
  },
  "a saved model, from 40 MB" = function(n) {
    model <- stacked(10L * n, 1000L)
    ggml_get_weights(model)
    function() {
      ggml_save_model(model, path)
      ggml_load_model(path)
    }
  }
)

cat("| Ten times the | Seconds | Then | MB | Then |\n|---|--:|--:|--:|--:|\n")
for (name in names(jobs)) {
  found <- vapply(c(1L, 10L), FUN.VALUE = numeric(2L), function(n) {
    job <- jobs[[name]](n)
    memory <- peak_megabytes(taken <- seconds(job()))
    c(taken, memory)
  })
  cat(do.call(sprintf, c("| %s | %.2f | %.2f | %.0f | %.0f |\n", name, as.list(t(found)))))
}

x <- noise(64L)
cycles <- function(n) {
  for (i in seq_len(n)) {
    ggml_save_model(fitted_to(stacked(2L, 100L + i %% 200L), x), path)
    ggml_predict(ggml_load_model(path), x)
  }
  gc()
  status_megabytes("VmRSS")
}
cat("MB after 400 cycles of fit, save, load and predict:", cycles(400L))
cat("; after 1,000 more:", cycles(1000L))

ag_dtype("f32")
large <- ag_tensor(matrix(1:50000 %% 7)) + ag_tensor(t(1:43000 %% 3))
stopifnot(
  as.numeric(large[50000, 43000]) == 50000 %% 7 + 43000 %% 3,
  all(as.numeric(colSums(large)) == sum(1:50000 %% 7) + 50000 * (1:43000 %% 3)),
  all(as.numeric(large %*% rep(1, 43000)) == sum(1:43000 %% 3) + 43000 * (1:50000 %% 7)),
  abs(as.numeric(mean(large)) - mean(1:50000 %% 7) - mean(1:43000 %% 3)) < 1e-4
)
cat("\nA tensor of", length(large), "elements is right.\n")
