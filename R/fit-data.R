# A chunk is samples that the engine holds: `tables` of inputs, targets and perhaps row weights, and
# the range of `rows` to use. Training and evaluation see data as a feed: a function that passes
# each of its chunks to a visitor.

# Handles go into `pool`, an environment, so that they can be freed however the call ends.
pooled <- function(handle, pool) {
  pool$handles <- c(pool$handles, handle)
  handle
}

# Tables go to the pool's `device`. A generator's pools have none, as each chunk is used only once.
pooled_table <- function(source, pool) pooled(new_table(source, pool$device %||% "cpu"), pool)

release_pool <- function(pool) cpp_release(pool$handles)

sample_sources <- function(model, x, y, sample_weight, args = c("x", "y")) {
  inputs <- input_sources(model, x, args[1L])
  if (inputs[[1L]]$rows == 0L) {
    abort_kiln("shape", "`", args[1L], "` has no rows.")
  }
  targets <- target_sources(model, y %||% formula_response(model, x, args[1L]), args[2L])
  for (target in targets) {
    check_same_rows(target, inputs[[1L]])
  }
  if (!is.null(sample_weight)) {
    check_same_rows(list(name = "sample_weight", rows = length(sample_weight)), inputs[[1L]])
    sample_weight <- as.numeric(check_weights(sample_weight, "sample_weight"))
  }
  list(inputs = inputs, targets = targets, weights = sample_weight, rows = inputs[[1L]]$rows)
}

formula_response <- function(model, data, arg) {
  if (!is.null(model$response) && is.data.frame(data)) {
    evaluate_terms(model$response, data, arg)[[1L]]
  }
}

sample_tables <- function(samples, pool) {
  lapply(c(samples$inputs, samples$targets), pooled_table, pool)
}

row_weights <- function(model, samples, class_weight) {
  if (is.null(class_weight)) {
    return(samples$weights)
  }
  (samples$weights %||% 1) * class_weights(class_weight, samples$targets, model)
}

weight_table <- function(model, weights, average, pool) {
  if (is.null(weights)) {
    return(NULL)
  }
  pooled_loss <- function(traced) isTRUE(traced$functions$custom$script$one_number)
  if (any(vapply(model$compilation$traced, pooled_loss, NA))) {
    abort_kiln("argument", "Row weights need a `loss` that returns a value for each row.")
  }
  if (average == 0) {
    abort_kiln("value", "`sample_weight` or `class_weight` is zero for every row.")
  }
  pooled_table(array_source(matrix(weights / average), 1L, "sample_weight"), pool)
}

chunk_of <- function(samples, tables, rows) {
  list(tables = tables, rows = rows, indexed = vapply(samples$targets, `[[`, NA, "indexed"))
}

# With `normalize`, weights are scaled to a mean of 1, so they don't act as a learning rate.
new_chunk <- function(model, samples, tables, rows, class_weight, pool, normalize = TRUE) {
  weights <- row_weights(model, samples, class_weight)
  average <- if (normalize && !is.null(weights)) mean(weights[rows[1L]:rows[2L]]) else 1
  chunk_of(samples, c(tables, weight_table(model, weights, average, pool)), rows)
}

chunk_feed <- function(chunk) {
  force(chunk)
  function(visit) visit(chunk)
}

whole_feed <- function(model, samples, class_weight, pool, normalize = TRUE) {
  tables <- sample_tables(samples, pool)
  chunk_feed(new_chunk(model, samples, tables, c(1L, samples$rows), class_weight, pool, normalize))
}

# list(x, y) or list(x, y, sample_weight), in order or by name.
check_sample_list <- function(parts, arg, least = 2L) {
  if (!is.list(parts) || is.data.frame(parts) || !length(parts) %in% least:3) {
    abort_must_be(arg, "`list(x, y)` or `list(x, y, sample_weight)`", parts)
  }
  known <- c("x", "y", "sample_weight")[seq_along(parts)]
  stats::setNames(in_order(parts, known, arg), known)
}

# `data` is a generator, a list of `x` and `y`, or a data frame for a model fitted by formula.
held_out_feed <- function(model, data, pool) {
  if (is.function(data)) {
    feed_from <- if (pool$shared) team_generator_feed else generator_feed
    return(feed_from(model, generator_reader(data), NULL))
  }
  by_formula <- is.data.frame(data) && !is.null(model$response)
  parts <- if (by_formula) list(x = data) else check_sample_list(data, "validation_data")
  args <- paste0("validation_data", if (by_formula) c("", "") else c("[[1]]", "[[2]]"))
  samples <- sample_sources(model, parts$x, parts$y, parts$sample_weight, args)
  if (pool$shared) {
    return(chunk_feed(team_chunk(model, parts, NULL, pool)))
  }
  whole_feed(model, samples, NULL, pool)
}
