# A session is a model held by the engine, with the names of the scores that it reports.

last_activation <- function(model, node) {
  layer <- nodes_at(model, node)[[1L]]
  while (isTRUE(layer$type %in% c("dropout", "flatten", "reshape"))) {
    layer <- nodes_at(model, layer$parents)[[1L]]
  }
  layer$config$activation %||% "linear"
}

check_output_suits_loss <- function(loss, classes, activation) {
  if (classes == 1L && (endsWith(loss, "categorical_crossentropy") || activation == "softmax")) {
    abort_kiln(
      "shape", "An output of one unit can't use softmax or a categorical `loss`.",
      hint = "Use \"binary_crossentropy\" with a sigmoid for two classes, or \"mse\" for numbers."
    )
  }
  if (loss == "poisson" && !activation %in% c("exponential", "softplus", "relu", "sigmoid")) {
    abort_kiln(
      "argument", "The `loss` \"poisson\" needs an output that can't be negative.",
      hint = "End with the activation \"exponential\" or \"softplus\"."
    )
  }
}

output_goal <- function(model, i, shape) {
  settings <- model$compilation
  loss <- settings$loss[[i]]
  classes <- shape[length(shape)]
  check_output_suits_loss(loss, classes, last_activation(model, model$outputs[i]))
  asked <- settings$metrics
  traced <- settings$traced[[i]]
  metrics <- c(
    if (classes > 1L || is_classification(loss)) "accuracy",
    intersect("mae", asked),
    if (any(c("mse", "rmse") %in% asked)) "mse"
  )
  if (!is.null(traced$target_shape)) {
    refuse_arguments(
      c(metrics = any(metrics != "accuracy")), "when `y` is not shaped like the output"
    )
    metrics <- NULL
  }
  metrics <- c(metrics, setdiff(asked, metric_names))
  list(
    loss = list(
      name = loss, weight = settings$loss_weights[[i]], delta = settings$huber_delta,
      quantile = settings$quantile
    ),
    functions = traced$functions,
    target_shape = traced$target_shape,
    metrics = as.list(metrics),
    ranked = "auc" %in% asked && is_classification(loss)
  )
}

# With a `seed`, layers that have no weights get their first ones.
new_session <- function(model, training, pool, seed = NULL) {
  goals <- Map(output_goal, list(model), seq_along(model$outputs), output_shapes(model))
  if ("auc" %in% model$compilation$metrics && !any(vapply(goals, `[[`, NA, "ranked"))) {
    abort_kiln("argument", "The \"auc\" in `metrics` needs a cross-entropy `loss`.")
  }
  rank <- if (isTRUE(pool$shared)) the$team$rank else -1L
  list(
    handle = pooled(cpp_session(model, goals, training, pool$device, seed, rank), pool),
    shared = rank >= 0L,
    accumulation = model$compilation$update$accumulation_steps,
    report = score_reporter(model, goals)
  )
}

# A function from the engine's scores to named ones: the loss, each metric averaged over the outputs
# that have it, then for several outputs the scores of each.
score_reporter <- function(model, goals) {
  own <- lapply(goals, function(goal) c("loss", unlist(goal$metrics), if (goal$ranked) "auc"))
  output <- rep(seq_along(own), lengths(own))
  metric <- unlist(own)
  position <- seq_along(metric) + 1L
  if ("rmse" %in% model$compilation$metrics) {
    position <- c(position, position[metric == "mse"])
    output <- c(output, seq_along(own))
    metric <- c(metric, rep("rmse", length(own)))
  }
  power <- ifelse(metric == "rmse", 0.5, 1)
  # Errors are reported in the units of `y`, even if it was standardised.
  scale <- vapply(output, function(i) model$targets[[i]]$scale %||% 1, 0)
  unit <- scale^((metric %in% c("mae", "rmse")) + 2 * (metric == "mse"))
  shown <- union("accuracy", model$compilation$metrics)
  groups <- lapply(stats::setNames(nm = shown), function(name) which(metric == name))
  each <- length(own) > 1L & metric %in% c("loss", shown)
  labels <- paste0(output_names(model)[output], "_", metric)[each]
  function(scores) {
    values <- scores[position]^power * unit
    means <- vapply(groups, function(group) sum(values[group]) / length(group), 0)
    means[is.nan(means)] <- NA_real_
    c(loss = scores[[1L]], means, stats::setNames(values[each], labels))
  }
}

begin_pass <- function(session, chunk, batch_size, learning_rate, shuffle) {
  cpp_session_begin(
    session$handle, chunk$tables, chunk$indexed, chunk$rows, batch_size, learning_rate, shuffle
  )
}

# Trains if there is a `learning_rate`. `report` hears of the rows just done and the running loss.
run_chunk <- function(
  session, chunk, batch_size, learning_rate = NULL, shuffle = FALSE, report = NULL
) {
  begin_pass(session, chunk, batch_size, learning_rate, shuffle)
  left <- chunk$rows[2L] - chunk$rows[1L] + 1
  while (left > 0) {
    status <- cpp_session_advance(session$handle)
    if (!is.null(report)) {
      report(left - status[1L], status[2L])
    }
    left <- status[1L]
  }
}

# Takes the session through each chunk of a feed, and gives the scores.
run_feed <- function(session, feed, ...) {
  if (session$shared) {
    return(run_team_feed(session, feed, ...))
  }
  feed(function(chunk) run_chunk(session, chunk, ...))
  session$report(cpp_session_scores(session$handle, NULL))
}

# The model with the weights that the session has now.
session_model <- function(session, model, with_state = TRUE) {
  arrays <- cpp_session_arrays(session$handle, with_state)
  model <- place_weights(model, lapply(arrays, `[[`, 1L), cpp_describe(model)$weights)
  model$progress <- cpp_session_progress(session$handle)
  model$optimizer_state <- lapply(arrays, `[`, -1L)
  if (with_state) model else without_optimizer_state(model)
}
