# A model that has never been fitted takes its shapes from the data, and its weights from a seed.
ready_for <- function(model, x) {
  if (is.null(model$origin)) {
    return(model)
  }
  initialized(learn_inputs(model, x, NROW(split_inputs(model, x, "x")[[1L]]), FALSE))
}

#' Predict
#'
#' Columns are matched by name if the model was fitted with names; others are ignored. A row with a
#' missing or infinite value gets `NA`. A factor level that the fit did not know gives a warning,
#' and counts as none of the known levels.
#' @param model,object A model.
#' @param x Data as for [ggml_fit()]. A vector as long as one sample is one row.
#' @param batch_size The fewest rows to compute at a time. More are taken when they fit in cache.
#' @param ... Must be empty.
#' @return A matrix with a row for each sample, flattened as by [ggml_layer_flatten()], or for
#'   several outputs a list of them. Columns are named if `y` had levels or names.
#'   `ggml_predict_classes()` gives the most probable class, counted from 1.
#' @examples
#' model <- ggml_default_mlp(4, 3) |> ggml_compile() |> ggml_fit(Species ~ ., iris, epochs = 20)
#' ggml_predict(model, iris[c(1, 150), ])
#' levels(iris$Species)[ggml_predict_classes(model, iris[c(1, 150), ])]
#' @export
ggml_predict <- function(model, x, batch_size = 32L, ...) {
  if (...length() > 0L) {
    check_no_dots(...)
  }
  check_model(model)
  if (!missing(batch_size)) {
    check_count(batch_size)
  }
  if (is.function(x)) {
    return(predict_generated(model, x, batch_size))
  }
  # Without its class, the model's fields are read with no search for methods.
  model <- unclass(model)
  if (!is.null(model$origin)) {
    model <- ready_for(model, x)
  }
  sources <- input_sources(model, x)
  device <- inference_backend(model)
  if (device == "auto") {
    # Weighing up devices would take longer than a few rows do.
    rows <- sources[[1L]]$rows
    device <- if (rows < 1000) "cpu" else model_device(model, device, rows, 1000)
  }
  outputs <- cpp_predict(model, sources, batch_size, device)
  for (i in seq_along(model$targets)) {
    target <- model$targets[[i]]
    if (!is.null(target$center)) {
      outputs[[i]] <- outputs[[i]] * target$scale + target$center
    }
    labels <- target$levels %||% target$names
    if (length(labels) == ncol(outputs[[i]])) dimnames(outputs[[i]]) <- list(NULL, labels)
  }
  if (length(outputs) == 1L) outputs[[1L]] else stats::setNames(outputs, output_names(model))
}

predict_generated <- function(model, generator, batch_size) {
  found <- new.env(parent = emptyenv())
  each_generated(generator_reader(generator, least = 1L), function(parts) {
    found$chunks <- c(found$chunks, list(ggml_predict(model, parts$x, batch_size)))
  })
  if (length(model$outputs) == 1L) {
    do.call(rbind, found$chunks)
  } else {
    do.call(Map, c(rbind, found$chunks))
  }
}

#' @rdname ggml_predict
#' @export
ggml_predict_classes <- function(model, x, batch_size = 32L) {
  output <- only_output(check_model(model))
  scores <- ggml_predict(model, x, batch_size)
  shape <- shape_of(nodes_at(model, output)[[1L]])
  classes <- shape[length(shape)] %||% ncol(scores)
  positions <- NULL
  if (length(shape) > 1L) {
    positions <- c(nrow(scores), shape[-length(shape)])
    scores <- matrix(unflattened(scores, shape), ncol = classes)
  }
  logits <- last_activation(model, output) == "linear" &&
    identical(model$compilation$loss, "binary_crossentropy")
  best <- if (classes > 1L) max.col(scores, "first") else 1L + c(scores > if (logits) 0 else 0.5)
  if (is.null(positions)) best else array(best, positions)
}

#' @rdname ggml_predict
#' @export
predict.ggml_model <- function(object, x, batch_size = 32L, ...) {
  ggml_predict(object, x, batch_size, ...)
}

#' Measure a model on data
#'
#' @inheritParams ggml_fit
#' @param model A compiled model.
#' @param x,y,test_x,test_y Data as for [ggml_fit()]; in `evaluate()`, `x` is the model. For a model
#'   fitted by formula, the data frame alone is enough.
#' @param class_weight Weights for the loss, named by level or by class number.
#' @param ... For `evaluate()`, passed to `ggml_evaluate()`. Otherwise must be empty.
#' @return A list of `loss`, `accuracy`, `n_samples` and the metrics named in [ggml_compile()]. The
#'   loss includes penalties. With several outputs, metrics are means over the outputs, and each
#'   output's own follow under its name.
#' @examples
#' model <- ggml_default_mlp(4, 3) |> ggml_compile() |> ggml_fit(Species ~ ., iris, epochs = 20)
#' ggml_evaluate(model, iris)
#' @export
ggml_evaluate <- function(
  model, x, y = NULL, batch_size = 32, sample_weight = NULL, class_weight = NULL, ...
) {
  check_no_dots(...)
  check_compiled(model)
  pool <- new.env(parent = emptyenv())
  on.exit(release_pool(pool))
  batch_size <- check_count(batch_size)
  device_for <- function(rows) model_device(model, inference_backend(model), rows, batch_size)
  if (is.function(x)) {
    refuse_arguments(
      c(y = !is.null(y), sample_weight = !is.null(sample_weight)),
      "with a generator"
    )
    read <- generator_reader(x)
    first <- read(1L, peek = TRUE)
    model <- learn_targets(ready_for(model, first$x), first$y, NA, FALSE)
    pool$device <- device_for(100 * NROW(split_inputs(model, first$x, "x")[[1L]]))
    feed <- generator_feed(model, read, class_weight)
  } else {
    model <- ready_for(model, x)
    y <- y %||% formula_response(model, x, "x")
    if (!is.null(y)) {
      model <- learn_targets(model, y, NA, FALSE)
    }
    samples <- sample_sources(model, x, y, sample_weight)
    pool$device <- device_for(samples$rows)
    feed <- whole_feed(model, samples, class_weight, pool)
  }
  pool$rows <- 0
  scores <- run_feed(
    new_session(model, FALSE, pool),
    feed,
    batch_size,
    report = function(rows, loss) pool$rows <- pool$rows + rows
  )
  append(as.list(scores), list(n_samples = as.integer(pool$rows)), after = 2L)
}

#' @importFrom generics evaluate
#' @export
generics::evaluate

#' @rdname ggml_evaluate
#' @export
evaluate.ggml_model <- function(x, test_x, test_y = NULL, batch_size = 32L, ...) {
  ggml_evaluate(x, test_x, test_y, batch_size, ...)
}
