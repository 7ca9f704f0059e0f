# From a prompt to text, with a GGUF file of the Llama architecture. Give llama_load() the file, and
# llama_generate() its result and a prompt. See vignette("gguf").
library(kiln)

llama_settings <- function(metadata) {
  if (!identical(metadata$general.architecture, "llama")) {
    stop("The file's architecture is not \"llama\".")
  }
  setting <- function(name, otherwise = stop("The file lacks llama.", name, ".")) {
    value <- metadata[[paste0("llama.", name)]]
    if (is.null(value)) otherwise else value
  }
  scaling <- setting("rope.scaling.type", "linear")
  if (setting("expert_count", 0) > 0 || !scaling %in% c("none", "linear")) {
    stop("This example has no experts, and scales positions only linearly.")
  }
  heads <- setting("attention.head_count")
  size <- setting("attention.key_length", setting("embedding_length") / heads)
  stretch <- setting("rope.scaling.factor", setting("rope.scale_linear", 0))
  list(
    layers = setting("block_count"), heads = heads, size = size,
    groups = setting("attention.head_count_kv", heads),
    epsilon = setting("attention.layer_norm_rms_epsilon"),
    turned = setting("rope.dimension_count", size), base = setting("rope.freq_base", 10000),
    stretch = if (scaling == "linear" && stretch > 0) stretch else 1,
    ends = unlist(metadata[paste0("tokenizer.ggml.", c("eos", "eot", "eom"), "_token_id")])
  )
}

# `context` is the most tokens that a prompt and its answer may have together.
llama_load <- function(path, context = 2048, device = "cpu", cache_type = GGML_TYPE_F16) {
  file <- gguf_load(path)
  model <- list2env(llama_settings(gguf_metadata(file)))
  model$file <- file
  model$context <- context
  model$backend <- ggml_backend_init_by_name(device)
  model$ctx <- ggml_init()
  model$weights <- sapply(gguf_tensor_names(file), gguf_tensor, x = file, ctx = model$ctx)
  cache <- function(layer) {
    ggml_new_tensor_2d(model$ctx, cache_type, model$size * model$groups, context)
  }
  model$keys <- lapply(seq_len(model$layers), cache)
  model$values <- lapply(seq_len(model$layers), cache)
  model$step <- llama_graph(model, model$ctx, 1)
  model
}

# The graph for `n` tokens. Their positions are data, so one graph serves the whole context.
llama_graph <- function(model, ctx, n) {
  tokens <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n)
  positions <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n)
  weight <- function(name, part = "weight") model$weights[[paste0(name, ".", part)]]
  linear <- function(x, name) {
    y <- ggml_mul_mat(ctx, weight(name), x)
    if (is.null(weight(name, "bias"))) y else ggml_add(ctx, y, weight(name, "bias"))
  }
  norm <- function(x, name) ggml_mul(ctx, ggml_rms_norm(ctx, x, model$epsilon), weight(name))
  rotate <- function(x, heads) {
    ggml_rope_ext(
      ctx, ggml_reshape_3d(ctx, x, model$size, heads, n), positions, weight("rope_freqs"),
      model$turned, freq_base = model$base, freq_scale = 1 / model$stretch
    )
  }
  by_head <- function(x) ggml_permute(ctx, x, 0, 2, 1, 3)
  remember <- function(cache, x) {
    rows <- ggml_reshape_2d(ctx, x, model$size * model$groups, n)
    all <- ggml_set_rows(ctx, cache, rows, positions)
    by_head(ggml_reshape_3d(ctx, all, model$size, model$groups, model$context))
  }
  last <- function(x) ggml_view_1d(ctx, x, ggml_tensor_shape(x)[1], (n - 1) * ggml_tensor_nb(x)[2])

  x <- ggml_get_rows(ctx, weight("token_embd"), tokens)
  for (layer in seq_len(model$layers)) {
    name <- function(part) paste0("blk.", layer - 1, ".", part)
    h <- norm(x, name("attn_norm"))
    mixed <- ggml_flash_attn_ext(
      ctx, by_head(rotate(linear(h, name("attn_q")), model$heads)),
      remember(model$keys[[layer]], rotate(linear(h, name("attn_k")), model$groups)),
      remember(model$values[[layer]], linear(h, name("attn_v"))),
      scale = 1 / sqrt(model$size), positions = positions
    )
    mixed <- ggml_reshape_2d(ctx, mixed, model$size * model$heads, n)
    # From here on, only the last token matters.
    if (layer == model$layers) {
      mixed <- last(mixed)
      x <- last(x)
    }
    x <- ggml_add(ctx, x, linear(mixed, name("attn_output")))
    h <- norm(x, name("ffn_norm"))
    h <- ggml_swiglu_split(ctx, linear(h, name("ffn_gate")), linear(h, name("ffn_up")))
    x <- ggml_add(ctx, x, linear(h, name("ffn_down")))
  }
  tied <- is.null(weight("output"))
  logits <- linear(norm(x, "output_norm"), if (tied) "token_embd" else "output")
  list(
    tokens = tokens, positions = positions, logits = logits,
    graph = ggml_build_forward(ctx, logits)
  )
}

# The scores for the token after `tokens`, which follow the first `past` that the model has seen.
llama_logits <- function(model, tokens, past = 0) {
  if (length(tokens) == 0 || past + length(tokens) > model$context) {
    stop("There must be from 1 to ", model$context, " tokens in all.")
  }
  run <- function(part, past) {
    step <- model$step
    if (length(part) > 1) {
      ctx <- ggml_init()
      on.exit(ggml_free(ctx))
      step <- llama_graph(model, ctx, length(part))
    }
    ggml_set_i32(step$tokens, part)
    ggml_set_i32(step$positions, past + seq_along(part) - 1)
    ggml_backend_graph_compute(model$backend, step$graph)
    ggml_get_f32(step$logits)
  }
  for (first in seq(1, length(tokens), by = 512)) {
    logits <- run(tokens[first:min(first + 511, length(tokens))], past + first - 1)
  }
  logits
}

# Draws from the likeliest tokens whose chances add up to `top_p`.
llama_sample <- function(logits, temperature = 0.8, top_p = 0.95) {
  if (temperature == 0) {
    return(which.max(logits) - 1L)
  }
  chances <- exp((logits - max(logits)) / temperature)
  total <- sum(chances)
  # The rest add up to less than 1 - top_p, so they need no sorting.
  likely <- which(chances >= (1 - top_p) * total / length(chances))
  likely <- likely[order(chances[likely], decreasing = TRUE)]
  reached <- cumsum(chances[likely])
  kept <- min(sum(reached < top_p * total) + 1L, length(likely))
  likely[sum(reached < stats::runif(1) * reached[kept]) + 1L] - 1L
}

llama_generate <- function(model, prompt, max_tokens = 64, temperature = 0.8, top_p = 0.95) {
  unseen <- gguf_tokenize(model$file, prompt, parse_special = TRUE)
  past <- 0
  answer <- integer()
  while (length(answer) < max_tokens && past < model$context) {
    token <- llama_sample(llama_logits(model, unseen, past), temperature, top_p)
    if (token %in% model$ends) break
    past <- past + length(unseen)
    answer <- c(answer, token)
    unseen <- token
  }
  gguf_detokenize(model$file, answer, trim = FALSE)
}
