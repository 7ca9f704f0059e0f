#' R's syntax on tensors
#'
#' All of these are differentiable, and agree with base R on the same arrays:
#'
#' * arithmetic, and comparison and logic, which give 0, 1 or `NA`; `is.na()`, `is.finite()`
#' * the `Math` and `Summary` groups, and `mean()`
#' * `%*%`, `t()`, `crossprod()`, `tcrossprod()`; axes after the second are a batch of matrices
#' * `rowSums()`, `colSums()`, `rowMeans()`, `colMeans()`
#' * `[`, `[<-`, `dim()`, `dim<-`, `aperm()`, `cbind()`, `rbind()`, `c()`, `rep()`
#' * `chol()`, `solve()`, `backsolve()`, `determinant()`, `det()`, `diag()`, on R's LAPACK
#'
#' They differ from base R in three ways. Where R gives a vector, a tensor is one column. An axis of
#' one element is repeated to match the other operand, so `3 x 1` and `1 x 4` give `3 x 4`. And
#' nothing else is recycled: a plain vector must be as long as the tensor or its columns.
#'
#' In `sum()`, `max()` and `c()`, R looks only at the first argument, so put a tensor there. `if`
#' needs `as.logical()` around a tensor. To choose elementwise, use [ag_ifelse()].
#' @name tensor-syntax
#' @aliases %*%,ag_tensor,ag_tensor-method diag,ag_tensor-method backsolve,ag_tensor,ANY-method
#'   backsolve,ANY,ag_tensor-method backsolve,ag_tensor,ag_tensor-method
#' @examples
#' x <- ag_tensor(matrix(1:6, 2))
#' crossprod(x[, -1]) + colMeans(exp(x[, 1:2]))
NULL

utils::globalVariables(".Generic")

#' @export
Ops.ag_tensor <- function(e1, e2) {
  if (missing(e2)) {
    op(switch(.Generic, `-` = "neg", `+` = "copy", .Generic), list(e1))
  } else if (.Generic == "^" && !is.list(e2) && isTRUE(e2 %in% c(-2, -1, 0.5, 1:4))) {
    op("power", list(e1), e2)
  } else {
    op(.Generic, list(e1, e2))
  }
}

# For an S4 object, R finds an S4 method in half the time that it takes to find Ops.ag_tensor().
define_operator <- function(name) {
  binary <- function(e1, e2) .Call(`_kiln_cpp_op`, name, list(e1, e2), NULL, the)
  for (other in c("ag_tensor", "numeric", "matrix")) {
    setMethod(name, c("ag_tensor", other), binary, where = topenv())
    setMethod(name, c(other, "ag_tensor"), binary, where = topenv())
  }
}

lapply(c("+", "-", "*", "/"), define_operator)

#' @export
Math.ag_tensor <- function(x, ...) {
  if (...length() == 0L && .Generic != "signif") {
    return(.Call(`_kiln_cpp_op`, .Generic, list(x), NULL, the))
  }
  switch(
    .Generic, log = log(x) / log(...), round = round_digits(x, ...),
    signif = significant_digits(x, ...), check_no_dots(...)
  )
}

round_digits <- function(x, digits) {
  rounded <- round(x * 10^digits) / 10^digits
  ag_ifelse(is.finite(rounded), rounded, x)
}

significant_digits <- function(x, digits = 6) round_digits(x, digits - 1 - floor(log10(abs(x))))

reduced <- function(name, x, skip_missing, identity, axes = NULL) {
  op(
    name,
    list(if (check_flag(skip_missing, "na.rm")) ag_ifelse(is.na(x), identity, x) else x),
    axes
  )
}

#' @export
Summary.ag_tensor <- function(..., na.rm = FALSE) {
  x <- if (...length() == 1L) ..1 else c.ag_tensor(...)
  # all() is FALSE once any value is, whatever else is missing; any() is its mirror.
  every <- function(x) !(sum(x == 0, na.rm = TRUE) | reduced("sum", (x == 0) * 0, na.rm, 0))
  switch(
    .Generic,
    sum = reduced("sum", x, na.rm, 0),
    prod = reduced("prod", x, na.rm, 1),
    max = reduced("greatest", x, na.rm, -Inf),
    min = reduced("least", x, na.rm, Inf),
    range = c(min(x, na.rm = na.rm), max(x, na.rm = na.rm)),
    all = every(x),
    any = !every(!x)
  )
}

averaged <- function(x, skip_missing, axes = NULL) {
  if (!check_flag(skip_missing, "na.rm")) {
    return(op("mean", list(x), axes))
  }
  reduced("sum", x, TRUE, 0, axes) / op("sum", list(!is.na(x)), axes)
}

#' @export
mean.ag_tensor <- function(x, na.rm = FALSE, ...) {
  check_no_dots(...)
  averaged(x, na.rm)
}

#' @export
is.na.ag_tensor <- function(x) op("is.na", list(x))

#' @export
is.finite.ag_tensor <- function(x) op("is.finite", list(x))

#' @export
anyNA.ag_tensor <- function(x, recursive = FALSE) anyNA(array_of(x))

reshaped <- function(x, shape) op("reshape", list(x), shape)

#' @export
`dim<-.ag_tensor` <- function(x, value) {
  if (!is.null(value) && !is_whole(value, 0L)) {
    abort_must_be("value", "whole numbers", value)
  }
  reshaped(x, value %||% length(x))
}

#' @export
t.ag_tensor <- function(x) aperm(x, replace(seq_along(dim(x)), 1:2, 2:1))

#' @export
aperm.ag_tensor <- function(a, perm = NULL, ...) {
  check_no_dots(...)
  op("aperm", list(a), perm %||% rev(seq_along(dim(a))))
}

#' @export
c.ag_tensor <- function(...) {
  columns <- lapply(Filter(Negate(is.null), list(...)), function(x) {
    if (is_tensor(x)) reshaped(x, length(x)) else as.vector(x)
  })
  op("bind", unname(columns), 1L)
}

#' @export
rep.ag_tensor <- function(x, ...) x[rep(seq_len(length(x)), ...)]

bind_tensors <- function(parts, axis) {
  parts <- unname(Filter(Negate(is.null), parts))
  shape <- replace(dim(Find(is_tensor, parts)), axis, 1L)
  parts <- lapply(parts, function(part) {
    fits <- !is_tensor(part) && is.null(dim(part)) && length(part) %in% c(1L, prod(shape))
    if (fits) array(part, shape) else part
  })
  op("bind", parts, axis)
}

#' @export
cbind.ag_tensor <- function(...) bind_tensors(list(...), 2L)

#' @export
rbind.ag_tensor <- function(...) bind_tensors(list(...), 1L)
