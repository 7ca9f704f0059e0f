backend <- skip_without_gpu()
withr::local_seed(11)

seeded_fit <- function(model, x, y, backend, settings = list(), ...) {
  model <- do.call(ggml_compile, c(list(model, backend = backend), settings))
  withr::with_seed(1, quiet_fit(model, x, y, ...))
}

all_weights <- function(model) unlist(ggml_get_weights(model))

expect_fit_like_cpu <- function(model, x, y, settings = list(), ...) {
  expected <- seeded_fit(model, x, y, "cpu", settings, ...)
  found <- on_gpu(seeded_fit(model, x, y, gpu, settings, ...))
  expect_close(all_weights(found), all_weights(expected), 2e-4)
  testthat::expect_equal(found$history, expected$history, tolerance = 1e-3)
  expect_close(on_gpu(ggml_predict(found, x)), ggml_predict(expected, x), 1e-3)
  invisible(found)
}

dropout_net <- ggml_default_mlp(4, 3, hidden_layers = 8, dropout = 0.3)

test_that("every layer trains and predicts as on the CPU", {
  for (entry in layer_zoo()) {
    case <- zoo_case(entry)
    settings <- list(optimizer = "sgd", loss = "mse", learning_rate = 0.01)
    expect_fit_like_cpu(case$model, case$x, case$y, settings, epochs = 2, batch_size = 4)
  }
})

test_that("shuffling, dropout, weights, validation and accumulation match the CPU, and repeat", {
  fit <- function(run, ...) {
    run(
      dropout_net, iris_x, iris_y, ..., epochs = 3, batch_size = 16, validation_split = 0.2,
      sample_weight = rep(1:3, 50)
    )
  }
  settings <- list(accumulation_steps = 3, max_grad_norm = 1)
  fit(expect_fit_like_cpu, settings)
  ranked <- list(loss = "binary_crossentropy", metrics = "auc")
  expect_fit_like_cpu(dense_model(4, 1, "sigmoid"), iris_x, iris_y[, 2], ranked, batch_size = 50)
  first <- fit(expect_fit_like_cpu)
  expect_identical(all_weights(fit(seeded_fit, gpu)), all_weights(first))
  expect_identical(ggml_model_backend(first), backend)
  expect_equal(on_gpu(ggml_evaluate(first, iris_x, iris_y))$n_samples, 150)
})

test_that("a fit of many steps an epoch matches the CPU, and goes on from where it stopped", {
  x <- random_array(1300, 4)
  y <- diag(3)[max.col(x[, 1:3]), ]
  both <- expect_fit_like_cpu(dropout_net, x, y, epochs = 2, batch_size = 4)
  one <- seeded_fit(dropout_net, x, y, gpu, batch_size = 4)
  expect_identical(all_weights(quiet_fit(one, x, y, batch_size = 4)), all_weights(both))
})

test_that("generators and sparse matrices are streamed to the device", {
  skip_if_not_installed("Matrix")
  sparse <- Matrix::Matrix(iris_x, sparse = TRUE)
  expect_fit_like_cpu(dropout_net, sparse, iris_y, batch_size = 50)
  batches <- function(i) if (i <= 3) list(iris_x[50 * i - 0:49, ], iris_y[50 * i - 0:49, ])
  fits <- lapply(c("cpu", gpu), function(backend) {
    all_weights(seeded_fit(dropout_net, batches, NULL, backend, batch_size = 50))
  })
  expect_close(fits[[2]], fits[[1]], 1e-4)
})

test_that("each precision rounds products by about as much as its type does", {
  skip_if_not(backend == "cuda", "only CUDA rounds")
  x <- random_array(256, 256)
  model <- random_model(256, function(x) ggml_layer_dense(x, 256))
  weights <- ggml_get_weights(model)[[1]]
  exact <- add_bias(x %*% weights[[1]], weights[[2]])
  error <- vapply(
    c("f32", "tf32", "f16", "bf16"),
    function(precision) {
      compiled <- ggml_compile(model, loss = "mse", backend = gpu, precision = precision)
      sqrt(sum((ggml_predict(compiled, x) - exact)^2) / sum(exact^2))
    },
    0
  )
  expect_true(all(error < c(1e-6, 1e-3, 1e-3, 5e-3)))
  expect_true(all(error[-1] > c(5e-5, 5e-5, 1e-3)))
})

test_that("a model fitted on a GPU loads and predicts where there is none", {
  skip_if_not(backend == "cuda" && gpu != "gpu", "other back ends can't be hidden")
  fitted <- seeded_fit(dropout_net, iris_x, iris_y, gpu, batch_size = 50)
  path <- withr::local_tempfile()
  ggml_save_model(fitted, path)
  elsewhere <- callr::r(
    function(fitted, path, x) {
      list(
        kiln::ggml_predict(fitted, x), kiln::ggml_predict(kiln::ggml_load_model(path), x),
        kiln::ggml_model_backend(fitted, TRUE)$fallback
      )
    },
    list(fitted, path, iris_x),
    env = c(CUDA_VISIBLE_DEVICES = "", EMULATED_DEVICES = "0")
  )
  expect_close(elsewhere[[1]], ggml_predict(fitted, iris_x))
  expect_identical(elsewhere[-1], list(elsewhere[[1]], TRUE))
})

test_that("parsnip and mlr3 fit on the device that is named", {
  skip_if_not_installed("parsnip")
  skip_if_not_installed("mlr3")
  spec <- parsnip::mlp("classification", epochs = 30) |>
    parsnip::set_engine("ggml", backend = gpu)
  fitted <- on_gpu(fit(spec, Species ~ ., iris))
  expect_gt(mean(predict(fitted, iris)$.pred_class == iris$Species), 0.9)
  learner <- mlr3::lrn("classif.ggml", backend = gpu, epochs = 30)
  on_gpu(learner$train(mlr3::tsk("iris")))
  expect_lt(learner$predict(mlr3::tsk("iris"))$score(), 0.1)
})

test_that("a profile names the device and the layers", {
  profile <- kiln_profile(iris_model(backend = gpu), iris_x, iris_y)
  expect_match(attr(profile, "device"), backend)
  expect_gte(nrow(summary(profile)), 3)
  expect_true(all(profile$microseconds > 0))
})
