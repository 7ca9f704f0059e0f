vocabulary <- function(metadata, frame = parent.frame()) {
  gguf_load(gguf_write(withr::local_tempfile(.local_envir = frame), metadata = metadata))
}

sentencepiece <- function() llama_example()$random_llama_metadata(1, 32, 32, 1, 1, 1500)

# GPT-2's letters for the bytes, then merges that would cross the edges of words if they could.
byte_pairs <- function(rule) {
  printable <- c(33:126, 161:172, 174:255)
  points <- replace(0:255, -(printable + 1), 256:323)
  merges <- c(
    "\u0120 t", "h e", "\u0120t he", "1 2", "12 3", "123 4", "' S", "e '", "\u0120 \u0120",
    "\u010a \u010a", "! \u010a", "\u00c3 \u00a9", "f \u00c3\u00a9", "e C", "\u0120 1", "$ he"
  )
  tokens <- c(intToUtf8(points, multiple = TRUE), sub(" ", "", merges), "<|end|>", "<tag>", "cat")
  list(
    general.architecture = "llama", tokenizer.ggml.model = "gpt2", tokenizer.ggml.pre = rule,
    tokenizer.ggml.tokens = tokens, tokenizer.ggml.merges = merges,
    tokenizer.ggml.token_type = c(rep(1L, 272), 3L, 4L, 1L), tokenizer.ggml.bos_token_id = 272L
  )
}

sample_text <- "cat the'S 12345   f\u00e9!\n\n$heC<tag><|end|> \u4e16"

test_that("SentencePiece gives llama.cpp's tokens, and the text back", {
  file <- vocabulary(sentencepiece())
  text <- " a cab  </s>\u00e9z\n"
  expect_equal(gguf_tokenize(file, text, parse_special = TRUE), c(
    1, 259, 259, 286, 314, 989, 2, 259, 198, 172, 285, 13
  ))
  expect_identical(gguf_detokenize(file, gguf_tokenize(file, text)), text)
  expect_identical(gguf_detokenize(file, gguf_tokenize(file, "a"), trim = FALSE), " a")
  expect_identical(gguf_detokenize(file, 1:2, special = TRUE), "<s></s>")
  expect_identical(gguf_tokenize(file, "", add_special = FALSE), integer())
  expect_identical(
    gguf_tokenize(file, iconv("\u00e9", "UTF-8", "latin1")), gguf_tokenize(file, "\u00e9")
  )
  expect_identical(Encoding(gguf_detokenize(file, 3 + 0xc3)), "bytes")
})

test_that("byte-level BPE gives llama.cpp's tokens, and the text back", {
  expected <- list(
    "gpt-2" = c(
      99, 97, 116, 258, 39, 83, 32, 261, 53, 264, 32, 268, 33, 10, 10, 36, 257, 67, 273, 272,
      32, 228, 184, 150
    ),
    "llama3" = c(
      272, 274, 258, 262, 32, 260, 52, 53, 264, 32, 268, 33, 265, 271, 67, 273, 272, 32, 228,
      184, 150
    ),
    "qwen2" = c(
      99, 97, 116, 258, 262, 32, 49, 50, 51, 52, 53, 264, 32, 268, 33, 265, 271, 67, 273, 272,
      32, 228, 184, 150
    ),
    "starcoder" = c(
      99, 97, 116, 258, 39, 83, 32, 49, 50, 51, 52, 53, 264, 32, 268, 33, 10, 10, 36, 257, 67,
      273, 272, 32, 228, 184, 150
    ),
    "gpt-4o" = c(
      99, 97, 116, 258, 262, 32, 260, 52, 53, 264, 32, 268, 33, 265, 271, 67, 273, 272, 32,
      228, 184, 150
    )
  )
  for (rule in names(expected)) {
    file <- vocabulary(byte_pairs(rule))
    expect_equal(gguf_tokenize(file, sample_text, parse_special = TRUE), expected[[rule]])
    expect_identical(gguf_detokenize(file, gguf_tokenize(file, sample_text)), sample_text)
  }
})

test_that("random text survives both tokenisers", {
  set.seed(1)
  points <- c(1:127, rep(32, 30), 0xa0, 0xe9, 0x301, 0x4e16, 0x1f999)
  for (metadata in list(sentencepiece(), byte_pairs("falcon"), byte_pairs("tekken"))) {
    file <- vocabulary(metadata)
    text <- intToUtf8(sample(points, 20000, TRUE))
    expect_true(identical(gguf_detokenize(file, gguf_tokenize(file, text)), text))
  }
})

test_that("what can't be tokenised is named", {
  refused <- function(metadata, pattern) {
    expect_kiln_error(gguf_tokenize(vocabulary(metadata), "a"), "file", pattern)
  }
  refused(list(), "no tokeniser")
  refused(byte_pairs("other"), "`other`")
  refused(modifyList(sentencepiece(), list(tokenizer.ggml.model = "bert")), "`bert`")
  refused(modifyList(sentencepiece(), list(tokenizer.ggml.scores = c(1, 2))), "each token")
  refused(modifyList(sentencepiece(), list(tokenizer.ggml.bos_token_id = 1500L)), "bos_token_id")
  file <- vocabulary(sentencepiece())
  expect_kiln_error(gguf_tokenize(file, `Encoding<-`("\xff", "bytes")), "value", "UTF-8")
  expect_kiln_error(gguf_tokenize(file, NA_character_), "argument")
  expect_kiln_error(gguf_detokenize(file, 1500), "value", "1499")
})
