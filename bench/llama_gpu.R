# The Llama example on GPUs, with the shape of a model of 7 billion weights in Q4_K.
# Targets: generation moves weights at 55% of the device's bandwidth on CUDA, and 40% on Vulkan.
# Usage: Rscript bench/llama_gpu.R DEVICE...
source(system.file("examples", "llama.R", package = "kiln"))
source(system.file("examples", "llama-random.R", package = "kiln"))
seconds <- function(code) system.time(code, gcFirst = FALSE)[["elapsed"]]

set.seed(1)
layers <- as.integer(Sys.getenv("LAYERS", "32"))
path <- write_random_llama(tempfile(), "q4_K", layers, 4096, 11008, 32, 32, 32000)
tokens <- sample(259:31999, 512)
expected <- NULL
for (device in c("cpu", commandArgs(TRUE))) {
  model <- llama_load(path, context = 512, device = device)
  first <- seconds(for (past in 0:2) logits <- llama_logits(model, tokens[past + 1], past))
  if (is.null(expected)) expected <- logits
  if (device != "cpu") {
    token <- 1L
    step <- seconds(for (past in 0:127) token <- llama_sample(llama_logits(model, token, past), 0))
    bytes <- sum(vapply(model$weights[names(model$weights) != "token_embd.weight"], ggml_nbytes, 0))
    cat(sprintf(
      "%s: %.0f tokens/s, weights at %.0f GB/s; first run %.1f s; %.4f from the CPU's logits\n",
      device, 128 / step, 128 / step * bytes / 1e9, first, sd(logits - expected) / sd(expected)
    ))
    if (Sys.getenv("PROMPT", "1") == "1") {
      prompt <- min(replicate(2L, seconds(llama_logits(model, tokens))))
      cat(sprintf("%s: a prompt of 512 at %.0f tokens/s\n", device, 512 / prompt))
    }
  }
  ggml_free(model$ctx)
}
