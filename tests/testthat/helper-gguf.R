block_types <- c(kiln:::quantized_types, "q8_1")

# A tensor of `type` with random numbers, and the numbers that it then holds.
stored_ggml <- function(ctx, type, ...) {
  code <- get(paste0("GGML_TYPE_", toupper(type)))
  tensor <- as_ggml(ctx, random_array(...), type = code)
  list(tensor = tensor, values = array(ggml_get_f32(tensor), ggml_tensor_shape(tensor)))
}

relative_error <- function(actual, expected) {
  sqrt(sum((c(actual) - c(expected))^2) / sum(expected^2))
}

# Whole numbers whose largest in each 32 is 127, so that rounding them to bytes changes nothing.
byte_activations <- function(width, ...) {
  x <- array(as.double(sample(-127:127, prod(width, ...), TRUE)), c(width, ...))
  x[seq(5, length(x), 32)] <- 127
  x / 64
}

expect_block_product <- function(type, backend, tokens = c(1, 7), rows = 37, width = 1280) {
  ctx <- local_context()
  w <- stored_ggml(ctx, type, width, rows)
  for (n in tokens) {
    x <- byte_activations(width, n)
    y <- computed(ctx, ggml_mul_mat(ctx, w$tensor, as_ggml(ctx, x)), backend)
    expect_lt(relative_error(y, crossprod(w$values[, , 1, 1], x)), 1e-5, label = paste(type, n))
  }
  picked <- computed(ctx, ggml_get_rows(ctx, w$tensor, as_ggml(ctx, c(3L, 0L, 3L))), backend)
  expect_identical(c(picked), c(w$values[, c(4, 1, 4), 1, 1]), label = type)
}

expect_expert_product <- function(backend) {
  ctx <- local_context()
  w <- stored_ggml(ctx, "q4_0", 96, 20, 3)
  x <- byte_activations(96, 1, 9)
  ids <- replicate(9, sample(0:2, 2))
  y <- computed(ctx, ggml_mul_mat_id(ctx, w$tensor, as_ggml(ctx, x), as_ggml(ctx, ids)), backend)
  expected <- tabulated(c(20, 2, 9), function(i, j, k, l) {
    sum(w$values[, i, ids[j, k] + 1, 1] * x[, 1, k])
  })
  expect_lt(relative_error(y, expected), 1e-5)
  x <- byte_activations(96, 2, 6)
  y <- computed(ctx, ggml_mul_mat(ctx, w$tensor, as_ggml(ctx, x)), backend)
  expected <- tabulated(c(20, 2, 6), function(i, j, k, l) {
    sum(w$values[, i, (k + 1) %/% 2, 1] * x[, j, k])
  })
  expect_lt(relative_error(y, expected), 1e-5)
}

# `bias` is a function of a head, which gives a matrix of keys by queries.
attention_in_r <- function(q, k, v, scale, bias, cap = 0) {
  result <- array(0, c(dim(v)[1], dim(q)[c(3, 2, 4)]))
  for (batch in seq_len(dim(q)[4])) {
    for (head in seq_len(dim(q)[3])) {
      group <- ceiling(head / dim(q)[3] * dim(k)[3])
      scores <- crossprod(k[, , group, batch], q[, , head, batch]) * scale
      scores <- (if (cap == 0) scores else cap * tanh(scores / cap)) + bias(head)
      weights <- exp(sweep(scores, 2, pmax(apply(scores, 2, max), -1e30)))
      weights <- sweep(weights, 2, pmax(colSums(weights), 1e-30), "/")
      result[, head, , batch] <- v[, , group, batch] %*% weights
    }
  }
  result
}

expect_attention <- function(backend, k_type, v_type, sizes, queries, keys = 150, masked = FALSE,
                             tolerance = 1e-5) {
  ctx <- local_context()
  q <- random_array(sizes[1], queries, 4, 2)
  k <- stored_ggml(ctx, k_type, sizes[1], keys, 2, 2)
  v <- stored_ggml(ctx, v_type, sizes[2], keys, 2, 2)
  scale <- 1 / sqrt(sizes[1])
  if (masked) {
    # A whole tile of keys is hidden, and the last query sees nothing.
    mask <- matrix(sample(c(-Inf, -1, 0, 0.5), keys * queries, TRUE), keys)
    mask[65:128, ] <- mask[, queries] <- -Inf
    y <- ggml_flash_attn_ext(
      ctx, as_ggml(ctx, q), k$tensor, v$tensor, as_ggml(ctx, mask, type = GGML_TYPE_F16),
      scale, max_bias = 8, logit_softcap = 3
    )
    bias <- function(head) mask / 4^head
  } else {
    last <- sample(keys, queries, TRUE) - 1L
    y <- ggml_flash_attn_ext(
      ctx, as_ggml(ctx, q), k$tensor, v$tensor, scale = scale, positions = as_ggml(ctx, last)
    )
    bias <- function(head) ifelse(outer(seq_len(keys) - 1, last, ">"), -Inf, 0)
  }
  expected <- attention_in_r(q, k$values, v$values, scale, bias, if (masked) 3 else 0)
  label <- paste(k_type, v_type, toString(sizes), queries, masked)
  expect_lt(relative_error(computed(ctx, y, backend), expected), tolerance, label = label)
}

# Rows written by one graph, run twice, are there for another graph and for R.
expect_cache_rows <- function(type, backend, width = 256) {
  ctx <- local_context()
  cache <- stored_ggml(ctx, type, width, 6, 2)
  expected <- cache$values
  rows <- as_ggml(ctx, random_array(width, 2, 2))
  at <- as_ggml(ctx, 0:1)
  before <- ggml_sqr(ctx, cache$tensor)
  computed(ctx, ggml_sum(ctx, before), backend)
  graph <- ggml_build_forward(ctx, ggml_sum(ctx, ggml_set_rows(ctx, cache$tensor, rows, at)))
  for (places in list(c(4L, 1L), c(5L, 4L))) {
    fresh <- stored_ggml(ctx, type, width, 2, 2)$values
    ggml_set_f32(rows, fresh)
    ggml_set_i32(at, places)
    ggml_backend_graph_compute(backend, graph)
    expected[, places + 1, , ] <- fresh
  }
  tolerance <- if (endsWith(type, "_K")) 0.04 else 1e-6
  negated <- computed(ctx, ggml_neg(ctx, cache$tensor), backend)
  expect_lt(relative_error(negated, -expected), tolerance)
  expect_lt(relative_error(ggml_get_f32(cache$tensor), expected), tolerance, label = type)
  expect_lt(relative_error(ggml_get_f32(before), cache$values^2), 0.005)

  # Two writes in one graph can't both be made in place.
  twice <- ggml_set_rows(ctx, ggml_set_rows(ctx, cache$tensor, rows, as_ggml(ctx, 0:1)), rows, at)
  expected[, 1:2, , ] <- fresh
  expect_lt(relative_error(computed(ctx, twice, backend), expected), tolerance, label = type)
}

llama_example <- function() {
  example <- new.env()
  for (name in c("llama.R", "llama-random.R")) {
    sys.source(system.file("examples", name, package = "kiln"), example)
  }
  example
}

# The logits after the last token, from the file's weights in base R.
llama_in_r <- function(file, tokens, heads = 4, groups = 2) {
  w <- function(...) gguf_tensor_data(file, paste0(..., ".weight"))
  norm <- function(x, gain) sweep(x, 2, sqrt(colMeans(x^2) + 1e-5), "/") * c(gain)
  x <- w("token_embd")[, tokens + 1]
  size <- nrow(x) / heads
  n <- length(tokens)
  by_head <- function(y) aperm(array(y, c(size, nrow(y) / size, n, 1)), c(1, 3, 2, 4))
  rotate <- function(y) {
    angles <- outer(rep_len(10000^(-seq(0, size - 2, 2) / size), nrow(y) / 2), seq_len(n) - 1)
    z <- (y[c(TRUE, FALSE), ] + 1i * y[c(FALSE, TRUE), ]) * exp(1i * angles)
    by_head(matrix(rbind(c(Re(z)), c(Im(z))), nrow(y)))
  }
  for (layer in paste0("blk.", seq_len(gguf_metadata(file)$llama.block_count) - 1, ".")) {
    h <- norm(x, w(layer, "attn_norm"))
    by <- function(name) crossprod(w(layer, name), h)
    mixed <- attention_in_r(
      rotate(by("attn_q")), rotate(by("attn_k")), by_head(by("attn_v")), 1 / sqrt(size),
      function(head) ifelse(lower.tri(diag(n)), -Inf, 0)
    )
    x <- x + crossprod(w(layer, "attn_output"), matrix(mixed, ncol = n))
    h <- norm(x, w(layer, "ffn_norm"))
    gate <- by("ffn_gate")
    x <- x + crossprod(w(layer, "ffn_down"), gate * plogis(gate) * by("ffn_up"))
  }
  crossprod(w("output"), norm(x, w("output_norm")))[, n]
}

expect_llama <- function(type, device, tolerance) {
  example <- llama_example()
  path <- example$write_random_llama(withr::local_tempfile(), type)
  model <- example$llama_load(path, context = 80, device = device)
  tokens <- sample(0:511, 12)
  prompt <- example$llama_logits(model, tokens[1:9])
  expect_lt(relative_error(prompt, llama_in_r(model$file, tokens[1:9])), tolerance)
  for (i in 10:12) logits <- example$llama_logits(model, tokens[i], i - 1)
  expect_lt(relative_error(logits, llama_in_r(model$file, tokens)), tolerance)
}
