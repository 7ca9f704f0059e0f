rows_of <- function(x, rows) {
  if (is.null(dim(x))) {
    return(x[rows])
  }
  do.call(`[`, c(list(x, rows), rep(list(TRUE), length(dim(x)) - 1L), drop = FALSE))
}

# Joins along the first axis.
bind_rows <- function(parts) {
  if (length(parts) == 1L || is.null(dim(parts[[1L]]))) {
    return(do.call(c, parts))
  }
  shape <- dim(parts[[1L]])
  if (!all(vapply(parts, function(part) identical(dim(part)[-1L], shape[-1L]), NA))) {
    abort_kiln("shape", "The batches of an output differ in shape.", hint = "Use `onnx_run()`.")
  }
  flat <- lapply(parts, function(part) matrix(unclass(part), nrow(part)))
  joined <- do.call(rbind, flat)
  attributes(joined) <- utils::modifyList(
    attributes(parts[[1L]]), list(dim = c(nrow(joined), shape[-1L]))
  )
  joined
}

# A model's inputs take the columns with their names, or its one input takes them all.
frame_inputs <- function(model, x) {
  wanted <- names(model$inputs)
  if (all(wanted %in% names(x))) {
    return(as.list(x)[wanted])
  }
  if (length(wanted) > 1L) {
    abort_kiln("argument", "`x` lacks the column ", format_names(setdiff(wanted, names(x))), ".")
  }
  odd <- !vapply(x, is_plain_numbers, NA)
  if (model$inputs[[1L]]$type != "string" && any(odd)) {
    abort_kiln("type", "`x` has a column that is not numeric: ", format_names(names(x)[odd]), ".")
  }
  list(if (any(odd)) as.matrix(x) else data.matrix(x))
}

# Gives an array that lacks it the batch axis: a vector is a column, or else one sample.
with_batch_axis <- function(x, shape) {
  rank <- length(shape)
  if (is.factor(x)) {
    x <- as.character(x)
  }
  if (rank < 2L || length(dim(x)) >= rank || !is.atomic(x)) {
    return(x)
  }
  if (is.null(dim(x)) && all(shape[-1L] == 1L)) {
    dim(x) <- c(length(x), shape[-1L])
  } else if (length(extents(x)) == rank - 1L) {
    dim(x) <- c(1L, extents(x))
  }
  x
}

# Which inputs have a row for each sample, and how many rows the model takes at a time.
batch_plan <- function(model, inputs, batch_size) {
  shapes <- onnx_inputs(model)
  batched <- vapply(model$inputs, function(input) input$kind == "tensor", NA) &
    !vapply(shapes, identical, NA, integer()) &
    !vapply(inputs, is.null, NA)
  rows <- unique(vapply(inputs[batched], NROW, 0L))
  if (length(rows) != 1L) {
    return(list(rows = 0L, size = 1L))
  }
  fixed <- unlist(lapply(shapes[batched], `[`, 1L))
  fixed <- fixed[fixed > 0L]
  roomy <- max(1, 2^20 %/% max(1, sum(lengths(inputs[batched])) / max(rows, 1L)))
  size <- if (length(fixed) > 0L) fixed[[1L]] else batch_size %||% roomy
  list(batched = batched, rows = rows, size = size, padded = length(fixed) > 0L)
}

#' Predict with an ONNX model
#'
#' Runs the rows of `x` in batches and joins the results. Arrays are indexed as in the model, with
#' samples first: most image models take `N x channels x height x width`.
#' @param object A model from [onnx_load()].
#' @param x An array, a data frame, or a list with one element for each input. If a data frame has
#'   a column named after each input, those are used. Otherwise all its columns, in order, go to the
#'   only input. One sample may leave out the first axis.
#' @param batch_size The rows to run at a time. `NULL` takes about a million numbers. If the model's
#'   first axis is fixed, it must be `NULL` or that size.
#' @param ... Must be empty.
#' @return An array with a row for each sample, or for several outputs a named list of them.
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' ggml_default_mlp(4, 3) |> onnx_save(path)
#' predict(onnx_load(path), iris[1:3, 1:4])
#' @export
predict.onnx_model <- function(object, x, batch_size = NULL, ...) {
  check_no_dots(...)
  batch_size <- unless_null(batch_size, check_count(batch_size))
  inputs <- if (is.data.frame(x)) frame_inputs(object, x) else if (is.list(x)) x else list(x)
  wanted <- names(object$inputs)
  inputs <- stats::setNames(matched_by_name(inputs, wanted, "x")[wanted], wanted)
  inputs <- Map(with_batch_axis, inputs, onnx_inputs(object))
  plan <- batch_plan(object, inputs, batch_size)
  if (isTRUE(plan$padded) && !is.null(batch_size) && batch_size != plan$size) {
    abort_must_be("batch_size", paste("NULL, or the model's own", plan$size), batch_size)
  }
  whole <- plan$rows == 0L || plan$rows == plan$size || (plan$rows < plan$size && !plan$padded)
  outputs <- if (whole) {
    cpp_onnx_run(onnx_session(object), inputs, TRUE)
  } else {
    run_in_batches(object, inputs, plan)
  }
  if (length(outputs) == 1L) outputs[[1L]] else outputs
}

run_in_batches <- function(model, inputs, plan) {
  batches <- lapply(seq(1L, plan$rows, by = plan$size), function(first) {
    rows <- first:min(plan$rows, first + plan$size - 1L)
    taken <- if (plan$padded) rep_len(rows, plan$size) else rows
    inputs[plan$batched] <- lapply(inputs[plan$batched], rows_of, taken)
    outputs <- cpp_onnx_run(onnx_session(model), inputs, TRUE)
    odd <- vapply(outputs, NROW, 0L) != length(taken)
    if (any(odd)) {
      abort_kiln(
        "shape", "Output ", format_names(names(outputs)[odd]), " has no row for each sample.",
        hint = "Use `onnx_run()`."
      )
    }
    if (length(taken) > length(rows)) lapply(outputs, rows_of, seq_along(rows)) else outputs
  })
  do.call(Map, c(function(...) bind_rows(list(...)), batches))
}
