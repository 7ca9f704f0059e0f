#' @importFrom methods setOldClass setMethod setGeneric show
#' @rawNamespace exportMethods("%*%", crossprod, tcrossprod, rowSums, colSums, rowMeans, colMeans)
#' @rawNamespace exportMethods("+", "-", "*", "/", backsolve, diag, show)
NULL

setOldClass("ag_tensor")
setOldClass("ggml_matrix")

# A plain vector is a column, unless only a row fits.
as_matrices <- function(a, b, flip_a, flip_b) {
  if (
    is.atomic(a) &&
      is.null(dim(a)) &&
      !flip_a &&
      length(a) == extents(b)[1L + (flip_b && !is.null(dim(b)))]
  ) {
    a <- t(a)
  }
  if (is.atomic(b) && is.null(dim(b)) && !flip_b && identical(dim(a)[2L - flip_a], 1L)) {
    b <- t(b)
  }
  list(a, b)
}

product <- function(a, b, flip_a = FALSE, flip_b = FALSE) {
  op("matmul", as_matrices(a, b, flip_a, flip_b), c(flip_a, flip_b))
}

margin_totals <- function(rows, average) {
  function(x, na.rm = FALSE, dims = 1, ...) {
    check_no_dots(...)
    shape <- dim(x)
    if (check_count(dims) >= length(shape)) {
      abort_must_be("dims", "less than the number of axes", dims)
    }
    axes <- which((seq_along(shape) > dims) == rows)
    reshaped(
      if (average) averaged(x, na.rm, axes) else reduced("sum", x, na.rm, 0, axes),
      shape[-axes]
    )
  }
}

back_solve <- function(r, x, k = ncol(r), upper.tri = TRUE, transpose = FALSE, ...) {
  check_no_dots(...)
  if (check_count(k) != NROW(r) || k != NCOL(r)) {
    r <- r[seq_len(k), seq_len(k), drop = FALSE]
    x <- as_tensor(x)[seq_len(k), , drop = FALSE]
  }
  op(
    "backsolve", list(if (check_flag(upper.tri)) r else t(r), x), check_flag(transpose) == upper.tri
  )
}

diagonal <- function(x, nrow, ncol, names = TRUE) {
  shape <- dim(x)
  if (length(shape) > 2L) {
    abort_kiln("shape", "`x` must be a matrix, not ", format_shape(shape), ".")
  }
  along <- function(n) cbind(seq_len(n), seq_len(n))
  if (min(shape) > 1L && missing(nrow) && missing(ncol)) {
    return(x[along(min(shape))])
  }
  rows <- if (missing(nrow)) length(x) else check_count(nrow)
  shape <- c(rows, if (missing(ncol)) rows else check_count(ncol))
  zeros <- op("fill", list(converted(0, float_dtype(dtype_of(x)), "x")), shape)
  zeros[along(min(shape))] <- x
  zeros
}

# Either operand may be ours.
define_product <- function(class, multiply) {
  for (pair in list(c(class, "ANY"), c("ANY", class), c(class, class))) {
    setMethod("%*%", pair, function(x, y) multiply(x, y), where = topenv())
    setMethod(
      "crossprod",
      pair,
      function(x, y = NULL, ...) multiply(x, y %||% x, TRUE),
      where = topenv()
    )
    setMethod(
      "tcrossprod",
      pair,
      function(x, y = NULL, ...) multiply(x, y %||% x, FALSE, TRUE),
      where = topenv()
    )
  }
  setMethod("show", class, function(object) print(object), where = topenv())
}

suppressMessages({
  define_product("ag_tensor", product)
  define_product("ggml_matrix", function(...) held_product(...))
  setMethod("%*%", c("ag_tensor", "ag_tensor"), function(x, y) {
    .Call(`_kiln_cpp_op`, "matmul", list(x, y), c(0, 0), the)
  })
  setMethod("rowSums", "ag_tensor", margin_totals(TRUE, FALSE))
  setMethod("colSums", "ag_tensor", margin_totals(FALSE, FALSE))
  setMethod("rowMeans", "ag_tensor", margin_totals(TRUE, TRUE))
  setMethod("colMeans", "ag_tensor", margin_totals(FALSE, TRUE))
  setMethod("backsolve", c("ag_tensor", "ANY"), back_solve)
  setMethod("backsolve", c("ANY", "ag_tensor"), back_solve)
  setMethod("backsolve", c("ag_tensor", "ag_tensor"), back_solve)
  setMethod("diag", "ag_tensor", diagonal)
})

#' @export
chol.ag_tensor <- function(x, ...) {
  check_no_dots(...)
  op("chol", list(x))
}

#' @export
solve.ag_tensor <- function(a, b, ...) {
  check_no_dots(...)
  if (missing(b)) op("inverse", list(a)) else op("solve", list(a, b))
}

#' @export
determinant.ag_tensor <- function(x, logarithm = TRUE, ...) {
  check_no_dots(...)
  both <- op("determinant", list(x))
  list(modulus = if (check_flag(logarithm)) both[1L] else exp(both[1L]), sign = both[2L])
}
