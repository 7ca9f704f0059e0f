# The generator of fixtures/make_losses.py, row-major.
noise <- function(stream, shape) {
  i <- seq_len(prod(shape)) - 1 + 1009 * stream
  aperm(array(((i * i) %% 1000003 * 7919 + i * 31) %% 65536 / 65536, rev(shape)))
}

with_noise_weights <- function(model) {
  weights <- ggml_get_weights(model)
  stream <- 0
  for (layer in grep("norm", names(weights), invert = TRUE, value = TRUE)) {
    for (name in names(weights[[layer]])) {
      shape <- dim(as.array(weights[[layer]][[name]]))
      scale <- if (length(shape) == 1L) 0.1 else 1 / sqrt(prod(utils::head(shape, -1L)))
      stream <- stream + 1
      weights[[layer]][[name]] <- (2 * noise(stream, shape) - 1) * scale
    }
  }
  ggml_set_weights(model, weights)
}

optimizer_settings <- list(
  adam = list("adam"),
  decayed_adam = list("adam", weight_decay = 0.1),
  adamw = list("adamw", learning_rate = 0.003, weight_decay = 2),
  sgd = list("sgd", learning_rate = 0.05, momentum = 0.9, weight_decay = 0.01),
  clipped_sgd = list("sgd", learning_rate = 0.5, max_grad_norm = 0.1),
  rmsprop = list("rmsprop", learning_rate = 0.0003, momentum = 0.5)
)

test_that("twenty steps give PyTorch's losses", {
  bench <- test_path("..", "..", "bench")
  skip_if_not(dir.exists(bench), "the benchmark's models are not in the built package")
  source(file.path(bench, "workloads.R"), local = TRUE)
  workloads <- read_workloads(file.path(bench, "workloads.txt"))
  runs <- utils::read.csv(test_path("fixtures", "pytorch-losses.csv"), header = FALSE)
  for (i in seq_len(nrow(runs))) {
    workload <- workloads[[runs[i, 1L]]]
    model <- with_noise_weights(workload_model(workload))
    model <- do.call(ggml_compile, c(list(model), optimizer_settings[[runs[i, 2L]]]))
    losses <- numeric(20)
    for (step in 1:20) {
      x <- noise(100 + step, c(workload$batch, workload$shape))
      x <- if (is.null(workload$tokens)) 2 * x - 1 else floor(x * workload$tokens)
      y <- floor(noise(200 + step, workload$batch) * workload$classes)
      model <- quiet_fit(model, x, y, batch_size = workload$batch)
      losses[step] <- model$history$train_loss
    }
    # Adam turns rounding in near-zero gradients into whole steps. On the widest model, PyTorch's
    # own f32 drifts 3e-4 from its f64 after ten steps.
    allowed <- ifelse(runs[i, 1L] == "wide" & runs[i, 2L] == "adam" & 1:20 > 10, 6e-4, 1e-4)
    expect_lt(
      max(abs(losses - unlist(runs[i, -(1:2)])) / allowed),
      1,
      label = toString(runs[i, 1:2])
    )
  }
})
