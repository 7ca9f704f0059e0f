# The Llama example beside llama.cpp, on two threads, with 1.1 billion seeded weights.
# Targets: prompts 1.3 times as fast; generation 1.1 times, or 90% of the memory's bandwidth; logits
# as near to those of f32 as llama.cpp's are.
# Usage: LLAMA_CPP=PREFIX Rscript bench/llama.R speed|logits [TYPE...]
# GGML_CPU may name another build of libggml-cpu for llama.cpp, such as one for this processor.
source(system.file("examples", "llama.R", package = "kiln"))
source(system.file("examples", "llama-random.R", package = "kiln"))
ggml_set_n_threads(2)
prefix <- Sys.getenv("LLAMA_CPP")
preload <- paste0("LD_PRELOAD=", shQuote(Sys.getenv("GGML_CPU")))
types <- commandArgs(TRUE)[-1]
if (length(types) == 0L) types <- c("q4_0", "q4_K", "q8_0")
seconds <- function(code) system.time(code, gcFirst = FALSE)[["elapsed"]]

# Each side counts the better of two runs.
peer_speed <- function(path) {
  arguments <- c("-m", path, "-t 2 -p 128 -n 16 -r 2 -fa 1 -dev none -o jsonl")
  rows <- system2(file.path(prefix, "bin/llama-bench"), arguments, TRUE, FALSE, env = preload)
  samples <- strsplit(sub('.*"samples_ts": \\[([^]]*).*', "\\1", rows), ",")
  vapply(samples, function(rates) max(as.numeric(rates)), 0)
}

# Summing a large f32 matrix only reads it.
bandwidth <- function() {
  ctx <- ggml_init()
  on.exit(ggml_free(ctx))
  graph <- ggml_build_forward(ctx, ggml_sum_rows(ctx, ggml_new_tensor_2d(ctx, 0, 2^16, 2^12)))
  2^30 / min(replicate(6L, seconds(ggml_graph_compute(ctx, graph))))
}

compare_speed <- function(path, type) {
  model <- llama_load(path)
  tokens <- sample(259:31999, 128)
  generate <- function() {
    token <- 1L
    for (past in 0:15) token <- llama_sample(llama_logits(model, token, past))
  }
  expected <- llama_logits(model, tokens)
  process <- function() stopifnot(identical(llama_logits(model, tokens), expected))
  prompt <- min(replicate(2L, seconds(process())))
  llama_logits(model, 1L)
  own <- c(128 / prompt, 16 / min(replicate(2L, seconds(generate()))))
  bytes <- sum(vapply(model$weights[names(model$weights) != "token_embd.weight"], ggml_nbytes, 0))
  ggml_free(model$ctx)
  peer <- peer_speed(path)
  cat(sprintf(
    "%s %s: %.1f tokens/s, llama.cpp %.1f, ratio %.2f\n", type, c("prompt", "generation"),
    own, peer, own / peer
  ), sep = "")
  cat(sprintf("%s weights: %.1f GB/s of %.1f\n", type, own[2L] * bytes / 1e9, bandwidth() / 1e9))
}

peer_logits <- function(path, cache, tokens) {
  program <- file.path(tempdir(), "llama_peer")
  if (!file.exists(program)) {
    places <- paste0(c("-I", "-L", "-Wl,-rpath,"), prefix, c("/include", "/lib", "/lib"))
    system2("cc", c(
      "bench/llama_peer.c -o", program, places, "-lllama -Wl,--allow-shlib-undefined"
    ))
  }
  out <- tempfile()
  stopifnot(system2(program, c(path, out, cache, tokens), stderr = FALSE, env = preload) == 0L)
  matrix(readBin(out, "double", 64000L, size = 4L), ncol = 2L)
}

# The reference is llama.cpp on the same weights, decoded to f32.
compare_logits <- function(path, type) {
  model <- llama_load(path)
  tokens <- sample(259:31999, 33)
  own <- cbind(llama_logits(model, tokens[1:32]), llama_logits(model, tokens[33], 32))
  wide <- gguf_write(tempfile(), model$file, type = "f32")
  ggml_free(model$ctx)
  reference <- peer_logits(wide, "f32", tokens)
  unlink(wide)
  error <- function(logits) sqrt(colSums((logits - reference)^2) / colSums(reference^2))
  cat(sprintf(
    "%s %s: error %.4f, llama.cpp %.4f\n", type, c("prompt", "generation"), error(own),
    error(peer_logits(path, "f16", tokens))
  ), sep = "")
}

for (type in types) {
  set.seed(1)
  path <- write_random_llama(tempfile(), type, 22, 2048, 5632, 32, 4, 32000)
  switch(commandArgs(TRUE)[1L], speed = compare_speed, logits = compare_logits)(path, type)
  unlink(path)
}
