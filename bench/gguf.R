# Opening a large file, and attention over a long text. It needs Linux's /proc.
# Targets: 5 GB with 250,000 tokens opens in 0.2 s and 100 MB; reading a tensor reads no other;
# attention's memory is linear in length.
# Usage: Rscript bench/gguf.R
library(kiln)
figure <- function(file, name) {
  lines <- readLines(file.path("/proc/self", file))
  as.numeric(gsub("\\D", "", lines[startsWith(lines, name)]))
}

# In a new process, so that its peak is its own.
measure <- function(label, prepare, ...) {
  found <- callr::r(function(prepare, figure, ...) {
    library(kiln)
    run <- prepare(...)
    state <- function() c(figure("status", "VmHWM") * 1024, figure("io", "rchar"))
    before <- state()
    c(system.time(run(), gcFirst = FALSE)[["elapsed"]], (state() - before) / 1e6)
  }, list(prepare, figure, ...))
  cat(sprintf("%s: %.3f s, %.0f MB more, %.1f MB read\n", label, found[1], found[2], found[3]))
}

words <- paste0("token-", seq_len(250000))
zeros <- raw(4096 * 4096 / 256 * 144)
tensors <- rep(list(gguf_blocks(zeros, c(4096, 4096), "q4_K")), 530)
path <- gguf_write(tempfile(), stats::setNames(tensors, paste0("t", 1:530)), list(
  tokenizer.ggml.tokens = words, tokenizer.ggml.merges = paste(words, rev(words)),
  tokenizer.ggml.scores = runif(250000), tokenizer.ggml.token_type = rep(1L, 250000)
))
measure(sprintf("Opening %.1f GB", file.size(path) / 1e9), function(path) {
  function() gguf_load(path)
}, path)
measure(sprintf("One tensor of %.1f MB", length(zeros) / 1e6), function(path) {
  file <- gguf_load(path)
  function() gguf_tensor(file, "t300", ggml_init())
}, path)
unlink(path)

for (n in c(4000, 8000, 16000, 32000)) {
  measure(paste("Causal attention over", n), function(n) {
    ctx <- ggml_init()
    filled <- function(type, x, ...) {
      tensor <- ggml_new_tensor(ctx, type, ...length(), c(...))
      ggml_set_f32(tensor, x)
      tensor
    }
    y <- ggml_flash_attn_ext(
      ctx, filled(GGML_TYPE_F32, rnorm(128 * n), 128, n),
      filled(GGML_TYPE_F16, rnorm(128 * n), 128, n),
      filled(GGML_TYPE_Q8_0, rep(127, 128 * n), 128, n),
      scale = 128^-0.5, positions = filled(GGML_TYPE_I32, seq_len(n) - 1, n)
    )
    gc()
    # Resets the peak.
    writeLines("5", "/proc/self/clear_refs")
    function() {
      ggml_graph_compute(ctx, ggml_build_forward(ctx, y))
      stopifnot(abs(ggml_get_f32_1d(y, 128 * n - 1) - 127) < 0.01)
    }
  }, n)
}
