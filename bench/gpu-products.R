# GFLOP/s of a square product on each GPU back end, beside cuBLAS. Operands are on the device.
# Usage: PYTHON=python Rscript bench/gpu-products.R BACKEND... Variable: SIZE (4096).
library(kiln)
source("bench/measure.R")

size <- setting("SIZE", 4096L)
x <- matrix(stats::rnorm(size^2), size)
model <- ggml_layer_dense(ggml_model_sequential(), size, input_shape = size)

gflops <- function(precision, backend) {
  model <- ggml_compile(model, loss = "mse", backend = backend, precision = precision)
  expected <- x[1:8, ] %*% ggml_get_weights(model)[[1L]][[1L]]
  found <- ggml_predict(model, x, batch_size = size)[1:8, ]
  stopifnot(max(abs(found - expected)) < c(f32 = 1e-4, f16 = 1e-2)[precision])
  mean(utils::head(sort(kiln_profile(model, x, x, size)$gflops, decreasing = TRUE), 2L))
}

precisions <- c(f32 = "f32", f16 = "f16")
ours <- sapply(commandArgs(TRUE), function(backend) vapply(precisions, gflops, 0, backend))
print(round(cbind(ours, cuBLAS = from_python("peer.py", "product", size))))
