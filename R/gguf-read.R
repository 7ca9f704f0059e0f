gguf_handle <- function(x) {
  if (!inherits(x, "gguf")) {
    abort_must_be("x", "a file from `gguf_load()`", x)
  }
  x$ptr
}

#' Read GGUF files
#'
#' `gguf_load()` reads the header of a file of version 2 or 3. A tensor is read only when it is
#' asked for, and that is an error if the file has changed since. Any part of a split file opens
#' them all. See `vignette("gguf")`.
#'
#' A tensor's shape lists its fastest axis first, so it is R's `dim`. Python's `gguf` package lists
#' it last: a 3 x 5 matrix there is its 5 x 3 transpose here.
#'
#' Metadata become R vectors, and arrays of arrays become lists. Integers of up to 32 bits are R's
#' integers if they fit, and otherwise doubles, as those of 64 bits are. From 2^53 on they are
#' strings of digits. Text that is not UTF-8 has the encoding `"bytes"`, in which a zero byte is
#' written `"\xc0\x80"`.
#'
#' A header may have 512 MiB, 2^23 strings, 2^20 keys, tensors and inner arrays, and arrays nested
#' 64 deep. Big-endian files are refused. An open file does not survive [saveRDS()].
#' @param path The file.
#' @param meta_only Whether to read only descriptions. The file may then end after its header.
#' @param x A file from `gguf_load()`.
#' @param typed Whether each value keeps its type in the file, as a [gguf_value()].
#' @param name A tensor's name.
#' @param raw Whether to give the stored bytes.
#' @param ctx A context from [ggml_init()].
#' @return `gguf_load()` gives a `gguf` object with `path`, `version`, `n_tensors`, `n_kv` and
#'   `meta_only`. `gguf_metadata()` gives a named list. `gguf_tensor_info()` gives `name`, `shape`,
#'   `type` and `size_bytes`, and `gguf_tensor_data()` an array of doubles. `gguf_tensor()` gives a
#'   ggml tensor with a copy of the stored bytes, so it stays quantised. `gguf_free()` releases the
#'   header without waiting for R's collector.
#' @examples
#' path <- tempfile(fileext = ".gguf")
#' gguf_write(path, list(w = matrix(rnorm(128), 32)), list(general.name = "demo"), type = "q8_0")
#' file <- gguf_load(path)
#' file
#' gguf_metadata(file)
#' gguf_tensor_info(file, "w")
#' gguf_tensor_data(file, gguf_tensor_names(file))[1:3, ]
#' gguf_free(file)
#' @export
gguf_load <- function(path, meta_only = FALSE) {
  full <- path.expand(check_string(path))
  file <- with_file_errors("read", path, cpp_gguf_open(full, check_flag(meta_only)))
  structure(c(file, list(path = path, meta_only = meta_only)), class = "gguf")
}

#' @rdname gguf_load
#' @export
gguf_metadata <- function(x, typed = FALSE) cpp_gguf_metadata(gguf_handle(x), check_flag(typed))

#' @rdname gguf_load
#' @export
gguf_tensor_names <- function(x) cpp_gguf_names(gguf_handle(x))

#' @rdname gguf_load
#' @export
gguf_tensor_info <- function(x, name) cpp_gguf_info(gguf_handle(x), check_string(name))

#' @rdname gguf_load
#' @export
gguf_tensor_data <- function(x, name, raw = FALSE) {
  cpp_gguf_data(gguf_handle(x), check_string(name), check_flag(raw))
}

#' @rdname gguf_load
#' @export
gguf_tensor <- function(x, name, ctx) {
  context_call("gguf_tensor", file = gguf_handle(x), name = check_string(name), ctx = ctx)
}

#' @rdname gguf_load
#' @export
gguf_free <- function(x) invisible(cpp_gguf_close(gguf_handle(x)))

abbreviate_gguf_value <- function(value) {
  if (is.list(value)) {
    return(paste(format_count(length(value)), "arrays"))
  }
  first <- utils::head(value, 4L)
  shown <- if (is.character(first)) encodeString(first, quote = "\"") else vapply(first, format, "")
  paste0(
    if (length(value) != 1L) paste0("[", format_count(length(value)), "] "),
    paste(c(shown, if (length(value) > 4L) "..."), collapse = ", ")
  )
}

print_gguf_rows <- function(names, describe, most) {
  shown <- seq_len(min(length(names), most))
  labels <- format(encodeString(names[shown]))
  lines <- sprintf("  %s  %s", labels, vapply(shown, describe, ""))
  writeLines(as.character(cli::ansi_strtrim(substr(lines, 1L, 1000L), getOption("width"))))
  if (length(names) > most) cat("  and", format_count(length(names) - most), "more\n")
}

#' @export
print.gguf <- function(x, ...) {
  names <- tryCatch(gguf_tensor_names(x), kiln_error_argument = function(error) NULL)
  cat("<gguf> ", x$path, if (is.null(names)) " (freed)", "\n", sep = "")
  if (is.null(names)) {
    return(invisible(x))
  }
  cat("Version ", x$version, ", ", format_count(x$n_kv), " keys\n", sep = "")
  metadata <- gguf_metadata(x)
  print_gguf_rows(names(metadata), function(i) abbreviate_gguf_value(metadata[[i]]), 40L)
  cat(format_count(x$n_tensors), "tensors\n")
  print_gguf_rows(names, function(i) {
    info <- cpp_gguf_info(x$ptr, names[i])
    paste(info$type, format_shape(info$shape))
  }, 10L)
  invisible(x)
}
