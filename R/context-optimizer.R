#' Datasets and results for ggml's optimiser
#'
#' A dataset holds samples in the columns of its tensors, which you fill with [ggml_set_f32()].
#' Shuffling changes the order in which batches take them, and moves nothing. A result adds up what
#' [ggml_opt_eval()] and [ggml_opt_epoch()] measure. Freeing twice is harmless.
#' @param type_data,type_label `GGML_TYPE_` constants.
#' @param ne_datapoint,ne_label The elements in a sample, and in its label, which may be 0.
#' @param ndata The number of samples.
#' @param ndata_shard How many consecutive samples stay together when they are shuffled.
#' @param dataset,result A dataset, and a result.
#' @param data_batch,labels_batch Tensors that hold a whole number of samples, and their labels.
#' @param ibatch A batch's number, from 0.
#' @return A loss or an accuracy comes with its standard error, named `uncertainty`. What has not
#'   been measured is `NA`.
#' @examples
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 2, 0, ndata = 4)
#' ggml_set_f32(ggml_opt_dataset_data(dataset), 1:8)
#' batch <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 2, 2)
#' ggml_opt_dataset_get_batch(dataset, batch, ibatch = 1)
#' ggml_get_f32(batch)
#' @name ggml_opt_datasets
#' @eval context_help("datasets")
NULL

define_context_page(
  "datasets",
  opt_dataset_init = c(
    "type_data, type_label, ne_datapoint, ne_label, ndata, ndata_shard = 1", "a dataset of zeros."
  ),
  opt_dataset_ndata = c("dataset", "its number of samples."),
  "opt_dataset_data opt_dataset_labels" = c("dataset", "its tensors, or `NULL` with no labels."),
  opt_dataset_weights = c("dataset", "each sample's weight in the weighted loss; at first 1."),
  opt_result_init = c("", "an empty result."),
  opt_result_ndata = c("result", "how many samples it has seen."),
  opt_result_loss = c("result", "their mean loss, or for the loss that is a sum, their total."),
  "opt_result_accuracy opt_result_pred" = c(
    "result", "with cross-entropy, the share that were right, and each one's class from 0."
  )
)

define_context_page(
  "datasets",
  quiet = TRUE,
  opt_dataset_get_batch = c(
    "dataset, data_batch, labels_batch = NULL, ibatch", "copies a batch into tensors."
  ),
  opt_dataset_free = c("dataset", "frees it, with its tensors."),
  "opt_result_reset opt_result_free" = c("result", "empty it, and free it.")
)

#' Losses and optimisers for graphs of ggml tensors
#'
#' These give the constants for [ggml_opt_init()] and [ggml_fit_opt()]. The losses are the mean or
#' the sum of the outputs themselves; cross-entropy between each row of logits and a row of
#' probabilities; and the mean squared error, alone or times each sample's weight. Both optimisers
#' start with a learning rate of 0.001, and have no weight decay.
#' @param optimizer_type,loss_type Such constants.
#' @param sched A [scheduler][ggml_backend_sched_new].
#' @return An integer, a name, or a list of the default settings.
#' @examples
#' ggml_opt_optimizer_name(ggml_opt_optimizer_type_sgd())
#' @export
ggml_opt_loss_type_mean <- function() 0L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_loss_type_sum <- function() 1L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_loss_type_cross_entropy <- function() 2L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_loss_type_mse <- function() 3L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_loss_type_weighted_mse <- function() 4L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_optimizer_type_adamw <- function() 0L

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_optimizer_type_sgd <- function() 1L

# The word for a constant that counts from 0.
name_numbered <- function(x, names, arg = deparse(substitute(x))) {
  if (check_count(x, 0L, arg) >= length(names)) {
    abort_must_be(arg, paste("below", length(names)), x)
  }
  names[[x + 1L]]
}

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_optimizer_name <- function(optimizer_type) name_numbered(optimizer_type, c("adamw", "sgd"))

#' @rdname ggml_opt_loss_type_mean
#' @export
ggml_opt_default_params <- function(sched, loss_type) {
  check_scheduler(sched)
  list(
    loss_type = name_numbered(loss_type, 0:ggml_opt_loss_type_weighted_mse()), build_type = 30L,
    opt_period = 1L, optimizer = ggml_opt_optimizer_type_adamw()
  )
}

default_rates <- function(optimizer) new_rates(0.001, name_numbered(optimizer, c("adamw", "sgd")))

check_optimizer <- function(opt_ctx) check_ggml_object(opt_ctx, "optimizer")

trainer_call <- function(.name, opt_ctx, ...) {
  context_call(.name, opt_ctx = check_optimizer(opt_ctx)$handle, ...)
}

run_trainer <- function(.name, opt_ctx, ...) {
  sched <- check_optimizer(opt_ctx)$sched
  with_threads(threads_of(sched), trainer_call(
    .name, opt_ctx, placement = placement_of(sched), rate = current_rate(opt_ctx$lr_ud), ...
  ))
}

#' Train a graph of ggml tensors, a batch at a time
#'
#' An optimiser adds a loss to `outputs`, and changes the tensors marked by [ggml_set_param()]. For
#' each batch, call `ggml_opt_alloc()`, set the inputs and `ggml_opt_labels()`, and call
#' `ggml_opt_eval()`. Or let `ggml_opt_epoch()` take the batches from a
#' [dataset][ggml_opt_datasets]. For a whole fit, [ggml_fit_opt()] is faster.
#'
#' With no graph at the start, give one to `ggml_opt_prepare_alloc()` before each batch. That frees
#' the last graph's labels and loss, and keeps the optimiser's state for each parameter.
#'
#' An epoch uses every sample. A short last batch is filled with repeats that count for nothing, and
#' ends with an update.
#' @param sched A [scheduler][ggml_backend_sched_new].
#' @param loss_type,optimizer [Constants][ggml_opt_loss_type_mean]. For `ggml_opt_reset()`,
#'   `optimizer` is whether to forget its state as well as the gradients.
#' @param opt_period How many batches' gradients make one update.
#' @param ctx_compute The graph's context.
#' @param inputs,outputs The tensor that takes a batch, and the model's result.
#' @param opt_ctx An optimiser.
#' @param graph A graph, whose results are all computed.
#' @param backward Whether to train, or only to evaluate.
#' @param result,result_train,result_eval [Results][ggml_opt_datasets] to add to, or `NULL`.
#' @param node A parameter.
#' @param dataset A dataset.
#' @param idata How many samples to shuffle, from the first; -1 for all. [set.seed()] fixes it.
#' @param idata_split How many samples to train on; -1 for all. The rest are evaluated.
#' @param callback_train,callback_eval Whether to show a progress bar, or a function to call after
#'   each batch with `train`, `ibatch` (from 1), `ibatch_max`, `t_start_us` and `result`.
#' @return `ggml_opt_init_for_fit()` gives a list of `opt_ctx` and `lr_ud`, which is for
#'   [ggml_opt_set_lr()]. The functions named after tensors give them, or `NULL` if there is none:
#'   only cross-entropy has `pred` and `ncorrect`. `ggml_opt_grad_acc()` gives the sum of the
#'   gradients in the latest update, each divided by `opt_period` unless the loss is a sum.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 3)
#' w <- ggml_set_param(ggml_new_f32(ctx, 0))
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' made <- ggml_opt_init_for_fit(
#'   sched, ggml_opt_loss_type_mse(), ggml_opt_optimizer_type_sgd(), 1, ctx, x, ggml_mul(ctx, x, w)
#' )
#' ggml_opt_set_lr(made$lr_ud, sgd_lr = 0.1)
#' for (step in 1:10) {
#'   ggml_opt_alloc(made$opt_ctx)
#'   ggml_set_f32(x, 1:3)
#'   ggml_set_f32(ggml_opt_labels(made$opt_ctx), c(2, 4, 6))
#'   ggml_opt_eval(made$opt_ctx)
#' }
#' ggml_get_f32(w)
#' @export
ggml_opt_init <- function(
  sched, loss_type, optimizer = ggml_opt_optimizer_type_adamw(), opt_period = 1L,
  ctx_compute = NULL, inputs = NULL, outputs = NULL
) {
  opt_ctx <- new_ggml_object(
    "optimizer",
    sched = check_scheduler(sched), lr_ud = default_rates(optimizer), type = as.integer(optimizer),
    static = !is.null(c(ctx_compute, inputs, outputs)),
    handle = context_call(
      "new_trainer", loss_type = loss_type, optimizer = optimizer, opt_period = opt_period
    )
  )
  if (opt_ctx$static) {
    trainer_call(
      "bind_trainer", opt_ctx, ctx_compute = ctx_compute, inputs = inputs, outputs = outputs
    )
  }
  opt_ctx
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_init_for_fit <- function(
  sched, loss_type, optimizer = ggml_opt_optimizer_type_adamw(), opt_period = 1L,
  ctx_compute = NULL, inputs = NULL, outputs = NULL
) {
  opt_ctx <- ggml_opt_init(sched, loss_type, optimizer, opt_period, ctx_compute, inputs, outputs)
  list(opt_ctx = opt_ctx, lr_ud = opt_ctx$lr_ud)
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_prepare_alloc <- function(opt_ctx, ctx_compute, graph, inputs, outputs) {
  if (ggml_opt_static_graphs(opt_ctx)) {
    abort_kiln("argument", "`opt_ctx` was made with a graph, so it can't take another.")
  }
  invisible(trainer_call(
    "bind_trainer", opt_ctx,
    ctx_compute = ctx_compute, graph = graph, inputs = inputs, outputs = outputs
  ))
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_alloc <- function(opt_ctx, backward = TRUE) {
  invisible(trainer_call("prepare_trainer", opt_ctx, backward = backward))
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_eval <- function(opt_ctx, result = NULL) {
  invisible(run_trainer("evaluate_trainer", opt_ctx, result = result))
}

check_batch_callback <- function(callback, arg = deparse(substitute(callback))) {
  if (!is.function(callback) && !is.null(callback) && !rlang::is_bool(callback)) {
    abort_must_be(arg, "TRUE, FALSE or a function", callback)
  }
}

# Takes the samples from `begin`, which counts from 0, to just before `end`.
run_opt_pass <- function(opt_ctx, dataset, result, begin, end, train, callback) {
  if (begin == end) {
    return()
  }
  ggml_opt_alloc(opt_ctx, train)
  size <- context_call("batch_size", dataset = dataset, inputs = ggml_opt_inputs(opt_ctx))
  started <- ggml_time_us()
  if (isTRUE(callback)) {
    cli::cli_progress_bar(if (train) "Training" else "Evaluating", total = end - begin)
  }
  at <- begin
  while (at < end) {
    # A callback may have used the optimiser in the other way.
    ggml_opt_alloc(opt_ctx, train)
    at <- run_trainer(
      "run_batches", opt_ctx, dataset = dataset, result = result, begin = at, end = end,
      seconds = if (is.function(callback)) 0 else 0.1
    )
    if (isTRUE(callback)) {
      cli::cli_progress_update(set = at - begin)
    } else if (is.function(callback)) {
      callback(train, ceiling((at - begin) / size), ceiling((end - begin) / size), started, result)
    }
  }
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_epoch <- function(
  opt_ctx, dataset, result_train = NULL, result_eval = NULL, idata_split, callback_train = TRUE,
  callback_eval = TRUE
) {
  check_batch_callback(callback_train)
  check_batch_callback(callback_eval)
  ndata <- ggml_opt_dataset_ndata(dataset)
  if (check_count(idata_split, -1L) > ndata) {
    abort_must_be("idata_split", paste("at most", ndata), idata_split)
  }
  split <- if (idata_split < 0) ndata else idata_split
  run_opt_pass(opt_ctx, dataset, result_train, 0, split, TRUE, callback_train)
  run_opt_pass(opt_ctx, dataset, result_eval, split, ndata, FALSE, callback_eval)
  invisible()
}

shuffle_dataset <- function(dataset, idata) {
  invisible(context_call("shuffle_dataset", dataset = dataset, idata = idata, seed = draw_seed()))
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_dataset_shuffle <- function(opt_ctx, dataset, idata = -1) {
  check_optimizer(opt_ctx)
  shuffle_dataset(dataset, idata)
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_reset <- function(opt_ctx, optimizer = FALSE) {
  invisible(trainer_call("reset_trainer", opt_ctx, optimizer = optimizer))
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_free <- function(opt_ctx) {
  if (!is.environment(opt_ctx) || length(opt_ctx) > 0L) {
    trainer_call("free_trainer", opt_ctx)
  }
  free_ggml_object(opt_ctx, "optimizer")
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_static_graphs <- function(opt_ctx) check_optimizer(opt_ctx)$static

#' @rdname ggml_opt_init
#' @export
ggml_opt_context_optimizer_type <- function(opt_ctx) check_optimizer(opt_ctx)$type

#' @rdname ggml_opt_init
#' @export
ggml_opt_inputs <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 1L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_outputs <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 2L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_labels <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 3L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 4L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_pred <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 5L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_ncorrect <- function(opt_ctx) trainer_call("trainer_tensor", opt_ctx, which = 6L)

#' @rdname ggml_opt_init
#' @export
ggml_opt_grad_acc <- function(opt_ctx, node) trainer_call("summed_gradient", opt_ctx, node = node)
