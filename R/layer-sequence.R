#' Embeddings and padding masks
#'
#' An embedding turns tokens, numbered from 0, into a sequence of `length x dim`. It must directly
#' follow an input. A position embedding adds a learnt vector to each step.
#'
#' A mask marks the steps that are only padding. Recurrent layers, attention, global pooling and
#' losses skip them. Convolutions read them as zeros; with `"valid"` padding, and in pooling, a
#' window that touches one is itself masked. Flattening or reshaping ends the mask.
#' @inheritParams ggml_layer_dense
#' @param vocab_size The number of different tokens.
#' @param dim The length of each token's vector.
#' @param mask_zero Whether token 0 is padding.
#' @param mask_value A step is padding if all of its features equal this.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_embedding(1000, 16, input_shape = 20, mask_zero = TRUE) |>
#'   ggml_layer_global_average_pooling_1d()
#' @export
ggml_layer_embedding <- function(
  model, vocab_size, dim, name = NULL, trainable = TRUE, input_shape = NULL, mask_zero = FALSE,
  initializer = NULL, l1 = 0, l2 = 0
) {
  config <- list(
    vocab_size = check_count(vocab_size), dim = check_count(dim), mask_zero = check_flag(mask_zero)
  )
  config <- c(config, kernel_config(initializer, l1, l2))
  add_layer(model, "embedding", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_embedding
#' @export
ggml_layer_position_embedding <- function(
  model, name = NULL, trainable = TRUE, initializer = NULL, l1 = 0, l2 = 0
) {
  add_layer(model, "position_embedding", kernel_config(initializer, l1, l2), name, trainable)
}

#' @rdname ggml_layer_embedding
#' @export
ggml_layer_masking <- function(model, mask_value = 0, name = NULL, input_shape = NULL) {
  config <- list(mask_value = check_number(mask_value, "(-Inf, Inf)"))
  add_layer(model, "masking", config, name, TRUE, input_shape)
}

recurrent_layer <- function(type) {
  function(
    model, units, return_sequences = FALSE, activation = "tanh", recurrent_activation = "sigmoid",
    input_shape = NULL, name = NULL, trainable = TRUE, bidirectional = FALSE, initializer = NULL,
    l1 = 0, l2 = 0
  ) {
    config <- list(
      units = check_count(units),
      return_sequences = check_flag(return_sequences),
      activation = check_activation(activation),
      recurrent_activation = check_activation(recurrent_activation, "recurrent_activation"),
      bidirectional = check_flag(bidirectional)
    )
    config <- c(config, kernel_config(initializer, l1, l2))
    add_layer(model, type, config, name, trainable, input_shape)
  }
}

#' Recurrent layers
#'
#' Samples are `time x features`, and the state starts at zero. The weights are `kernel`
#' (`features x gates`), `recurrent_kernel` (`units x gates`) and `bias`, with the gates in blocks
#' of `units` columns.
#'
#' * LSTM, gates i, f, g, o: `c' = f c + i g` and `h' = o tanh(c')`. The bias of f starts at 1.
#' * GRU, gates z, r, n: n sees `h * r` in place of `h`, and `h' = h + z (n - h)`.
#'
#' Other activations than the defaults run several times slower.
#' @inheritParams ggml_layer_dense
#' @param units The size of the state.
#' @param return_sequences Whether to give every step's state, or only the last.
#' @param recurrent_activation The gates' activation.
#' @param bidirectional Whether a second cell reads the sequence backward. Its state is appended,
#'   giving `2 * units` features.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_input(c(50, 8)) |> ggml_layer_lstm(32, bidirectional = TRUE)
#' @export
ggml_layer_lstm <- recurrent_layer("lstm")

#' @rdname ggml_layer_lstm
#' @export
ggml_layer_gru <- recurrent_layer("gru")

#' Multi-head attention
#'
#' Scaled dot-product attention over a sequence of `time x features`, with an output of the same
#' shape. Masked steps are never attended to; see [ggml_layer_embedding()].
#' @inheritParams ggml_layer_dense
#' @param num_heads The number of heads.
#' @param key_dim The size of each head; by default `features / num_heads`.
#' @param causal Whether a step sees only itself and earlier steps.
#' @param dropout The share of attention weights dropped in training.
#' @param context A node that gives the keys and values, if `model` is a node that gives only the
#'   queries.
#' @inherit ggml_layer_dense return
#' @examples
#' x <- ggml_input(c(20, 32))
#' attended <- ggml_layer_multi_head_attention(ggml_layer_layer_norm(x), 4, causal = TRUE)
#' ggml_layer_add(list(x, attended))
#' @export
ggml_layer_multi_head_attention <- function(
  model, num_heads, key_dim = NULL, causal = FALSE, dropout = 0, context = NULL, name = NULL,
  trainable = TRUE, use_bias = TRUE, initializer = NULL, l1 = 0, l2 = 0
) {
  config <- list(
    num_heads = check_count(num_heads),
    key_dim = unless_null(key_dim, check_count(key_dim)),
    causal = check_flag(causal),
    dropout = check_number(dropout, "[0, 1)"),
    use_bias = check_flag(use_bias)
  )
  config <- c(config, kernel_config(initializer, l1, l2))
  if (is.null(context)) {
    return(add_layer(model, "multi_head_attention", config, name, trainable))
  }
  parents <- check_nodes(list(model, context), "model` and `context")
  name <- unless_null(name, check_string(name))
  new_node("multi_head_attention", config, parents, name, check_flag(trainable))
}
