#' The perceptron behind the parsnip and mlr3 engines
#'
#' With parsnip, use `mlp() |> set_engine("ggml")`. `hidden_units` is `hidden_layers` here,
#' `learn_rate` is `learning_rate`, and the other arguments go in `set_engine()`. With mlr3, use
#' `lrn("classif.ggml")` or `lrn("regr.ggml")`. The engines are registered whichever package loads
#' first.
#'
#' Numeric predictors, and a numeric outcome, are standardised from the training rows.
#' @param x,new_data A data frame or matrix of predictors.
#' @param y A factor for classification, or numbers for regression.
#' @param weights Case weights.
#' @param epochs By default as many as make 2,500 steps, but from 10 to 200. Ten passes over a small
#'   table are too few updates to learn from.
#' @param penalty An L2 penalty on every kernel, as `l2` in [ggml_layer_dense()].
#' @param validation_split The share of rows to hold out, drawn at random.
#' @param patience If given, stop when the validation loss has not fallen for this many epochs, and
#'   keep the best weights.
#' @param seed If given, fixes this fit and leaves R's generator as it was.
#' @param model_fn `function(n_features, n_out)` that returns an uncompiled model, in place of the
#'   perceptron. In mlr3 it is `function(task, n_features, n_out, pars)`.
#' @param training_fn `function(model, x, y)` that returns the compiled `model` fitted, in place of
#'   [ggml_fit()]. In mlr3 it also gets `pars`.
#' @inheritParams ggml_default_mlp
#' @inheritParams ggml_compile
#' @inheritParams ggml_fit
#' @return A list with `model`, `mode`, `class_names`, `feature_names`, `n_features` and `fit_time`.
#'   `predict()` gives a data frame of `.pred`, `.pred_class` or `.pred_<level>`. `tidy()` has a row
#'   for each layer, `glance()` one for the fit, and `augment()` adds predictions to `new_data`.
#' @examples
#' fitted <- kiln_mlp(iris[1:4], iris$Species)
#' predict(fitted, iris[c(1, 150), ], type = "prob")
#' @export
kiln_mlp <- function(
  x, y, weights = NULL, hidden_layers = c(128L, 64L), epochs = NULL, batch_size = 32L,
  dropout = 0.2, activation = "relu", optimizer = "adam", learning_rate = 0.001, penalty = 0,
  max_grad_norm = Inf, validation_split = 0, validation_data = NULL, patience = NULL, verbose = 0L,
  backend = "auto", callbacks = list(), seed = NULL, model_fn = NULL, training_fn = NULL,
  precision = "f32"
) {
  started <- Sys.time()
  if (!is.null(seed)) {
    local_seed(seed, environment())
  }
  if (is.character(y) || is.logical(y)) {
    y <- factor(y)
  }
  features <- data_shape(x, if (is.data.frame(x)) frame_encoding(x, NULL, "x"), "x")
  outputs <- if (is.factor(y)) nlevels(y) else NCOL(y)
  model <- if (is.null(model_fn)) {
    task_type <- if (is.factor(y)) "classif" else "regr"
    ggml_default_mlp(features, outputs, task_type, hidden_layers, activation, dropout)
  } else {
    check_model(model_fn(features, outputs), "model_fn()")
  }
  model <- ggml_compile(
    with_penalty(model, check_number(penalty)),
    optimizer,
    loss = if (is.factor(y)) "categorical_crossentropy" else "mse",
    backend = backend,
    precision = precision,
    learning_rate = learning_rate %||% 0.001,
    max_grad_norm = max_grad_norm
  )
  if (!is.null(patience)) {
    if (validation_split == 0 && is.null(validation_data)) {
      abort_kiln("argument", "`patience` needs validation data.")
    }
    stopping <- ggml_callback_early_stopping(patience = patience, restore_best_weights = TRUE)
    callbacks <- c(check_callbacks(callbacks), list(stopping))
  }
  data <- list(x = x, y = y, weights = unless_null(weights, as.numeric(weights)))
  if (check_number(validation_split, "[0, 1)") > 0) {
    data <- shuffled_rows(data)
  }
  model <- if (is.null(training_fn)) {
    ggml_fit(
      model,
      data$x,
      data$y,
      epochs %||% enough_epochs(NROW(x), check_count(batch_size)),
      batch_size,
      validation_split,
      validation_data,
      sample_weight = data$weights,
      verbose = verbose,
      callbacks = callbacks,
      standardize = !is_sparse(x)
    )
  } else {
    unused <- c(weights = !is.null(weights), patience = !is.null(patience))
    refuse_arguments(unused, "with `training_fn`")
    check_model(training_fn(adapted(model, x, y, NROW(x), !is_sparse(x)), x, y), "training_fn()")
  }
  structure(
    list(
      model = model,
      mode = if (is.factor(y)) "classification" else "regression",
      class_names = levels(y),
      feature_names = colnames(x),
      n_features = features,
      fit_time = as.numeric(Sys.time() - started, units = "secs")
    ),
    class = c("kiln_tabular_fit", "ggmlr_parsnip_model")
  )
}

#' @rdname kiln_mlp
#' @param formula,data A formula, as for [ggml_fit()], and its data frame.
#' @export
kiln_mlp_formula <- function(formula, data, weights = NULL, ...) {
  terms <- formula_terms(formula, data)
  x <- term_frame(terms$predictors, data, "data")
  fit <- kiln_mlp(x, evaluate_terms(terms$response, data, "data")[[1L]], weights, ...)
  fit$terms <- terms$predictors
  fit
}

term_frame <- function(terms, data, arg) {
  columns <- evaluate_terms(terms, as.data.frame(data), arg)
  structure(columns, class = "data.frame", row.names = .set_row_names(nrow(data)))
}

enough_epochs <- function(rows, batch_size) {
  min(200, max(10, ceiling(2500 / ceiling(rows / batch_size))))
}

shuffled_rows <- function(data) {
  order <- sample.int(NROW(data$x))
  lapply(data, function(part) {
    if (NROW(part) != length(order)) {
      part
    } else if (is.null(dim(part))) {
      part[order]
    } else {
      part[order, , drop = FALSE]
    }
  })
}

with_penalty <- function(model, penalty) {
  for (i in seq_along(model$layers)) {
    l2 <- model$layers[[i]]$config$l2
    if (!is.null(l2)) model$layers[[i]]$config$l2 <- l2 + penalty
  }
  model
}

# Seeds R's generator until the call in `frame` returns.
local_seed <- function(seed, frame) {
  stats::runif(if (exists(".Random.seed", globalenv())) 0L else 1L)
  restore <- call("assign", ".Random.seed", get(".Random.seed", globalenv()), globalenv())
  do.call(on.exit, list(restore, add = TRUE), envir = frame)
  ggml_set_seed(seed)
}

# Probabilities with a column for each class, or the predicted numbers.
tabular_scores <- function(object, new_data) {
  if (!is.null(object$terms)) {
    new_data <- term_frame(object$terms, new_data, "new_data")
  }
  scores <- ggml_predict(object$model, new_data)
  if (
    object$mode == "regression" || last_activation(object$model, object$model$outputs) != "linear"
  ) {
    return(scores)
  }
  weights <- exp(scores - scores[cbind(seq_len(nrow(scores)), max.col(scores, "first"))])
  weights / rowSums(weights)
}

most_probable <- function(scores, levels) factor(levels[max.col(scores, "first")], levels)

as_tibble <- function(columns) structure(list2DF(columns), class = c("tbl_df", "tbl", "data.frame"))

#' @rdname kiln_mlp
#' @param object The result of `kiln_mlp()`, as from `parsnip::extract_fit_engine()`.
#' @param type `"class"` or `"prob"` for classification, and `"numeric"` for regression.
#' @param ... For `kiln_mlp_formula()`, passed to `kiln_mlp()`. Otherwise must be empty.
#' @export
predict.kiln_tabular_fit <- function(object, new_data, type = NULL, ...) {
  check_no_dots(...)
  types <- if (object$mode == "regression") "numeric" else c("class", "prob")
  type <- check_choice(type %||% types[1L], types, "type")
  scores <- tabular_scores(object, new_data)
  if (type == "class") {
    return(as_tibble(list(.pred_class = most_probable(scores, object$class_names))))
  }
  columns <- lapply(seq_len(ncol(scores)), function(j) unname(scores[, j]))
  labels <- object$class_names %||% colnames(scores) %||% seq_along(columns)
  as_tibble(stats::setNames(columns, if (ncol(scores) == 1L) ".pred" else paste0(".pred_", labels)))
}

#' @export
print.kiln_tabular_fit <- function(x, ...) {
  print(x$model)
  invisible(x)
}

#' @importFrom generics tidy
#' @export
generics::tidy

#' @export
tidy.kiln_tabular_fit <- function(x, ...) {
  table <- layer_table(x$model)
  as_tibble(as.list(table[names(table) != "trained"]))
}

#' @importFrom generics glance
#' @export
generics::glance

#' @export
glance.kiln_tabular_fit <- function(x, ...) {
  model <- x$model
  as_tibble(list(
    mode = x$mode,
    n_features = x$n_features,
    n_layers = length(model$layers),
    total_params = sum(layer_table(model)$params),
    optimizer = model$compilation$optimizer,
    loss = model$compilation$loss,
    backend = ggml_model_backend(model),
    epochs = length(model$history$epochs),
    fit_time = x$fit_time,
    final_loss = utils::tail(c(NA, model$history$train_loss), 1L)
  ))
}

#' @importFrom generics augment
#' @export
generics::augment

#' @export
augment.kiln_tabular_fit <- function(x, new_data, ...) {
  added <- c(predict(x, new_data), if (x$mode == "classification") predict(x, new_data, "prob"))
  as_tibble(utils::modifyList(as.list(as.data.frame(new_data)), added))
}
