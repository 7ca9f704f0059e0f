#' Layers that share their weights
#'
#' A layer object applied to several nodes uses one set of weights for all of them.
#'
#' `ggml_apply()` also takes a model with one input, whose layers it copies with their weights and
#' frozen state. Such a model must expect plain arrays: how it encodes data frames is not copied.
#' @param tensor A node.
#' @param layer A layer object or a model.
#' @param kernel_size,strides One size for each axis, or one for both.
#' @inheritParams ggml_layer_dense
#' @inheritParams ggml_layer_conv_2d
#' @inheritParams ggml_layer_batch_norm
#' @inheritParams ggml_layer_embedding
#' @inheritParams ggml_layer_lstm
#' @param ... Further arguments of the matching `ggml_layer_*()`.
#' @return A layer object. `ggml_apply()` gives a node, or a list for a model with several outputs.
#' @examples
#' encoder <- ggml_dense(4, activation = "relu")
#' left <- ggml_input(8)
#' right <- ggml_input(8)
#' both <- ggml_layer_concatenate(list(ggml_apply(left, encoder), ggml_apply(right, encoder)))
#' ggml_model(list(left, right), ggml_layer_dense(both, 1))
#' @export
ggml_apply <- function(tensor, layer) {
  parents <- check_nodes(tensor, "tensor", 1L)
  if (inherits(layer, "ggml_model")) {
    return(apply_model(parents[[1L]], layer))
  }
  if (!inherits(layer, "ggml_layer")) {
    abort_must_be("layer", "a layer object or a model", layer)
  }
  new_node(layer$node_type, layer$config, parents, layer$name, layer$trainable, layer$layer_id)
}

apply_model <- function(node, model) {
  recodes <- function(code) !is.null(code$center) || !is.null(unlist(code$columns))
  if (length(model$inputs) != 1L || recodes(model$inputs[[1L]]$encoding)) {
    abort_kiln("argument", "`layer` must be a model with one input that takes plain arrays.")
  }
  if (has_shapes(model)) {
    check_declared_shape(model$inputs[[1L]]$shape, node$shape)
  }
  # Copies of one model share weights, and so are told apart by their contents.
  identity <- rlang::hash(model$layers)
  nodes <- list(node)
  for (i in seq_along(model$layers)) {
    layer <- model$layers[[i]]
    owner <- paste(identity, rlang::obj_address(model$origin), layer$shares %||% i)
    given <- if (!grepl(paste0("^", layer$type, "_[0-9]+$"), layer$name)) layer$name
    nodes <- c(
      nodes,
      list(new_node(
        layer$type, layer$config, nodes[layer$parents], given, layer$trainable, owner, layer$weights
      ))
    )
  }
  if (length(model$outputs) == 1L) nodes[[model$outputs]] else nodes[model$outputs]
}

# Runs a ggml_layer_*() on an empty model, for its checks, and keeps what it recorded.
layer_object <- function(add, name, ...) {
  layer <- add(ggml_model_sequential(), name = name, ...)$layers[[1L]]
  structure(
    list(
      layer_id = new_id(), node_type = layer$type, name = name, config = layer$config,
      trainable = layer$trainable
    ),
    class = "ggml_layer"
  )
}

#' @rdname ggml_apply
#' @export
ggml_dense <- function(units, activation = NULL, name = NULL, trainable = TRUE, ...) {
  layer_object(ggml_layer_dense, name, units, activation, trainable = trainable, ...)
}

#' @rdname ggml_apply
#' @export
ggml_conv_1d <- function(
  filters, kernel_size, activation = NULL, strides = 1L, padding = "valid", name = NULL,
  trainable = TRUE, ...
) {
  if ("ctx" %in% ...names() || (!missing(filters) && inherits(filters, "ggml_context"))) {
    return(as_context_op("ggml_conv_1d", op_conv_1d, sys.call(), parent.frame()))
  }
  layer_object(
    ggml_layer_conv_1d, name, filters, kernel_size, activation, strides = strides,
    padding = padding, trainable = trainable, ...
  )
}

#' @rdname ggml_apply
#' @export
ggml_conv_2d <- function(
  filters, kernel_size, activation = NULL, strides = c(1L, 1L), padding = "valid", name = NULL,
  trainable = TRUE, ...
) {
  if ("ctx" %in% ...names() || (!missing(filters) && inherits(filters, "ggml_context"))) {
    return(as_context_op("ggml_conv_2d", op_conv_2d, sys.call(), parent.frame()))
  }
  layer_object(
    ggml_layer_conv_2d, name, filters, kernel_size, activation, strides = strides,
    padding = padding, trainable = trainable, ...
  )
}

#' @rdname ggml_apply
#' @export
ggml_batch_norm <- function(eps = 1e-05, name = NULL, trainable = TRUE, ...) {
  layer_object(ggml_layer_batch_norm, name, eps, trainable = trainable, ...)
}

#' @rdname ggml_apply
#' @export
ggml_embedding <- function(vocab_size, dim, name = NULL, trainable = TRUE, ...) {
  layer_object(ggml_layer_embedding, name, vocab_size, dim, trainable = trainable, ...)
}

recurrent_object <- function(type) {
  function(
    units, return_sequences = FALSE, activation = "tanh", recurrent_activation = "sigmoid",
    name = NULL, trainable = TRUE, ...
  ) {
    layer_object(
      recurrent_layer(type), name, units, return_sequences, activation, recurrent_activation,
      trainable = trainable, ...
    )
  }
}

#' @rdname ggml_apply
#' @export
ggml_lstm <- recurrent_object("lstm")

#' @rdname ggml_apply
#' @export
ggml_gru <- recurrent_object("gru")

#' @export
print.ggml_layer <- function(x, ...) {
  cat("<kiln layer> ", x$name %||% x$node_type, "\n", sep = "")
  invisible(x)
}
