withr::local_seed(6)

test_that("every layer predicts identically in a new process, however it was saved", {
  cases <- lapply(layer_zoo(), function(entry) {
    case <- zoo_case(entry)
    fitted <- quiet_fit(ggml_compile(case$model, loss = "mse"), case$x, case$y, 2)
    paths <- tempfile(c("model", "weights"))
    ggml_save_model(fitted, paths[1])
    ggml_save_weights(fitted, paths[2])
    c(case, list(fitted = fitted, paths = paths, bytes = ggml_marshal_model(fitted)))
  })
  run <- function(cases) {
    lapply(cases, function(case) {
      models <- list(
        case$fitted,
        kiln::ggml_load_model(case$paths[1]),
        kiln::ggml_unmarshal_model(case$bytes),
        kiln::ggml_load_weights(case$model, case$paths[2]),
        kiln::ggml_load_weights(case$model, case$paths[1])
      )
      trained <- lapply(models[1:3], kiln::ggml_fit, case$x, case$y, verbose = 0)
      list(lapply(models, kiln::ggml_predict, case$x), lapply(trained, kiln::ggml_predict, case$x))
    })
  }
  expected <- lapply(cases, function(case) {
    more <- quiet_fit(case$fitted, case$x, case$y)
    list(rep(list(ggml_predict(case$fitted, case$x)), 5), rep(list(ggml_predict(more, case$x)), 3))
  })
  expect_identical(callr::r(run, list(cases)), expected)
})

test_that("a model comes back whole, with its encoding and history", {
  data <- data.frame(
    y = factor(c("sí", "no")), when = Sys.time() + 1:2, word = c("ñ", "a"), size = 1:2
  )
  model <- quiet_fit(
    ggml_compile(dense_model(NULL, 2)), y ~ when + word + log(size), data, standardize = TRUE
  )
  path <- withr::local_tempfile()
  ggml_save_model(model, path)
  expect_identical(ggml_load_model(path), model)
  ggml_save_weights(model, path)
  expect_identical(
    ggml_predict(ggml_load_weights(dense_model(NULL, 2), path), data),
    ggml_predict(model, data)
  )
  expect_kiln_error(ggml_load_model(path), "file", "no model")
  expect_kiln_error(
    ggml_load_weights(ggml_layer_dense(dense_model(NULL, 2), 2), path),
    "shape",
    "other layers"
  )
})

test_that("files of each format version open", {
  expected <- unname(as.matrix(utils::read.csv(test_path("fixtures", "version-1.csv"))))
  models <- list(
    ggml_load_model(test_path("fixtures", "version-1.kiln")),
    readRDS(test_path("fixtures", "version-1.rds"))
  )
  for (model in models) {
    expect_close(ggml_predict(model, iris[c(1, 51, 101), ]), expected)
    expect_length(
      quiet_fit(model, Species ~ ., iris, epochs = 21, resume = TRUE)$history$epochs,
      21
    )
  }
})

test_that("traced layers and tensor models of each format version open", {
  model <- ggml_load_model(test_path("fixtures", "version-1-custom.kiln"))
  expect_close(ggml_predict(model, diag(2)), exp(diag(2) * 2) %*% cbind(1:2))
  expect_close(ggml_evaluate(model, diag(2), c(0, 0))$loss, mean(ggml_predict(model, diag(2))^4))
  model <- ag_load_model(test_path("fixtures", "version-1-tensors.kiln"))
  expect_tensor(model$forward(diag(2)), (matrix(1:4, 2) - 1:2) / sqrt(1 + 1e-5))
})

test_that("foreign, truncated and damaged files are refused", {
  path <- withr::local_tempfile()
  load_bytes <- function(bytes) {
    writeBin(bytes, path)
    tryCatch(ggml_load_model(path), kiln_error_file = conditionMessage)
  }
  expect_kiln_error(ggml_load_model(path), "file", "No such file")
  bytes <- ggml_marshal_model(quiet_fit(iris_model(), iris_x, iris_y))$payload
  expect_match(load_bytes(serialize(iris, NULL)), "not a kiln file")
  expect_match(load_bytes(replace(bytes, 9, as.raw(2))), "newer kiln")
  cuts <- c(0:20, sample(length(bytes) - 1, 60))
  expect_match(vapply(cuts, function(n) load_bytes(utils::head(bytes, n)), ""), "truncated")
  fuzzed <- vapply(
    sample(17:length(bytes), 400),
    function(at) {
      load_bytes(replace(bytes, at, xor(bytes[at], as.raw(sample(255, 1)))))
    },
    ""
  )
  expect_match(fuzzed, "damaged")
})

test_that("a failed or killed save leaves the earlier file whole", {
  path <- file.path(withr::local_tempdir(), "model.kiln")
  model <- ggml_save_model(dense_model(2, 2), path)
  expect_kiln_error(ggml_save_model(replace(model, "note", list(sum)), path), "file", "plain data")
  expect_identical(dir(dirname(path), all.files = TRUE, no.. = TRUE), "model.kiln")
  child <- callr::r_bg(
    function(path) {
      large <- kiln::ggml_layer_dense(kiln::ggml_model_sequential(), 4000, input_shape = 4000)
      repeat {
        kiln::ggml_save_model(large, path)
      }
    },
    list(path)
  )
  while (child$is_alive() && length(dir(dirname(path), all.files = TRUE, no.. = TRUE)) == 1L) {
    Sys.sleep(0.001)
  }
  expect_true(child$kill())
  expect_true(ggml_load_model(path)$input_shape %in% c(2L, 4000L))
})
