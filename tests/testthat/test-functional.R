withr::local_seed(4)

test_that("a functional stack equals the sequential one", {
  input <- ggml_input(4)
  output <- input |> ggml_layer_dense(8, "relu") |> ggml_layer_dense(3, "softmax")
  fit <- function(model) {
    withr::with_seed(1, quiet_fit(model, iris_x, iris_y, 3, sample_weight = 1:150))$history
  }
  expect_identical(fit(ggml_compile(ggml_model(input, output))), fit(iris_model()))
})

test_that("merging layers agree with base R, with inputs in order or by name", {
  a <- ggml_input(c(3, 2), "a")
  b <- ggml_input(c(3, 2), "b")
  both <- list(a, b)
  model <- ggml_model(
    both,
    list(
      ggml_layer_add(list(a, b, b)), ggml_layer_multiply(both), ggml_layer_concatenate(both, -1),
      ggml_layer_concatenate(both)
    )
  )
  x <- list(a = random_array(1, 3, 2), b = random_array(1, 3, 2))
  u <- x$a[1, , ]
  v <- x$b[1, , ]
  expected <- unlist(lapply(list(u + 2 * v, u * v, cbind(u, v), rbind(u, v)), t))
  expect_close(unlist(ggml_predict(model, unname(x))), expected)
  expect_close(unlist(ggml_predict(model, rev(x))), expected)
  expect_kiln_error(ggml_predict(model, x$a), "argument", "`a`, `b`")
  expect_kiln_error(ggml_layer_add(list(a, ggml_input(c(3, 1)))), "shape", "3 x 2 and 3 x 1")
  expect_kiln_error(ggml_model(a, ggml_layer_add(both)), "argument", "`inputs`")
})

test_that("each output has its own loss and weight", {
  input <- ggml_input(3)
  hidden <- ggml_layer_dense(input, 16, "tanh")
  heads <- list(
    ggml_layer_dense(hidden, 3, "softmax", name = "species"),
    ggml_layer_dense(hidden, 1, name = "width")
  )
  model <- ggml_model(input, heads) |>
    ggml_compile(
      loss = c(width = "mae", species = "categorical_crossentropy"),
      loss_weights = c(1, 3),
      learning_rate = 0.02
    ) |>
    quiet_fit(iris[1:3], list(iris$Species, iris$Petal.Width), epochs = 60)
  p <- ggml_predict(model, iris)
  own <- c(-sum(log(p$species) * iris_y) / 150, mean(abs(p$width - iris$Petal.Width)))
  scores <- ggml_evaluate(model, iris, list(width = iris$Petal.Width, species = iris$Species))
  expect_close(c(scores$species_loss, scores$width_loss, scores$loss), c(own, own %*% c(1, 3)))
  expect_true(all(own < 0.4))
})

test_that("a shared layer has one set of weights, which both uses train", {
  line <- ggml_dense(1, name = "line", initializer = "ones")
  inputs <- list(ggml_input(1), ggml_input(1))
  model <- ggml_model(inputs, ggml_layer_add(lapply(inputs, ggml_apply, line))) |>
    ggml_compile("sgd", "mse", learning_rate = 0.01) |>
    quiet_fit(list(2, 3), 0)
  expect_equal(
    ggml_get_weights(model),
    list(line = list(kernel = matrix(0.5), bias = -0.2)),
    tolerance = 1e-6
  )
  expect_identical(ggml_get_layer(model, 2)$weights, ggml_get_layer(model, name = "line")$weights)
  expect_kiln_error(
    ggml_model(wide <- ggml_input(2), ggml_apply(ggml_apply(wide, line), line)),
    "shape",
    "shares"
  )
})

test_that("each layer object equals its layer", {
  pairs <- list(
    list(c(6, 2), ggml_conv_1d(2, 3, "relu", 2, "same"), function(x) {
      ggml_layer_conv_1d(x, 2, 3, "relu", NULL, 2, "same")
    }),
    list(c(4, 4, 1), ggml_conv_2d(2, 3), function(x) ggml_layer_conv_2d(x, 2, 3)),
    list(3, ggml_batch_norm(0.5), function(x) ggml_layer_batch_norm(x, 0.5)),
    list(3, ggml_embedding(4, 2), function(x) ggml_layer_embedding(x, 4, 2)),
    list(c(3, 2), ggml_lstm(2, TRUE), function(x) ggml_layer_lstm(x, 2, TRUE)),
    list(c(3, 2), ggml_gru(2, FALSE, "relu"), function(x) ggml_layer_gru(x, 2, FALSE, "relu"))
  )
  for (pair in pairs) {
    input <- ggml_input(pair[[1]])
    x <- array(1:2, c(2, pair[[1]]))
    run <- function(output) withr::with_seed(1, ggml_predict(ggml_model(input, output), x))
    expect_identical(run(ggml_apply(input, pair[[2]])), run(pair[[3]](input)))
  }
})

test_that("a fitted model can be cut, frozen and extended", {
  base <- quiet_fit(iris_model(), iris_x, iris_y)
  learnt <- ggml_get_weights(base)$dense_1
  stacked <- ggml_freeze_weights(ggml_pop_layer(base)) |> ggml_layer_dense(1)
  input <- ggml_input(4)
  nested <- ggml_model(
    input,
    ggml_apply(input, ggml_freeze_weights(ggml_pop_layer(base))) |> ggml_layer_dense(1)
  )
  for (model in list(stacked, nested)) {
    model <- ggml_compile(model, "adamw", "mse", weight_decay = 0.1)
    tuned <- quiet_fit(model, iris_x, iris_x[, 1])
    expect_identical(ggml_get_weights(tuned)$dense_1, learnt)
    thawed <- quiet_fit(ggml_unfreeze_weights(tuned, layer_names = "dense_1"), iris_x, iris_x[, 1])
    expect_false(identical(ggml_get_weights(thawed)$dense_1, learnt))
  }
  expect_identical(
    vapply(ggml_freeze_weights(base, 2, 2)$layers, `[[`, NA, "trainable"),
    c(TRUE, FALSE)
  )
  expect_kiln_error(ggml_freeze_weights(base, layer_names = "other"), "argument", "`other`")
  expect_kiln_error(
    ggml_set_weights(base, list(dense_1 = list(kernel = diag(2)))),
    "shape",
    "4 x 8"
  )
})

test_that("a deep graph with many branches builds and runs", {
  x <- input <- ggml_input(2)
  for (i in 1:300) {
    x <- ggml_layer_add(list(x, ggml_layer_dense(x, 2, initializer = "zeros")))
  }
  expect_equal(ggml_predict(ggml_model(input, x), diag(2)), diag(2))
})
