# Whether the tokens equal llama.cpp's, for each vocabulary given, on this project's documents and
# on random mixtures of scripts, spaces and digits. Target: all equal.
# Usage: LLAMA_CPP=PREFIX Rscript bench/tokens.R FILE.gguf...
library(kiln)
set.seed(1)
bits <- c(
  " ", " ", "  ", "\n", "\r\n", "\t", "'s", "'LL", "'", "a", "The", "WORD", "camelCase",
  "7", "12345", "!", "...", "$", "`", "/", "<s>", "<|endoftext|>", "<|im_start|>", "<|eot_id|>",
  "<|user|>",
  intToUtf8(c(
    0xe9, 0xc9, 0xa0, 0x301, 0x416, 0x436, 0x663, 0x915, 0x93f, 0x2014, 0x20ac, 0x2581,
    0x3000, 0x4e16, 0x754c, 0xd55c, 0x1f999, 0xbd, 0x200d, 0xfeff, 1, 0x1c
  ), multiple = TRUE)
)
documents <- dir(c("docs", "vignettes"), full.names = TRUE)
documents <- unlist(lapply(documents, readLines, encoding = "UTF-8"))
text <- paste(c(paste0(documents, "\n"), sample(bits, 20000, TRUE)), collapse = "")
input <- tempfile()
writeBin(charToRaw(text), input)

for (path in commandArgs(TRUE)) {
  file <- gguf_load(path)
  same <- vapply(c(TRUE, FALSE), function(special) {
    peer <- system2(
      file.path(Sys.getenv("LLAMA_CPP"), "bin/llama-tokenize"),
      c("-m", path, "-f", input, "--ids --no-escape --log-disable",
        if (!special) "--no-parse-special"),
      stdout = TRUE, stderr = FALSE
    )
    peer <- scan(text = gsub("[][,]", "", peer), what = 0L, quiet = TRUE)
    identical(gguf_tokenize(file, text, parse_special = special), peer)
  }, NA)
  time <- system.time(tokens <- gguf_tokenize(file, text))[["elapsed"]]
  cat(sprintf(
    "%s: %d tokens in %.2f s; equal: %s\n", basename(path), length(tokens), time, toString(same)
  ))
}
