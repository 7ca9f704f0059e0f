skip_if_not_installed("parsnip")
withr::local_seed(7)

network <- function(mode, ..., engine = list()) {
  rlang::inject(parsnip::set_engine(parsnip::mlp(mode, "ggml", ...), "ggml", !!!engine))
}

test_that("classification gives parsnip's tibbles for any number of rows", {
  fitted <- fit(network("classification"), Species ~ ., iris)
  p <- predict(fitted, iris, type = "prob")
  expect_named(p, paste0(".pred_", levels(iris$Species)))
  expect_gt(mean(predict(fitted, iris)$.pred_class == iris$Species), 0.95)
  expect_equal(predict(fitted, rev(iris[1, ]), type = "prob"), p[1, ], tolerance = 1e-6)
  expect_identical(predict(fitted, iris[0, ])$.pred_class, iris$Species[0])
  holed <- iris[1:2, ]
  holed[1, 1] <- NA
  expect_identical(is.na(predict(fitted, holed)$.pred_class), c(TRUE, FALSE))
  expect_kiln_error(
    fit(network("classification"), Species ~ ., rbind(iris, holed)),
    "value",
    "Sepal.Length"
  )
  again <- callr::r(
    function(fitted) parsnip::predict.model_fit(fitted, iris, type = "prob"),
    list(fitted)
  )
  expect_identical(again, p)

  engine <- parsnip::extract_fit_engine(fitted)
  expect_identical(tidy(engine)$params, c(640, 0, 8256, 0, 195))
  expect_identical(glance(engine)$epochs, 200L)
  expect_named(augment(engine, iris), c(names(iris), ".pred_class", names(p)))
})

test_that("every parameter of mlp() reaches the model", {
  spec <- network(
    "regression", hidden_units = 5, penalty = 0.01, dropout = 0.1, epochs = 3, activation = "tanh",
    learn_rate = 0.02, engine = list(seed = 1, batch_size = 8)
  )
  weights <- runif(32)
  found <- fit(spec, mpg ~ wt + hp, mtcars, case_weights = parsnip::importance_weights(weights))
  model <- dense_model(2, 5, "tanh", l2 = 0.01) |>
    ggml_layer_dropout(0.1) |>
    ggml_layer_dense(1, l2 = 0.01) |>
    ggml_compile(loss = "mse", learning_rate = 0.02)
  model <- withr::with_seed(
    1,
    quiet_fit(model, mpg ~ wt + hp, mtcars, 3, 8, sample_weight = weights, standardize = TRUE)
  )
  expect_identical(predict(found, mtcars)$.pred, c(ggml_predict(model, mtcars)))
})

test_that("an engine's seed leaves R's generator alone", {
  before <- .Random.seed
  kiln_mlp(iris_x, iris$Species, epochs = 1, seed = 1)
  expect_identical(.Random.seed, before)
})

test_that("the engines register whichever package loads first", {
  skip_if_not_installed("mlr3")
  for (order in list(c("kiln", "parsnip", "mlr3"), c("parsnip", "mlr3", "kiln"))) {
    expect_true(callr::r(
      function(order) {
        lapply(order, loadNamespace)
        "ggml" %in% parsnip::show_engines("mlp")$engine && mlr3::mlr_learners$has("regr.ggml")
      },
      list(order)
    ))
  }
})

test_that("tune_grid runs a workflow under forked and socket workers", {
  skip_if_not_installed("tune")
  skip_if_not_installed("future")
  spec <- network("classification", hidden_units = tune::tune(), epochs = 5)
  flow <- workflows::workflow(Species ~ ., spec)
  folds <- rsample::vfold_cv(iris, 2)
  withr::defer(future::plan("sequential"))
  for (workers in c("multicore", "multisession")) {
    future::plan(workers, workers = 2)
    # Where systemd is absent, tune's dependencies warn while looking for the time zone.
    withr::local_envvar(TZ = "UTC")
    tuned <- tune::tune_grid(
      flow, folds, grid = data.frame(hidden_units = c(2, 8)),
      control = tune::control_grid(extract = identity)
    )
    returned <- tuned$.extracts[[1]]$.extracts[[2]]
    expect_identical(tidy(parsnip::extract_fit_engine(returned))$units[1], 8L)
    expect_s3_class(predict(returned, iris)$.pred_class, "factor")
  }
})
