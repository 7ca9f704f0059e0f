quantized_types <- c(
  "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "q8_K", "iq1_s",
  "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs", "tq1_0", "tq2_0",
  "mxfp4", "nvfp4", "q1_0", "q2_0"
)

# Like `check_count()`, for lengths beyond R's integers.
check_length <- function(x, arg = deparse(substitute(x))) {
  if (!is.numeric(x) || !isTRUE(x >= 0 & x < 2^52 & x == trunc(x))) {
    abort_must_be(arg, "a whole number of at least 0", x)
  }
  as.double(x)
}

check_whole_blocks <- function(format, length, what = "A row") {
  if (length %% format$block_size != 0) {
    abort_kiln(
      "shape", what, " has ", format_count(length), " elements, which do not fit ",
      format$type_name, "'s blocks of ", format$block_size, "."
    )
  }
}

check_imatrix <- function(imatrix, n_per_row) {
  valid <- is.numeric(imatrix) && length(imatrix) == n_per_row &&
    isTRUE(all(imatrix >= 0 & imatrix < 3e38))
  if (!is.null(imatrix) && !valid) {
    abort_must_be("imatrix", paste(n_per_row, "finite weights that are not negative"), imatrix)
  }
  imatrix
}

#' Quantise numbers into ggml's blocks, and back
#'
#' A block format stores a run of 32 to 256 numbers as small codes and a few scales. These functions
#' give and take the bytes that GGUF files hold. See `vignette("gguf")` for the formats.
#'
#' `ggml_quantize_chunk()` and `ggml_dequantize()` serve every type, f16 and bf16 included. Each
#' block format `<t>` also has `quantize_<t>()`, `quantize_row_<t>_ref()` for one row, and
#' `dequantize_row_<t>()`.
#'
#' Decoding gives the same bits as ggml. Encoding seeks the least squared error, weighted by
#' `imatrix`, so its bytes may differ from ggml's. Numbers that a format can't hold, such as `NA`,
#' are an error.
#' @param type A `GGML_TYPE_` constant, or a name such as `"q4_K"`.
#' @param src,src_data Numbers, row after row. A row is a column of an R matrix.
#' @param nrows,n_rows,n_per_row The number of rows and their length, which must be a whole number
#'   of blocks.
#' @param imatrix `NULL`, or the importance of each place in a row: usually the mean square of the
#'   input that it multiplies.
#' @param raw_data A raw vector of blocks.
#' @param n_elements How many numbers there are.
#' @return Encoders give a raw vector, and decoders doubles. `ggml_quant_block_info()` gives a list
#'   of `type_name`, `type_size` (the bytes in a block), `block_size` and `is_quantized`.
#'   `ggml_quantize_requires_imatrix()` is `TRUE` for the types that are too coarse for a model's
#'   weights without `imatrix`. ggml refuses to make those without it; kiln weighs all places alike.
#' @examples
#' x <- rnorm(512)
#' blocks <- quantize_q4_K(x, n_rows = 2, n_per_row = 256)
#' length(blocks)
#' sd(dequantize_row_q4_K(blocks, 512) - x)
#' ggml_quant_block_info("iq2_xs")
#' @evalRd paste0("\\alias{", names(block_functions), "}")
#' @evalNamespace paste0("export(", names(block_functions), ")")
#' @eval block_usage()
#' @export
ggml_quantize_chunk <- function(type, src, nrows, n_per_row, imatrix = NULL) {
  format <- ggml_quant_block_info(type)
  check_whole_blocks(format, check_length(n_per_row))
  total <- check_length(nrows) * n_per_row
  if (length(src) != total) {
    abort_kiln("shape", "There must be ", format_count(total), " numbers, not ", length(src), ".")
  }
  cpp_quant_encode(type, src, check_imatrix(imatrix, n_per_row))
}

#' @rdname ggml_quantize_chunk
#' @usage NULL
#' @export
ggml_dequantize <- function(type, raw_data, n_elements) {
  format <- ggml_quant_block_info(type)
  if (!is.raw(raw_data)) {
    abort_must_be("raw_data", "a raw vector", raw_data)
  }
  check_whole_blocks(format, check_length(n_elements))
  needed <- n_elements / format$block_size * format$type_size
  if (length(raw_data) < needed) {
    abort_kiln(
      "shape", format_count(n_elements), " elements of ", format$type_name, " take ",
      format_count(needed), " bytes, but `raw_data` has ", format_count(length(raw_data)), "."
    )
  }
  cpp_quant_decode(type, raw_data, n_elements)
}

#' @rdname ggml_quantize_chunk
#' @usage NULL
#' @export
ggml_quant_block_info <- function(type) {
  cpp_quant_format(if (is.character(type)) check_string(type) else check_count(type, 0L))
}

#' @rdname ggml_quantize_chunk
#' @usage NULL
#' @export
ggml_quantize_requires_imatrix <- function(type) {
  ggml_quant_block_info(type)$type_name %in% c("iq2_xxs", "iq2_xs", "iq1_s")
}

block_functions <- unlist(lapply(quantized_types, function(type) {
  functions <- list(
    bquote(function(src_data, n_rows, n_per_row, imatrix = NULL) {
      ggml_quantize_chunk(.(type), src_data, check_length(n_rows), n_per_row, imatrix)
    }),
    bquote(function(src_data, n_elements) {
      ggml_quantize_chunk(.(type), src_data, 1, check_length(n_elements))
    }),
    bquote(function(raw_data, n_elements) ggml_dequantize(.(type), raw_data, n_elements))
  )
  names(functions) <- sprintf(c("quantize_%s", "quantize_row_%s_ref", "dequantize_row_%s"), type)
  lapply(functions, eval, topenv())
}))
list2env(block_functions, topenv())

block_usage <- function() {
  arguments <- c("src_data, n_rows, n_per_row, imatrix = NULL", "src_data, n_elements",
                 "raw_data, n_elements")
  c(
    "@usage", "ggml_quantize_chunk(type, src, nrows, n_per_row, imatrix = NULL)",
    "ggml_dequantize(type, raw_data, n_elements)", "ggml_quant_block_info(type)",
    "ggml_quantize_requires_imatrix(type)", paste0(names(block_functions), "(", arguments, ")")
  )
}
