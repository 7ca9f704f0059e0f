# Subscripts become positions of runs: leading axes that are taken whole are contiguous in memory.

# The arguments in `...`, with NULL for an empty one.
subscripts <- function(...) {
  empty <- vapply(as.list(substitute(list(...)))[-1L], rlang::is_missing, NA)
  frame <- environment()
  lapply(seq_along(empty), function(i) {
    if (!empty[i]) eval(call("...elt", i), frame) %||% integer()
  })
}

# Positions from 1 along an axis of `extent`.
resolve_subscript <- function(index, extent) {
  # A tensor can only be a mask, since 0 and 1 are also positions.
  if (is_tensor(index)) {
    if (!all(array_of(index) %in% c(0, 1, NA))) {
      abort_kiln("type", "A tensor used as a subscript must hold only 0 and 1.")
    }
    index <- as.logical(index)
  }
  if (is.null(index)) {
    return(seq_len(extent))
  }
  valid <- (is.numeric(index) &&
    all(abs(index) < extent + 1) &&
    (all(index > -1) || all(index < 1))) ||
    (is.logical(index) && length(index) %in% c(1L, extent) && !anyNA(index))
  if (!isTRUE(valid)) {
    abort_kiln(
      "shape", "The subscript ", format_value(index), " does not fit an axis of ", extent, "."
    )
  }
  seq_len(extent)[c(index)]
}

selection <- function(x, indices) {
  shape <- dim(x)
  first <- indices[[1L]]
  if (length(indices) == 1L) {
    if (is.numeric(first) && is.matrix(first) && ncol(first) == length(shape)) {
      if (anyNA(first) || any(t(first) < 1 | t(first) > shape)) {
        abort_kiln("shape", "A matrix subscript lies outside ", format_shape(shape), ".")
      }
      indices[[1L]] <- c((trunc(first) - 1) %*% cumprod(c(1, shape[-length(shape)]))) + 1
    }
    shape <- prod(shape)
  }
  if (length(indices) != length(shape)) {
    abort_kiln(
      "shape", "A tensor of ", format_shape(shape), " can't take ", length(indices), " subscripts."
    )
  }
  whole <- cumsum(!vapply(indices, is.null, NA)) == 0L
  positions <- 0
  stride <- 1
  kept <- shape
  for (axis in which(!whole)) {
    chosen <- resolve_subscript(indices[[axis]], shape[axis])
    positions <- positions + rep((chosen - 1) * stride, each = length(positions))
    stride <- stride * shape[axis]
    kept[axis] <- length(chosen)
  }
  list(positions = positions, run = prod(shape[whole]), shape = kept)
}

#' @export
`[.ag_tensor` <- function(x, ..., drop = TRUE) {
  chosen <- selection(x, if (...length() == 0L) list(NULL) else subscripts(...))
  shape <- if (check_flag(drop)) chosen$shape[chosen$shape != 1L] else chosen$shape
  if (...length() <= 1L && is.null(subscripts(...)[1L][[1L]])) {
    shape <- dim(x)
  }
  op("take", list(chosen$positions, x), c(chosen$run, shape))
}

#' @export
`[<-.ag_tensor` <- function(x, ..., value) {
  chosen <- selection(x, if (...length() == 0L) list(NULL) else subscripts(...))
  if (!length(value) %in% c(1L, prod(chosen$shape))) {
    abort_kiln(
      "shape", "Can't put ", format_shape(extents(value)), " into ", format_shape(chosen$shape), "."
    )
  }
  # As in R, the last of repeated positions wins.
  positions <- replace(chosen$positions, duplicated(chosen$positions, fromLast = TRUE), -1)
  changed <- op("put", list(positions, x, value), chosen$run)
  # Off the tape, a parameter is edited where it is, so that its optimiser still has it.
  if (isTRUE(state_of(x)$requires_grad) && !is_recording()) {
    `$<-.ag_tensor`(x, "data", changed)
  } else {
    changed
  }
}
