activations <- c(
  "linear", "relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "softplus", "softmax",
  "exponential", swish = "silu"
)

initializers <- c(
  "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_uniform", "lecun_normal",
  "random_uniform", "random_normal", "zeros", "ones"
)

check_activation <- function(activation, arg = "activation") {
  check_choice(activation %||% "linear", activations, arg)
}

kernel_config <- function(initializer, l1, l2) {
  list(
    initializer = unless_null(initializer, check_choice(initializer, initializers)),
    l1 = check_number(l1),
    l2 = check_number(l2)
  )
}

#' Dense and activation layers
#'
#' A dense layer computes `activation(x %*% kernel + bias)` along the last axis, so on a sequence it
#' treats each step alike. Flatten images first.
#' @param model A model with one output, or a node from [ggml_input()].
#' @param units The number of outputs.
#' @param activation `NULL` or `"linear"`, `"relu"`, `"leaky_relu"` (slope 0.01), `"elu"`, `"gelu"`
#'   (exact), `"silu"`, `"sigmoid"`, `"tanh"`, `"softplus"`, `"softmax"` or `"exponential"`.
#' @param input_shape The shape of one sample, for the first layer.
#' @param name The layer's name; by default its type and a number.
#' @param trainable Whether fitting changes the layer's weights.
#' @param use_bias Whether to add a bias, which starts at zero.
#' @param initializer How the kernels start: `"zeros"`, `"ones"`, or `"glorot"`, `"he"`, `"lecun"`
#'   or `"random"` (as wide as a uniform draw within 0.05) followed by `"_uniform"` or `"_normal"`.
#'   The default is `"glorot_uniform"`, and `"random_uniform"` for embeddings.
#' @param l1,l2 Penalties: `l1 * sum(abs(kernel)) + l2 * sum(kernel^2)` joins the loss.
#' @return The model with one more layer, or a node.
#' @examples
#' ggml_model_sequential() |> ggml_layer_dense(8, "relu", input_shape = 4, l2 = 1e-4)
#' @export
ggml_layer_dense <- function(
  model, units, activation = NULL, input_shape = NULL, name = NULL, trainable = TRUE,
  use_bias = TRUE, initializer = NULL, l1 = 0, l2 = 0
) {
  config <- list(
    units = check_count(units), activation = check_activation(activation),
    use_bias = check_flag(use_bias)
  )
  config <- c(config, kernel_config(initializer, l1, l2))
  add_layer(model, "dense", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_activation <- function(model, activation, name = NULL) {
  add_layer(model, "activation", list(activation = check_activation(activation)), name, TRUE)
}

#' Change the shape of each sample
#'
#' Flattening runs through an image's width, then its height, then its channels, and through a
#' sequence's features, then its time. Reshaping fills `target_shape` in the same order.
#' @inheritParams ggml_layer_dense
#' @param target_shape The new shape of one sample.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(c(4, 4, 2)) |>
#'   ggml_layer_flatten() |>
#'   ggml_layer_reshape(c(8, 4))
#' @export
ggml_layer_flatten <- function(model, name = NULL, trainable = TRUE, input_shape = NULL) {
  add_layer(model, "flatten", list(), name, trainable, input_shape)
}

#' @rdname ggml_layer_flatten
#' @export
ggml_layer_reshape <- function(model, target_shape, name = NULL, input_shape = NULL) {
  config <- list(target_shape = check_shape(target_shape))
  add_layer(model, "reshape", config, name, TRUE, input_shape)
}

#' Dropout
#'
#' In training, sets values to zero at random and divides the others by `1 - rate`. Otherwise it
#' passes them through.
#' @inheritParams ggml_layer_dense
#' @param rate The share of values dropped.
#' @param stochastic `FALSE` applies the mask's expected value, which changes nothing.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(8) |> ggml_layer_dropout(0.2)
#' @export
ggml_layer_dropout <- function(model, rate, stochastic = TRUE, name = NULL, trainable = FALSE) {
  config <- list(rate = check_number(rate, "[0, 1)"), stochastic = check_flag(stochastic))
  add_layer(model, "dropout", config, name, trainable)
}

#' Normalising layers
#'
#' Batch normalisation standardises each feature (the last axis) over the batch in training, and by
#' running statistics otherwise. It also uses those when frozen, or given a single value. Layer
#' normalisation standardises each sample, or each step, over its features. Both then apply a
#' learnt `gamma` and `beta`.
#'
#' `ggml_layer_normalization()` computes `(x - mean) / sqrt(variance)` with fixed values. A feature
#' with no variance is only centred.
#' @inheritParams ggml_layer_dense
#' @param eps Added to the variance.
#' @param momentum The weight of each batch in the running statistics.
#' @param mean,variance One value, or one for each feature.
#' @param data An array of samples from which to compute `mean` and `variance` instead.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(4) |>
#'   ggml_layer_normalization(data = as.matrix(iris[1:4])) |>
#'   ggml_layer_dense(8) |>
#'   ggml_layer_batch_norm()
#' @export
ggml_layer_batch_norm <- function(
  model, eps = 1e-05, name = NULL, trainable = TRUE, momentum = 0.1
) {
  config <- list(eps = check_number(eps, "(0, Inf)"), momentum = check_number(momentum, "(0, 1]"))
  add_layer(model, "batch_norm", config, name, trainable)
}

#' @rdname ggml_layer_batch_norm
#' @export
ggml_layer_layer_norm <- function(model, eps = 1e-05, name = NULL, trainable = TRUE) {
  add_layer(model, "layer_norm", list(eps = check_number(eps, "(0, Inf)")), name, trainable)
}

#' @rdname ggml_layer_batch_norm
#' @export
ggml_layer_normalization <- function(
  model, mean = NULL, variance = NULL, data = NULL, name = NULL, input_shape = NULL
) {
  if (!is.null(data)) {
    if (!is.null(c(mean, variance)) || !is.numeric(data) || length(dim(data)) < 2L) {
      abort_kiln("argument", "`data` must be a numeric array, given without `mean` or `variance`.")
    }
    axes <- length(dim(data)) - 1L
    mean <- colMeans(data, dims = axes)
    variance <- colMeans(sweep(data, axes + 1L, mean)^2, dims = axes)
  }
  moments <- function(x, range, arg) {
    if (length(x) == 0L) {
      abort_kiln("argument", "Give `data`, or both `mean` and `variance`.")
    }
    vapply(x, check_number, 0, range, arg, USE.NAMES = FALSE)
  }
  config <- list(
    mean = moments(mean, "(-Inf, Inf)", "mean"),
    variance = moments(variance, "[0, Inf)", "variance")
  )
  add_layer(model, "normalization", config, name, TRUE, input_shape)
}

#' Merge branches
#'
#' @param tensors A list of two or more nodes, of one shape except along `axis`.
#' @param axis Counted from 0 along a sample's shape; -1 is the last.
#' @inheritParams ggml_layer_dense
#' @return A node.
#' @examples
#' a <- ggml_input(c(10, 4))
#' ggml_layer_concatenate(list(a, ggml_layer_dense(a, 2)), axis = -1)
#' @export
ggml_layer_add <- function(tensors, name = NULL) merge_node("add", list(), tensors, name)

#' @rdname ggml_layer_add
#' @export
ggml_layer_multiply <- function(tensors, name = NULL) merge_node("multiply", list(), tensors, name)

#' @rdname ggml_layer_add
#' @export
ggml_layer_concatenate <- function(tensors, axis = 0L, name = NULL) {
  merge_node("concatenate", list(axis = check_count(axis, -7L)), tensors, name)
}

merge_node <- function(type, config, tensors, name) {
  tensors <- check_nodes(tensors, "tensors")
  if (length(tensors) < 2L) {
    abort_kiln("argument", "`tensors` must hold at least two nodes.")
  }
  new_node(type, config, unname(tensors), unless_null(name, check_string(name)), TRUE)
}
