skip_if_not_installed("mlr3")
withr::local_seed(8)
lgr::get_logger("mlr3")$set_threshold("warn")

test_that("mlr3's own autotest passes", {
  skip_if_not_installed("mirai")
  results <- callr::r(function() {
    library(mlr3)
    library(kiln)
    library(checkmate)
    library(testthat)
    for (file in dir(system.file("testthat", package = "mlr3"), "^helper", full.names = TRUE)) {
      source(file)
    }
    lapply(c("classif.ggml", "regr.ggml"), function(id) {
      result <- get("run_autotest")(lrn(id))
      if (isTRUE(result)) "passed" else result$error
    })
  })
  expect_identical(results, list("passed", "passed"))
})

test_that("weights change the fit as they should", {
  data <- data.frame(x = rnorm(200), y = rep(c(0, 10), 100), weight = rep(c(9, 1), 100))
  task <- mlr3::as_task_regr(data, "y")
  task$set_col_roles("weight", "weights_learner")
  learner <- mlr3::lrn("regr.ggml", hidden_layers = integer(), learning_rate = 0.01)$train(task)
  expect_equal(mean(learner$predict(task)$response), 1, tolerance = 0.15)
})

test_that("validation stops early and reports the best epoch", {
  learner <- mlr3::lrn("classif.ggml", epochs = 500, patience = 3, validate = 0.3)$train(mlr3::tsk(
    "sonar"
  ))
  losses <- learner$model$model$history$val_loss
  expect_identical(learner$internal_tuned_values, list(epochs = length(losses) - 3L))
  expect_identical(learner$internal_valid_scores$loss, min(losses))
})

test_that("model_fn and training_fn replace the model and the fit", {
  learner <- mlr3::lrn("classif.ggml", predict_type = "prob", epochs = 2)
  plain <- learner$hash
  learner$model_fn <- function(task, n_features, n_out, pars) dense_model(n_features, n_out)
  learner$training_fn <- function(model, x, y, pars) quiet_fit(model, x, y, pars$epochs + 1)
  expect_false(learner$hash == plain)
  learner$train(mlr3::tsk("iris"))
  expect_length(learner$model$model$history$epochs, 3)
  expect_close(
    learner$predict(mlr3::tsk("iris"))$prob, softmax(ggml_predict(learner$model$model, iris))
  )
})

test_that("benchmark runs under forked and socket workers, and its models predict", {
  task <- mlr3::tsk("iris")
  withr::defer(future::plan("sequential"))
  for (workers in c("multicore", "multisession")) {
    future::plan(workers, workers = 2)
    design <- mlr3::benchmark_grid(task, mlr3::lrn("classif.ggml"), mlr3::rsmp("cv", folds = 2))
    returned <- mlr3::benchmark(design, store_models = TRUE)$score()$learner[[1]]
    expect_lt(returned$predict(task)$score(), 0.1)
  }
})
