gguf_value_types <- c(
  "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64", "bool", "string", "array"
)

#' Write a GGUF file
#'
#' Tensors are encoded and written one at a time. The file is replaced in one step, so a failure
#' leaves the earlier one whole.
#'
#' Readers such as llama.cpp expect exact types in the metadata. Strings and logicals keep theirs.
#' Doubles are rounded to f32, unless one is beyond 2^24 and has over six digits. One integer, such
#' as `22L`, is u32 unless it is negative, and several are an array of i32. A list is an array of
#' arrays. `gguf_value()` chooses any other type, and `gguf_metadata(x, typed = TRUE)` keeps those
#' of a file. The keys that describe a split file are left out, and `general.alignment` is obeyed.
#' @param path The file.
#' @param tensors A named list of numeric arrays, ggml tensors and `gguf_blocks()`; or a file from
#'   [gguf_load()], to copy or quantise its tensors. A name may have at most 63 bytes.
#' @param metadata A named list. If `tensors` is a file, the default is that file's.
#' @param type For `gguf_write()`, the type to store: one for all matrices, or several named by
#'   tensor, or a function of a tensor's name and shape. A type is a name such as `"q4_K"` or a
#'   `GGML_TYPE_` constant. Where none is given, doubles become f32 and integers i32, and other
#'   tensors keep their bytes. One type for all leaves vectors and integers so too.
#'
#'   For `gguf_value()`, one of `"u8"`, `"i8"`, `"u16"`, `"i16"`, `"u32"`, `"i32"`, `"u64"`,
#'   `"i64"`, `"f32"`, `"f64"`, `"bool"`, `"string"` and `"array"`.
#' @param imatrix A list of importance weights, named by tensor. See [ggml_quantize_chunk()].
#' @param x A vector, or a list of them. Large integers may be strings of digits.
#' @param array Whether to store an array even of one item.
#' @param data The tensor's bytes or numbers, or a function that gives them when their turn comes.
#' @param shape Its extents, from the fastest axis.
#' @return `gguf_write()` gives `path`, invisibly.
#' @examples
#' path <- tempfile(fileext = ".gguf")
#' tensors <- list(w = matrix(rnorm(1024), 256), bias = rnorm(4))
#' gguf_write(path, tensors, list(layers = 1L, seed = gguf_value(42, "u64")), type = "f16")
#'
#' # Quantise that file.
#' gguf_write(path, gguf_load(path), type = "q4_K")
#' gguf_load(path)
#'
#' # Hold only one tensor in memory at a time.
#' gguf_write(path, list(w = gguf_blocks(function() rnorm(640), c(64, 10), "q8_0")))
#' @export
gguf_write <- function(path, tensors = list(), metadata = NULL, type = NULL, imatrix = NULL) {
  if (inherits(tensors, "gguf")) metadata <- metadata %||% gguf_metadata(tensors, typed = TRUE)
  sources <- gguf_sources(tensors)
  check_tensor_names(imatrix, sources)
  if (!is.function(type) && (length(type) > 1L || !is.null(names(type)))) {
    check_tensor_names(type, sources)
  }
  plans <- Map(plan_gguf_tensor, names(sources), sources, MoreArgs = list(type, imatrix))
  check_entry_names(metadata)
  metadata <- metadata[!names(metadata) %in% c("split.no", "split.count", "split.tensors.count")]
  metadata <- Map(typed_gguf_value, metadata, names(metadata))
  write_whole(path, function(partial) {
    writer <- cpp_gguf_begin(partial, metadata, plans)
    on.exit(cpp_gguf_close(writer))
    for (i in cli::cli_progress_along(plans, "Writing tensors")) {
      plan <- plans[[i]]
      rlang::try_fetch(
        cpp_gguf_append(writer, i - 1L, gguf_contents(sources[[i]], plan), plan$imatrix),
        kiln_error_value = function(error) {
          abort_kiln("value", "Can't store the tensor `", plan$name, "`. ", conditionMessage(error))
        }
      )
    }
    cpp_gguf_finish(writer)
  })
  invisible(path)
}

#' @rdname gguf_write
#' @export
gguf_value <- function(x, type, array = length(x) != 1L || is.list(x)) {
  type <- check_choice(type, gguf_value_types)
  fits <- switch(type,
    array = is.list(x),
    string = is.character(x),
    is.numeric(x) || is.logical(x) || is.character(x)
  )
  if (!fits || !type %in% c("f32", "f64", "array") && anyNA(x)) {
    abort_must_be("x", paste("values of the type", type, "with no NA"), x)
  }
  if (!check_flag(array) && (length(x) != 1L || is.list(x))) {
    abort_must_be("x", "one item, unless `array` is TRUE", x)
  }
  if (inherits(x, "integer64")) x <- as.character(x)
  structure(x, gguf_type = type, gguf_array = array)
}

#' @rdname gguf_write
#' @export
gguf_blocks <- function(data, shape, type) {
  if (!length(shape) %in% 1:8 || !is_whole(shape, 0L)) {
    abort_must_be("shape", "1 to 8 whole numbers", shape)
  }
  type <- ggml_quant_block_info(type)$type_name
  structure(list(data = data, shape = shape, type = type), class = "gguf_blocks")
}

default_gguf_type <- function(x, key, array) {
  type <- if (inherits(x, "integer64")) "integer64" else if (is.object(x)) "object" else typeof(x)
  switch(type,
    list = "array",
    character = "string",
    logical = "bool",
    double = if (any(abs(x) > 2^24 & signif(x, 6L) != x, na.rm = TRUE)) "f64" else "f32",
    integer64 = "i64",
    integer = if (array || isTRUE(x < 0L)) "i32" else "u32",
    abort_must_be(paste0("metadata$", key), "a plain vector or a list", x)
  )
}

typed_gguf_value <- function(x, key, depth = 1L) {
  if (depth > 64L) {
    abort_kiln("argument", "`metadata$", key, "` is nested over 64 deep.")
  }
  array <- depth > 1L || length(x) != 1L || is.list(x) || isTRUE(attr(x, "gguf_array"))
  type <- attr(x, "gguf_type") %||% default_gguf_type(x, key, array)
  if (is.list(x)) x <- lapply(x, typed_gguf_value, key, depth + 1L)
  gguf_value(x, type, array)
}

check_entry_names <- function(x, arg = deparse(substitute(x))) {
  if (length(x) > 0L && !rlang::is_named(x)) {
    abort_must_be(arg, "named", x)
  }
  if (anyDuplicated(names(x))) {
    twice <- names(x)[anyDuplicated(names(x))]
    abort_kiln("argument", "`", arg, "` has a duplicate name, `", twice, "`.")
  }
}

check_tensor_names <- function(x, sources, arg = deparse(substitute(x))) {
  check_entry_names(x, arg)
  unknown <- setdiff(names(x), names(sources))
  if (length(unknown) > 0L) {
    abort_kiln("argument", "`", arg, "` names no tensor with ", format_names(unknown), ".")
  }
}

gguf_sources <- function(tensors) {
  if (inherits(tensors, "gguf")) {
    return(lapply(rlang::set_names(gguf_tensor_names(tensors)), function(name) {
      info <- gguf_tensor_info(tensors, name)
      gguf_blocks(function() gguf_tensor_data(tensors, name, raw = TRUE), info$shape, info$type)
    }))
  }
  if (!is.list(tensors)) {
    abort_must_be("tensors", "a named list, or a file from `gguf_load()`", tensors)
  }
  check_entry_names(tensors)
  Map(as_gguf_blocks, tensors, names(tensors))
}

as_gguf_blocks <- function(x, name) {
  if (inherits(x, "gguf_blocks")) {
    return(x)
  }
  if (inherits(x, "ggml_tensor")) {
    read <- function() {
      if (!ggml_is_contiguous(x)) {
        return(ggml_get_f32(x))
      }
      context_call("get_bytes", tensor = x, offset = 0, size = ggml_nbytes(x))
    }
    return(gguf_blocks(read, ggml_tensor_shape(x)[seq_len(ggml_n_dims(x))], ggml_tensor_type(x)))
  }
  if (!is.numeric(x) || inherits(x, "integer64")) {
    abort_must_be(paste0("tensors$", name), "a numeric array, a ggml tensor or `gguf_blocks()`", x)
  }
  gguf_blocks(x, dim(x) %||% length(x), if (is.integer(x)) "i32" else "f32")
}

plan_gguf_tensor <- function(name, source, type, imatrix) {
  if (nchar(enc2utf8(name), "bytes") > 63L) {
    abort_kiln("argument", "The tensor name `", name, "` has over 63 bytes, which ggml refuses.")
  }
  chosen <- if (is.function(type)) {
    type(name, source$shape)
  } else if (!is.null(names(type))) {
    as.list(type)[[name]]
  } else if (length(source$shape) > 1L && !source$type %in% c("i8", "i16", "i32", "i64")) {
    type
  }
  format <- ggml_quant_block_info(chosen %||% source$type)
  check_whole_blocks(format, source$shape[1L], paste0("A row of `", name, "`"))
  weights <- check_imatrix(as.list(imatrix)[[name]], source$shape[1L])
  list(name = name, shape = source$shape, type = format$type_name, imatrix = weights)
}

# Bytes of the planned type, or numbers.
gguf_contents <- function(source, plan) {
  data <- if (is.function(source$data)) source$data() else source$data
  format <- ggml_quant_block_info(source$type)
  elements <- prod(source$shape)
  wanted <- if (is.raw(data)) elements / format$block_size * format$type_size else elements
  if (length(data) != wanted) {
    abort_kiln(
      "shape", "The tensor `", plan$name, "` needs ", format_count(wanted),
      if (is.raw(data)) " bytes" else " numbers", ", not ", format_count(length(data)), "."
    )
  }
  converts <- is.raw(data) && source$type != plan$type
  if (converts) ggml_dequantize(source$type, data, elements) else data
}
