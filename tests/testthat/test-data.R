withr::local_seed(3)

# A model whose predictions are its inputs, as they were encoded.
mirror <- function(x, width, ...) {
  model <- ggml_compile(ggml_layer_flatten(ggml_model_sequential()), loss = "mse")
  quiet_fit(model, x, matrix(0, NROW(x), width), ...)
}

mixed <- data.frame(
  number = c(1.5, 2, 4),
  count = 1:3,
  flag = c(TRUE, FALSE, TRUE),
  word = c("b", "a", "b"),
  class = factor(c("x", "y", "x"), c("y", "x", "unused")),
  day = as.Date("2020-01-01") + 0:2
)

test_that("every kind of column is encoded", {
  expected <- cbind(
    mixed$number, 1:3, c(1, 0, 1), c(0, 1, 0), c(1, 0, 1), c(0, 1, 0), c(1, 0, 1), 0, -1:1
  )
  for (x in list(mixed, tibble::as_tibble(mixed), data.table::as.data.table(mixed))) {
    expect_equal(ggml_predict(mirror(x, 9), x), expected)
  }
  expected[, 1:3] <- scale(expected[, 1:3])
  expect_close(ggml_predict(mirror(mixed, 9, standardize = TRUE), mixed), expected)
})

test_that("columns and levels are matched by name", {
  model <- mirror(mixed, 9)
  changed <- cbind(
    extra = "?",
    rev(transform(mixed, class = as.character(class), word = factor(word, c("b", "a"))))
  )
  expect_identical(ggml_predict(model, changed), ggml_predict(model, mixed))
  expect_kiln_error(ggml_predict(model, mixed[-2]), "shape", "`count`")
  expect_kiln_error(ggml_predict(model, transform(mixed, count = "1")), "type", "`count`")
  model <- mirror(iris_x, 4)
  expect_close(ggml_predict(model, iris_x[, 4:1]), iris_x)
  expect_close(ggml_predict(model, iris[5:1]), iris_x)
  for (columns in list(1:3, c(1:4, 1))) {
    expect_kiln_error(ggml_predict(model, unname(iris_x)[, columns]), "shape", "`x`")
  }
})

test_that("a new level warns and is none of the known ones", {
  model <- mirror(data.frame(group = c("a", "b")), 2)
  for (group in list(c("a", "z"), factor(c("a", "z")))) {
    expect_warning(
      p <- ggml_predict(model, data.frame(group)), "`group`.*\"z\"",
      class = "kiln_warning_new_level"
    )
    expect_equal(p, rbind(1:0, 0))
  }
})

test_that("missing values stop a fit, and give missing predictions", {
  holed <- mixed
  holed$number[1] <- holed$class[2] <- NA
  expect_kiln_error(mirror(holed, 9), "value", "`number`, `class`")
  expect_identical(rowSums(is.na(ggml_predict(mirror(mixed, 9), holed))), c(9, 9, 0))
  x <- replace(iris_x, c(151, 160), c(NaN, 1e300))
  expect_kiln_error(quiet_fit(iris_model(), x, iris_y), "value", "`Sepal.Width`")
  expect_identical(which(is.na(ggml_predict_classes(iris_model(), x))), c(1L, 10L))
  expect_kiln_error(quiet_fit(iris_model(), iris_x, replace(iris$Species, 3, NA)), "value", "`y`")
})

test_that("one row, no rows and many rows predict alike", {
  model <- quiet_fit(iris_model(), iris[1:4], iris$Species)
  all <- ggml_predict(model, iris)
  expect_identical(colnames(all), levels(iris$Species))
  expect_equal(ggml_predict(model, iris[1, ]), all[1, , drop = FALSE], tolerance = 1e-6)
  expect_equal(ggml_predict(model, iris_x[1, ]), all[1, , drop = FALSE], tolerance = 1e-6)
  expect_identical(ggml_predict(model, iris[0, ]), all[0, ])
  expect_identical(ggml_predict_classes(model, iris[0, ]), integer())
  expect_close(ggml_predict(model, iris_x[rep(1:150, 67), ], batch_size = 7), all[rep(1:150, 67), ])
})

test_that("classes may be given in any form", {
  codes <- as.integer(iris$Species)
  fit <- function(y) withr::with_seed(1, quiet_fit(iris_model(), iris_x, y, epochs = 2))
  expected <- fit(iris_y)$history
  for (y in list(
    iris$Species, as.character(iris$Species), codes - 1L, codes, iris[5], iris_y == 1
  )) {
    expect_equal(fit(y)$history, expected, tolerance = 1e-6)
  }
  model <- fit(iris$Species)
  reordered <- factor(iris$Species, rev(levels(iris$Species)))
  expect_identical(
    ggml_evaluate(model, iris_x, reordered), ggml_evaluate(model, iris_x, iris$Species)
  )
  expect_kiln_error(ggml_evaluate(model, iris_x, rep("rose", 150)), "value", "rose")
})

test_that("a sequence of classes trains and predicts", {
  x <- matrix(sample(0:3, 600, TRUE), 100)
  model <- ggml_model_sequential() |>
    ggml_layer_embedding(4, 8) |>
    ggml_layer_dense(4, "softmax") |>
    ggml_compile(learning_rate = 0.05) |>
    quiet_fit(x, 3 - x, epochs = 20)
  expect_equal(ggml_predict_classes(model, x), 4 - x)
})

test_that("formulas choose and transform columns", {
  by_formula <- function(formula, units, data = mtcars) {
    model <- ggml_compile(dense_model(NULL, units), loss = "mse")
    withr::with_seed(1, quiet_fit(model, formula, data = data))
  }
  model <- by_formula(log(mpg) ~ I(wt^2) + factor(cyl), 1)
  weights <- ggml_get_weights(model)[[1]]
  expected <- model.matrix(~ 0 + I(wt^2) + factor(cyl), mtcars) %*% weights$kernel + weights$bias
  expect_close(ggml_predict(model, mtcars[c("cyl", "wt")]), expected)
  expect_close(ggml_predict(model, mtcars[3, ]), expected[3])
  expect_close(ggml_evaluate(model, mtcars)$loss, mean((expected - log(mtcars$mpg))^2))
  odd_names <- data.frame(`a b` = 1:4, `c-d` = 4:1, e = 0, y = 1, check.names = FALSE)
  expect_identical(by_formula(cbind(y, e) ~ . - `c-d`, 2, odd_names)$input_shape, 1L)
  expect_kiln_error(by_formula(mpg ~ scale(wt), 1), "argument", "`scale`")
  expect_kiln_error(by_formula(mpg ~ wt * hp, 1), "argument", "interaction")
})

test_that("a standardised outcome is predicted and measured in its own units", {
  model <- ggml_compile(dense_model(1, 1), "sgd", "mse", "rmse", learning_rate = 0.3) |>
    quiet_fit(disp ~ hp, mtcars, epochs = 50, standardize = TRUE)
  line <- lm(disp ~ hp, mtcars)
  expect_close(ggml_predict(model, mtcars), fitted(line))
  expect_close(ggml_evaluate(model, mtcars)$rmse, sqrt(mean(residuals(line)^2)))
})

test_that("sparse matrices give the dense result", {
  x <- Matrix::rsparsematrix(70, 300, 0.02)
  fit <- function(x) {
    withr::with_seed(1, quiet_fit(ggml_compile(dense_model(300, 2)), x, rep(0:1, 35), 2))
  }
  model <- fit(x)
  expect_identical(ggml_get_weights(model), ggml_get_weights(fit(as.matrix(x))))
  expect_identical(ggml_predict(model, x), ggml_predict(model, as.matrix(x)))
  x[3, 17] <- NA
  expect_kiln_error(fit(x), "value", "column 17")
})

test_that("a generator gives the result of its data", {
  chunks <- function(i) if (i <= 3) list(iris_x[i * 50 - 49:0, ], iris_y[i * 50 - 49:0, ])
  fit <- function(...) {
    withr::with_seed(1, quiet_fit(iris_model(), ..., epochs = 2, batch_size = 25, shuffle = FALSE))
  }
  model <- fit(chunks, validation_data = chunks)
  expect_identical(
    model$history,
    fit(iris_x, iris_y, validation_data = list(iris_x, iris_y))$history
  )
  expect_identical(
    fit(chunks, steps_per_epoch = 1)$history, fit(iris_x[1:50, ], iris_y[1:50, ])$history
  )
  expect_equal(ggml_evaluate(model, chunks), ggml_evaluate(model, iris_x, iris_y), tolerance = 1e-6)
  expect_close(ggml_predict(model, chunks), ggml_predict(model, iris_x))
  position <- new.env()
  position$i <- 0
  stateful <- function() chunks(position$i <- position$i %% 4 + 1)
  expect_identical(fit(stateful)$history, fit(chunks)$history)
  expect_kiln_error(fit(function() NULL), "shape", "no data")
})

test_that("a folder of images is read, resized and labelled", {
  folder <- withr::local_tempdir()
  for (class in c("cat", "dog")) {
    dir.create(file.path(folder, class))
  }
  picture <- array(0, c(8, 12, 4))
  picture[1:4, , 1] <- picture[, , 4] <- 1
  png::writePNG(picture, file.path(folder, "cat", "red top.PNG"))
  jpeg::writeJPEG(matrix(0.4, 5, 5), file.path(folder, "dog", "grey.jpg"), quality = 1)
  writeLines("notes", file.path(folder, "README"))
  images <- ggml_image_generator(folder, c(4, 6), shuffle = FALSE)
  chunk <- images(1)
  expect_identical(chunk$y, factor(c("cat", "dog")))
  expect_equal(chunk$x[1, c(1, 4), 2, ], rbind(c(1, 0, 0), 0))
  expect_close(chunk$x[2, , , ], rep(0.4, 72), 0.01)
  expect_null(images(2))
  expect_equal(ggml_image_generator(folder, 4, 1, 1, FALSE)(1)$x[1, 1, 1, 1], 0.299)
  model <- ggml_model_sequential() |>
    ggml_layer_flatten() |>
    ggml_layer_dense(2) |>
    ggml_compile(learning_rate = 0.1)
  expect_identical(ggml_predict_classes(quiet_fit(model, images, epochs = 30), images), 1:2)
  writeLines("not a picture", file.path(folder, "dog", "grey.jpg"))
  expect_kiln_error(images(1), "file", "grey.jpg")
})
