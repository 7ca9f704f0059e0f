withr::local_seed(21)

# Fitted models of every kind, each with a list of inputs.
export_cases <- function() {
  fitted <- function(model, x, y, ...) {
    model <- ggml_compile(model, loss = "mse", learning_rate = 0.05)
    list(model = quiet_fit(model, x, y, epochs = 2, ...), x = if (is.list(x)) x else list(x))
  }
  tokens <- ggml_input(3, dtype = "int32")
  numbers <- ggml_input(2)
  joined <- ggml_layer_concatenate(list(
    ggml_layer_flatten(ggml_layer_embedding(tokens, 5, 2)), numbers
  ))
  two_ways <- ggml_model(list(tokens, numbers), list(ggml_layer_dense(joined, 2), joined))
  own <- ggml_layer_custom(
    ggml_model_sequential(), function(x, w) sin(x %*% w$kernel)^2 / nrow(w$kernel),
    list(kernel = random_array(4, 2)), input_shape = 4
  )
  c(
    lapply(lapply(layer_zoo(), zoo_case), function(case) fitted(case$model, case$x, case$y)),
    list(
      fitted(dense_model(4, 1), iris_x, 10 * iris_x[, 1], standardize = TRUE),
      fitted(own, iris_x, iris_x[, 1:2]),
      fitted(
        two_ways, list(matrix(0:14 %% 5, 5), random_array(5, 2)),
        list(random_array(5, 2), random_array(5, 8))
      )
    )
  )
}

side_by_side <- function(outputs) if (is.list(outputs)) do.call(cbind, outputs) else outputs

cases <- export_cases()

test_that("exported models load again, and predict alike for any number of rows", {
  path <- withr::local_tempfile()
  for (case in cases) {
    onnx_save(case$model, path)
    expected <- side_by_side(ggml_predict(case$model, case$x))
    expect_close(side_by_side(predict(onnx_load(path), case$x, batch_size = 3)), expected)
  }
})

test_that("exported models pass ONNX's checker, and predict alike in ONNX Runtime", {
  skip_if(Sys.getenv("PYTHON") == "", "PYTHON is not set")
  paths <- file.path(withr::local_tempdir(), seq_along(cases))
  for (i in seq_along(cases)) {
    onnx_save(cases[[i]]$model, paths[i])
    inputs <- lapply(cases[[i]]$x, function(x) c(aperm(x + 0)))
    Map(writeBin, inputs, paste0(paths[i], ".", seq_along(inputs) - 1))
  }
  expect_identical(system2(Sys.getenv("PYTHON"), shQuote(c("run-onnx.py", paths))), 0L)
  for (i in seq_along(cases)) {
    expected <- side_by_side(ggml_predict(cases[[i]]$model, cases[[i]]$x))
    expect_close(readBin(paste0(paths[i], ".out"), "double", 1e4), t(expected))
  }
})

test_that("what can't be exported is named, and the file is left as it was", {
  path <- withr::local_tempfile(lines = "before")
  custom <- function(f) ggml_layer_custom(dense_model(2, 2), f, list(w = 1))
  expect_kiln_error(onnx_save(custom(function(x, w) lgamma(x)), path), "argument", "lgamma")
  expect_kiln_error(onnx_save(custom(function(x, w) x / mean(x)), path), "argument", "rows")
  expect_kiln_error(onnx_save(dense_model(NULL, 2), path), "argument", "input shape")
  expect_kiln_error(onnx_save(dense_model(2, 2), file.path(path, "a")), "file")
  expect_identical(readLines(path), "before")
})
