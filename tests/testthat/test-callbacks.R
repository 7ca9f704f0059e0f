withr::local_seed(5)

# With this model and data, each epoch adds exactly its learning rate to the bias.
rates_under <- function(callbacks, epochs, ...) {
  seen <- new.env()
  watch <- list(on_epoch_end = function(epoch, logs, state) {
    seen$bias[epoch] <- ggml_get_weights(state$model())[[1]]$bias
  })
  model <- ggml_compile(dense_model(1, 1), "sgd", "mae", learning_rate = 1)
  quiet_fit(model, 0, 100, epochs, callbacks = c(callbacks, list(watch)), ...)
  diff(c(0, seen$bias))
}

test_that("schedules set the rate that training uses", {
  cosine <- (1 + cospi(0:3 / 4)) / 2
  expect_close(rates_under(list(ggml_schedule_step_decay(2, 0.5)), 5), c(1, 1, 0.5, 0.5, 0.25))
  expect_close(rates_under(list(ggml_schedule_cosine_decay()), 4), cosine)
  expect_close(rates_under(list(ggml_schedule_cosine_decay(0.2, 2)), 4), c(1, 0.6, 0.2, 0.2))
  expect_close(
    rates_under(list(ggml_schedule_warmup(2), ggml_schedule_cosine_decay()), 4),
    cosine * c(1, 2, 3, 3) / 3
  )
  plateau <- ggml_schedule_reduce_on_plateau(patience = 2, min_lr = 0.3)
  expect_close(
    rates_under(list(plateau), 7, validation_data = list(0, 0)),
    c(1, 1, 1, 0.5, 0.5, 0.3, 0.3)
  )
  own <- list(on_epoch_begin = function(epoch, logs, state) {
    ggml_opt_set_lr(state$lr_ud, sgd_lr = epoch)
  })
  expect_close(rates_under(list(own), 3), 1:3)
})

test_that("early stopping waits, and can restore the best weights", {
  model <- ggml_compile(dense_model(1, 1), "sgd", "mae", learning_rate = 1)
  fit <- function(...) {
    quiet_fit(
      model,
      0,
      100,
      20,
      validation_data = list(0, 3),
      callbacks = list(ggml_callback_early_stopping(...))
    )
  }
  expect_equal(fit(patience = 2)$history$val_loss, c(2, 1, 0, 1, 2))
  expect_equal(c(ggml_predict(fit(patience = 2), 0)), 5)
  expect_equal(c(ggml_predict(fit(patience = 2, restore_best_weights = TRUE), 0)), 3)
  expect_length(fit(patience = 2, min_delta = 5)$history$epochs, 3)
  expect_length(fit("train_loss", 1, mode = "max")$history$epochs, 2)
  expect_length(fit("val_accuracy", 1)$history$epochs, 20)
  expect_kiln_error(fit("val_los"), "argument", "`monitor`")
})

test_that("a fit resumed from a checkpoint equals one that never stopped", {
  path <- withr::local_tempfile()
  callbacks <- list(
    ggml_callback_checkpoint(path, every = 2),
    ggml_schedule_cosine_decay(),
    ggml_schedule_reduce_on_plateau(patience = 2, min_delta = 1)
  )
  crash <- list(on_epoch_end = function(epoch, logs, state) if (epoch == 5) stop("power cut"))
  start <- ggml_layer_batch_norm(dense_model(4, 8)) |>
    ggml_layer_dropout(0.3) |>
    ggml_layer_dense(3) |>
    ggml_compile()
  fit <- function(model, ...) quiet_fit(model, iris_x, iris_y, 9, validation_split = 0.2, ...)
  whole <- withr::with_seed(1, fit(start, callbacks = callbacks))
  expect_error(withr::with_seed(1, fit(start, callbacks = c(callbacks, list(crash)))), "power cut")
  expect_identical(kiln_last_fit()$history$train_loss, whole$history$train_loss[1:5])
  saved <- ggml_load_model(path)
  expect_length(saved$history$epochs, 4)
  resumed <- fit(saved, callbacks = callbacks, resume = TRUE)
  expect_identical(resumed$history, whole$history)
  expect_identical(ggml_get_weights(resumed), ggml_get_weights(whole))
})

test_that("a checkpoint can keep only the best epoch", {
  path <- withr::local_tempfile()
  rates_under(
    list(ggml_callback_checkpoint(path, best_only = TRUE)),
    6,
    validation_data = list(0, 3)
  )
  expect_equal(c(ggml_predict(ggml_load_model(path), 0)), 3)
})

test_that("a malformed callback is refused", {
  expect_kiln_error(rates_under(list(function(...) NULL), 1), "argument", "`callbacks`")
  expect_kiln_error(rates_under(list(list(on_batch_end = print)), 1), "argument", "`callbacks`")
})

test_that("a callback reads the rates that training uses", {
  double <- list(on_epoch_end = function(epoch, logs, state) {
    ggml_opt_set_lr(state$lr_ud, sgd_lr = 2 * ggml_opt_get_lr(state$lr_ud)[["sgd"]])
  })
  expect_close(rates_under(list(double), 3), c(1, 2, 4))
})
