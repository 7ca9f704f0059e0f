hooks <- c("on_epoch_begin", "on_epoch_end")

check_callbacks <- function(callbacks) {
  if (any(names(callbacks) %in% hooks)) {
    callbacks <- list(callbacks)
  }
  is_callback <- function(callback) {
    is.list(callback) &&
      any(names(callback) %in% hooks) &&
      all(grep("^on_", names(callback), value = TRUE) %in% hooks) &&
      all(vapply(callback[names(callback) %in% hooks], is.function, NA))
  }
  if (!all(vapply(as.list(callbacks), is_callback, NA))) {
    abort_must_be(
      "callbacks",
      "lists with the functions `on_epoch_begin` or `on_epoch_end`",
      callbacks
    )
  }
  callbacks
}

call_back <- function(callbacks, hook, epoch, logs, state) {
  for (callback in callbacks) {
    if (!is.null(callback[[hook]])) callback[[hook]](epoch, logs, state)
  }
}

# A function that gives the epochs since `monitor` last improved, or NA if it has no value.
# Its counts live in the fit's state, so a callback can be reused and a checkpoint can keep them.
improvement_watch <- function(key, monitor, min_delta, mode) {
  check_string(monitor)
  check_number(min_delta)
  mode <- check_choice(mode, c("auto", "min", "max"))
  falls <- mode == "min" || mode == "auto" && grepl("loss|mae|mse", monitor)
  function(logs, state) {
    if (!monitor %in% names(logs)) {
      abort_must_be("monitor", paste("one of", format_names(names(logs), "\"")), monitor)
    }
    score <- if (falls) logs[[monitor]] else -logs[[monitor]]
    if (is.na(score)) {
      return(NA)
    }
    seen <- state$memory[[key]] %||% list(best = Inf, wait = 0L)
    if (score < seen$best - min_delta) {
      seen <- list(best = score, wait = 0L)
    } else {
      seen$wait <- seen$wait + 1L
    }
    state$memory[[key]] <- seen
    seen$wait
  }
}

#' Callbacks
#'
#' Pass these to [ggml_fit()] in `callbacks`. See [ggml_schedule_step_decay()] for learning rates.
#'
#' Your own callback is a list with the function `on_epoch_begin`, `on_epoch_end` or both, called
#' as `(epoch, logs, state)`. `logs` is empty at the start, and has the epoch's scores at the end.
#' `state` is an environment with:
#'
#' * `stop`: set it to `TRUE` to end the fit.
#' * `nepoch`: the number of epochs asked for.
#' * `lr_ud`: the learning rate, for [ggml_opt_get_lr()] and [ggml_opt_set_lr()].
#' * `model()`: the model as it now stands.
#' * `memory`: a list for plain data that a resumed fit should get back.
#' @param monitor The name of a score in the history. Epochs where it is `NA` are skipped.
#' @param patience Act after this many epochs with no improvement.
#' @param min_delta The least change that is an improvement.
#' @param mode `"min"`, `"max"`, or `"auto"`, which minimises losses and errors.
#' @param restore_best_weights Whether the fit returns the best epoch's weights, whether or not it
#'   stops early.
#' @param path Where to save the model; see [ggml_save_model()].
#' @param every Save after every so many epochs.
#' @param best_only Whether to save only when `monitor` is the best so far.
#' @return A callback.
#' @examples
#' stop_early <- ggml_callback_early_stopping(patience = 3, restore_best_weights = TRUE)
#' model <- ggml_default_mlp(4, 3) |>
#'   ggml_compile() |>
#'   ggml_fit(Species ~ ., iris[sample(150), ],
#'     epochs = 100, validation_split = 0.2, callbacks = list(stop_early)
#'   )
#' @export
ggml_callback_early_stopping <- function(
  monitor = "val_loss", patience = 5, min_delta = 0, mode = "auto", restore_best_weights = FALSE
) {
  key <- rlang::hash(list("early stopping", monitor, patience, min_delta, mode))
  waited <- improvement_watch(key, monitor, min_delta, mode)
  patience <- check_count(patience, 0L)
  check_flag(restore_best_weights)
  list(on_epoch_end = function(epoch, logs, state) {
    wait <- waited(logs, state)
    if (isTRUE(wait >= max(patience, 1L))) {
      state$stop <- TRUE
    }
    if (isTRUE(wait == 0L)) {
      state$memory$best_epoch <- epoch
    }
    if (isTRUE(wait == 0L) && restore_best_weights) {
      state$memory$best_weights <- ggml_get_weights(state$model(with_state = FALSE))
    }
  })
}

with_best_weights <- function(model, state) {
  best <- state$memory$best_weights
  if (!is.null(best) && state$memory$best_epoch < length(state$logs)) {
    model <- ggml_set_weights(model, best)
  }
  model$best_epoch <- state$memory$best_epoch
  model
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_callback_checkpoint <- function(
  path, every = 1L, best_only = FALSE, monitor = "val_loss", mode = "auto"
) {
  check_folder_of(path)
  every <- check_count(every)
  check_flag(best_only)
  waited <- improvement_watch(rlang::hash(list("checkpoint", monitor, mode)), monitor, 0, mode)
  list(on_epoch_end = function(epoch, logs, state) {
    if (epoch %% every != 0L) {
      return(invisible())
    }
    wait <- if (best_only) waited(logs, state) else 0L
    if (is.na(wait)) {
      abort_kiln("argument", "`best_only` needs `", monitor, "`, which this fit does not measure.")
    }
    if (wait == 0L) state$checkpoints <- c(state$checkpoints, path)
  })
}
