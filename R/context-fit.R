#' Fit a graph of ggml tensors to a dataset
#'
#' Trains the tensors marked by [ggml_set_param()] in the loop that [ggml_fit()] uses: each step is
#' one compiled program, in f32, on the first of the scheduler's back ends that has every op. The
#' tensors are brought up to date after each epoch.
#'
#' Samples are shuffled one by one in each epoch, which [set.seed()] fixes, and all are used. The
#' held-out ones are chosen at random, by shuffling `dataset` once.
#' @inheritParams ggml_opt_init
#' @param loss_type,optimizer [Constants][ggml_opt_loss_type_mean].
#' @param nepoch The most epochs to run.
#' @param nbatch_logical The samples in one update. It is rounded down to a whole number of the
#'   batches that `inputs` holds, and at least one. With the loss that is a sum, a short last
#'   update is scaled up to that size.
#' @param val_split The share of samples to hold out.
#' @param callbacks As for [ggml_fit()], except those that save or restore a model. The learning
#'   rate is 0.001 until one calls [ggml_opt_set_lr()].
#' @param silent Whether to hide the progress.
#' @return A data frame of `epoch`, `train_loss`, `train_accuracy`, `val_loss` and `val_accuracy`,
#'   which is invisible from `ggml_opt_fit()`. Only cross-entropy has an accuracy.
#' @examples
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 4, 3, 150)
#' ggml_set_f32(ggml_opt_dataset_data(dataset), t(scale(iris[1:4])))
#' ggml_set_f32(ggml_opt_dataset_labels(dataset), diag(3)[, iris$Species])
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 32)
#' w <- ggml_set_param(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 3))
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' ggml_fit_opt(
#'   sched, ctx, x, ggml_mul_mat(ctx, w, x), dataset, ggml_opt_loss_type_cross_entropy(),
#'   nepoch = 3, val_split = 0.2, silent = TRUE
#' )
#' @export
ggml_fit_opt <- function(
  sched, ctx_compute, inputs, outputs, dataset, loss_type = ggml_opt_loss_type_mse(),
  optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 10L, nbatch_logical = 32L, val_split = 0,
  callbacks = list(), silent = FALSE
) {
  ndata <- ggml_opt_dataset_ndata(dataset)
  plan <- list(
    epochs = check_count(nepoch), verbose = if (check_flag(silent)) 0L else 1L,
    callbacks = check_callbacks(callbacks), ndata = ndata,
    split = ndata - ceiling(round(ndata * check_number(val_split, "[0, 1)"), 6L))
  )
  if (plan$split < 1) {
    abort_kiln("argument", "`val_split` leaves no sample to train on.")
  }
  state <- new_graph_fit_state(plan$epochs, optimizer)
  placement <- placement_of(check_scheduler(sched))
  if (plan$split < ndata) {
    shuffle_dataset(dataset, -1)
  }
  fit <- context_call(
    "new_fit",
    ctx_compute = ctx_compute, inputs = inputs, outputs = outputs, dataset = dataset,
    loss_type = loss_type, optimizer = optimizer, nbatch_logical = nbatch_logical,
    seed = draw_seed(), placement = placement
  )
  on.exit(context_call("free_fit", fit = fit))
  progress <- new_progress(plan, plan$split, plan$epochs, environment())
  while (length(state$logs) < plan$epochs && !isTRUE(state$stop)) {
    with_threads(threads_of(sched), run_graph_epoch(fit, plan, state, progress))
  }
  progress$finish(state$logs)
  logs <- matrix(as.double(unlist(state$logs)), ncol = 4L, byrow = TRUE)
  colnames(logs) <- graph_fit_metrics
  data.frame(epoch = seq_along(state$logs), logs)
}

graph_fit_metrics <- c("train_loss", "train_accuracy", "val_loss", "val_accuracy")

new_graph_fit_state <- function(epochs, optimizer) {
  lr_ud <- default_rates(optimizer)
  list2env(parent = emptyenv(), list(
    stop = FALSE, nepoch = epochs, lr_ud = lr_ud, base_rate = current_rate(lr_ud), memory = list(),
    logs = list(), model = refuse_model
  ))
}

refuse_model <- function(...) {
  abort_kiln("argument", "One of `callbacks` needs a model, but this fit has only a graph.")
}

run_graph_pass <- function(fit, begin, end, rate = NULL, on_progress = NULL) {
  context_call("begin_pass", fit = fit, begin = begin, end = end, rate = rate)
  left <- end - begin
  while (left > 0) {
    now <- context_call("advance_pass", fit = fit)
    if (!is.null(on_progress)) on_progress(left - now[["left"]], now[["loss"]])
    left <- now[["left"]]
  }
  context_call("finish_pass", fit = fit)
}

run_graph_epoch <- function(fit, plan, state, progress) {
  epoch <- length(state$logs) + 1L
  call_back(plan$callbacks, "on_epoch_begin", epoch, list(), state)
  if (isTRUE(state$stop)) {
    return()
  }
  progress$begin(epoch)
  logs <- c(
    run_graph_pass(fit, 0, plan$split, current_rate(state$lr_ud), progress$step),
    if (plan$split < plan$ndata) run_graph_pass(fit, plan$split, plan$ndata) else c(NA, NA)
  )
  names(logs) <- graph_fit_metrics
  state$logs[[epoch]] <- logs
  progress$end(epoch, logs)
  call_back(plan$callbacks, "on_epoch_end", epoch, as.list(logs), state)
  if (!is.null(state$checkpoints)) refuse_model()
}

#' @rdname ggml_fit_opt
#' @export
ggml_opt_fit <- function(
  sched, ctx_compute, inputs, outputs, dataset, loss_type = ggml_opt_loss_type_mse(),
  optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 1, nbatch_logical = 32, val_split = 0,
  silent = FALSE
) {
  invisible(ggml_fit_opt(
    sched, ctx_compute, inputs, outputs, dataset, loss_type, optimizer, nepoch, nbatch_logical,
    val_split, list(), silent
  ))
}
