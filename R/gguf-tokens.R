# Byte-level BPE first cuts text into words by regular expressions. R's matching takes quadratic
# time on UTF-8, so each letter beyond ASCII is replaced by a control character that stands for its
# class.
letter_classes <- c("\\p{L}", "\\p{M}", "\\p{N}", "[\\p{Z}\u0085]", "\\p{P}")

# For use within brackets. As in llama.cpp, a letter beyond ASCII counts as of both cases.
class_ranges <- c(
  "<L>" = "A-Za-z\\x01", "<UPPER>" = "A-Z\\x01", "<LOWER>" = "a-z\\x01", "<M>" = "\\x02",
  "<N>" = "0-9\\x03", "<S>" = "\\x09-\\x0d \\x04", "<P>" = "!-#%-*,-/:;?@\\[-\\]_{}\\x05"
)

word_rules <- local({
  suffix <- "'(?:s|t|re|ve|m|ll|d)"
  spaces <- "[<S>]+(?![^<S>])|[<S>]+"
  gpt2 <- paste0(suffix, "| ?[<L>]+| ?[<N>]+| ?[^<S><L><N>]+|", spaces)
  later <- function(word, digits, letter = "<L>", ends = "") {
    others <- paste0(" ?[^<S><N>", letter, "]+[\\r\\n", ends, "]*")
    paste(word, paste0("[<N>]{1,", digits, "}"), others, "[<S>]*[\\r\\n]+", spaces, sep = "|")
  }
  lead <- "[^\\r\\n<L><N>]?"
  word <- function(letter) paste0("(?i:", suffix, ")|", lead, "[", letter, "]+")
  cased <- paste0(lead, c("[<UPPER>]*[<LOWER>]+", "[<UPPER>]+[<LOWER>]*"))
  rules <- list(
    "default" = c("[<P>$+<=>^~|]+", gpt2, "[<N>]+", "[0-9]{3}"),
    "falcon" = c("[<P>$+<=>^~|`]+", gpt2, "[0-9]{3}"),
    "gpt-2 phi-2 mpt olmo jais" = gpt2,
    "starcoder refact command-r smollm codeshell exaone minerva-7b" = c("[<N>]", gpt2),
    "llama3 llama-v3 llama-bpe falcon3 dbrx smaug-bpe glm4 chatglm-bpe" = later(word("<L>"), 3),
    "qwen2 deepseek-r1-qwen stablelm2" = later(word("<L>"), 1),
    "qwen35" = later(word("<L><M>"), 1, "<L><M>"),
    "gpt-4o llama4" = later(paste0(cased, "(?i:", suffix, ")?", collapse = "|"), 3, ends = "/"),
    "tekken" = later(paste(cased, collapse = "|"), 1, ends = "/")
  )
  for (class in names(class_ranges)) {
    rules <- lapply(rules, gsub, pattern = class, replacement = class_ranges[[class]], fixed = TRUE)
  }
  names <- strsplit(names(rules), " ", fixed = TRUE)
  stats::setNames(rep(rules, lengths(names)), unlist(names))
})

# Their texts start with a token, and a word that is a token needs no merges.
llama3_rules <- c("llama3", "llama-v3", "llama-bpe", "falcon3", "tekken")

# In bytes. Each pattern cuts the pieces that the one before it left.
word_lengths <- function(text, patterns) {
  points <- utf8ToInt(text)
  other <- points > 127L | points <= 6L
  letters <- unique(points[other])
  classes <- rep(6L, length(letters))
  for (i in if (length(letters) > 0L) seq_along(letter_classes)) {
    classes[grepl(letter_classes[i], intToUtf8(letters, multiple = TRUE), perl = TRUE)] <- i
  }
  plain <- rawToChar(as.raw(replace(points, other, classes[match(points[other], letters)])))
  cuts <- c(0L, length(points))
  for (pattern in patterns) {
    before <- cuts[-length(cuts)]
    found <- gregexpr(pattern, substring(plain, before + 1L, cuts[-1L]), perl = TRUE)
    starts <- unlist(found)
    sizes <- unlist(lapply(found, attr, "match.length"))
    starts <- (starts - 1L + rep(before, lengths(found)))[sizes > 0L]
    cuts <- sort(unique(c(cuts, starts, starts + sizes[sizes > 0L])))
  }
  bytes <- 1L + (points > 0x7f) + (points > 0x7ff) + (points > 0xffff)
  diff(c(0L, cumsum(bytes))[cuts + 1L])
}

#' Turn text into a GGUF model's tokens, and back
#'
#' These use the file's own vocabulary, which may be SentencePiece's (`tokenizer.ggml.model` is
#' `"llama"`) or byte-level BPE (`"gpt2"`). For BPE, `tokenizer.ggml.pre` names the rule that cuts
#' text into words. Those of GPT-2, GPT-4o, Llama 3 and 4, Qwen, Mistral, Falcon, StarCoder, SmolLM
#' and their relatives are known; any other is an error. As in llama.cpp, BPE leaves out a byte for
#' which the vocabulary has no token.
#' @param x A file from [gguf_load()].
#' @param text One string.
#' @param add_special Whether to add the tokens that the model expects at the start and end.
#' @param parse_special Whether a control token's name in the text, such as `"<|im_start|>"`,
#'   becomes that token. Leave it off for text that you don't trust.
#' @param tokens Token numbers, from 0.
#' @param special Whether to spell out control tokens.
#' @param trim Whether to drop the space that SentencePiece puts before a text. Use `FALSE` for
#'   tokens that continue one.
#' @return Token numbers from 0, or one string. Tokens that end within a letter give a string with
#'   the encoding `"bytes"`.
#' @examples
#' path <- gguf_write(tempfile(), metadata = list(
#'   tokenizer.ggml.model = "gpt2",
#'   tokenizer.ggml.tokens = c("a", "b", "ab", "abab"),
#'   tokenizer.ggml.merges = c("a b", "ab ab")
#' ))
#' file <- gguf_load(path)
#' gguf_tokenize(file, "ababba")
#' gguf_detokenize(file, c(3, 1, 0))
#' @export
gguf_tokenize <- function(x, text, add_special = TRUE, parse_special = FALSE) {
  if (!rlang::is_string(text)) {
    abort_must_be("text", "one string", text)
  }
  rule <- cpp_gguf_word_rule(gguf_handle(x))
  if (!rule %in% c("", names(word_rules))) {
    abort_kiln(
      "file", "The file cuts words by an unknown rule, ", encodeString(rule, quote = "`"), ".",
      hint = paste0("These are known: ", format_names(names(word_rules), most = Inf), ".")
    )
  }
  cpp_gguf_tokenize(
    x$ptr, text, check_flag(add_special), check_flag(parse_special),
    function(part) word_lengths(part, word_rules[[rule]]), rule %in% llama3_rules
  )
}

#' @rdname gguf_tokenize
#' @export
gguf_detokenize <- function(x, tokens, special = FALSE, trim = TRUE) {
  if (!is_whole(tokens, 0L)) {
    abort_must_be("tokens", "whole numbers from 0", tokens)
  }
  cpp_gguf_detokenize(gguf_handle(x), as.integer(tokens), check_flag(special), check_flag(trim))
}
