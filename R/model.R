# Every model is one structure. Its nodes are numbered through `inputs`, then `layers`; `outputs`
# and each layer's `parents` hold such numbers.
new_model <- function(kind, inputs, layers, outputs) {
  structure(
    list(
      layers = layers, inputs = inputs, outputs = outputs, compiled = FALSE, compilation = NULL,
      history = NULL, origin = new.env(parent = emptyenv())
    ),
    class = c(paste0("ggml_", kind, "_model"), "ggml_model")
  )
}

#' Start a stack of layers
#'
#' Add layers with the `ggml_layer_*()` functions, such as [ggml_layer_dense()]. Models are ordinary
#' values: every function returns a new one and leaves its argument as it was.
#'
#' Samples come first in all data, and shapes leave that axis out. A table is `N x features`, a
#' sequence `N x time x features`, an image `N x height x width x channels`, and tokens
#' `N x length`. If no layer gives an `input_shape`, it is taken from the data at the first fit.
#' @return A model with no layers.
#' @examples
#' model <- ggml_model_sequential() |>
#'   ggml_layer_dense(16, activation = "relu", input_shape = 4) |>
#'   ggml_layer_dense(3, activation = "softmax")
#' model
#' @export
ggml_model_sequential <- function() {
  new_model("sequential", list(list(name = "input", shape = NULL, dtype = "float32")), list(), 1L)
}

has_shapes <- function(model) !is.null(model$inputs[[1L]]$shape)

layer_names <- function(model) vapply(model$layers, `[[`, "", "name")

# The input or layer at each of `nodes`.
nodes_at <- function(model, nodes) c(model$inputs, model$layers)[nodes]

output_names <- function(model) vapply(nodes_at(model, model$outputs), `[[`, "", "name")

shape_of <- function(node) node$output_shape %||% node[["shape"]]

# Fills in each layer's shapes, which also checks that the layers fit together.
with_shapes <- function(model) {
  if (!has_shapes(model)) {
    return(model)
  }
  shapes <- cpp_describe(model)$shapes
  for (i in seq_along(model$layers)) {
    model$layers[[i]]$input_shape <- shapes[[model$layers[[i]]$parents[1L]]]
    model$layers[[i]]$output_shape <- shapes[[length(model$inputs) + i]]
  }
  model$input_shape <- model$inputs[[1L]]$shape
  model
}

# After a change of structure, nothing learnt about the outputs still holds.
uncompiled <- function(model) {
  model$compiled <- FALSE
  model[c("compilation", "history")] <- list(NULL)
  model$targets <- NULL
  model$origin <- new_origin(model)
  without_optimizer_state(model)
}

without_optimizer_state <- function(model) {
  model$optimizer_state <- NULL
  model$resume <- NULL
  if (!is.null(model$progress)) {
    model$progress[4L] <- 0
  }
  model
}

only_output <- function(model) {
  if (length(model$outputs) != 1L) {
    abort_kiln("argument", "`model` must have one output, not ", length(model$outputs), ".")
  }
  model$outputs
}

new_layer <- function(type, name, config, trainable, parents) {
  list(
    type = type, name = name, config = config, trainable = trainable, input_shape = NULL,
    output_shape = NULL, weights = list(), parents = parents
  )
}

# `name`, or else the first of type_1, type_2, ... that is free.
unique_name <- function(name, type, taken) {
  if (is.null(name)) {
    return(setdiff(paste0(type, "_", seq_len(length(taken) + 1L)), taken)[1L])
  }
  if (name %in% taken) {
    abort_kiln("argument", "The `name` \"", name, "\" is already taken.")
  }
  name
}

# The shape that a layer makes from inputs of `shapes`.
layer_output_shape <- function(type, name, config, shapes) {
  alone <- list(
    inputs = lapply(shapes, function(shape) list(shape = shape)),
    layers = list(new_layer(type, name, config, TRUE, seq_along(shapes))),
    outputs = length(shapes) + 1L
  )
  cpp_describe(alone)$shapes[[alone$outputs]]
}

with_input_shape <- function(model, input_shape) {
  if (length(model$layers) == 0L && !has_shapes(model)) {
    model$inputs[[1L]]$shape <- model$input_shape <- input_shape
  }
  check_declared_shape(input_shape, shape_of(nodes_at(model, only_output(model))[[1L]]))
  model
}

check_declared_shape <- function(input_shape, actual) {
  if (is.null(actual)) {
    abort_kiln("argument", "`input_shape` belongs on the first layer.")
  }
  if (!identical(input_shape, actual)) {
    abort_kiln(
      "shape", "`input_shape` is ", format_shape(input_shape), ", but this layer receives ",
      format_shape(actual), "."
    )
  }
}

# What every ggml_layer_*() does: extends a model, or makes a node from one or several.
add_layer <- function(to, type, config, name, trainable, input_shape = NULL) {
  force(to)
  name <- unless_null(name, check_string(name))
  check_flag(trainable)
  input_shape <- unless_null(input_shape, check_shape(input_shape))
  if (!inherits(to, "ggml_model")) {
    node <- new_node(type, config, check_nodes(to, "model", 1L), name, trainable)
    if (!is.null(input_shape)) {
      check_declared_shape(input_shape, to$shape)
    }
    return(node)
  }
  if (!is.null(input_shape)) {
    to <- with_input_shape(to, input_shape)
  }
  name <- unique_name(name, type, layer_names(to))
  layer <- new_layer(type, name, config, trainable, only_output(to))
  if (has_shapes(to)) {
    layer$input_shape <- shape_of(nodes_at(to, layer$parents)[[1L]])
    layer$output_shape <- layer_output_shape(type, name, config, list(layer$input_shape))
  }
  to$layers <- c(to$layers, list(layer))
  to$outputs <- length(to$inputs) + length(to$layers)
  uncompiled(to)
}

#' A multi-layer perceptron
#'
#' @param n_features,n_out The numbers of inputs and outputs.
#' @param task_type `"classif"` ends in softmax and `"regr"` in a linear layer.
#' @param hidden_layers The width of each hidden layer; may be empty.
#' @param activation,dropout Applied after each hidden layer.
#' @return An uncompiled sequential model.
#' @examples
#' ggml_default_mlp(4, 3, hidden_layers = 16)
#' @export
ggml_default_mlp <- function(
  n_features, n_out, task_type = c("classif", "regr"), hidden_layers = c(128L, 64L),
  activation = "relu", dropout = 0.2
) {
  task_type <- if (missing(task_type)) "classif" else check_choice(task_type, c("classif", "regr"))
  dropout <- check_number(dropout, "[0, 1)")
  model <- with_input_shape(ggml_model_sequential(), check_count(n_features))
  for (units in hidden_layers) {
    model <- ggml_layer_dense(model, check_count(units, arg = "hidden_layers"), activation)
    if (dropout > 0) model <- ggml_layer_dropout(model, dropout)
  }
  ggml_layer_dense(model, check_count(n_out), if (task_type == "classif") "softmax")
}
