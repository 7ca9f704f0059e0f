# Stops unless every element of `condition` is true; in a compiled function, at each call.
require_all <- function(condition, message) {
  if (!is.null(the$trace)) {
    return(trace_check(condition, message))
  }
  if (!isTRUE(all(as.logical(condition)))) abort_kiln("value", message)
}

require_indices <- function(x, count, arg) {
  valid <- without_tape(x >= 0 & x < count & x == floor(x))
  message <- paste0("`", arg, "` must hold whole numbers from 0 to ", count - 1L, ".")
  if (is_tensor(valid)) {
    require_all(valid, message)
  } else if (!isTRUE(all(valid))) {
    abort_kiln("value", message)
  }
}

matrix_shape <- function(x) dim(x) %||% c(length(x), 1L)

abort_target_shape <- function(pred, target) {
  abort_kiln(
    "shape", "`target` of ", format_shape(matrix_shape(target)), " does not match predictions of ",
    format_shape(matrix_shape(pred)), "."
  )
}

class_target <- function(scores, target) {
  shape <- matrix_shape(scores)
  if (is.factor(target)) {
    target <- as.integer(target) - 1L
  }
  if (identical(matrix_shape(target), shape)) {
    return(target)
  }
  if (length(target) != prod(shape[-1L])) {
    abort_target_shape(scores, target)
  }
  require_indices(target, shape[1L], "target")
  dim(target) <- c(1L, shape[-1L])
  target
}

#' Losses of tensors
#'
#' Samples are columns. The cross-entropies are means over columns, and the squared error is a mean
#' over all cells.
#' @param pred Predictions; for cross-entropy, probabilities.
#' @param logits Scores before the softmax.
#' @param target The shape of the predictions. For cross-entropy it may instead be a factor, or each
#'   sample's class counted from 0.
#' @return A `1 x 1` tensor.
#' @examples
#' ag_softmax_cross_entropy_loss(matrix(rnorm(6), 3), c(0, 2))
#' @export
ag_mse_loss <- function(pred, target) {
  shapes <- list(matrix_shape(pred), matrix_shape(target))
  if (!identical(shapes[[1L]], shapes[[2L]])) {
    # A row and a column of one length are compared in order, never every one with every other.
    if (!all(vapply(shapes, max, 0) == length(pred)) || length(pred) != length(target)) {
      abort_target_shape(pred, target)
    }
    dim(target) <- shapes[[1L]]
  }
  mean(ag_sub(pred, target)^2)
}

#' @rdname ag_mse_loss
#' @export
ag_cross_entropy_loss <- function(pred, target) {
  op("probability_loss", list(pred, class_target(pred, target)))
}

#' @rdname ag_mse_loss
#' @export
ag_softmax_cross_entropy_loss <- function(logits, target) {
  op("softmax_loss", list(logits, class_target(logits, target)))
}

#' Convolution, pooling and layer normalisation of tensors
#'
#' Images are `channels x width x height x samples`.
#' @param x Images, or for `ag_layer_norm()` any tensor with features down its columns.
#' @param kernel `filters x channels x width x height`. It is not flipped.
#' @param size,strides,dilation,padding For the width and the height, or one for both. `padding` is
#'   the number of zeros on each side.
#' @param gamma,beta The scale and shift: one number, or a column.
#' @param eps Added to the variance.
#' @return A tensor.
#' @examples
#' images <- ag_tensor(array(rnorm(3 * 8 * 8 * 2), c(3, 8, 8, 2)))
#' dim(ag_max_pool_2d(ag_conv_2d(images, array(1, c(4, 3, 3, 3)), padding = 1)))
#' @export
ag_conv_2d <- function(x, kernel, strides = 1L, padding = 0L, dilation = 1L) {
  if (!length(padding) %in% 1:2 || !is_whole(padding, 0L)) {
    abort_must_be("padding", "1 or 2 whole numbers", padding)
  }
  size <- c(dim(kernel), 1L, 1L, 1L, 1L)[3:4]
  op(
    "conv",
    list(x, kernel),
    c(size, check_sizes(strides, 2L), check_sizes(dilation, 2L), rep_len(padding, 2L))
  )
}

pool_function <- function(name) {
  function(x, size = 2L, strides = size) {
    op(name, list(x), c(check_sizes(size, 2L), check_sizes(strides, 2L), 1L, 1L, 0L, 0L))
  }
}

#' @rdname ag_conv_2d
#' @export
ag_max_pool_2d <- pool_function("max_pool")

#' @rdname ag_conv_2d
#' @export
ag_average_pool_2d <- pool_function("average_pool")

#' @rdname ag_conv_2d
#' @export
ag_layer_norm <- function(x, gamma = 1, beta = 0, eps = 1e-05) {
  deviation <- x - op("mean", list(x), 1L)
  deviation / sqrt(op("mean", list(deviation^2), 1L) + check_number(eps)) * gamma + beta
}
