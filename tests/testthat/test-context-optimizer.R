withr::local_seed(3)
x <- random_array(4, 8)
y <- diag(3)[, sample(3, 8, TRUE)]
new_optimizer <- function(problem, type, ...) {
  ggml_opt_init(
    problem$sched, type, ...,
    ctx_compute = problem$ctx, inputs = problem$inputs, outputs = problem$outputs
  )
}

test_that("each loss gives its value and gradient, with accumulation and a short last batch", {
  types <- c(
    ggml_opt_loss_type_mean(), ggml_opt_loss_type_sum(), ggml_opt_loss_type_cross_entropy(),
    ggml_opt_loss_type_mse(), ggml_opt_loss_type_weighted_mse()
  )
  expect_identical(types, 0:4)
  for (type in types) expect_one_update(type)
})

test_that("batches given by hand follow Adam, and every tensor can be read", {
  problem <- linear_problem(x, y, 4)
  opt <- new_optimizer(problem, 2)
  expect_true(ggml_opt_static_graphs(opt))
  expect_identical(ggml_opt_optimizer_name(ggml_opt_context_optimizer_type(opt)), "adamw")
  expect_kiln_error(ggml_opt_eval(opt), "argument", "ggml_opt_alloc")
  result <- ggml_opt_result_init()
  w <- problem$start
  m <- v <- 0
  seen <- list()
  for (t in 1:2) {
    rows <- 4 * t - 3:0
    ggml_opt_alloc(opt)
    ggml_opt_dataset_get_batch(problem$dataset, ggml_opt_inputs(opt), ggml_opt_labels(opt), t - 1)
    ggml_opt_eval(opt, result)
    seen[[t]] <- now <- linear_reference(2, w, x[, rows], y[, rows])
    expect_close(ggml_get_f32(ggml_opt_outputs(opt)), c(crossprod(w, x[, rows]) + 0.5))
    expect_close(ggml_get_f32(ggml_opt_loss(opt)), now$loss)
    expect_close(ggml_get_f32(ggml_opt_grad_acc(opt, problem$w)), c(now$gradient))
    expect_identical(ggml_get_i32(ggml_opt_pred(opt)), now$classes)
    expect_equal(ggml_get_i32(ggml_opt_ncorrect(opt)), sum(y[cbind(now$classes + 1, rows)]))
    m <- 0.9 * m + 0.1 * now$gradient
    v <- 0.999 * v + 0.001 * now$gradient^2
    w <- w - 0.001 * m / (1 - 0.9^t) / (sqrt(v / (1 - 0.999^t)) + 1e-8)
    expect_close(ggml_get_f32(problem$w), c(w), 1e-6)
  }
  losses <- vapply(seen, `[[`, 0, "loss")
  expect_close(unname(ggml_opt_result_loss(result)), c(mean(losses), sd(losses) / sqrt(2)))
  expect_identical(ggml_opt_result_pred(result), unlist(lapply(seen, `[[`, "classes")))
  right <- y[cbind(ggml_opt_result_pred(result) + 1, 1:8)]
  expect_equal(
    ggml_opt_result_accuracy(result), c(accuracy = mean(right), uncertainty = sd(right) / sqrt(8))
  )
  ggml_opt_result_reset(result)
  expect_equal(c(ggml_opt_result_ndata(result), ggml_opt_result_loss(result)[[1]]), c(0, NA))

  ggml_opt_reset(opt, optimizer = TRUE)
  expect_equal(ggml_get_f32(ggml_opt_grad_acc(opt, problem$w)), numeric(12))
  ggml_opt_eval(opt)
  first_step <- sign(linear_reference(2, w, x[, 5:8], y[, 5:8])$gradient)
  expect_close(ggml_get_f32(problem$w), c(w - 0.001 * first_step), 1e-6)
  labels <- ggml_opt_labels(opt)
  for (time in 1:2) {
    ggml_opt_free(opt)
    ggml_opt_result_free(result)
    ggml_opt_dataset_free(problem$dataset)
  }
  expect_kiln_error(ggml_get_f32(labels), "argument", "freed")
  expect_kiln_error(ggml_opt_eval(opt), "argument", "freed")
  expect_kiln_error(ggml_opt_dataset_ndata(problem$dataset), "argument", "freed")
})

test_that("graphs may change from batch to batch", {
  problem <- linear_problem(x, y, 4)
  opt <- ggml_opt_init(problem$sched, 3, ggml_opt_optimizer_type_sgd(), opt_period = 2)
  expect_kiln_error(ggml_opt_alloc(opt), "argument", "prepare_alloc")
  gradient <- 0
  for (rows in list(1:2, 3:8)) {
    ggml_with_temp_ctx(0, {
      inputs <- as_ggml(ctx, x[, rows])
      outputs <- ggml_add(ctx, ggml_mul_mat(ctx, problem$w, inputs), ggml_new_f32(ctx, 0.5))
      ggml_opt_prepare_alloc(opt, ctx, ggml_build_forward(ctx, outputs), inputs, outputs)
      ggml_opt_alloc(opt)
      ggml_set_f32(ggml_opt_labels(opt), y[, rows])
      ggml_opt_eval(opt)
    })
    gradient <- gradient + linear_reference(3, problem$start, x[, rows], y[, rows])$gradient / 2
  }
  expect_close(ggml_get_f32(problem$w), c(problem$start - 0.001 * gradient), 1e-6)
  expect_identical(ggml_opt_default_params(problem$sched, 3)$opt_period, 1L)
})

test_that("an epoch trains on the first samples, evaluates the rest and calls back", {
  problem <- linear_problem(x, y, 2)
  opt <- new_optimizer(problem, 3)
  results <- replicate(2, ggml_opt_result_init())
  calls <- NULL
  note <- function(train, ibatch, ibatch_max, t_start_us, result) {
    calls <<- rbind(calls, c(train, ibatch, ibatch_max, ggml_opt_result_ndata(result)))
  }
  ggml_opt_epoch(opt, problem$dataset, results[[1]], results[[2]], 5, note, note)
  expect_equal(calls, cbind(c(1, 1, 1, 0, 0), c(1:3, 1:2), c(3, 3, 3, 2, 2), c(2, 4, 5, 2, 3)))
  held_out <- linear_reference(3, matrix(ggml_get_f32(problem$w), 4), x[, 6:8], y[, 6:8])
  expect_close(ggml_opt_result_loss(results[[2]])[["loss"]], held_out$loss)
})

test_that("shuffling keeps shards whole and later samples in place, and follows the seed", {
  opt <- ggml_opt_init(ggml_backend_sched_new(list()), 0)
  shuffled <- function(seed) {
    withr::local_seed(seed)
    dataset <- ggml_opt_dataset_init(GGML_TYPE_I32, GGML_TYPE_F32, 1, 0, 40, ndata_shard = 2)
    expect_null(ggml_opt_dataset_labels(dataset))
    ggml_set_i32(ggml_opt_dataset_data(dataset), 1:40)
    ggml_opt_dataset_shuffle(opt, dataset, 30)
    batch <- ggml_new_tensor_1d(ggml_init(), GGML_TYPE_F32, 40)
    ggml_opt_dataset_get_batch(dataset, batch, ibatch = 0)
    matrix(ggml_get_f32(batch), 2)
  }
  order <- shuffled(1)
  expect_equal(c(order[2, ] - order[1, ], sort(order), order[31:40]), c(rep(1, 20), 1:40, 31:40))
  expect_identical(shuffled(1), order)
  expect_false(identical(shuffled(2), order))
})

test_that("a fit learns iris, holds samples out, stops early and repeats with a seed", {
  fitted <- function(...) {
    withr::local_seed(1)
    problem <- linear_problem(t(scale(iris[1:4])), diag(3)[, iris$Species], 16)
    fit_linear(problem, 2, val_split = 0.2, ...)
  }
  history <- fitted(nepoch = 40, callbacks = with_rate(0.1))
  expect_named(history, c("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy"))
  expect_gt(history$train_accuracy[40], 0.8)
  expect_equal(history$val_accuracy * 30, round(history$val_accuracy * 30))
  expect_identical(fitted(nepoch = 40, callbacks = with_rate(0.1)), history)
  stopping <- ggml_callback_early_stopping(patience = 2, min_delta = 10)
  expect_equal(fitted(callbacks = list(stopping, ggml_schedule_cosine_decay()))$epoch, 1:3)
  restoring <- ggml_callback_early_stopping(restore_best_weights = TRUE)
  expect_kiln_error(fitted(callbacks = list(restoring)), "argument", "needs a model")
})

test_that("a fit looks up tokens, and refuses what it can't train", {
  sched <- ggml_backend_sched_new(list())
  ctx <- local_context()
  dataset <- ggml_opt_dataset_init(GGML_TYPE_I32, GGML_TYPE_F32, 1, 1, 4)
  ggml_set_i32(ggml_opt_dataset_data(dataset), c(0, 2, 1, 2))
  ggml_set_f32(ggml_opt_dataset_labels(dataset), c(1, 2, 3, 4))
  table <- ggml_set_param(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 3))
  tokens <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 4)
  fit <- function(outputs = ggml_get_rows(ctx, table, tokens), ...) {
    ggml_opt_fit(sched, ctx, tokens, outputs, dataset, optimizer = 1, silent = TRUE, ...)
  }
  fit()
  expect_close(1000 * ggml_get_f32(table), c(1, 3, 6) / 2)
  expect_kiln_error(fit(ggml_sum(ctx, ggml_get_rows(ctx, table, tokens))), "shape", "4 samples")
  expect_kiln_error(fit(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)), "argument", "depends on")
  expect_kiln_error(fit(loss_type = 2), "shape", "two classes")
  ggml_set_i32(ggml_opt_dataset_data(dataset), c(0, 3, 1, 2))
  expect_kiln_error(fit(), "value", "out of range")
  ggml_set_f32(ggml_opt_dataset_labels(dataset), c(1, NA, 3, 4))
  expect_kiln_error(fit(), "value", "missing")

  problem <- linear_problem(x * 1e3, y, 2)
  expect_kiln_error(fit_linear(problem, 3, 1, 1, 2, callbacks = with_rate(1e6)), "diverged")
  expect_close(ggml_get_f32(problem$w), c(problem$start))
})
