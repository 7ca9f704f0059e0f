#' Train a model
#'
#' Fitting a fitted model continues from its weights and optimiser state, with a new history.
#' `set.seed()` before the first fit repeats it exactly, given the same processor and threads.
#'
#' After Ctrl-C, or an error in a callback or generator, `kiln_last_fit()` gives the model as it
#' then stood. A loss that stops being finite is an error of class `kiln_error_diverged`.
#'
#' Under `mpirun`, all ranks train one model; see `vignette("clusters")`.
#'
#' @section Data:
#' `x` is a numeric array with samples first, a sparse matrix, a data frame, a formula or a
#' generator (see [ggml_image_generator()]). Several inputs go in a list. No value may be missing.
#'
#' In a data frame, factor and character columns become one feature for each level, and dates are
#' standardised. The model remembers this, and the names of columns, for later data. A formula's
#' terms may use arithmetic, comparisons and functions of one row such as `log()` and `factor()`.
#'
#' `y` is a matrix shaped like the output, or a vector for an output of one unit. Classes may be
#' one-hot rows, a factor, strings, logicals or numbers. Numbers count from 0, unless they lie from
#' 1 to the number of classes and reach it.
#' @param model,object A compiled model.
#' @param x,y The inputs and targets.
#' @param epochs The number of passes over the data.
#' @param batch_size Rows in each step. The last batch may be shorter.
#' @param validation_split The share of rows to hold out. They are the last ones, so shuffle sorted
#'   data first.
#' @param validation_data `list(x, y)`, `list(x, y, sample_weight)`, a generator, or a data frame
#'   if `x` is a formula.
#' @param class_weight Weights for the training loss, named by level or by class number.
#' @param sample_weight A weight for each row. A weighted loss is a weighted mean; metrics are not
#'   weighted.
#' @param verbose 0 for silence, 1 for a progress bar, 2 for a line each epoch as well.
#' @param callbacks A list of callbacks; see [ggml_callback_early_stopping()].
#' @param shuffle Whether each epoch takes the rows in a new order.
#' @param standardize Whether the first fit learns to centre and scale the numeric columns of a
#'   table, and a numeric `y` of one column. Predictions and metrics keep the units of `y`; the loss
#'   does not.
#' @param data The data frame for a formula.
#' @param steps_per_epoch The most chunks to take from a generator in one epoch.
#' @param resume Whether to carry on the model's last fit until it has had `epochs` in all, with
#'   its history, learning rate and callbacks' memory. From a checkpoint, with the same arguments,
#'   this equals a fit that never stopped.
#' @param ... For `fit()`, passed to `ggml_fit()`. Otherwise must be empty.
#' @return The fitted model. Its `history` has `train_loss`, `train_accuracy`, `val_loss`,
#'   `val_accuracy`, other metrics named likewise, and `epochs`.
#' @examples
#' model <- ggml_default_mlp(4, 3, hidden_layers = 16) |>
#'   ggml_compile(learning_rate = 0.01) |>
#'   ggml_fit(Species ~ ., iris, epochs = 30, standardize = TRUE, verbose = 0)
#' model$history
#' @export
ggml_fit <- function(
  model, x, y = NULL, epochs = 1, batch_size = 32, validation_split = 0, validation_data = NULL,
  class_weight = NULL, sample_weight = NULL, verbose = 1, callbacks = list(), shuffle = TRUE,
  standardize = FALSE, data = NULL, steps_per_epoch = NULL, resume = FALSE, ...
) {
  check_no_dots(...)
  check_compiled(model)
  plan <- list(
    epochs = check_count(epochs), batch_size = check_count(batch_size),
    verbose = check_verbose(verbose), callbacks = check_callbacks(callbacks),
    shuffle = check_flag(shuffle), resume = check_flag(resume)
  )
  if (check_number(validation_split, "[0, 1)") > 0 && !is.null(validation_data)) {
    abort_kiln("argument", "Give `validation_split` or `validation_data`, not both.")
  }
  if (resume && is.null(model$resume)) {
    abort_kiln("argument", "`model` has no fit to `resume`.")
  }
  given <- list(
    x = x,
    y = y,
    data = data,
    split = validation_split,
    class_weight = class_weight,
    sample_weight = sample_weight,
    standardize = check_flag(standardize),
    steps = unless_null(steps_per_epoch, check_count(steps_per_epoch))
  )
  pool <- list2env(list(shared = has_team()), parent = emptyenv())
  on.exit(release_pool(pool))
  if (pool$shared && the$team$rank > 0L) {
    plan$verbose <- 0L
  }
  (if (pool$shared) together else force)(fit_planned(model, given, validation_data, plan, pool))
}

fit_planned <- function(model, given, validation_data, plan, pool) {
  feeds <- (if (is.function(given$x)) generator_feeds else array_feeds)(model, given, plan, pool)
  model <- feeds$model
  model$fitted_on <- pool$device
  if (!is.null(validation_data)) {
    feeds$validation <- held_out_feed(model, validation_data, pool)
  }
  origin <- model$origin
  if (is.null(model$progress) || !is.null(origin)) {
    model$progress <- c(draw_seed(), 0, 0, 0)
    model <- with_given_starts(model)
  }
  seed <- unless_null(origin, origin$seed %||% model$progress[1L])
  if (pool$shared) {
    model <- team_model(model, plan)
    seed <- from_first_rank(seed)
  }
  session <- new_session(model, TRUE, pool, seed)
  run_epochs(model, session, feeds, plan)
}

refuse_arguments <- function(unusable, reason) {
  if (any(unusable)) {
    abort_kiln("argument", format_names(names(which(unusable))), " can't be used ", reason, ".")
  }
}

# The model once it has learnt how to read the data, whose first `rows` are for training.
adapted <- function(model, x, y, rows, standardize, terms = NULL) {
  known <- model$inputs[[1L]]$encoding
  if (!is.null(known) && standardize && is.null(known$center) && !isTRUE(model$standardized)) {
    abort_kiln("argument", "`standardize` can't be turned on for a model fitted without it.")
  }
  if (!is.null(known) && !is.null(terms) && !identical(terms, known$terms)) {
    abort_kiln("argument", "The formula's predictors differ from those `model` was fitted with.")
  }
  if (standardize) {
    model$standardized <- TRUE
  }
  if (is.null(y)) {
    abort_kiln("argument", "`y` is missing.")
  }
  learn_targets(learn_inputs(model, x, rows, standardize, terms), y, rows, standardize)
}

fit_device <- function(model, rows, plan) {
  model_device(model, model$compilation$backend, rows, plan$batch_size, plan$epochs, TRUE)
}

array_feeds <- function(model, given, plan, pool) {
  x <- given$x
  y <- given$y
  terms <- NULL
  refuse_arguments(c(steps_per_epoch = !is.null(given$steps)), "without a generator")
  if (inherits(x, "formula")) {
    terms <- formula_terms(x, given$data %||% y)
    x <- given$data %||% y
    refuse_arguments(c(y = !is.null(y) && !is.null(given$data)), "with a formula and `data`")
    model$response <- terms$response
    y <- formula_response(model, x, "data")
  } else {
    refuse_arguments(c(data = !is.null(given$data)), "without a formula")
  }
  first <- standard_form(split_inputs(model, x, "x")[[1L]], "x")
  rows <- NROW(first)
  if (rows == 0L) {
    abort_kiln("shape", "`x` has no rows.")
  }
  # Without the nudge, 100 * 0.29 would hold out 28 rows.
  kept <- rows - floor(rows * given$split + 1e-9)
  if (given$split > 0 && kept %in% c(0, rows)) {
    abort_kiln("argument", "`validation_split` leaves one side of the ", rows, " rows empty.")
  }
  y <- y %||% formula_response(model, x, "x")
  adapt <- function() adapted(model, x, y, kept, given$standardize, terms$predictors)
  if (isTRUE(pool$shared)) {
    parts <- list(x = x, y = y, sample_weight = given$sample_weight)
    return(team_array_feeds(parts, kept, adapt, given$class_weight, plan, pool))
  }
  model <- adapt()
  samples <- sample_sources(model, x, y, given$sample_weight)
  pool$device <- fit_device(model, kept, plan)
  tables <- sample_tables(samples, pool)
  feed <- function(range, class_weight) {
    chunk_feed(new_chunk(model, samples, tables, range, class_weight, pool))
  }
  list(
    model = model,
    rows = kept,
    training = feed(c(1, min(kept, samples$rows)), given$class_weight),
    validation = if (kept < rows) feed(c(kept + 1, rows), NULL)
  )
}

generator_feeds <- function(model, given, plan, pool) {
  unusable <- !vapply(given[c("y", "data", "sample_weight")], is.null, NA)
  refuse_arguments(c(unusable, validation_split = given$split > 0), "with a generator")
  read <- generator_reader(given$x)
  first <- read(1L, peek = TRUE)
  rows <- NROW(split_inputs(model, first$x, "x")[[1L]])
  adapt <- function() adapted(model, first$x, first$y, rows, given$standardize)
  model <- if (pool$shared) adapted_by_team(adapt, same_on_all_ranks(first)) else adapt()
  # A generator's length is unknown until it ends.
  choose_device <- if (pool$shared) team_device else fit_device
  pool$device <- choose_device(model, rows * (given$steps %||% 100), plan)
  feed_from <- if (pool$shared) team_generator_feed else generator_feed
  training <- feed_from(model, read, given$class_weight, given$steps %||% Inf)
  list(model = model, rows = NA, training = training)
}

#' @rdname ggml_fit
#' @export
ggml_fit_sequential <- ggml_fit

#' @importFrom generics fit
#' @export
generics::fit

#' @rdname ggml_fit
#' @export
fit.ggml_model <- function(
  object, x, y = NULL, epochs = 1L, batch_size = 32L, validation_split = 0, validation_data = NULL,
  verbose = 1L, callbacks = list(), ...
) {
  ggml_fit(
    object, x, y, epochs, batch_size, validation_split, validation_data, verbose = verbose,
    callbacks = callbacks, ...
  )
}

#' @rdname ggml_fit
#' @export
kiln_last_fit <- function() {
  the$unfinished_fit %||% abort_kiln("argument", "No fit has been cut short in this R process.")
}
