# One row for each layer. Counts are NA until the shapes are known.
layer_table <- function(model) {
  specs <- if (has_shapes(model)) cpp_describe(model)$weights
  sizes <- vapply(specs, function(spec) prod(spec$shape), 0)
  owners <- vapply(specs, `[[`, 0L, "layer")
  trained <- vapply(specs, `[[`, NA, "trained")
  count <- function(chosen) {
    totals <- vapply(seq_along(model$layers), function(i) sum(sizes[chosen & owners == i]), 0)
    if (has_shapes(model)) totals else totals * NA
  }
  field <- function(get, type) vapply(model$layers, get, type)
  data.frame(
    layer = layer_names(model),
    type = field(function(layer) layer$type, ""),
    units = field(
      function(layer) layer$config$units %||% layer$config$filters %||% NA_integer_,
      0L
    ),
    activation = field(function(layer) layer$config$activation %||% NA_character_, ""),
    output_shape = field(function(layer) format_shape(layer$output_shape %||% NA_real_), ""),
    params = count(TRUE),
    trained = count(trained),
    trainable = field(function(layer) layer$trainable, NA)
  )
}

print_columns <- function(columns, right) {
  padded <- lapply(names(columns), function(name) {
    format(c(name, columns[[name]]), justify = if (name == right) "right" else "left")
  })
  cat(trimws(do.call(paste, c(padded, sep = "  ")), "right"), sep = "\n")
}

#' Show a model
#'
#' `print()` and `summary()` list the layers, and `plot()` draws them with their connections.
#' @param x,object A model.
#' @param ... Must be empty for `plot()`.
#' @return The model, invisibly. `summary()` gives the table of layers, invisibly.
#' @examples
#' model <- ggml_default_mlp(4, 3)
#' summary(model)
#' plot(model)
#' @export
print.ggml_model <- function(x, ...) {
  sequential <- inherits(x, "ggml_sequential_model")
  table <- layer_table(x)
  cat(if (sequential) "Sequential" else "Functional", "kiln model\n")
  for (input in x$inputs) {
    shape <- unless_null(input$shape, format_shape(input$shape)) %||% "taken from the data"
    cat(input$name, ": ", shape, "\n", sep = "")
  }
  columns <- list(
    Layer = table$layer,
    Activation = replace(table$activation, is.na(table$activation), ""),
    Output = table$output_shape,
    Weights = format_count(table$params)
  )
  if (!sequential) {
    columns$From <- vapply(
      x$layers,
      function(layer) {
        toString(vapply(nodes_at(x, layer$parents), `[[`, "", "name"))
      },
      ""
    )
  }
  print_columns(if (has_shapes(x)) columns else columns[1:2], "Weights")
  if (has_shapes(x)) {
    cat(
      format_count(sum(table$params)), "weights,", format_count(sum(table$trained)), "trainable\n"
    )
  }
  cat(model_status(x), "\n", sep = "")
  invisible(x)
}

model_status <- function(model) {
  if (!model$compiled) {
    return("Not compiled")
  }
  epochs <- length(model$history$epochs)
  paste0(
    "Compiled with ",
    model$compilation$optimizer,
    " and ",
    toString(model$compilation$loss),
    if (epochs > 0L) paste0("; fitted for ", epochs, if (epochs == 1L) " epoch" else " epochs")
  )
}

#' @rdname print.ggml_model
#' @export
summary.ggml_model <- function(object, ...) {
  print(object)
  invisible(layer_table(object))
}
