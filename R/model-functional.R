# A node holds its parents, so it describes the whole graph that leads to it.

new_id <- function() {
  the$ids <- (the$ids %||% 0) + 1
  # The process and the time keep apart nodes that were made elsewhere and read in.
  sprintf("%d-%.0f-%.0f", Sys.getpid(), as.numeric(Sys.time()) * 1e6, the$ids)
}

new_node <- function(type, config, parents, name, trainable, owner = NULL, weights = list()) {
  shapes <- lapply(parents, `[[`, "shape")
  structure(
    list(
      id = new_id(),
      node_type = type,
      config = config,
      parents = parents,
      name = name,
      trainable = trainable,
      shape = layer_output_shape(type, name %||% type, config, shapes),
      owner = owner,
      weights = weights
    ),
    class = "ggml_tensor_node"
  )
}

check_nodes <- function(x, arg, counts = NULL) {
  nodes <- if (inherits(x, "ggml_tensor_node")) list(x) else x
  valid <- is.list(nodes) &&
    length(nodes) > 0L &&
    all(vapply(nodes, inherits, NA, "ggml_tensor_node"))
  if (!valid || !length(nodes) %in% (counts %||% length(nodes))) {
    wanted <- if (identical(counts, 1L)) "a model or one node" else "a list of nodes"
    abort_must_be(arg, paste(wanted, "that start from `ggml_input()`"), x)
  }
  nodes
}

#' Models with branches, and with several inputs or outputs
#'
#' Start from `ggml_input()`, pass the node through any `ggml_layer_*()`, and gather the ends with
#' `ggml_model()`. Data for several inputs or outputs go in a list, in order or by name.
#' @param shape The shape of one sample.
#' @param name The input's name.
#' @param dtype `"float32"`, or `"int32"` for whole numbers from 0, such as tokens.
#' @param inputs,outputs A node or a list of nodes.
#' @return A node, or an uncompiled model.
#' @seealso [ggml_layer_add()] to merge branches, and [ggml_apply()] to share weights.
#' @examples
#' input <- ggml_input(8)
#' hidden <- ggml_layer_dense(input, 8, activation = "relu")
#' output <- ggml_layer_add(list(input, hidden)) |> ggml_layer_dense(1)
#' ggml_model(input, output)
#' @export
ggml_input <- function(shape, name = NULL, dtype = "float32") {
  config <- list(shape = check_shape(shape), dtype = check_choice(dtype, c("float32", "int32")))
  structure(
    list(
      id = new_id(), node_type = "input", config = config, parents = list(),
      name = unless_null(name, check_string(name)), shape = config$shape
    ),
    class = "ggml_tensor_node"
  )
}

node_ids <- function(nodes) vapply(nodes, `[[`, "", "id", USE.NAMES = FALSE)

# The nodes that lead to `outputs`, parents first. A loop, because graphs get deep.
sorted_nodes <- function(outputs) {
  done <- new.env(parent = emptyenv())
  sorted <- list()
  stack <- rev(unname(outputs))
  while (length(stack) > 0L) {
    node <- stack[[length(stack)]]
    waiting <- Filter(function(parent) is.null(done[[parent$id]]), node$parents)
    if (length(waiting) > 0L) {
      stack <- c(stack, rev(waiting))
      next
    }
    stack <- stack[-length(stack)]
    # Not `[[<-`, whose search for cycles would follow every path through the graph.
    if (is.null(done[[node$id]])) {
      sorted <- c(sorted, list(node))
    }
    done[[node$id]] <- TRUE
  }
  sorted
}

# Names given by the user, which must differ, and numbered ones for the rest.
node_names <- function(nodes, repeated) {
  taken <- character()
  for (node in nodes[!repeated]) {
    if (!is.null(node$name)) taken <- c(taken, unique_name(node$name, "", taken))
  }
  names <- character(length(nodes))
  for (i in seq_along(nodes)) {
    given <- nodes[[i]]$name
    names[i] <- if (repeated[i] || is.null(given)) {
      unique_name(NULL, given %||% nodes[[i]]$node_type, c(taken, names))
    } else {
      given
    }
  }
  names
}

#' @rdname ggml_input
#' @export
ggml_model <- function(inputs, outputs) {
  inputs <- check_nodes(inputs, "inputs")
  outputs <- check_nodes(outputs, "outputs")
  nodes <- sorted_nodes(outputs)
  is_input <- vapply(nodes, `[[`, "", "node_type") == "input"
  if (anyDuplicated(node_ids(inputs)) || !setequal(node_ids(inputs), node_ids(nodes[is_input]))) {
    abort_kiln("argument", "`inputs` must list, once each, the input nodes that `outputs` use.")
  }
  nodes <- c(unname(inputs), nodes[!is_input])
  ids <- node_ids(nodes)
  owners <- vapply(nodes, function(node) node$owner %||% node$id, "")
  first_use <- match(owners, owners)
  repeated <- first_use != seq_along(nodes)
  names <- node_names(nodes, repeated)
  described <- lapply(seq_along(nodes), function(i) {
    node <- nodes[[i]]
    if (i <= length(inputs)) {
      return(c(list(name = names[i]), node$config))
    }
    parents <- match(node_ids(node$parents), ids)
    layer <- new_layer(node$node_type, names[i], node$config, node$trainable, parents)
    if (repeated[i]) {
      layer$shares <- first_use[i] - length(inputs)
    } else {
      layer$weights <- node$weights
    }
    layer
  })
  first <- seq_along(inputs)
  with_shapes(
    new_model("functional", described[first], described[-first], match(node_ids(outputs), ids))
  )
}

#' @export
print.ggml_tensor_node <- function(x, ...) {
  cat("<kiln node> ", x$name %||% x$node_type, ": ", format_shape(x$shape), "\n", sep = "")
  invisible(x)
}
