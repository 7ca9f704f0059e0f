# Writes a GGUF file of the Llama architecture with random weights, for tests and benchmarks.
library(kiln)

random_llama_metadata <- function(layers, width, hidden, heads, groups, vocabulary) {
  pieces <- c("\u2581", letters)
  words <- do.call(paste0, expand.grid(letters, pieces, c("", pieces), c("", pieces[1:6])))
  words <- unique(c(pieces, words))[seq_len(vocabulary - 259)]
  list(
    general.architecture = "llama", llama.context_length = 4096L,
    llama.block_count = as.integer(layers), llama.embedding_length = as.integer(width),
    llama.feed_forward_length = as.integer(hidden), llama.attention.head_count = as.integer(heads),
    llama.attention.head_count_kv = as.integer(groups),
    llama.attention.layer_norm_rms_epsilon = 1e-5, tokenizer.ggml.model = "llama",
    tokenizer.ggml.tokens = c("<unk>", "<s>", "</s>", sprintf("<0x%02X>", 0:255), words),
    tokenizer.ggml.scores = -as.double(seq_len(vocabulary)),
    tokenizer.ggml.token_type = rep(c(2L, 3L, 6L, 1L), c(1, 2, 256, length(words))),
    tokenizer.ggml.bos_token_id = 1L, tokenizer.ggml.eos_token_id = 2L
  )
}

# Matrices take their rows from a pool, so that even a large file is quick to make.
write_random_llama <- function(path, type, layers = 2, width = 256, hidden = 512, heads = 4,
                               groups = 2, vocabulary = 512) {
  pools <- lapply(stats::setNames(nm = unique(c(width, hidden))), function(size) {
    rows <- min(vocabulary, 2048)
    blocks <- ggml_quantize_chunk(type, stats::rnorm(size * rows, sd = size^-0.5), rows, size)
    matrix(blocks, ncol = rows)
  })
  weights <- function(size, rows) {
    pool <- pools[[as.character(size)]]
    gguf_blocks(function() pool[, sample(ncol(pool), rows, rows > ncol(pool))], c(size, rows), type)
  }
  gain <- function() stats::runif(width, 0.5, 1.5)
  tensors <- list(
    token_embd = weights(width, vocabulary), output_norm = gain(),
    output = weights(width, vocabulary)
  )
  for (layer in seq_len(layers) - 1) {
    parts <- list(
      attn_norm = gain(), attn_q = weights(width, width), attn_output = weights(width, width),
      attn_k = weights(width, width / heads * groups),
      attn_v = weights(width, width / heads * groups),
      ffn_norm = gain(), ffn_gate = weights(width, hidden), ffn_up = weights(width, hidden),
      ffn_down = weights(hidden, width)
    )
    tensors[paste0("blk.", layer, ".", names(parts))] <- parts
  }
  names(tensors) <- paste0(names(tensors), ".weight")
  gguf_write(path, tensors, random_llama_metadata(layers, width, hidden, heads, groups, vocabulary))
}
