# Latency of ONNX models beside ONNX Runtime's on the CPU, or PyTorch's CUDA graph on a GPU, with
# the error, load time and memory.
# Usage: PYTHON=python Rscript bench/onnx.R FOLDER [MODEL...]
# FOLDER keeps the models that onnx_peer.py exports. The variables BATCH, THREADS, SECONDS (for each
# timing), DEVICE and DTYPE change the defaults.
library(kiln)
source("bench/measure.R")

folder <- commandArgs(TRUE)[1L]
models <- commandArgs(TRUE)[-1L]
if (length(models) == 0L) {
  models <- c("squeezenet1_1", "mobilenet_v2", "resnet18", "resnet50", "inception_v3", "encoder")
}
dir.create(folder, showWarnings = FALSE)
threads <- ggml_set_n_threads(setting("THREADS", 2))
duration <- setting("SECONDS", 2)

# Runs that are too short for the clock are timed in groups.
median_seconds <- function(model, inputs) {
  group <- ceiling(1e-3 / seconds(onnx_run(model, inputs)))
  times <- numeric()
  while (sum(times) < duration || length(times) < 3L) {
    times <- c(times, seconds(for (i in seq_len(group)) onnx_run(model, inputs)))
  }
  stats::median(times) / group
}

measure <- function(name) {
  from_python("onnx_peer.py", "export", folder, name)
  path <- file.path(folder, paste0(name, ".onnx"))
  shape <- replace(onnx_inputs(onnx_load(path, "cpu"))$x, 1L, setting("BATCH", 1))
  set.seed(1)
  inputs <- list(x = stats::rnorm(prod(shape)))
  writeBin(inputs$x, file.path(folder, "input.f32"), size = 4L)
  peer <- from_python("onnx_peer.py", "time", folder, name, threads, duration)
  # The first collection only finalises earlier models.
  gc()
  memory <- peak_megabytes({
    load <- seconds(model <- onnx_load(
      path, Sys.getenv("DEVICE", "cpu"), list(x = shape), dtype = Sys.getenv("DTYPE", "f32")
    ))
    found <- onnx_run(model, inputs)[[1L]]
  })
  expected <- readBin(file.path(folder, "output.f32"), "double", length(found), size = 4L)
  own <- median_seconds(model, inputs)
  data.frame(
    model = name, kiln_ms = 1e3 * own, peer_ms = 1e3 * peer, ratio = peer / own,
    error = sqrt(sum((found - expected)^2) / sum(expected^2)), load_s = load, peak_mib = memory,
    file_mib = file.size(path) / 2^20, host_ops = sum(onnx_device_info(model)$cpu_only_ops)
  )
}

results <- do.call(rbind, lapply(models, measure))
print(results, digits = 3L, row.names = FALSE, width = 120L)
cat("Geometric mean of the ratios:", format(exp(mean(log(results$ratio))), digits = 3L), "\n")
