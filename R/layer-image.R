window_config <- function(axes, kernel_size, activation, strides, padding, use_bias) {
  list(
    kernel_size = check_sizes(kernel_size, axes),
    activation = check_activation(activation),
    strides = check_sizes(strides, axes),
    padding = check_choice(padding, c("valid", "same", if (axes == 1L) "causal")),
    use_bias = check_flag(use_bias)
  )
}

conv_layer <- function(type, axes) {
  layer <- function(
    model, filters, kernel_size, activation = NULL, input_shape = NULL, strides = c(1L, 1L),
    padding = "valid", name = NULL, trainable = TRUE, dilation = 1L, use_bias = TRUE,
    initializer = NULL, l1 = 0, l2 = 0
  ) {
    config <- c(
      list(filters = check_count(filters), dilation = check_sizes(dilation, axes)),
      window_config(axes, kernel_size, activation, strides, padding, use_bias),
      kernel_config(initializer, l1, l2)
    )
    add_layer(model, type, config, name, trainable, input_shape)
  }
  if (axes == 1L) {
    formals(layer)$strides <- 1L
  }
  layer
}

#' Convolution
#'
#' Samples are `height x width x channels`, or `time x features` in one dimension. The kernel is
#' `height x width x channels x filters`, and is not flipped.
#'
#' A depthwise convolution filters each channel alone; its kernel's last axis is
#' `depth_multiplier`. A transposed one enlarges its input by `strides`; its kernel is
#' `height x width x filters x channels`.
#' @inheritParams ggml_layer_dense
#' @param filters The number of output channels.
#' @param kernel_size,strides,dilation One size for each axis, or one for both.
#' @param padding `"valid"` adds none. `"same"` adds zeros to give `ceiling(size / strides)`
#'   outputs, with an odd one at the end. `"causal"`, in one dimension, adds them all at the start.
#' @param depth_multiplier The number of outputs for each channel.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(c(28, 28, 1)) |> ggml_layer_conv_2d(16, 3, "relu", strides = 2, padding = "same")
#' @export
ggml_layer_conv_2d <- conv_layer("conv_2d", 2L)

#' @rdname ggml_layer_conv_2d
#' @export
ggml_layer_conv_1d <- conv_layer("conv_1d", 1L)

#' @rdname ggml_layer_conv_2d
#' @export
ggml_layer_conv_2d_transpose <- conv_layer("conv_2d_transpose", 2L)

#' @rdname ggml_layer_conv_2d
#' @export
ggml_layer_depthwise_conv_2d <- function(
  model, kernel_size, activation = NULL, input_shape = NULL, strides = c(1L, 1L), padding = "valid",
  name = NULL, trainable = TRUE, depth_multiplier = 1L, dilation = 1L, use_bias = TRUE,
  initializer = NULL, l1 = 0, l2 = 0
) {
  config <- c(
    list(depth_multiplier = check_count(depth_multiplier), dilation = check_sizes(dilation, 2L)),
    window_config(2L, kernel_size, activation, strides, padding, use_bias),
    kernel_config(initializer, l1, l2)
  )
  add_layer(model, "depthwise_conv_2d", config, name, trainable, input_shape)
}

pool_layer <- function(type, axes) {
  layer <- function(model, pool_size = c(2L, 2L), strides = NULL, name = NULL, trainable = TRUE) {
    config <- list(
      pool_size = check_sizes(pool_size, axes),
      strides = check_sizes(strides %||% pool_size, axes, "strides")
    )
    add_layer(model, type, config, name, trainable)
  }
  if (axes == 1L) {
    formals(layer)$pool_size <- 2L
  }
  layer
}

global_pool_layer <- function(type) {
  function(model, name = NULL, trainable = TRUE) add_layer(model, type, list(), name, trainable)
}

#' Pooling and upsampling
#'
#' Windows that would run past the edge are left out. Global pooling gives one value for each
#' channel, and skips a sequence's masked steps. Upsampling repeats each pixel.
#' @inheritParams ggml_layer_dense
#' @param pool_size,size One size for each axis, or one for both.
#' @param strides By default, `pool_size`.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(c(28, 28, 8)) |>
#'   ggml_layer_max_pooling_2d() |>
#'   ggml_layer_global_average_pooling_2d()
#' @export
ggml_layer_max_pooling_2d <- pool_layer("max_pooling_2d", 2L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_max_pooling_1d <- pool_layer("max_pooling_1d", 1L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_average_pooling_2d <- pool_layer("average_pooling_2d", 2L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_average_pooling_1d <- pool_layer("average_pooling_1d", 1L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_max_pooling_2d <- global_pool_layer("global_max_pooling_2d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_max_pooling_1d <- global_pool_layer("global_max_pooling_1d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_average_pooling_2d <- global_pool_layer("global_average_pooling_2d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_average_pooling_1d <- global_pool_layer("global_average_pooling_1d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_upsampling_2d <- function(model, size = c(2L, 2L), name = NULL) {
  add_layer(model, "upsampling_2d", list(size = check_sizes(size, 2L)), name, TRUE)
}

#' Augment images while training
#'
#' Each image gets its own draw at each step. Outside training nothing is flipped, and the crop is
#' taken from the centre.
#' @inheritParams ggml_layer_dense
#' @param mode `"horizontal"`, `"vertical"` or `"both"`.
#' @param size The crop's height and width.
#' @param margin Zeros added on every side before cropping.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(c(32, 32, 3)) |>
#'   ggml_layer_random_flip() |>
#'   ggml_layer_random_crop(32, margin = 4)
#' @export
ggml_layer_random_flip <- function(model, mode = "horizontal", name = NULL, input_shape = NULL) {
  config <- list(mode = check_choice(mode, c("horizontal", "vertical", "both")))
  add_layer(model, "random_flip", config, name, TRUE, input_shape)
}

#' @rdname ggml_layer_random_flip
#' @export
ggml_layer_random_crop <- function(model, size, margin = 0L, name = NULL, input_shape = NULL) {
  config <- list(size = check_sizes(size, 2L), margin = check_count(margin, 0L))
  add_layer(model, "random_crop", config, name, TRUE, input_shape)
}
