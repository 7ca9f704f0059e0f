new_rates <- function(rate, optimizer) {
  list2env(
    list(rates = c(adamw = rate, sgd = rate), used = if (optimizer == "sgd") "sgd" else "adamw"),
    parent = emptyenv()
  )
}

# Falls from 1 to 0 as `progress` goes from 0 to 1, and stays there.
half_cosine <- function(progress) (1 + cospi(min(1, progress))) / 2

current_rate <- function(lr_ud) lr_ud$rates[[lr_ud$used]]

#' The learning rate, from a callback
#'
#' The optimiser `"sgd"` uses the rate named `sgd`, and the others the one named `adamw`.
#' @param lr_ud A callback's `state$lr_ud`.
#' @param adamw_lr,sgd_lr The new rates; `NA` leaves one as it is.
#' @return Both rates, named.
#' @examples
#' halve <- list(on_epoch_end = function(epoch, logs, state) {
#'   ggml_opt_set_lr(state$lr_ud, adamw_lr = ggml_opt_get_lr(state$lr_ud)[["adamw"]] / 2)
#' })
#' @export
ggml_opt_get_lr <- function(lr_ud) {
  if (!is.environment(lr_ud) || is.null(lr_ud$rates)) {
    abort_must_be("lr_ud", "a callback's `state$lr_ud`", lr_ud)
  }
  lr_ud$rates
}

#' @rdname ggml_opt_get_lr
#' @export
ggml_opt_set_lr <- function(lr_ud, adamw_lr = NA, sgd_lr = NA) {
  rates <- ggml_opt_get_lr(lr_ud)
  if (!rlang::is_na(adamw_lr)) {
    rates[["adamw"]] <- check_number(adamw_lr)
  }
  if (!rlang::is_na(sgd_lr)) {
    rates[["sgd"]] <- check_number(sgd_lr)
  }
  invisible(lr_ud$rates <- rates)
}

# A callback that multiplies the rate by `factor(epoch, state)`. It applies only the change since
# the last epoch, so that schedules combine in any order.
rate_schedule <- function(key, factor) {
  key <- rlang::hash(key)
  list(on_epoch_begin = function(epoch, logs, state) {
    before <- state$memory[[key]] %||% 1
    state$memory[[key]] <- now <- factor(epoch, state)
    if (before > 0) state$lr_ud$rates <- ggml_opt_get_lr(state$lr_ud) * (now / before)
  })
}

#' Learning-rate schedules
#'
#' Callbacks for [ggml_fit()] that change the rate between epochs. Several multiply together.
#' @param step_size,gamma Multiply the rate by `gamma` after every `step_size` epochs.
#' @param eta_min,T_max The rate falls along half a cosine, from its full value in the first epoch
#'   to `eta_min` after `T_max` epochs (by default, all of them).
#' @param epochs The rate rises in equal steps, and is full in the epoch after these.
#' @param factor,min_lr On a plateau, multiply the rate by `factor`, but not to below `min_lr`.
#' @inheritParams ggml_callback_early_stopping
#' @return A callback.
#' @examples
#' callbacks <- list(ggml_schedule_warmup(2), ggml_schedule_cosine_decay())
#' @export
ggml_schedule_step_decay <- function(step_size = 10, gamma = 0.1) {
  step_size <- check_count(step_size)
  gamma <- check_number(gamma)
  rate_schedule(list("step", step_size, gamma), function(epoch, state) {
    gamma^((epoch - 1L) %/% step_size)
  })
}

#' @rdname ggml_schedule_step_decay
#' @export
ggml_schedule_cosine_decay <- function(eta_min = 0, T_max = NULL) {
  eta_min <- check_number(eta_min)
  period <- unless_null(T_max, check_count(T_max))
  rate_schedule(list("cosine", eta_min, period), function(epoch, state) {
    least <- if (state$base_rate > 0) eta_min / state$base_rate else 0
    least + (1 - least) * half_cosine((epoch - 1) / (period %||% state$nepoch))
  })
}

#' @rdname ggml_schedule_step_decay
#' @export
ggml_schedule_warmup <- function(epochs) {
  epochs <- check_count(epochs)
  rate_schedule(list("warm-up", epochs), function(epoch, state) min(1, epoch / (epochs + 1)))
}

#' @rdname ggml_schedule_step_decay
#' @export
ggml_schedule_reduce_on_plateau <- function(
  monitor = "val_loss", factor = 0.5, patience = 5, min_lr = 1e-07, min_delta = 1e-04, mode = "auto"
) {
  key <- rlang::hash(list("plateau", monitor, factor, patience, min_delta, mode))
  waited <- improvement_watch(key, monitor, min_delta, mode)
  factor <- check_number(factor, "(0, 1)")
  patience <- check_count(patience, 0L)
  min_lr <- check_number(min_lr)
  list(on_epoch_end = function(epoch, logs, state) {
    if (isTRUE(waited(logs, state) >= max(patience, 1L))) {
      rates <- ggml_opt_get_lr(state$lr_ud)
      state$lr_ud$rates <- pmax(rates * factor, pmin(rates, min_lr))
      state$memory[[key]]$wait <- 0L
    }
  })
}
