# A linear model of `x` (features x samples), with a dataset of `x` and `y`.
linear_problem <- function(x, y, batch, backend = ggml_backend_cpu_init()) {
  ctx <- ggml_init()
  dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, nrow(x), nrow(y), ncol(x))
  ggml_set_f32(ggml_opt_dataset_data(dataset), x)
  ggml_set_f32(ggml_opt_dataset_labels(dataset), y)
  start <- matrix(sin(seq_len(nrow(x) * nrow(y))), nrow(x))
  w <- ggml_set_param(as_ggml(ctx, start))
  inputs <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, nrow(x), batch)
  list(
    sched = ggml_backend_sched_new(list(backend)), ctx = ctx, dataset = dataset, inputs = inputs,
    outputs = ggml_add(ctx, ggml_mul_mat(ctx, w, inputs), ggml_new_f32(ctx, 0.5)),
    w = w, start = start
  )
}

# The loss and the gradient of that model, by `loss_type`.
linear_reference <- function(type, w, x, y, weights = rep(1, ncol(x))) {
  z <- crossprod(w, x) + 0.5
  p <- apply(z, 2, row_softmax)
  weighted <- (z - y) * rep(if (type == 4) weights else 1, each = nrow(y))
  found <- switch(type + 1,
    list(mean(z), 0 * z + 1 / length(z)),
    list(sum(z), 0 * z + 1),
    list(-sum(y * log(p)) / ncol(x), (p - y) / ncol(x)),
    list(mean((z - y)^2), 2 * (z - y) / length(z)),
    list(mean(weighted * (z - y)), 2 * weighted / length(z))
  )
  list(loss = found[[1]], gradient = tcrossprod(x, found[[2]]), classes = max.col(t(z)) - 1L)
}

fit_linear <- function(problem, ...) {
  parts <- unname(problem[c("sched", "ctx", "inputs", "outputs", "dataset")])
  do.call(ggml_fit_opt, c(parts, list(..., silent = TRUE)))
}

with_rate <- function(rate) {
  list(list(on_epoch_begin = function(epoch, logs, state) ggml_opt_set_lr(state$lr_ud, rate, rate)))
}

# Seven samples in batches of three make one update, which must follow the whole gradient.
expect_one_update <- function(type, backend = ggml_backend_cpu_init()) {
  x <- random_array(4, 7)
  y <- diag(3)[, sample(3, 7, TRUE)]
  for (whole_fit in c(FALSE, TRUE)) {
    problem <- linear_problem(x, y, 3, backend)
    ggml_set_f32(ggml_opt_dataset_weights(problem$dataset), 1:7)
    expected <- linear_reference(type, problem$start, x, y, 1:7)
    sgd <- ggml_opt_optimizer_type_sgd()
    if (whole_fit) {
      history <- fit_linear(problem, type, sgd, 1, 9, callbacks = with_rate(0.1))
      scores <- c(history$train_loss, history$train_accuracy)
      if (type == ggml_opt_loss_type_sum()) expected$gradient <- expected$gradient * 9 / 7
    } else {
      made <- ggml_opt_init_for_fit(
        problem$sched, type, sgd, 4, problem$ctx, problem$inputs, problem$outputs
      )
      ggml_opt_set_lr(made$lr_ud, sgd_lr = 0.1)
      result <- ggml_opt_result_init()
      ggml_opt_epoch(made$opt_ctx, problem$dataset, result, NULL, 7, FALSE, FALSE)
      scores <- c(ggml_opt_result_loss(result)[[1]], ggml_opt_result_accuracy(result)[[1]])
    }
    accuracy <- if (type == 2) mean(expected$classes == max.col(t(y)) - 1) else NA
    testthat::expect_equal(scores, c(expected$loss, accuracy), tolerance = 1e-5)
    expect_close(ggml_get_f32(problem$w), c(problem$start - 0.1 * expected$gradient))
  }
}
