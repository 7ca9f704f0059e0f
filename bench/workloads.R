# Builds the models of workloads.txt. A layer is a name and arguments joined by colons:
#   dense:units:activation   conv:filters:size:stride:padding:activation   lstm|gru:units[:all]
#   embedding:tokens:size    residual:filters:stride    block:heads:hidden    dropout:rate
#   pool (maximum of 2 x 2)  mean (global average)      norm (batch)   relu   flatten   position

read_workloads <- function(path) {
  table <- utils::read.table(path, header = TRUE, colClasses = c(shape = "character"))
  lapply(split(table, factor(table$name, table$name)), function(row) {
    row <- as.list(row)
    row$shape <- as.integer(strsplit(row$shape, "x")[[1L]])
    row$layers <- strsplit(strsplit(row$layers, ",")[[1L]], ":")
    row$tokens <- if (row$layers[[1L]][1L] == "embedding") as.integer(row$layers[[1L]][2L])
    row
  })
}

workload_data <- function(workload, rows = workload$rows) {
  cells <- rows * prod(workload$shape)
  x <- if (is.null(workload$tokens)) rnorm(cells) else sample.int(workload$tokens, cells, TRUE) - 1L
  dim(x) <- c(rows, workload$shape)
  list(x = x, y = diag(workload$classes)[sample.int(workload$classes, rows, TRUE), ])
}

# Multiplications and additions in training on one sample, in millions.
fit_mflop <- c(tabular = 0.076, mlp = 1.01, wide = 33.7, cnn = 14.3, lstm = 22.9)

normed_conv <- function(x, filters, size, stride) {
  kiln::ggml_layer_conv_2d(
    x, filters, size, strides = stride, padding = "same", use_bias = FALSE
  ) |>
    kiln::ggml_layer_batch_norm()
}

workload_layers <- list(
  dense = kiln::ggml_layer_dense,
  conv = function(x, filters, size, stride, padding, activation) {
    layer <- if (length(x$shape) == 2L) kiln::ggml_layer_conv_1d else kiln::ggml_layer_conv_2d
    layer(x, filters, size, activation, strides = stride, padding = padding)
  },
  lstm = function(x, units, all = NULL) kiln::ggml_layer_lstm(x, units, !is.null(all)),
  gru = function(x, units, all = NULL) kiln::ggml_layer_gru(x, units, !is.null(all)),
  embedding = kiln::ggml_layer_embedding,
  position = kiln::ggml_layer_position_embedding,
  dropout = kiln::ggml_layer_dropout,
  pool = kiln::ggml_layer_max_pooling_2d,
  norm = kiln::ggml_layer_batch_norm,
  flatten = kiln::ggml_layer_flatten,
  relu = function(x) kiln::ggml_layer_activation(x, "relu"),
  mean = function(x) {
    if (length(x$shape) == 2L) {
      kiln::ggml_layer_global_average_pooling_1d(x)
    } else {
      kiln::ggml_layer_global_average_pooling_2d(x)
    }
  },
  residual = function(x, filters, stride) {
    inner <- normed_conv(workload_layers$relu(normed_conv(x, filters, 3L, stride)), filters, 3L, 1L)
    shortcut <- if (stride == 1L) x else normed_conv(x, filters, 1L, stride)
    workload_layers$relu(kiln::ggml_layer_add(list(inner, shortcut)))
  },
  block = function(x, heads, hidden) {
    attended <- kiln::ggml_layer_multi_head_attention(kiln::ggml_layer_layer_norm(x), heads)
    x <- kiln::ggml_layer_add(list(x, attended))
    inner <- kiln::ggml_layer_dense(kiln::ggml_layer_layer_norm(x), hidden, "gelu")
    kiln::ggml_layer_add(list(x, kiln::ggml_layer_dense(inner, x$shape[2L])))
  }
)

workload_model <- function(workload) {
  x <- input <- kiln::ggml_input(workload$shape)
  for (layer in workload$layers) {
    arguments <- lapply(layer[-1L], utils::type.convert, as.is = TRUE)
    x <- do.call(workload_layers[[layer[1L]]], c(list(x), arguments))
  }
  kiln::ggml_model(input, kiln::ggml_layer_dense(x, workload$classes, "softmax"))
}
