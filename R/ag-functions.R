unary_function <- function(name) function(x) .Call(`_kiln_cpp_op`, name, list(x), NULL, the)

binary_function <- function(name) {
  function(A, B) .Call(`_kiln_cpp_op`, name, list(A, B), NULL, the)
}

#' Functions of tensors
#'
#' Each also takes plain numbers. Most have a shorter form in [tensor-syntax].
#' @param A,B,x Tensors. Shapes broadcast as for R's operators on tensors.
#' @param scalar,p,lo,hi Numbers or tensors.
#' @param test,yes,no As in [ifelse()].
#' @param nrow,ncol The new shape; one may be -1.
#' @param dim The axes to keep, as the margins in [apply()]: 1 gives a column of row totals, and 2 a
#'   row of column totals. `NULL` gives one number.
#' @param keepdim For more than two axes, whether the others stay, with one element each.
#' @return A tensor. `ag_softmax()` and `ag_log_softmax()` work down each column. `ag_detach()`
#'   gives the same values with no gradient.
#' @examples
#' ag_softmax(matrix(1:6, 3))
#' ag_logsumexp(matrix(1:6, 3), dim = 2)
#' @export
ag_add <- binary_function("+")

#' @rdname ag_add
#' @export
ag_sub <- binary_function("-")

#' @rdname ag_add
#' @export
ag_mul <- binary_function("*")

#' @rdname ag_add
#' @export
ag_pmax <- binary_function("max")

#' @rdname ag_add
#' @export
ag_pmin <- binary_function("min")

#' @rdname ag_add
#' @export
ag_matmul <- function(A, B) product(A, B)

#' @rdname ag_add
#' @export
ag_exp <- unary_function("exp")

#' @rdname ag_add
#' @export
ag_log <- unary_function("log")

#' @rdname ag_add
#' @export
ag_relu <- unary_function("relu")

#' @rdname ag_add
#' @export
ag_sigmoid <- unary_function("sigmoid")

#' @rdname ag_add
#' @export
ag_tanh <- unary_function("tanh")

#' @rdname ag_add
#' @export
ag_softplus <- unary_function("softplus")

#' @rdname ag_add
#' @export
ag_softmax <- unary_function("softmax")

#' @rdname ag_add
#' @export
ag_log_softmax <- unary_function("log_softmax")

#' @rdname ag_add
#' @export
ag_detach <- unary_function("detach")

#' @rdname ag_add
#' @export
ag_gelu <- function(x) x * op("normal_cdf", list(x))

#' @rdname ag_add
#' @export
ag_transpose <- function(x) t(as_tensor(x))

#' @rdname ag_add
#' @export
ag_scale <- function(x, scalar) ag_mul(x, scalar)

#' @rdname ag_add
#' @export
ag_pow <- function(x, p) as_tensor(x)^p

#' @rdname ag_add
#' @export
ag_clamp <- function(x, lo = -Inf, hi = Inf) ag_pmin(ag_pmax(x, lo), hi)

#' @rdname ag_add
#' @export
ag_ifelse <- function(test, yes, no) op("ifelse", list(test, yes, no))

#' @rdname ag_add
#' @export
ag_reshape <- function(x, nrow, ncol) {
  shape <- c(check_count(nrow, -1L), check_count(ncol, -1L))
  if (sum(shape < 0L) == 1L) {
    shape[shape < 0L] <- length(x) %/% max(1L, shape)
  }
  reshaped(x, shape)
}

margin_function <- function(name) {
  function(x, dim = NULL, keepdim = FALSE) {
    check_flag(keepdim)
    if (is.null(dim)) {
      return(op(name, list(x)))
    }
    x <- as_tensor(x)
    shape <- base::dim(x)
    if (!is_whole(dim, 1L) || any(dim > length(shape))) {
      abort_must_be("dim", "axes of `x`", dim)
    }
    axes <- setdiff(seq_along(shape), dim)
    totals <- if (length(axes) > 0L) op(name, list(x), axes) else x
    if (keepdim || length(shape) == 2L) totals else reshaped(totals, shape[-axes])
  }
}

#' @rdname ag_add
#' @export
ag_sum <- margin_function("sum")

#' @rdname ag_add
#' @export
ag_mean <- margin_function("mean")

#' @rdname ag_add
#' @export
ag_logsumexp <- margin_function("log_sum_exp")
