# Starting weights are drawn when first needed, so that `set.seed()` just before a fit fixes them.
# A look at an unfitted model leaves its seed in `model$origin`, so every later use sees the same.

new_origin <- function(model) list2env(list(seed = model$origin$seed), parent = emptyenv())

# Gives layers their weights. `arrays` follows `specs`, and a NULL leaves its layer alone.
place_weights <- function(model, arrays, specs) {
  layers <- model$layers
  for (i in seq_along(arrays)) {
    if (!is.null(arrays[[i]])) layers[[specs[[i]]$layer]]$weights[[specs[[i]]$name]] <- arrays[[i]]
  }
  model$layers <- layers
  model
}

is_unweighted <- function(model) {
  lengths(lapply(model$layers, `[[`, "weights")) == 0L
}

# The model with the starting weights that need no drawing.
with_given_starts <- function(model) {
  for (i in which(is_unweighted(model) & !is.null(model$origin))) {
    starts <- model$layers[[i]]$config$starts
    if (length(starts) > 0L && is.null(model$layers[[i]]$shares)) {
      model$layers[[i]]$weights <- starts
    }
  }
  model$origin <- NULL
  model
}

initialized <- function(model, seed = NULL) {
  origin <- model$origin
  if (is.null(origin)) {
    return(model)
  }
  if (!has_shapes(model)) {
    abort_kiln("shape", "`model` has no weights yet.", hint = "Fit it, or give an `input_shape`.")
  }
  if (is.null(origin$seed %||% seed)) {
    origin$seed <- draw_seed()
  }
  model <- with_given_starts(model)
  arrays <- cpp_initial_weights(model, origin$seed %||% seed, is_unweighted(model))
  place_weights(model, arrays, cpp_describe(model)$weights)
}

#' Read and replace weights
#'
#' Weights are plain R arrays, rounded to single precision. Running statistics count as weights,
#' and shared ones belong to the first layer that uses them. Each layer's help gives their shapes.
#' @param model A model.
#' @param weights A list like the one `ggml_get_weights()` gives. It may leave out layers, or some
#'   weights of a layer.
#' @return A list with, for each layer that has weights, a named list of arrays.
#'   `ggml_set_weights()` gives the model, with the optimiser's state reset.
#' @examples
#' model <- ggml_model_sequential() |> ggml_layer_dense(2, input_shape = 2, name = "line")
#' model <- ggml_set_weights(model, list(line = list(kernel = diag(2), bias = c(1, 2))))
#' ggml_get_weights(model)
#' @export
ggml_get_weights <- function(model) {
  model <- initialized(check_model(model))
  weights <- stats::setNames(lapply(model$layers, `[[`, "weights"), layer_names(model))
  # Copies, because R's arithmetic would turn the model's own arrays into doubles.
  lapply(weights[lengths(weights) > 0L], lapply, cpp_as_floats)
}

#' @rdname ggml_get_weights
#' @export
ggml_set_weights <- function(model, weights) {
  model <- initialized(check_model(model))
  current <- ggml_get_weights(model)
  weights <- matched_by_name(weights, names(current), "weights")
  for (layer in names(weights)) {
    path <- paste0("weights$", layer)
    given <- matched_by_name(weights[[layer]], names(current[[layer]]), path)
    index <- match(layer, layer_names(model))
    for (name in names(given)) {
      model$layers[[index]]$weights[[name]] <-
        check_weight(given[[name]], current[[layer]][[name]], paste0(path, "$", name))
    }
  }
  without_optimizer_state(model)
}

# A list whose names are among `known`. One without names must have them all, in order.
matched_by_name <- function(x, known, arg) {
  if (!is.list(x) || (is.null(names(x)) && length(x) != length(known))) {
    abort_must_be(arg, paste("a list of", format_names(known)), x)
  }
  names(x) <- names(x) %||% known
  unknown <- c(setdiff(names(x), known), names(x)[duplicated(names(x))])
  if (length(unknown) > 0L) {
    abort_kiln(
      "argument", "`", arg, "` has an unknown or repeated ", format_names(unknown), ".",
      hint = paste0("The model has ", format_names(known), ".")
    )
  }
  x
}

extents <- function(x) dim(x) %||% length(x)

check_weight <- function(x, current, arg) {
  if (!is.numeric(x)) {
    abort_must_be(arg, "a numeric array", x)
  }
  if (!identical(extents(x), extents(current))) {
    abort_kiln(
      "shape", "`", arg, "` must be ", format_shape(extents(current)), ", not ",
      format_shape(extents(x)), "."
    )
  }
  if (!all(fits_float(c(min(x), max(x))))) {
    abort_kiln("value", "`", arg, "` has missing or infinite values.")
  }
  cpp_as_floats(x)
}

fits_float <- function(x) !is.na(x) & abs(x) < 2^128 - 2^103

#' Look at, remove and freeze layers
#'
#' A frozen layer keeps its weights, and frozen layers at the start of a model cost no backward
#' pass. Layers that share weights freeze together. Freezing resets the optimiser's state; adding or
#' removing a layer keeps the other layers' weights but needs a new [ggml_compile()].
#' @param model A model.
#' @param index,name The layer's position from 1, or its name.
#' @param from,to The first and last layer.
#' @param layer_names Names of layers, in place of `from` and `to`.
#' @param ... Must be empty.
#' @return `ggml_get_layer()` gives a list with `type`, `name`, `config`, `trainable`,
#'   `input_shape`, `output_shape` and `weights`. The others give the model.
#' @examples
#' ggml_default_mlp(4, 3) |>
#'   ggml_pop_layer() |>
#'   ggml_freeze_weights() |>
#'   ggml_layer_dense(1)
#' @export
ggml_get_layer <- function(model, index = NULL, name = NULL) {
  check_model(model)
  if (is.null(index) == is.null(name)) {
    abort_kiln("argument", "Give one of `index` and `name`.")
  }
  index <- if (is.null(name)) check_index(index, model) else match_layers(check_string(name), model)
  layers <- if (has_shapes(model)) initialized(model)$layers else model$layers
  layer <- layers[[index]]
  layer$weights <- lapply(layers[[layer$shares %||% index]]$weights, cpp_as_floats)
  layer
}

check_index <- function(index, model, arg = deparse(substitute(index))) {
  if (check_count(index, arg = arg) > length(model$layers)) {
    abort_must_be(arg, paste("at most", length(model$layers)), index)
  }
  index
}

match_layers <- function(names, model) {
  found <- match(names, layer_names(model))
  if (anyNA(found)) {
    abort_kiln(
      "argument", "`model` has no layer named ", format_names(names[is.na(found)]), ".",
      hint = paste0("It has ", format_names(layer_names(model)), ".")
    )
  }
  found
}

#' @rdname ggml_get_layer
#' @export
ggml_pop_layer <- function(model) {
  last <- length(check_model(model)$layers)
  if (last == 0L) {
    abort_kiln("argument", "`model` has no layers.")
  }
  only_output(model)
  model$outputs <- model$layers[[last]]$parents
  model$layers[[last]] <- NULL
  uncompiled(model)
}

trainable_setter <- function(trainable) {
  function(model, from = 1L, to = length(model$layers), layer_names = NULL, ...) {
    check_no_dots(...)
    check_model(model)
    chosen <- if (is.null(layer_names)) {
      check_index(from, model):check_index(check_count(to, from), model, "to")
    } else {
      match_layers(layer_names, model)
    }
    owners <- vapply(seq_along(model$layers), function(i) model$layers[[i]]$shares %||% i, 0L)
    for (i in which(owners %in% owners[chosen])) {
      model$layers[[i]]$trainable <- trainable
    }
    without_optimizer_state(model)
  }
}

#' @rdname ggml_get_layer
#' @export
ggml_freeze_weights <- trainable_setter(FALSE)

#' @rdname ggml_get_layer
#' @export
ggml_unfreeze_weights <- trainable_setter(TRUE)
