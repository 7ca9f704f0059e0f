losses <- c(
  "categorical_crossentropy", "sparse_categorical_crossentropy", "binary_crossentropy", "mse",
  "mae", "huber", "poisson", "quantile", mean_squared_error = "mse", mean_absolute_error = "mae",
  crossentropy = "categorical_crossentropy", cross_entropy = "categorical_crossentropy"
)

optimizers <- c("adam", "adamw", "sgd", "rmsprop")

metric_names <- c(
  "accuracy", "mae", "mse", "rmse", "auc", acc = "accuracy", mean_squared_error = "mse",
  mean_absolute_error = "mae"
)

precisions <- c("f32", "tf32", "bf16", "f16")

is_classification <- function(loss) endsWith(loss, "crossentropy")

#' Choose how a model learns
#'
#' Compiling keeps a model's weights and resets the optimiser's state. A training step
#' is planned at the first fit, in a few milliseconds, and reused by every model of that structure.
#'
#' Cross-entropy is computed from the logits before a final softmax or sigmoid. A linear output is
#' taken as logits. A loss is the mean over a row's cells, then over rows.
#'
#' A loss or metric of your own is a `function(y_true, y_pred)` of tensors with samples first; see
#' [tensor-syntax]. It returns one number, or values with a row for each sample, which are averaged.
#' Row weights need the second form. It is traced at the next fit or evaluation, and from then on
#' the model keeps only its graph. With such a loss, `y` may have any number of columns.
#' @param model,object A model.
#' @param optimizer `"adam"`, `"adamw"`, `"sgd"` or `"rmsprop"`. Adam's decay rates are 0.9 and
#'   0.999, RMSprop's is 0.99, and both add 1e-8 to the denominator.
#' @param loss `"categorical_crossentropy"`, `"sparse_categorical_crossentropy"`,
#'   `"binary_crossentropy"`, `"mse"`, `"mae"`, `"huber"`, `"poisson"` or `"quantile"`, or a
#'   function. For several outputs, one for all or one for each.
#' @param metrics Any of `"accuracy"`, `"mae"`, `"mse"`, `"rmse"` and `"auc"` (two classes), and
#'   named functions. Accuracy is always reported, as `NA` for a regression on one column.
#' @param backend `"auto"`, `"cpu"`, `"gpu"`, or a name such as `"cuda:1"`; see [kiln_devices()].
#' @param learning_rate The size of each step.
#' @param weight_decay `"adamw"` shrinks each weight by `learning_rate * weight_decay`. The others
#'   add `weight_decay * weight` to the gradient.
#' @param momentum For `"sgd"` and `"rmsprop"`.
#' @param max_grad_norm Gradients are scaled down to this norm, taken over all weights.
#' @param accumulation_steps The number of batches whose gradients make one update.
#' @param loss_weights The weight of each output's loss.
#' @param huber_delta Where the Huber loss turns from quadratic to linear.
#' @param quantile The quantile that the quantile loss estimates.
#' @param precision The least precision of the operands of products and convolutions: `"f32"`,
#'   `"tf32"`, `"bf16"` or `"f16"`. A device rounds to it where that is quicker. Weights, sums and
#'   everything else stay in f32. With `"f16"`, values must stay below 65,504.
#' @param ... Passed to `ggml_compile()`.
#' @return The compiled model.
#' @examples
#' ggml_default_mlp(4, 3) |> ggml_compile("adamw", learning_rate = 0.01, weight_decay = 0.1)
#' @export
ggml_compile <- function(
  model, optimizer = "adam", loss = "categorical_crossentropy", metrics = c("accuracy"),
  backend = "auto", learning_rate = 0.001, weight_decay = 0, momentum = 0, max_grad_norm = Inf,
  accumulation_steps = 1L, loss_weights = NULL, huber_delta = 1, quantile = 0.5,
  precision = "f32"
) {
  if (length(check_model(model)$layers) == 0L) {
    abort_kiln("argument", "`model` has no layers.")
  }
  optimizer <- check_choice(optimizer, optimizers)
  if (check_number(momentum, "[0, 1)") > 0 && startsWith(optimizer, "adam")) {
    abort_kiln("argument", "`momentum` is for \"sgd\" and \"rmsprop\".")
  }
  loss <- for_each_output(if (is.function(loss)) list(loss) else loss, model, "loss")
  metrics <- if (is.function(metrics)) list(metrics) else as.list(metrics)
  functions <- list(
    loss = lapply(loss, function(x) if (is.function(x)) x),
    metrics = own_metrics(metrics)
  )
  loss <- vapply(
    loss,
    function(x) if (is.function(x)) "custom" else check_choice(x, losses, "loss"),
    ""
  )
  metrics <- vapply(Filter(Negate(is.function), metrics), check_choice, "", metric_names, "metrics")
  loss_weights <- for_each_output(loss_weights %||% 1, model, "loss_weights")
  model$compilation <- list(
    optimizer = optimizer,
    loss = loss,
    metrics = unique(c(metrics, names(functions$metrics))),
    functions = if (length(unlist(functions)) > 0L) functions,
    backend = check_backend(backend),
    precision = check_choice(precision, precisions),
    learning_rate = check_number(learning_rate),
    loss_weights = vapply(loss_weights, check_number, 0, arg = "loss_weights"),
    huber_delta = check_number(huber_delta, "(0, Inf)"),
    quantile = check_number(quantile, "(0, 1)"),
    update = list(
      name = optimizer,
      weight_decay = check_number(weight_decay),
      momentum = momentum,
      max_grad_norm = check_number(max_grad_norm, "(0, Inf]"),
      accumulation_steps = check_count(accumulation_steps)
    )
  )
  model$compiled <- TRUE
  if (!is.null(model$origin)) {
    model$origin <- new_origin(model)
  }
  if (has_shapes(model)) {
    cpp_describe(model)
  }
  without_optimizer_state(model)
}

own_metrics <- function(metrics) {
  functions <- Filter(is.function, metrics)
  reserved <- c(metric_names, "loss", "custom", "n_samples")
  if (length(setdiff(usable_names(names(functions)), reserved)) != length(functions)) {
    abort_kiln(
      "argument", "Each function in `metrics` needs a name of its own, as in `list(bias = f)`."
    )
  }
  functions
}

# A list with one element for each output, from one for all, one for each, or a named set.
for_each_output <- function(x, model, arg) {
  outputs <- length(model$outputs)
  if (length(x) == 1L && (outputs == 1L || is.null(names(x)))) {
    return(rep(unname(as.list(x)), outputs))
  }
  in_order(as.list(x), output_names(model), arg)
}

# The elements of a list in the order of `known`. Names must all match or all be foreign.
in_order <- function(x, known, arg) {
  if (!is.list(x) || is.data.frame(x) || length(x) != length(known)) {
    abort_must_be(arg, paste("a list with one element for each of", format_names(known)), x)
  }
  if (any(names(x) %in% known)) {
    x <- matched_by_name(x, known, arg)[known]
  }
  unname(x)
}

check_compiled <- function(model) {
  if (!isTRUE(check_model(model)$compiled)) {
    abort_kiln("argument", "`model` is not compiled.", hint = "Call `ggml_compile()` first.")
  }
  model
}

#' @importFrom generics compile
#' @export
generics::compile

#' @rdname ggml_compile
#' @export
compile.ggml_model <- function(
  object, optimizer = "adam", loss = "categorical_crossentropy", metrics = c("accuracy"), ...
) {
  ggml_compile(object, optimizer, loss, metrics, ...)
}

#' The device that a model runs on
#'
#' @param object A compiled model, or the engine's fit from parsnip or mlr3.
#' @param verbose Whether to give details.
#' @return `"cpu"` or a GPU's back end; for `"auto"`, that of the latest fit. With `verbose`, a list
#'   of `requested`, `used`, the exact `device`, and `fallback`: whether the model asks for a GPU
#'   that this machine lacks, and so predicts without it.
#' @examples
#' ggml_model_backend(ggml_compile(ggml_default_mlp(4, 3)))
#' @export
ggml_model_backend <- function(object, verbose = FALSE) {
  model <- check_compiled(inner_model(object))
  requested <- model$compilation$backend
  device <- inference_backend(model)
  fallback <- device == "auto" && requested != "auto"
  if (device == "auto") {
    device <- if (fallback) "cpu" else model$fitted_on %||% "cpu"
  }
  used <- sub(":.*", "", device)
  if (!check_flag(verbose)) {
    return(used)
  }
  list(requested = requested, used = used, device = device, fallback = fallback)
}

inner_model <- function(object) {
  check_model(if (inherits(object, "kiln_tabular_fit")) object$model else object, "object")
}
