# As cpp_op() reads them: off any tape, and with plain numbers as doubles whatever the default.
plain_modes <- list2env(list(narrow = FALSE), parent = emptyenv())

product_device <- function(a, b, flip_b, device, prec) {
  if (!identical(device, "auto")) {
    return(tensor_device(device))
  }
  flops <- 2 * length(a) * dim(b)[2L - flip_b]
  if (flops < 1e10) {
    return("cpu")
  }
  cpp_quickest_device(2 * flops, 1, 16 * length(a) + 8 * length(b), identical(prec, "f64"))
}

# `held` has, for each operand, its copy on the device or NULL.
plain_product <- function(a, b, flip_a, flip_b, device, prec, held = list(NULL, NULL)) {
  if (!is.matrix(a) || !is.matrix(b)) {
    operands <- lapply(as_matrices(a, b, flip_a, flip_b), function(x) {
      if (length(dim(x)) > 2L) {
        abort_kiln("shape", "Operands must be matrices, not ", format_shape(dim(x)), ".")
      }
      as.matrix(x)
    })
    return(plain_product(operands[[1L]], operands[[2L]], flip_a, flip_b, device, prec))
  }
  device <- product_device(a, b, flip_b, device, prec)
  operands <- list(a, b)
  if (!identical(prec, "f64") || device != "cpu") {
    prec <- check_choice(prec, float_dtypes)
    sent <- function(x, copy) copy %||% converted(x, prec, "A", device)
    operands <- Map(sent, operands, held)
  }
  result <- array_of(cpp_op("matmul", operands, c(flip_a, flip_b), plain_modes))
  labels <- list(dimnames(a)[[1L + flip_a]], dimnames(b)[[2L - flip_b]])
  if (!is.null(labels[[1L]]) || !is.null(labels[[2L]])) {
    dimnames(result) <- labels
  }
  result
}

#' Fast products of plain matrices
#'
#' `%*%`, [crossprod()] and [tcrossprod()] on kiln's kernels and threads. `as_gpu_matrix()` marks a
#' matrix so that those three functions use kiln.
#' @param A,B,x Numeric matrices.
#' @param device See [kiln_devices()]. `as_gpu_matrix()` keeps a copy on a GPU that is named.
#' @param prec `"f64"`, or `"f32"`, `"f16"` or `"bf16"` to round the operands and sum in single
#'   precision. Unless `prec` is given, every device keeps doubles.
#' @return A plain matrix. `as_gpu_matrix()` gives an object with `dim()` and `as.matrix()`.
#' @examples
#' x <- matrix(rnorm(6), 3)
#' ggml_crossprod(x)
#' as_gpu_matrix(x) %*% t(x)
#' @export
ggml_matmul <- function(A, B, device = "auto", prec = "f32") {
  plain_product(A, B, FALSE, FALSE, device, if (missing(prec)) "f64" else prec)
}

#' @rdname ggml_matmul
#' @export
ggml_matmul_f64 <- function(A, B, device = "auto") ggml_matmul(A, B, device, "f64")

#' @rdname ggml_matmul
#' @export
ggml_crossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  plain_product(A, B %||% A, TRUE, FALSE, device, if (missing(prec)) "f64" else prec)
}

#' @rdname ggml_matmul
#' @export
ggml_tcrossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  plain_product(A, B %||% A, FALSE, TRUE, device, if (missing(prec)) "f64" else prec)
}

#' @rdname ggml_matmul
#' @export
as_gpu_matrix <- function(x, device = "auto", prec = "f32") {
  x <- as.matrix(x)
  if (!is.numeric(x) && !is.logical(x)) {
    abort_must_be("x", "a numeric matrix", x)
  }
  prec <- if (missing(prec)) "f64" else check_choice(prec, float_dtypes)
  device <- check_backend(device, "device")
  copy <- if (!device %in% c("auto", "cpu")) converted(x, prec, "x", cpp_find_device(device))
  asS4(structure(list(x, device, prec, copy), class = "ggml_matrix"))
}

held_product <- function(a, b, flip_a = FALSE, flip_b = FALSE) {
  is_held <- function(x) inherits(x, "ggml_matrix")
  plain <- function(x) if (is_held(x)) as.matrix(x) else x
  held <- unclass(if (is_held(a)) a else b)
  copies <- lapply(list(a, b), function(x) {
    if (is_held(x) && identical(unclass(x)[2:3], held[2:3])) .subset2(x, 4L)
  })
  plain_product(plain(a), plain(b), flip_a, flip_b, held[[2L]], held[[3L]], copies)
}

#' @export
as.matrix.ggml_matrix <- function(x, ...) .subset2(x, 1L)

#' @export
dim.ggml_matrix <- function(x) dim(.subset2(x, 1L))

#' @export
print.ggml_matrix <- function(x, ...) {
  cat("<kiln matrix ", format_shape(dim(x)), ", ", .subset2(x, 3L), ">\n", sep = "")
  invisible(x)
}
