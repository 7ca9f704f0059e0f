# From the user's `y` to sources. What the first fit learns about each output is kept in
# `model$targets`: its `levels` or column `names`, its `center` and `scale`, a formula's `response`.

split_targets <- function(model, y, arg) {
  if (length(model$outputs) == 1L && (!is.list(y) || is.data.frame(y))) {
    return(list(y))
  }
  in_order(if (is.data.frame(y)) as.list(y) else y, output_names(model), arg)
}

output_shapes <- function(model) lapply(nodes_at(model, model$outputs), shape_of)

is_labels <- function(y) is.factor(y) || is.character(y) || is.logical(y)

# A vector of labels, or a numeric array with samples first.
standard_target <- function(y, arg) {
  if (is.data.frame(y)) {
    y <- if (length(y) == 1L) y[[1L]] else as.matrix(y)
  }
  if (is_matrix_package(y)) {
    y <- as.matrix(y)
  }
  if (!is_labels(y) && !is_plain_numbers(y)) {
    abort_kiln("type", "`", arg, "` must be numeric or a factor, not ", format_value(y), ".")
  }
  if (length(dim(y)) < 2L && is_labels(y)) {
    return(y)
  }
  if (is.character(y)) {
    abort_kiln("type", "`", arg, "` has several columns, so must be numeric.")
  }
  if (length(dim(y)) < 2L) matrix(as.numeric(y), ncol = 1L) else y
}

# Whether `y` gives a class for each position of an output of `shape`, not a value for each cell.
holds_classes <- function(y, shape, loss) {
  classes <- shape[length(shape)]
  classes > 1L &&
    (is.null(dim(y)) || is_classification(loss) && prod(dim(y)[-1L]) * classes == prod(shape))
}

learn_target <- function(y, shape, loss, rows, standardize) {
  classes <- shape[length(shape)]
  if (is.null(dim(y))) {
    return(list(levels = target_levels(y, classes, loss)))
  }
  if (holds_classes(y, shape, loss)) {
    # Classes count from 0, unless they can only have been counted from 1.
    from_one <- !anyNA(y) && min(y) >= 1 && max(y) == classes
    return(list(first = as.integer(from_one)))
  }
  target <- list(names = if (length(shape) == 1L && classes > 1L) usable_names(colnames(y)))
  if (standardize && prod(shape) == 1 && loss %in% c("mse", "mae", "huber", "quantile")) {
    target[c("center", "scale")] <- center_and_scale(y, rows)
  }
  target
}

target_levels <- function(y, classes, loss) {
  if (classes == 1L && !is_classification(loss) && loss != "custom" && !is.logical(y)) {
    abort_kiln("type", "`y` holds classes, but the `loss` \"", loss, "\" needs numbers.")
  }
  levels <- if (is.logical(y)) c("FALSE", "TRUE") else levels_of(y)
  if (length(levels) > max(classes, 2L)) {
    levels <- intersect(levels, as.character(y))
  }
  if (length(levels) != max(classes, 2L)) {
    abort_kiln(
      "shape", "`y` has ", length(levels), " classes, but the output has ", classes, " units."
    )
  }
  levels
}

learn_targets <- function(model, y, rows, standardize) {
  if (!is.null(model$targets) && is.null(model$compilation$functions)) {
    return(model)
  }
  parts <- lapply(split_targets(model, y, "y"), standard_target, "y")
  if (!is.null(model$compilation$functions)) {
    model <- with_traced_objectives(model, parts)
  }
  model$targets <- model$targets %||%
    Map(learn_target, parts, target_shapes(model), model$compilation$loss, rows, standardize)
  model
}

target_shapes <- function(model) {
  shapes <- output_shapes(model)
  lapply(seq_along(shapes), function(i) model$compilation$traced[[i]]$target_shape %||% shapes[[i]])
}

# Class numbers from 0, as an array with samples first.
class_numbers <- function(y, target, classes, loss, arg) {
  if (!is.null(dim(y))) {
    return(if (identical(target$first, 1L)) y - 1L else y)
  }
  levels <- target$levels %||% target$names %||% target_levels(y, classes, loss)
  codes <- level_codes(y, levels)
  if (any(codes == 0L, na.rm = TRUE)) {
    abort_kiln(
      "value", "`", arg, "` has classes that the model was not fitted with: ",
      format_names(unique(as.character(y[which(codes == 0L)])), "\""), "."
    )
  }
  matrix(codes - 1L, ncol = 1L)
}

# Reverses the flattening of predictions, so that they can serve as targets.
unflattened <- function(y, shape) {
  if (length(shape) == 1L || length(dim(y)) != 2L || ncol(y) != prod(shape)) {
    return(y)
  }
  fastest_first <- if (length(shape) == 3L) c(2L, 1L, 3L) else rev(seq_along(shape))
  aperm(array(y, c(nrow(y), shape[fastest_first])), c(1L, 1L + order(fastest_first)))
}

check_target_range <- function(y, loss, arg) {
  most <- if (is_classification(loss)) {
    1
  } else if (loss == "poisson") {
    Inf
  }
  if (!is.null(most) && length(y) > 0L && isTRUE(min(y) < 0 || max(y) > most)) {
    abort_kiln("value", "`", arg, "` must lie from 0 to ", most, " for the `loss` \"", loss, "\".")
  }
}

target_source <- function(y, target, shape, loss, arg) {
  y <- standard_target(y, arg)
  classes <- shape[length(shape)]
  indexed <- holds_classes(y, shape, loss)
  if (indexed || is.null(dim(y))) {
    y <- class_numbers(y, target, classes, loss, arg)
  }
  if (indexed) {
    shape[length(shape)] <- 1L
    return(c(array_source(y, shape, arg), limit = classes, indexed = TRUE))
  }
  if (setequal(colnames(y), target$names)) {
    y <- with_columns(y, target$names, arg)
  }
  source <- array_source(unflattened(y, shape), shape, arg)
  check_target_range(y, loss, arg)
  c(source, indexed = FALSE, center = target$center, scale = target$scale)
}

target_sources <- function(model, y, arg = "y") {
  if (is.null(y)) {
    abort_kiln("argument", "`", arg, "` is missing.")
  }
  parts <- split_targets(model, y, arg)
  args <- if (length(parts) == 1L) arg else paste0(arg, "[[", seq_along(parts), "]]")
  targets <- model$targets %||% vector("list", length(parts))
  Map(target_source, parts, targets, target_shapes(model), model$compilation$loss, args)
}

# Each row's weight from its class.
class_weights <- function(class_weight, targets, model) {
  source <- targets[[1L]]
  if (length(targets) > 1L || length(source$shape) > 1L) {
    abort_kiln("argument", "`class_weight` needs a model with one class for each row.")
  }
  classes <- max(output_shapes(model)[[1L]], 2L)
  y <- source$values
  codes <- if (ncol(y) > 1L) max.col(y, "first") else round(y) + 1L
  if (!source$indexed && ncol(y) == 1L && !all(y %in% c(0, 1, NA))) {
    abort_kiln("argument", "`class_weight` needs classes in `y`.")
  }
  weights <- check_weights(unlist(class_weight), "class_weight")
  target <- model$targets[[1L]]
  labels <- target$levels %||% target$names
  if (!all(names(weights) %in% labels) || is.null(labels)) {
    labels <- as.character(seq_len(classes) - 1L + (target$first %||% 0L))
  }
  given <- unlist(matched_by_name(as.list(weights), labels, "class_weight"))
  replace(rep(1, classes), match(names(given), labels), given)[match(codes, seq_len(classes))]
}

check_weights <- function(weights, arg) {
  if (!is.numeric(weights) || anyNA(weights) || any(weights < 0 | weights == Inf)) {
    abort_kiln("value", "`", arg, "` must be finite numbers, none of them negative.")
  }
  weights
}
