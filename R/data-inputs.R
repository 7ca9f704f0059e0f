# From the user's `x` to sources: lists that tell the engine where each feature lies in R's memory.
#
# An input's `encoding` is learnt at the first fit. It has `names`, the columns of a table;
# `columns`, how each is coded if some are not plain numbers; `terms`, from a formula; `center` and
# `scale`.

is_sparse <- function(x) isS4(x) && inherits(x, "sparseMatrix")

input_args <- function(model, arg) {
  if (length(model$inputs) == 1L) arg else paste0(arg, "[[", seq_along(model$inputs), "]]")
}

split_inputs <- function(model, x, arg) {
  if (length(model$inputs) == 1L && (!is.list(x) || is.data.frame(x))) {
    return(list(x))
  }
  in_order(x, vapply(model$inputs, `[[`, "", "name"), arg)
}

# Tables that are not numeric matrices become data frames.
standard_form <- function(x, arg) {
  if (is.data.frame(x) || is_sparse(x)) {
    return(x)
  }
  if (is_matrix_package(x)) {
    x <- as.matrix(x)
  }
  if (is_coded_column(x)) {
    return(list2DF(list(x = x)))
  }
  if (!is_plain_numbers(x)) {
    abort_kiln(
      "type", "`", arg, "` must be a numeric array or a data frame, not ", format_value(x), "."
    )
  }
  x
}

is_matrix_package <- function(x) isS4(x) && inherits(x, "Matrix")

is_coded_column <- function(x) is.atomic(x) && is.null(dim(x)) && (is.object(x) || is.character(x))

is_plain_numbers <- function(x) (is.numeric(x) || is.logical(x)) && !inherits(x, "integer64")

usable_names <- function(names) {
  if (!anyNA(names) && all(nzchar(names)) && !anyDuplicated(names)) names
}

# Completes a model that has not met data yet, from its training `rows`.
learn_inputs <- function(model, x, rows, standardize, terms = NULL) {
  parts <- split_inputs(model, x, "x")
  args <- input_args(model, "x")
  for (i in seq_along(parts)) {
    input <- model$inputs[[i]]
    if (!is.null(input$encoding)) {
      next
    }
    part <- standard_form(parts[[i]], args[i])
    encoding <- list(terms = terms)
    if (is.data.frame(part)) {
      encoding <- frame_encoding(part, terms, args[i])
    } else if (length(dim(part)) == 2L) {
      encoding$names <- usable_names(colnames(part))
    }
    input$shape <- input$shape %||% data_shape(part, encoding, args[i])
    input$encoding <- encoding
    if (is.null(token_limit(model, i)) && (standardize || !is.null(encoding$columns))) {
      source <- input_source(input, part, args[i], NULL)
      input$encoding <- c(encoding, feature_scales(source, encoding, rows, standardize))
    }
    model$inputs[[i]] <- input
  }
  if (is.null(model$input_shape)) with_shapes(model) else model
}

data_shape <- function(x, encoding, arg) {
  shape <- if (is.data.frame(x)) sum(column_widths(encoding)) else dim(x)[-1L]
  if (any(shape == 0L)) {
    abort_kiln("shape", "`", arg, "` has no columns.")
  }
  if (length(shape) == 0L) 1L else shape
}

# How many different tokens input `i` can take, or NULL for real numbers.
token_limit <- function(model, i) {
  limit <- if (model$inputs[[i]]$dtype == "int32") 2^24
  for (layer in model$layers) {
    if (layer$type == "embedding" && layer$parents == i) {
      limit <- min(limit, layer$config$vocab_size)
    }
  }
  limit
}

input_sources <- function(model, x, arg = "x") {
  if (length(model$inputs) == 1L && !is.list(x)) {
    return(list(input_source(model$inputs[[1L]], x, arg, token_limit(model, 1L))))
  }
  parts <- split_inputs(model, x, arg)
  args <- input_args(model, arg)
  for (i in seq_along(parts)) {
    parts[[i]] <- input_source(model$inputs[[i]], parts[[i]], args[i], token_limit(model, i))
    if (i > 1L) check_same_rows(parts[[i]], parts[[1L]])
  }
  parts
}

check_same_rows <- function(source, first) {
  if (source$rows != first$rows) {
    abort_kiln(
      "shape", "`", source$name, "` has ", format_count(source$rows), " rows, but `", first$name,
      "` has ", format_count(first$rows), "."
    )
  }
}

input_source <- function(input, x, arg, limit) {
  encoding <- input$encoding
  if (is.object(x) || !is.numeric(x)) {
    x <- standard_form(x, arg)
  }
  if (length(dim(x)) < 2L) {
    x <- vector_as_matrix(x, input$shape)
  }
  needs_frame <- !is.null(encoding$columns) || !is.null(encoding$terms)
  if (is.list(x) || (needs_frame && !isS4(x))) {
    source <- frame_source(x, encoding, input$shape, arg)
  } else {
    if (!is.null(encoding$names)) {
      x <- with_columns(x, encoding$names, arg)
    }
    source <- array_source(x, input$shape, arg)
  }
  if (!is.null(encoding$center) && isS4(x)) {
    abort_sparse_scaling(arg)
  }
  c(source, limit = limit, list(center = encoding$center, scale = encoding$scale))
}

# One sample if it has the length of one, and otherwise a column.
vector_as_matrix <- function(x, shape) {
  if (length(shape) == 1L && length(x) == shape && shape > 1L) t(x) else matrix(x, ncol = 1L)
}

match_columns <- function(wanted, present, arg) {
  found <- match(wanted, present)
  if (anyNA(found)) {
    abort_kiln("shape", "`", arg, "` has no column ", format_names(wanted[is.na(found)]), ".")
  }
  repeated <- intersect(wanted, present[duplicated(present)])
  if (length(repeated) > 0L) {
    abort_kiln("shape", "`", arg, "` has several columns named ", format_names(repeated), ".")
  }
  found
}

with_columns <- function(x, wanted, arg) {
  present <- if (!is.null(wanted) && length(dim(x)) == 2L) dimnames(x)[[2L]]
  if (is.null(present) || identical(present, wanted)) {
    return(x)
  }
  x[, match_columns(wanted, present, arg), drop = FALSE]
}

check_sample_shape <- function(given, shape, arg) {
  # A last axis of one channel may be left out.
  if (identical(given, shape) || identical(c(given, 1L), shape)) {
    return(invisible())
  }
  if (length(given) == 1L && length(shape) == 1L) {
    abort_kiln(
      "shape", "`", arg, "` has ", given, ngettext(given, " column", " columns"),
      ", but the model has ", shape, "."
    )
  }
  abort_kiln(
    "shape", "`", arg, "` must be N x ", format_shape(shape), ", not N x ", format_shape(given), "."
  )
}

array_source <- function(x, shape, arg) {
  dims <- dim(x)
  if (!identical(dims[-1L], shape)) {
    check_sample_shape(as.integer(dims[-1L]), shape, arg)
  }
  source <- list(name = arg, rows = dims[[1L]], shape = shape, values = x)
  if (isS4(x)) {
    general <- methods::as(methods::as(x, "dMatrix"), "generalMatrix")
    by_row <- Matrix::t(methods::as(general, "CsparseMatrix"))
    source[c("starts", "columns", "values")] <- list(by_row@p, by_row@i, by_row@x)
    source$labels <- colnames(x)
  }
  source
}

abort_sparse_scaling <- function(arg) {
  abort_kiln("argument", "`", arg, "` is sparse, and standardising would make it dense.")
}

# Centres and scales for the features of a table. Dates always get them, being far from zero.
feature_scales <- function(source, encoding, rows, standardize) {
  if (!is.null(source$starts)) {
    abort_sparse_scaling(source$name)
  }
  if (length(source$shape) > 1L) {
    abort_kiln(
      "argument", "`standardize` is for tables.",
      hint = "Use `ggml_layer_normalization()` for images and sequences."
    )
  }
  kinds <- vapply(encoding$columns, function(column) column$kind %||% "number", "")
  if (length(kinds) > 0L) {
    kinds <- rep(kinds, column_widths(encoding))
  } else {
    kinds <- "number"
  }
  scaled <- rep_len(kinds %in% c("date", "time", if (standardize) "number"), source$shape)
  if (!any(scaled)) {
    return(NULL)
  }
  moments <- matrix(c(0, 1), 2L, source$shape)
  for (j in which(scaled)) {
    column <- if (is.list(source$values)) source$values[[j]] else source$values[, j]
    moments[, j] <- center_and_scale(column, rows)
  }
  list(center = moments[1L, ], scale = moments[2L, ])
}

center_and_scale <- function(x, rows) {
  if (rows < length(x)) {
    x <- x[seq_len(rows)]
  }
  moments <- if (isTRUE(the$pools_moments)) team_moments(x) else c(sum(x, 0) / rows, stats::sd(x))
  c(moments[1L], if (is.finite(moments[2L]) && moments[2L] > 0) moments[2L] else 1)
}

# Converts a source for training, which allows no missing value.
new_table <- function(source, device) {
  cpp_table(source, device) %||%
    abort_kiln(
      "value", "`", source$name, "` has missing or infinite values in ", incomplete_part(source),
      ".",
      hint = "Remove those rows or fill them in."
    )
}

incomplete_part <- function(source) {
  values <- source$values
  if (is.list(values)) {
    bad <- !vapply(values, function(column) all(fits_float(column)), NA)
    return(paste("column", format_names(unique(source$labels[bad]))))
  }
  bad <- which(!fits_float(values)) - 1
  if (length(source$shape) > 1L) {
    return(paste("row", format_names(format_count(sort(unique(bad %% source$rows + 1))), "")))
  }
  columns <- unique(if (is.null(source$starts)) bad %/% source$rows else source$columns[bad + 1]) +
    1
  labels <- source$labels %||% colnames(values)
  paste("column", if (is.null(labels)) format_names(columns, "") else format_names(labels[columns]))
}
