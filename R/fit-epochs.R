# The loop over epochs. `state` is what callbacks see.

new_fit_state <- function(model, plan) {
  saved <- if (plan$resume) model$resume
  state <- new.env(parent = emptyenv())
  state$stop <- isTRUE(saved$stop)
  state$nepoch <- plan$epochs
  state$lr_ud <- new_rates(
    saved$learning_rate %||% model$compilation$learning_rate,
    model$compilation$optimizer
  )
  state$base_rate <- model$compilation$learning_rate
  state$memory <- saved$memory %||% list()
  state$logs <- if (plan$resume) history_rows(model$history) else list()
  state
}

run_epochs <- function(model, session, feeds, plan) {
  state <- new_fit_state(model, plan)
  state$model <- function(with_state = TRUE) {
    now <- session_model(session, model, with_state)
    now$history <- new_history(state$logs)
    now$resume <- list(
      learning_rate = current_rate(state$lr_ud), memory = state$memory, stop = isTRUE(state$stop)
    )
    now
  }
  state$finished <- FALSE
  on.exit(if (!state$finished) keep_unfinished_fit(state))
  progress <- new_progress(plan, feeds$rows, plan$epochs - length(state$logs), environment())
  withCallingHandlers(
    while (length(state$logs) < plan$epochs && !isTRUE(state$stop)) {
      run_epoch(session, feeds, plan, state, progress)
    },
    interrupt = function(condition) {
      if (plan$verbose > 0L) cli::cli_alert_info("{.code kiln_last_fit()} gives the model so far.")
    }
  )
  fitted <- with_best_weights(state$model(), state)
  state$finished <- TRUE
  progress$finish(state$logs)
  fitted
}

keep_unfinished_fit <- function(state) {
  the$unfinished_fit <- tryCatch(state$model(), kiln_error = function(error) NULL)
}

# Ranks stop when a callback on any of them asks.
settle_stop <- function(session, state) {
  if (session$shared) {
    state$stop <- team_sum(as.numeric(isTRUE(state$stop))) > 0
  }
  isTRUE(state$stop)
}

run_epoch <- function(session, feeds, plan, state, progress) {
  epoch <- length(state$logs) + 1L
  call_back(plan$callbacks, "on_epoch_begin", epoch, list(), state)
  if (settle_stop(session, state)) {
    return(invisible())
  }
  progress$begin(epoch)
  rate <- current_rate(state$lr_ud)
  training <- run_feed(session, feeds$training, plan$batch_size, rate, plan$shuffle, progress$step)
  validation <- training * NA_real_
  if (!is.null(feeds$validation)) {
    validation <- run_feed(session, feeds$validation, plan$batch_size)
  }
  logs <- c(training, validation)
  names(logs) <- paste0(rep(c("train_", "val_"), each = length(training)), names(logs))
  state$logs[[epoch]] <- logs
  progress$end(epoch, logs)
  call_back(plan$callbacks, "on_epoch_end", epoch, as.list(logs), state)
  settle_stop(session, state)
  # Saved last, so that a checkpoint has what every callback learnt from this epoch.
  for (path in if (!session$shared || the$team$rank == 0L) state$checkpoints) {
    ggml_save_model(state$model(), path)
  }
  state$checkpoints <- NULL
}
