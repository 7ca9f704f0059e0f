# One fit between all ranks. Each takes its part of every batch, and all apply the summed gradients.
# Samples that all ranks hold alike are `dealt` out in turn; otherwise each rank's are its shard.

# Learns how to read the data, by `adapt()`, as if the ranks' shards were one table.
adapted_by_team <- function(adapt, dealt) {
  the$pools_moments <- !dealt
  on.exit(the$pools_moments <- NULL)
  model <- adapt()
  if (!same_on_all_ranks(list(lapply(model$inputs, `[`, c("shape", "encoding")), model$targets))) {
    abort_kiln(
      "mpi", "The ranks' data have different columns, levels or classes.",
      hint = "Give classes and categories as factors, with all their levels on every rank."
    )
  }
  model
}

team_moments <- function(x) {
  totals <- team_sum(c(sum(x, 0), length(x)))
  center <- totals[1L] / totals[2L]
  c(center, sqrt(team_sum(sum((x - center)^2)) / (totals[2L] - 1)))
}

take_samples <- function(x, rows) {
  if (is.list(x) && !is.data.frame(x)) {
    return(lapply(x, take_samples, rows))
  }
  unless_null(x, rows_of(x, rows))
}

# This rank's part of some `rows` of the samples in `parts`, which it may lack. Such a chunk also
# has every rank's `counts` of rows.
team_chunk <- function(
  model, parts, class_weight, pool, dealt = same_on_all_ranks(parts), rows = NULL, normalize = TRUE
) {
  sources_of <- function(parts) sample_sources(model, parts$x, parts$y, parts$sample_weight)
  samples <- unless_null(parts, sources_of(parts))
  rows <- rows %||% seq_len(samples$rows %||% 0L)
  if (dealt) {
    rows <- rows[(seq_along(rows) - 1L) %% the$team$size == the$team$rank]
  }
  if (!identical(length(rows), samples$rows)) {
    samples <- if (length(rows) > 0L) sources_of(take_samples(parts, rows))
  }
  weights <- unless_null(samples, row_weights(model, samples, class_weight))
  each <- do.call(cbind, team_gather(c(length(rows), sum(weights %||% length(rows)))))
  chunk <- list(counts = each[1L, ], dealt = dealt)
  if (is.null(samples)) {
    return(chunk)
  }
  average <- if (normalize) sum(each[2L, ]) / sum(each[1L, ]) else 1
  tables <- c(sample_tables(samples, pool), weight_table(model, weights, average, pool))
  c(chunk, chunk_of(samples, tables, c(1L, samples$rows)))
}

# Of the rows of `parts`, those up to `kept` are for training.
team_array_feeds <- function(parts, kept, adapt, class_weight, plan, pool) {
  dealt <- same_on_all_ranks(parts)
  model <- adapted_by_team(adapt, dealt)
  pool$device <- team_device(model, kept / if (dealt) the$team$size else 1, plan)
  rows <- seq_len(NROW(standard_form(split_inputs(model, parts$x, "x")[[1L]], "x")))
  training <- team_chunk(model, parts, class_weight, pool, dealt, rows[rows <= kept])
  list(
    model = model,
    rows = sum(training$counts),
    training = chunk_feed(training),
    validation = if (kept < length(rows)) {
      chunk_feed(team_chunk(model, parts, NULL, pool, dealt, rows[rows > kept]))
    }
  )
}

# A rank whose generator has ended takes no rows until all have.
team_generator_feed <- function(model, read, class_weight, most = Inf) {
  force(model)
  visit_chunk <- function(parts, visit) {
    pool <- new.env(parent = emptyenv())
    on.exit(release_pool(pool))
    visit(team_chunk(model, parts, class_weight, pool, normalize = FALSE))
  }
  function(visit) {
    index <- 1L
    parts <- read(index)
    while (team_sum(as.numeric(!is.null(parts))) > 0) {
      visit_chunk(parts, visit)
      index <- index + 1L
      parts <- if (!is.null(parts) && index <= most) read(index)
    }
  }
}

# Ranks that rounded differently would drift apart, so all use the CPU or none does.
team_device <- function(model, rows, plan) {
  device <- fit_device(model, rows, plan)
  if (team_sum(as.numeric(device == "cpu")) > 0) "cpu" else device
}

# The model as the first rank has it.
team_model <- function(model, plan) {
  settings <- list(
    cpp_describe(model), model$compilation[c("update", "loss", "metrics")],
    plan[c("epochs", "batch_size", "resume")]
  )
  if (!same_on_all_ranks(settings)) {
    abort_kiln("mpi", "The ranks have different models or settings.")
  }
  fields <- c("progress", "optimizer_state", "resume", "history")
  first <- from_first_rank(list(
    fields = lapply(stats::setNames(nm = fields), function(field) model[[field]]),
    weights = lapply(model$layers, `[[`, "weights")
  ))
  for (field in fields) model[[field]] <- first$fields[[field]]
  for (i in seq_along(model$layers)) model$layers[[i]]$weights <- first$weights[[i]]
  model
}

# The rows in each batch of a chunk: this rank's `own`, and those of `all`.
team_batches <- function(chunk, batch_size) {
  total <- sum(chunk$counts)
  ends <- pmin(seq_len(ceiling(total / batch_size)) * as.numeric(batch_size), total)
  taken_by <- function(rank) {
    done <- if (chunk$dealt) {
      ceiling((ends - rank) / the$team$size)
    } else {
      round(ends / total * chunk$counts[rank + 1L])
    }
    diff(c(0, done))
  }
  everyone <- Reduce(function(sum, rank) sum + taken_by(rank), seq_along(chunk$counts) - 1L, 0)
  list(own = taken_by(the$team$rank)[everyone > 0], all = everyone[everyone > 0])
}

train_with_team <- function(session, feed, batch_size, learning_rate, shuffle, report) {
  handle <- session$handle
  at <- list2env(list(batches = 0L, rows = 0, own_rows = 0), parent = emptyenv())
  update <- function() {
    cpp_session_update(handle, team_sum(cpp_session_gradients(handle)), at$rows, learning_rate)
    at$batches <- at$rows <- 0L
  }
  feed(function(chunk) {
    batches <- team_batches(chunk, batch_size)
    at$own_rows <- at$own_rows + sum(batches$own)
    if (!is.null(chunk$tables)) {
      begin_pass(session, chunk, batch_size, learning_rate, shuffle)
    }
    for (i in seq_along(batches$own)) {
      cpp_session_step(handle, batches$own[i])
      at$rows <- at$rows + batches$all[i]
      at$batches <- at$batches + 1L
      if (at$batches == session$accumulation) update()
      if (!is.null(report)) report(batches$all[i], NA)
    }
  })
  if (at$batches > 0L) update()
  weighted <- team_sum(c(1, cpp_session_statistics(handle)) * at$own_rows)
  cpp_session_set_statistics(handle, weighted[-1L] / weighted[1L])
}

# As run_feed().
run_team_feed <- function(
  session, feed, batch_size, learning_rate = NULL, shuffle = FALSE, report = NULL
) {
  if (is.null(learning_rate)) {
    own_size <- ceiling(batch_size / the$team$size)
    feed(function(chunk) if (!is.null(chunk$tables)) run_chunk(session, chunk, own_size))
  } else {
    train_with_team(session, feed, batch_size, from_first_rank(learning_rate), shuffle, report)
  }
  tallies <- team_gather(cpp_session_tally(session$handle))
  session$report(cpp_session_scores(session$handle, tallies))
}
