withr::local_seed(1)

reference_conv <- function(
  x, kernel, strides = c(1, 1), dilation = c(1, 1), before = c(0, 0), size = NULL
) {
  taps <- dim(kernel)[1:2]
  size <- size %||% ((dim(x)[1:2] - (taps - 1) * dilation - 1) %/% strides + 1)
  out <- array(0, c(size, dim(kernel)[4]))
  grid <- as.matrix(expand.grid(lapply(c(size, taps), seq_len)))
  for (g in split(grid, row(grid))) {
    at <- (g[1:2] - 1) * strides + (g[3:4] - 1) * dilation + 1 - before
    if (any(at < 1 | at > dim(x)[1:2])) {
      next
    }
    out[g[1], g[2], ] <- out[g[1], g[2], ] +
      x[at[1], at[2], ] %*% matrix(kernel[g[3], g[4], , ], dim(x)[3])
  }
  out
}

reference_cell <- function(x, w, type, act = tanh, gate = plogis) {
  units <- nrow(w[[2]])
  h <- cell <- numeric(units)
  states <- matrix(0, nrow(x), units)
  for (t in seq_len(nrow(x))) {
    total <- function(k, state = h) {
      c(x[t, ] %*% w[[1]] + state %*% w[[2]] + w[[3]])[(k - 1) * units + seq_len(units)]
    }
    if (type == "lstm") {
      cell <- gate(total(2)) * cell + gate(total(1)) * act(total(3))
      h <- gate(total(4)) * act(cell)
    } else {
      h <- h + gate(total(1)) * (act(total(3, gate(total(2)) * h)) - h)
    }
    states[t, ] <- h
  }
  states
}

# Compares a layer's predictions with `f(sample, weights)`.
expect_layer <- function(shape, build, f, x = random_array(3, shape)) {
  model <- random_model(shape, build)
  weights <- unlist(unname(ggml_get_weights(model)), recursive = FALSE)
  expect_close(ggml_predict(model, x), by_sample(x, function(sample) f(sample, weights)))
}

test_that("dense layers apply each activation", {
  definitions <- list(
    linear = identity, relu = function(z) pmax(z, 0), leaky_relu = function(z) pmax(z, 0.01 * z),
    elu = function(z) ifelse(z > 0, z, expm1(z)), gelu = function(z) z * pnorm(z),
    silu = function(z) z * plogis(z), sigmoid = plogis, tanh = tanh, exponential = exp,
    softplus = function(z) log1p(exp(z)), softmax = softmax
  )
  for (name in names(definitions)) {
    expect_layer(c(2, 5), function(x) ggml_layer_dense(x, 19, name), function(x, w) {
      definitions[[name]](add_bias(x %*% w$kernel, w$bias))
    })
  }
  expect_layer(4, function(x) ggml_layer_dense(x, 2, use_bias = FALSE), function(x, w) {
    c(x %*% w[[length(w)]])
  })
})

test_that("convolutions follow their strides, dilation and padding", {
  expect_layer(
    c(9, 8, 3),
    function(x) ggml_layer_conv_2d(x, 4, c(3, 2), strides = c(2, 1), dilation = c(1, 3)),
    function(x, w) add_bias(reference_conv(x, w$kernel, c(2, 1), c(1, 3)), w$bias)
  )
  expect_layer(
    c(7, 8, 2),
    function(x) ggml_layer_conv_2d(x, 3, 3, strides = 2, padding = "same"),
    function(x, w) {
      add_bias(reference_conv(x, w$kernel, c(2, 2), before = c(1, 0), size = c(4, 4)), w$bias)
    }
  )
  expect_layer(
    c(9, 2),
    function(x) ggml_layer_conv_1d(x, 3, 3, padding = "causal", dilation = 2),
    function(x, w) {
      y <- reference_conv(
        array(x, c(1, 9, 2)), array(w$kernel, c(1, 3, 2, 3)), c(1, 1), c(1, 2), c(0, 4), c(1, 9)
      )
      add_bias(y[1, , ], w$bias)
    }
  )
})

test_that("a depthwise convolution is a convolution with a block-diagonal kernel", {
  layer <- function(x) {
    ggml_layer_depthwise_conv_2d(x, 3, strides = c(2, 1), padding = "same", depth_multiplier = 2)
  }
  expect_layer(c(7, 5, 3), layer, function(x, w) {
    kernel <- array(0, c(3, 3, 3, 6))
    for (channel in 1:3) {
      kernel[, , channel, 2 * channel - 1:0] <- w$kernel[, , channel, ]
    }
    add_bias(reference_conv(x, kernel, c(2, 1), before = c(1, 1), size = c(4, 5)), w$bias)
  })
})

test_that("a transposed convolution stamps its kernel at each pixel", {
  for (padding in c("valid", "same")) {
    layer <- function(x) ggml_layer_conv_2d_transpose(x, 2, 4, strides = 2, padding = padding)
    expect_layer(c(3, 2, 3), layer, function(x, w) {
      out <- array(0, c(8, 6, 2))
      for (i in 1:3) {
        for (j in 1:2) {
          stamp <- c(matrix(w$kernel, ncol = 3) %*% x[i, j, ])
          out[2 * i + -1:2, 2 * j + -1:2, ] <- out[2 * i + -1:2, 2 * j + -1:2, ] + stamp
        }
      }
      add_bias(if (padding == "same") out[2:7, 2:5, ] else out, w$bias)
    })
  }
})

test_that("pooling and upsampling agree with base R", {
  pooled <- function(x, f) {
    windows <- expand.grid(i = c(1, 3), j = 1:4, channel = 1:2)
    array(
      mapply(
        function(i, j, channel) f(x[i + 0:2, j + 0:1, channel]),
        windows$i,
        windows$j,
        windows$channel
      ),
      c(2, 4, 2)
    )
  }
  shape <- c(6, 5, 2)
  expect_layer(shape, function(x) ggml_layer_max_pooling_2d(x, 3:2, 2:1), function(x, w) {
    pooled(x, max)
  })
  expect_layer(shape, function(x) ggml_layer_average_pooling_2d(x, 3:2, 2:1), function(x, w) {
    pooled(x, mean)
  })
  expect_layer(shape, ggml_layer_global_max_pooling_2d, function(x, w) apply(x, 3, max))
  expect_layer(shape, ggml_layer_global_average_pooling_2d, function(x, w) apply(x, 3, mean))
  expect_layer(shape, function(x) ggml_layer_upsampling_2d(x, 2:3), function(x, w) {
    x[rep(1:6, each = 2), rep(1:5, each = 3), ]
  })
  expect_layer(c(5, 3), ggml_layer_max_pooling_1d, function(x, w) pmax(x[c(1, 3), ], x[c(2, 4), ]))
  expect_layer(c(5, 3), ggml_layer_average_pooling_1d, function(x, w) {
    (x[c(1, 3), ] + x[c(2, 4), ]) / 2
  })
})

test_that("flattening runs through width, height and channels, and reshaping undoes it", {
  model <- ggml_layer_flatten(ggml_model_sequential(), input_shape = c(2, 3, 2))
  x <- array(1:12, c(1, 2, 3, 2))
  flat <- c(1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12)
  expect_equal(c(ggml_predict(model, x)), flat)
  back <- ggml_layer_reshape(model, c(2, 3, 2)) |> ggml_layer_global_max_pooling_2d()
  expect_equal(c(ggml_predict(back, x)), c(6, 12))
})

test_that("recurrent layers follow their equations", {
  for (type in c("lstm", "gru")) {
    layer <- get(paste0("ggml_layer_", type))
    expect_layer(c(6, 3), function(x) layer(x, 5), function(x, w) reference_cell(x, w, type)[6, ])
    expect_layer(c(6, 3), function(x) layer(x, 5, TRUE, "silu", "tanh"), function(x, w) {
      reference_cell(x, w, type, function(z) z * plogis(z), tanh)
    })
    expect_layer(c(6, 3), function(x) layer(x, 5, TRUE, bidirectional = TRUE), function(x, w) {
      cbind(reference_cell(x, w[1:3], type), reference_cell(x[6:1, ], w[4:6], type)[6:1, ])
    })
  }
})

test_that("masked steps are skipped wherever they lie", {
  x <- random_array(3, 6, 4)
  x[1, 5:6, ] <- x[2, 1:2, ] <- x[3, c(2, 4), ] <- 0
  real <- function(x) x[x[, 1] != 0, ]
  masked <- function(layer, ...) function(x) layer(ggml_layer_masking(x), ...)
  expect_layer(
    c(6, 4),
    masked(ggml_layer_lstm, 3, bidirectional = TRUE),
    function(x, w) {
      c(
        reference_cell(real(x), w[1:3], "lstm")[4, ],
        reference_cell(real(x)[4:1, ], w[4:6], "lstm")[4, ]
      )
    },
    x
  )
  expect_layer(
    c(6, 4), masked(ggml_layer_global_average_pooling_1d), function(x, w) colMeans(real(x)), x
  )
  expect_layer(
    c(6, 4), masked(ggml_layer_global_max_pooling_1d), function(x, w) apply(real(x), 2, max), x
  )

  model <- ggml_compile(random_model(c(6, 4), masked(ggml_layer_dense, 1)), loss = "mse")
  errors <- ggml_predict(model, x)^2 * (x[, , 1] != 0)
  expect_close(ggml_evaluate(model, x, matrix(0, 3, 6))$loss, sum(errors) / 12)
})

test_that("attention follows its definition, causal and masked", {
  attend <- function(x, w, allowed) {
    part <- function(name, x) {
      add_bias(x %*% w[[paste0(name, "_kernel")]], w[[paste0(name, "_bias")]])
    }
    heads <- lapply(list(1:3, 4:6), function(h) {
      scores <- tcrossprod(part("query", x)[, h], part("key", x)[, h]) / sqrt(3)
      softmax(ifelse(allowed, scores, -Inf)) %*% part("value", x)[, h]
    })
    part("output", do.call(cbind, heads))
  }
  expect_layer(
    c(5, 4),
    function(x) ggml_layer_multi_head_attention(x, 2, 3, causal = TRUE),
    function(x, w) {
      attend(x, w, lower.tri(diag(5), diag = TRUE))
    }
  )
  x <- random_array(2, 5, 6)
  x[, 4, ] <- 0
  expect_layer(
    c(5, 6),
    function(x) ggml_layer_multi_head_attention(ggml_layer_masking(x), 2),
    function(x, w) {
      attend(x, w, col(diag(5)) != 4)
    },
    x
  )
})

test_that("embeddings look up tokens counted from 0", {
  build <- function(x) ggml_layer_position_embedding(ggml_layer_embedding(x, 7, 3))
  expect_layer(4, build, function(x, w) w[[1]][x + 1, ] + w[[2]], rbind(c(0L, 6L, 2L, 2L), 1:4))
})

test_that("batch norm uses the batch in training and running statistics afterwards", {
  x <- random_array(10, 3) * 3 + 5
  model <- ggml_layer_batch_norm(ggml_layer_flatten(ggml_model_sequential()), momentum = 0.25) |>
    ggml_compile(loss = "mse", learning_rate = 0) |>
    quiet_fit(x, scale(x) * sqrt(10 / 9))
  expect_lt(model$history$train_loss, 1e-8)
  running <- scale(x, 0.25 * colMeans(x), sqrt(0.75 + 0.25 * apply(x, 2, var) + 1e-5))
  expect_close(ggml_predict(model, x), running)
  left_over <- quiet_fit(model, x, x, batch_size = 3)
  expect_true(all(is.finite(unlist(ggml_get_weights(left_over)))))
  expect_identical(
    ggml_get_weights(quiet_fit(ggml_freeze_weights(model), x, x)),
    ggml_get_weights(model)
  )
})

test_that("layer norm and normalisation standardise", {
  expect_layer(c(2, 5), function(x) ggml_layer_layer_norm(x, eps = 0.1), function(x, w) {
    t(apply(x, 1, function(v) (v - mean(v)) / sqrt(var(v) * 0.8 + 0.1) * w$gamma + w$beta))
  })
  model <- ggml_layer_normalization(ggml_model_sequential(), data = iris_x)
  expect_close(ggml_predict(model, iris_x), scale(iris_x) * sqrt(150 / 149))
})

test_that("dropout draws fresh masks in training and none in prediction", {
  ones <- matrix(1, 500, 40)
  fit <- function(...) {
    model <- ggml_compile(ggml_layer_dropout(ggml_model_sequential(), ...), loss = "mse")
    quiet_fit(model, ones, ones, epochs = 2)
  }
  model <- fit(0.2)
  # The variance of a mask with mean 1.
  expect_equal(model$history$train_loss, rep(0.2 / 0.8, 2), tolerance = 0.05)
  expect_false(model$history$train_loss[1] == model$history$train_loss[2])
  expect_equal(ggml_predict(model, ones), ones)
  expect_equal(fit(0.2, stochastic = FALSE)$history$train_loss, c(0, 0))
})

test_that("flips and crops are random in training and fixed in prediction", {
  x <- array(rep(c(1, 2, 4, 8), each = 4000), c(4000, 2, 2, 1))
  mean_error <- function(model, y) {
    quiet_fit(ggml_compile(model, loss = "mae"), x, y)$history$train_loss
  }
  start <- ggml_model_sequential()
  expect_equal(mean_error(ggml_layer_random_flip(start), x), 4.5 / 2, tolerance = 0.05)
  expect_equal(mean_error(ggml_layer_random_flip(start, "vertical"), x), 2.5 / 2, tolerance = 0.05)
  expect_equal(
    mean_error(ggml_layer_random_crop(start, 1), array(0, c(4000, 1, 1, 1))),
    15 / 4,
    tolerance = 0.05
  )
  expect_layer(
    c(5, 6, 2),
    function(x) ggml_layer_random_crop(ggml_layer_random_flip(x), 3:4),
    function(x, w) x[2:4, 2:5, ]
  )
})

test_that("initialisers have the stated variance", {
  variances <- c(glorot = 2 / 500, he = 2 / 200, lecun = 1 / 200, random = 0.05^2 / 3)
  for (family in names(variances)) {
    for (form in c("uniform", "normal")) {
      kernel <- ggml_get_weights(dense_model(200, 300, initializer = paste0(family, "_", form)))[[
        1
      ]]$kernel
      expect_equal(mean(kernel^2) / variances[[family]], 1, tolerance = 0.02)
      expect_identical(max(kernel) > 2 * sd(kernel), form == "normal")
    }
  }
})

test_that("a step of each layer follows the slope of its training loss", {
  for (entry in layer_zoo()) {
    case <- zoo_case(entry)
    start <- ggml_get_weights(case$model)
    step <- function(weights, rate) {
      model <- ggml_compile(
        ggml_set_weights(case$model, weights), "sgd", "mse", learning_rate = rate
      )
      withr::with_seed(1, quiet_fit(model, case$x, case$y))
    }
    stepped <- lapply(ggml_get_weights(step(start, 1)), function(w) {
      w[!startsWith(names(w), "running")]
    })
    start <- Map(function(w, kept) w[names(kept)], start, stepped)
    size <- sqrt(sum((unlist(start) - unlist(stepped))^2))
    loss_at <- function(distance) {
      moved <- Map(
        function(w, after) Map(function(a, b) a + distance / size * (a - b), w, after),
        start,
        stepped
      )
      step(moved, 0)$history$train_loss
    }
    expect_equal((loss_at(1e-3) - loss_at(-1e-3)) / 2e-3, size, tolerance = 0.02)
  }
})

test_that("attention reads its context, and drops weights only in training", {
  inputs <- list(ggml_input(c(2, 3)), ggml_input(c(1, 4)))
  output <- ggml_layer_multi_head_attention(inputs[[1]], 1, dropout = 0.5, context = inputs[[2]])
  model <- ggml_compile(ggml_model(inputs, output), loss = "mse", learning_rate = 0)
  w <- ggml_get_weights(model)[[1]]
  x <- list(random_array(5, 2, 3), random_array(5, 1, 4))
  # With one key, every query gets that key's value.
  value <- x[[2]][, 1, ] %*% w$value_kernel %*% w$output_kernel
  expect_close(ggml_predict(model, x), cbind(value, value))
  expect_close(quiet_fit(model, x, cbind(value, value))$history$train_loss, mean(value^2))
})
