`%||%` <- rlang::`%||%`

random_array <- function(...) array(rnorm(prod(...)), c(...))

dense_model <- function(inputs, units, activation = NULL, ...) {
  ggml_layer_dense(ggml_model_sequential(), units, activation, input_shape = inputs, ...)
}

iris_model <- function(..., dropout = 0) {
  ggml_compile(ggml_default_mlp(4, 3, hidden_layers = 8, dropout = dropout), ...)
}

iris_x <- as.matrix(iris[1:4])
iris_y <- diag(3)[iris$Species, ]

quiet_fit <- function(...) ggml_fit(..., verbose = 0)

expect_close <- function(actual, expected, tolerance = 2e-5) {
  testthat::expect_identical(length(actual), length(expected))
  testthat::expect_lt(max(abs(c(actual) - c(expected))) / max(1, abs(expected)), tolerance)
}

expect_kiln_error <- function(code, kind, pattern = NULL) {
  testthat::expect_error(code, pattern, class = paste0("kiln_error_", kind))
}

# Waits for the child to end, and returns when the interrupt was sent.
interrupt_once_started <- function(child, started) {
  while (child$is_alive() && !file.exists(started)) {
    Sys.sleep(0.01)
  }
  Sys.sleep(0.2)
  sent <- Sys.time()
  child$interrupt()
  child$wait(20000)
  sent
}

# A one-input model from a function of a node, with every weight random.
random_model <- function(shape, build) {
  input <- ggml_input(shape)
  model <- ggml_model(input, build(input))
  ggml_set_weights(
    model,
    lapply(ggml_get_weights(model), lapply, function(w) {
      w * 0 + runif(length(w), 0.1, 1) * sample(c(-0.6, 0.6), length(w), TRUE)
    })
  )
}

# Applies `f` to each sample of `x`, and flattens the results as predictions are.
by_sample <- function(x, f) {
  rows <- lapply(seq_len(nrow(x)), function(i) {
    y <- f(array(matrix(x, nrow(x))[i, ], dim(x)[-1L]))
    c(
      if (length(dim(y)) == 3L) {
        aperm(y, c(2L, 1L, 3L))
      } else if (is.matrix(y)) {
        t(y)
      } else {
        y
      }
    )
  })
  do.call(rbind, rows)
}

softmax <- function(z) exp(z) / rowSums(exp(z))

add_bias <- function(x, bias) sweep(x, length(dim(x)), bias, "+")

# A small model, its input shape and its token count if any, for each type of layer.
layer_zoo <- function() {
  image <- function(build) list(shape = c(7, 6, 2), build = build)
  series <- function(build) list(shape = c(5, 4), build = build)
  list(
    image(function(x) {
      ggml_layer_conv_2d(x, 3, 3, "elu", strides = 2, padding = "same") |> ggml_layer_batch_norm()
    }),
    image(function(x) {
      ggml_layer_depthwise_conv_2d(x, 2, "silu", strides = 2, depth_multiplier = 2)
    }),
    image(function(x) {
      ggml_layer_conv_2d_transpose(x, 2, 3, strides = 2, padding = "same") |>
        ggml_layer_average_pooling_2d(3)
    }),
    image(function(x) {
      ggml_layer_conv_2d(x, 2, 2, "relu") |>
        ggml_layer_max_pooling_2d() |>
        ggml_layer_upsampling_2d()
    }),
    image(function(x) {
      ggml_layer_dense(x, 3) |>
        ggml_layer_random_flip() |>
        ggml_layer_random_crop(5, 1) |>
        ggml_layer_global_max_pooling_2d()
    }),
    image(function(x) {
      ggml_layer_normalization(x, 1:2, 3) |>
        ggml_layer_dense(2, "gelu") |>
        ggml_layer_global_average_pooling_2d()
    }),
    series(function(x) {
      ggml_layer_conv_1d(x, 3, 2, dilation = 2, padding = "causal") |>
        ggml_layer_max_pooling_1d() |>
        ggml_layer_global_max_pooling_1d()
    }),
    series(function(x) {
      ggml_layer_masking(x) |>
        ggml_layer_lstm(3, TRUE, bidirectional = TRUE) |>
        ggml_layer_average_pooling_1d()
    }),
    series(function(x) {
      ggml_layer_gru(x, 3, TRUE, "softplus") |> ggml_layer_gru(2) |> ggml_layer_dropout(0.3)
    }),
    series(function(x) {
      y <- ggml_layer_position_embedding(x) |>
        ggml_layer_layer_norm() |>
        ggml_layer_multi_head_attention(2, causal = TRUE)
      both <- list(ggml_layer_add(list(x, y)), ggml_layer_multiply(list(x, y)))
      ggml_layer_concatenate(both, -1) |>
        ggml_layer_reshape(c(10, 4)) |>
        ggml_layer_activation("tanh")
    }),
    list(shape = 6, tokens = 9, build = function(x) {
      ggml_layer_embedding(x, 9, 4, mask_zero = TRUE) |> ggml_layer_global_average_pooling_1d()
    })
  )
}

zoo_case <- function(entry, rows = 8) {
  input <- ggml_input(entry$shape)
  output <- entry$build(input) |> ggml_layer_flatten() |> ggml_layer_dense(2)
  x <- random_array(rows, entry$shape)
  if (!is.null(entry$tokens)) {
    x[] <- sample.int(entry$tokens, length(x), TRUE) - 1
  }
  list(model = ggml_model(input, output), x = x, y = random_array(rows, 2))
}

# Equal values, with NA and NaN counted alike, and equal shapes once vectors are columns.
expect_tensor <- function(actual, expected, tolerance = 1e-12, label = NULL) {
  found <- as.array(actual)
  shape <- if (length(dim(expected)) > 1L) dim(expected) else c(length(expected), 1L)
  close <- is.na(c(found)) &
    is.na(c(expected)) |
    c(found) == c(expected) |
    abs(c(found) - c(expected)) <= tolerance * pmax(1, abs(c(expected))) & is.finite(c(expected))
  testthat::expect_true(identical(dim(found), shape) && isTRUE(all(close)), label = label)
}

# `f` gives the same on tensors, eager and compiled, as `reference` on arrays, and its gradients
# agree with finite differences in both modes.
expect_operation <- function(f, ..., reference = f) {
  arrays <- list(...)
  label <- deparse1(body(f) %||% f)
  params <- lapply(arrays, ag_param)
  expected <- do.call(reference, arrays)
  expect_tensor(do.call(f, params), expected, 1e-10, label)
  expect_tensor(do.call(ag_compile(f), lapply(arrays, ag_tensor)), expected, 1e-10, label)
  score <- function(params) {
    y <- do.call(f, params)
    sum(y * array(cos(seq_len(length(y))), dim(y)))
  }
  testthat::expect_true(ag_gradcheck(score, params, atol = 1e-6, quiet = TRUE), label = label)
  gradients <- function() {
    backward(with_grad_tape(score(params)))
    found <- lapply(params, function(p) p$grad)
    for (p in params) {
      p$grad <- NULL
    }
    found
  }
  testthat::expect_equal(lapply(ag_compile(gradients)(), as.array), gradients(), label = label)
}

# The GPU tests run on a real one, on a software driver, or on the emulator in tests/cuda.
gpu <- Sys.getenv("KILN_TEST_DEVICE", "gpu")

# The back end of `gpu`.
skip_without_gpu <- function() {
  found <- tryCatch(iris_model(backend = gpu), kiln_error_device = function(error) {
    if (gpu == "gpu") testthat::skip("no GPU") else stop(error)
  })
  ggml_model_backend(found)
}

# The value of `code`, which must launch a kernel.
on_gpu <- function(code) {
  before <- sum(kiln_memory()$launches)
  force(code)
  testthat::expect_gt(sum(kiln_memory()$launches), before)
  code
}
