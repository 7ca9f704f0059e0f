withr::local_seed(2)

test_that("each loss has its value", {
  x <- random_array(40, 3)
  real <- random_array(40, 2) * 2
  binary <- (real > 0) + 0
  cases <- list(
    list("mse", NULL, real, function(p, y) mean((p - y)^2)),
    list("mae", NULL, real, function(p, y) mean(abs(p - y))),
    list("huber", NULL, real, function(p, y) {
      mean(ifelse(abs(p - y) < 2, (p - y)^2 / 2, 2 * (abs(p - y) - 1)))
    }),
    list("quantile", NULL, real, function(p, y) mean(pmax(0.9 * (y - p), 0.1 * (p - y)))),
    list("poisson", "exponential", round(abs(real)), function(p, y) mean(p - y * log(p))),
    list("poisson", "softplus", round(abs(real)), function(p, y) mean(p - y * log(p))),
    list("binary_crossentropy", "sigmoid", binary, function(p, y) {
      -mean(dbinom(y, 1, p, log = TRUE))
    }),
    list("binary_crossentropy", "softmax", binary, function(p, y) {
      -mean(dbinom(y, 1, p, log = TRUE))
    }),
    list("binary_crossentropy", NULL, binary, function(z, y) {
      -mean(dbinom(y, 1, plogis(z), log = TRUE))
    }),
    list("categorical_crossentropy", "softmax", softmax(real), function(p, y) {
      -sum(y * log(p)) / 40
    }),
    list("sparse_categorical_crossentropy", NULL, binary[, 1], function(z, y) {
      -mean(log(softmax(z)[cbind(1:40, y + 1)]))
    })
  )
  for (case in cases) {
    model <- ggml_compile(
      dense_model(3, 2, case[[2]]), loss = case[[1]], huber_delta = 2, quantile = 0.9,
      learning_rate = 0
    )
    expected <- case[[4]](ggml_predict(model, x), case[[3]])
    expect_close(ggml_evaluate(model, x, case[[3]])$loss, expected)
    expect_close(quiet_fit(model, x, case[[3]])$history$train_loss, expected)
  }
})

test_that("a cross-entropy of 100 is not clipped", {
  model <- ggml_set_weights(dense_model(1, 2, "softmax"), list(list(matrix(c(100, 0), 1), c(0, 0))))
  expect_equal(ggml_evaluate(ggml_compile(model), 1, cbind(0, 1))$loss, 100)
})

test_that("metrics agree with base R", {
  y <- mtcars$am
  x <- round(scale(mtcars[c("wt", "cyl")]))
  model <- dense_model(2, 1, "sigmoid") |>
    ggml_compile(
      loss = "binary_crossentropy", metrics = c("mae", "mse", "rmse", "auc"), learning_rate = 0.05
    ) |>
    quiet_fit(x, y, epochs = 30)
  p <- c(ggml_predict(model, x))
  scores <- ggml_evaluate(model, x, y, batch_size = 7)
  auc <- unname(wilcox.test(p[y == 1], p[y == 0], exact = FALSE)$statistic) / (sum(y) * sum(1 - y))
  expect_equal(
    scores[-1],
    list(
      accuracy = mean((p > 0.5) == y), n_samples = 32L, mae = mean(abs(p - y)),
      mse = mean((p - y)^2), rmse = sqrt(mean((p - y)^2)), auc = auc
    ),
    tolerance = 1e-6
  )
  expect_identical(ggml_predict_classes(model, x), 1L + (p > 0.5))
  expect_length(model$history$train_auc, 30)
  expect_identical(ggml_evaluate(ggml_compile(model, loss = "mse"), x, y)$accuracy, NA_real_)
})

test_that("a linear model reaches weighted least squares, and ridge with a penalty", {
  x <- scale(as.matrix(mtcars[c("wt", "hp")]))
  w <- runif(32)
  solve_with <- function(model, ...) {
    model <- ggml_compile(model, "sgd", "mse", learning_rate = 0.1, momentum = 0.5)
    unlist(ggml_get_weights(quiet_fit(model, x, mtcars$mpg, epochs = 300, ...)))
  }
  expect_close(
    solve_with(dense_model(2, 1), sample_weight = w),
    coef(lm(mtcars$mpg ~ x, weights = w))[c(2, 3, 1)]
  )
  expect_close(
    solve_with(dense_model(2, 1, l2 = 0.5))[1:2],
    solve(crossprod(x) + diag(16, 2), crossprod(x, mtcars$mpg))
  )
  model <- ggml_compile(dense_model(2, 1, l1 = 2, initializer = "ones"), loss = "mse")
  expect_close(ggml_evaluate(model, x, rowSums(x))$loss, 4)
})

test_that("class weights weight the loss, by level or by number", {
  model <- iris_model(learning_rate = 0)
  each <- -log(rowSums(ggml_predict(model, iris_x) * iris_y))
  expected <- weighted.mean(each, c(1, 5, 1)[iris$Species])
  expect_close(ggml_evaluate(model, iris_x, iris_y, class_weight = c("1" = 5))$loss, expected)
  expect_close(ggml_evaluate(model, iris_x, iris_y, class_weight = list(1, 5, 1))$loss, expected)
  expect_close(
    quiet_fit(model, iris_x, iris$Species, class_weight = c(versicolor = 5))$history$train_loss,
    expected
  )
  expect_kiln_error(
    quiet_fit(model, iris_x, iris_y, class_weight = c("3" = 5)),
    "argument",
    "class_weight"
  )
})

test_that("every row trains, including a short last batch", {
  for (rows in c(150, 20)) {
    model <- ggml_compile(
      dense_model(rows, 1, use_bias = FALSE, initializer = "zeros"),
      "sgd",
      "mse"
    )
    expect_true(all(ggml_get_weights(quiet_fit(model, diag(rows), rep(1, rows)))[[1]]$kernel > 0))
  }
})

test_that("validation rows are held out and scored", {
  model <- iris_model(dropout = 0.2)
  fit <- function(...) withr::with_seed(1, quiet_fit(model, ..., epochs = 2))
  alone <- fit(iris_x[1:120, ], iris_y[1:120, ])
  expect_identical(alone$history$val_loss, c(NA_real_, NA_real_))
  held <- ggml_evaluate(alone, iris_x[121:150, ], iris_y[121:150, ])
  by_data <- fit(
    iris_x[1:120, ],
    iris_y[1:120, ],
    validation_data = list(iris_x[121:150, ], rep(2, 30))
  )
  for (fitted in list(fit(iris_x, iris_y, validation_split = 0.2), by_data)) {
    expect_identical(ggml_get_weights(fitted), ggml_get_weights(alone))
    expect_equal(
      c(fitted$history$val_loss[2], fitted$history$val_accuracy[2]),
      c(held$loss, held$accuracy),
      tolerance = 1e-6
    )
  }
})

test_that("a seed repeats a fit, set before building or before fitting", {
  fit <- function(model) ggml_get_weights(quiet_fit(model, iris_x, iris_y, epochs = 2))
  from <- function(seed) withr::with_seed(seed, fit(iris_model(dropout = 0.5)))
  expect_identical(from(1), from(1))
  expect_false(identical(from(1), from(2)))
  built <- iris_model(dropout = 0.5)
  ggml_set_seed(1)
  expect_identical(fit(built), from(1))
})

test_that("models are values, and an unfitted one has fixed weights", {
  model <- iris_model()
  before <- ggml_predict(model, iris_x)
  fitted <- quiet_fit(model, iris_x, iris_y, batch_size = 150)
  expect_identical(ggml_predict(model, iris_x), before)
  expect_close(fitted$history$train_loss, -sum(log(before) * iris_y) / 150)
  after <- ggml_predict(fitted, iris_x)
  weights <- ggml_get_weights(fitted)
  weights$dense_1$kernel[1] <- 99
  quiet_fit(fitted, iris_x, iris_y)
  expect_identical(ggml_predict(fitted, iris_x), after)
})

test_that("refitting continues exactly, and shuffling can be turned off", {
  model <- iris_model(dropout = 0.3)
  fit <- function(model, ...) quiet_fit(model, iris_x, iris_y, ...)
  twice <- withr::with_seed(1, fit(fit(model, epochs = 2), epochs = 3))
  expect_identical(
    ggml_get_weights(twice),
    ggml_get_weights(withr::with_seed(1, fit(model, epochs = 5)))
  )
  expect_identical(twice$history$epochs, 1:3)
  plain <- iris_model()
  ggml_get_weights(plain)
  expect_identical(fit(plain, shuffle = FALSE)$history, fit(plain, shuffle = FALSE)$history)
  expect_false(identical(fit(plain)$history, fit(plain)$history))
})

test_that("accumulated gradients equal a larger batch", {
  fit <- function(steps) {
    model <- iris_model(
      "sgd", momentum = 0.5, learning_rate = 0.02, accumulation_steps = steps, max_grad_norm = 1
    )
    unlist(ggml_get_weights(withr::with_seed(1, quiet_fit(model, iris_x, iris_y, 2, 64 / steps))))
  }
  expect_close(fit(4), fit(1))
})

test_that("divergence is an error with a remedy, and defaults stay finite", {
  x <- cbind(rnorm(200, -90), rnorm(200, 40))
  model <- ggml_default_mlp(2, 1, "regr")
  expect_true(all(is.finite(ggml_predict(
    quiet_fit(ggml_compile(model, loss = "mse"), x, x[, 1], 5),
    x
  ))))
  expect_kiln_error(
    quiet_fit(ggml_compile(model, "sgd", "mse", learning_rate = 10), x, x[, 1], 5),
    "diverged",
    "learning_rate"
  )
  expect_kiln_error(
    quiet_fit(ggml_compile(model, "sgd", "mse", learning_rate = 1e38), x, x[, 1], 1, 200),
    "diverged"
  )
})

test_that("bad arguments give classed errors that name them", {
  model <- iris_model()
  expect_kiln_error(iris_model("adma"), "argument", "`optimizer`")
  expect_kiln_error(iris_model(loss = "hinge"), "argument", "`loss`")
  expect_kiln_error(iris_model(metrics = "f1"), "argument", "`metrics`")
  expect_kiln_error(iris_model(momentum = 0.9), "argument", "`momentum`")
  expect_kiln_error(dense_model(3, 2, "rleu"), "argument", "`activation`")
  expect_kiln_error(dense_model(3, 2.5), "argument", "`units`")
  expect_kiln_error(dense_model(2e6, 2e6), "memory", "`model`")
  expect_kiln_error(ggml_layer_conv_2d(ggml_input(c(2, 2, 1)), 1, 3), "shape", "`kernel_size`")
  expect_kiln_error(quiet_fit(dense_model(4, 3), iris_x, iris_y), "argument", "not compiled")
  expect_kiln_error(quiet_fit(model, iris_x, iris_y, epochs = 0), "argument", "`epochs`")
  expect_kiln_error(
    quiet_fit(model, iris_x, iris_y, learning_rate = 1),
    "argument",
    "`learning_rate`"
  )
  expect_kiln_error(
    quiet_fit(model, iris_x, iris_y, sample_weight = 1:3),
    "shape",
    "`sample_weight`"
  )
  expect_kiln_error(
    quiet_fit(model, iris_x, iris_y, sample_weight = rep(-1, 150)),
    "value",
    "`sample_weight`"
  )
  expect_kiln_error(
    quiet_fit(model, iris_x, iris_y, validation_split = 0.001),
    "argument",
    "`validation_split`"
  )
  expect_kiln_error(quiet_fit(model, iris_x, iris_y[-1, ]), "shape", "`y` has 149 rows")
  expect_kiln_error(quiet_fit(model, iris_x, iris_y[, -1]), "shape", "`y`")
  expect_kiln_error(quiet_fit(model, iris_x[0, ], iris_y[0, ]), "shape", "`x` has no rows")
  expect_kiln_error(quiet_fit(model, iris_x), "argument", "`y`")
  expect_kiln_error(quiet_fit(model, iris_x, rep(0:5, 25)), "value", "`y`")
  expect_kiln_error(
    quiet_fit(ggml_compile(dense_model(4, 1)), iris_x, rep(1, 150)),
    "shape",
    "`loss`"
  )
  tokens <- ggml_model_sequential() |>
    ggml_layer_embedding(5, 2) |>
    ggml_layer_lstm(3) |>
    ggml_compile()
  for (bad in c(-1, 5, 0.5, Inf)) {
    expect_kiln_error(quiet_fit(tokens, cbind(0, c(1, bad)), 0:1), "value", "`x`.* 0 to 4.* row 2")
  }
})

test_that("the generics are the same functions", {
  model <- compile(dense_model(4, 3, "softmax"), "sgd", learning_rate = 0.1)
  fitted <- withr::with_seed(1, fit(model, iris_x, iris_y, epochs = 2, verbose = 0))
  expect_identical(fitted, withr::with_seed(1, quiet_fit(model, iris_x, iris_y, 2)))
  expect_identical(evaluate(fitted, iris_x, iris_y), ggml_evaluate(fitted, iris_x, iris_y))
  expect_identical(predict(fitted, iris_x), ggml_predict(fitted, iris_x))
})

test_that("a fit reports its device and its history", {
  model <- ggml_compile(dense_model(1, 1), "sgd", "mae", learning_rate = 1)
  model <- ggml_fit_sequential(model, 0, 9, epochs = 2, verbose = 0)
  expect_equal(ggml_training_history(model), data.frame(epoch = 1:2, train_loss = c(9, 8)))
  expect_identical(ggml_model_backend(model), "cpu")
  expect_identical(ggml_model_backend(model, verbose = TRUE)$requested, "auto")
  bytes <- ggml_marshal_model(model)
  expect_identical(ggml_model_backend(ggml_unmarshal_model(bytes, "cpu"), TRUE)$requested, "cpu")
})
