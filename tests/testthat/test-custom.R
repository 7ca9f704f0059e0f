withr::local_seed(16)

x <- random_array(50, 3)
y <- random_array(50, 2)

test_that("a custom layer and loss train as the built-in ones do, and are saved as graph", {
  start <- list(kernel = random_array(3, 2), bias = t(c(0.1, 0.2)))
  own <- ggml_layer_custom(
    ggml_model_sequential(), function(x, w) tanh(x %*% w$kernel + w$bias), start, input_shape = 3
  )
  usual <- ggml_set_weights(dense_model(3, 2, "tanh"), list(list(start$kernel, c(start$bias))))
  fit <- function(model, loss, ...) {
    withr::with_seed(
      1,
      quiet_fit(ggml_compile(model, loss = loss, learning_rate = 0.05), x, y, 3, 7, ...)
    )
  }
  expected <- fit(usual, "mse")
  losses <- list(
    function(y_true, y_pred) (y_true - y_pred)^2,
    function(y_true, y_pred) sum((y_true - y_pred)^2) / length(y_true),
    function(y_true, y_pred) 0.5 / nrow(y_true) * sum(rowSums((y_true - y_pred)^2))
  )
  for (loss in losses) {
    expect_close(fit(own, loss)$history$train_loss, expected$history$train_loss)
  }
  expect_close(
    fit(own, losses[[1]], sample_weight = 1:50)$history$train_loss,
    fit(usual, "mse", sample_weight = 1:50)$history$train_loss
  )
  expect_kiln_error(fit(own, losses[[2]], sample_weight = 1:50), "argument", "each row")

  path <- withr::local_tempfile()
  ggml_save_model(fit(own, losses[[2]]), path)
  found <- callr::r(
    function(path, x, y) {
      model <- kiln::ggml_load_model(path)
      c(kiln::ggml_predict(model, x[1, ]), kiln::ggml_evaluate(model, x, y)$loss)
    },
    list(path, x, y)
  )
  expect_close(found, c(ggml_predict(expected, x[1, ]), ggml_evaluate(expected, x, y)$loss))
})

test_that("a loss may take targets of another shape, and metrics may be functions", {
  loss <- function(y_true, y_pred) -ag_dnorm(y_true, y_pred[, 1], exp(y_pred[, 2]), log = TRUE)
  model <- dense_model(3, 2) |>
    ggml_compile(
      loss = loss,
      metrics = list(bias = function(y_true, y_pred) mean(y_pred[, 1] - y_true))
    ) |>
    quiet_fit(x, y[, 1])
  p <- ggml_predict(model, x)
  scores <- ggml_evaluate(model, x, y[, 1])
  expect_close(
    c(scores$loss, scores$bias),
    c(-mean(dnorm(y[, 1], p[, 1], exp(p[, 2]), log = TRUE)), mean(p[, 1] - y[, 1]))
  )
  expect_length(model$history$train_bias, 1)
  expect_kiln_error(ggml_compile(model, metrics = list(loss)), "argument", "name")
})

test_that("a custom layer has samples first, constants, and draws in training only", {
  start <- ggml_model_sequential()
  sequences <- random_array(5, 4, 3)
  model <- ggml_layer_custom(
    start, function(x) x[, 4, ] * t(1:3) + rowSums(x), input_shape = c(4, 3)
  )
  expect_close(ggml_predict(model, sequences), sequences[, 4, ] %*% diag(1:3) + rowSums(sequences))
  noisy <- ggml_layer_custom(
    start,
    function(x, training) if (training) x + ag_rnorm(dim(x), sd = 2) else x,
    input_shape = 100
  )
  zeros <- matrix(0, 200, 100)
  noisy <- quiet_fit(ggml_compile(noisy, loss = "mse"), zeros, zeros, 2)
  expect_equal(noisy$history$train_loss, c(4, 4), tolerance = 0.05)
  expect_identical(ggml_predict(noisy, zeros), zeros)
  expect_kiln_error(
    ggml_layer_custom(start, function(x) x * seq_len(nrow(x)), input_shape = 2),
    "argument",
    "number of rows"
  )
})
