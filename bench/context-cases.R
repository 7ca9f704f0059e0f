# Graphs that run unchanged on kiln and on ggmlR. Each case takes a context and a size, 1 or 2.

filled <- function(ctx, ...) {
  ne <- c(...)
  tensor <- ggml_new_tensor(ctx, GGML_TYPE_F32, length(ne), ne)
  ggml_set_f32(tensor, stats::rnorm(prod(ne)))
  tensor
}

counting <- function(ctx, values) {
  tensor <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, length(values))
  ggml_set_i32(tensor, as.integer(values))
  tensor
}

rows <- function(ctx, size) filled(ctx, list(c(128, 32), c(1024, 1024))[[size]])
images <- function(ctx, size) filled(ctx, list(c(16, 16, 8, 1), c(56, 56, 64, 4))[[size]])
heads <- function(ctx, size) filled(ctx, list(c(32, 16, 4), c(64, 512, 8))[[size]])
on_rows <- function(op, ...) function(ctx, size) op(ctx, rows(ctx, size), ...)

transformer_block <- function(ctx, width, tokens, n_heads) {
  head <- width / n_heads
  dense <- function(x, units) {
    inputs <- ggml_tensor_shape(x)[1]
    weights <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, inputs, units)
    ggml_set_f32(weights, stats::rnorm(inputs * units) / sqrt(inputs))
    ggml_mul_mat(ctx, weights, x)
  }
  normed <- function(x) ggml_mul(ctx, ggml_rms_norm(ctx, x), filled(ctx, width))
  split <- function(x) ggml_reshape_3d(ctx, dense(x, width), head, n_heads, tokens)
  by_head <- function(x) ggml_permute(ctx, x, 0, 2, 1, 3)
  positions <- counting(ctx, seq_len(tokens) - 1)
  x <- filled(ctx, width, tokens)
  h <- normed(x)
  q <- by_head(ggml_rope(ctx, split(h), positions, head))
  k <- by_head(ggml_rope(ctx, split(h), positions, head))
  v <- ggml_cont(ctx, ggml_permute(ctx, split(h), 1, 2, 0, 3))
  scores <- ggml_scale(ctx, ggml_mul_mat(ctx, k, q), 1 / sqrt(head))
  mixed <- ggml_mul_mat(ctx, v, ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, scores, 0)))
  mixed <- ggml_reshape_2d(ctx, ggml_cont(ctx, by_head(mixed)), width, tokens)
  x <- ggml_add(ctx, x, dense(mixed, width))
  h <- normed(x)
  ggml_add(ctx, x, dense(ggml_swiglu_split(ctx, dense(h, 4 * width), dense(h, 4 * width)), width))
}

cases <- list(
  add = function(ctx, size) ggml_add(ctx, rows(ctx, size), rows(ctx, size)),
  mul_broadcast = function(ctx, size) {
    ggml_mul(ctx, rows(ctx, size), filled(ctx, c(128, 1024)[size]))
  },
  scale = on_rows(ggml_scale, 2),
  relu = on_rows(ggml_relu),
  gelu = on_rows(ggml_gelu),
  silu = on_rows(ggml_silu),
  tanh = on_rows(ggml_tanh),
  soft_max = on_rows(ggml_soft_max),
  norm = on_rows(ggml_norm),
  rms_norm = on_rows(ggml_rms_norm),
  sum_rows = on_rows(ggml_sum_rows),
  argsort = on_rows(ggml_argsort),
  transpose = function(ctx, size) ggml_cont(ctx, ggml_transpose(ctx, rows(ctx, size))),
  concat = function(ctx, size) ggml_concat(ctx, rows(ctx, size), rows(ctx, size)),
  get_rows = function(ctx, size) {
    ggml_get_rows(ctx, rows(ctx, size), counting(ctx, sample(c(32, 1024)[size]) - 1))
  },
  mul_mat = function(ctx, size) ggml_mul_mat(ctx, rows(ctx, size), rows(ctx, size)),
  rope = function(ctx, size) {
    ggml_rope(ctx, heads(ctx, size), counting(ctx, seq_len(4 * size)), 32 * size)
  },
  flash_attn_ext = function(ctx, size) {
    ggml_flash_attn_ext(ctx, heads(ctx, size), heads(ctx, size), heads(ctx, size), NULL, 0.125)
  },
  conv_2d = function(ctx, size) {
    channels <- c(8, 64)[size]
    ggml_conv_2d(ctx, filled(ctx, 3, 3, channels, channels), images(ctx, size), 1, 1, 1, 1)
  },
  pool_2d = function(ctx, size) ggml_pool_2d(ctx, images(ctx, size), GGML_OP_POOL_MAX, 2, 2)
)

blocks <- list(
  block = function(ctx, size) transformer_block(ctx, c(64, 512)[size], c(16, 256)[size], 4 * size),
  block_one_token = function(ctx, size) transformer_block(ctx, c(64, 1024)[size], 1, 4 * size)
)
