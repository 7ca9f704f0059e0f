# The call by which the user entered kiln, following callers up from frame `from`.
user_call <- function(from) {
  parents <- sys.parents()
  call <- NULL
  while (from > 0L) {
    home <- topenv(environment(sys.function(from)) %||% baseenv())
    if (identical(home, topenv())) {
      call <- sys.call(from)
    } else if (!identical(home, .BaseNamespaceEnv)) {
      break
    }
    from <- if (parents[from] < from) parents[from] else 0L
  }
  # A method is shown as the generic that was called.
  if (is.call(call) && is.name(call[[1L]])) {
    call[[1L]] <- as.name(sub("[.](ggml|kiln|onnx)_.*", "", as.character(call[[1L]])))
  }
  call
}

abort_kiln <- function(kind, ..., hint = NULL, from = sys.parent()) {
  call <- user_call(force(from))
  rlang::abort(
    c(paste0(...), i = hint),
    class = c(paste0("kiln_error_", kind), "kiln_error"),
    call = call
  )
}

# Called from C++, directly above the wrapper of the entry point.
abort_engine <- function(kind, message) {
  frame <- sys.nframe() - 1L
  abort_kiln(kind, message, from = frame)
}

format_shape <- function(shape) paste(format_count(shape), collapse = " x ")

format_count <- function(x) formatC(x, format = "f", digits = 0L, big.mark = ",")

format_names <- function(names, quote = "`", most = 12L) {
  shown <- paste0(quote, utils::head(names, most), quote, collapse = ", ")
  if (length(names) > most) paste(shown, "and", length(names) - most, "more") else shown
}

format_value <- function(x) {
  if (is.atomic(x) && length(x) %in% 1:4 && !is.object(x)) {
    return(deparse1(unname(x), control = NULL))
  }
  if (is.null(x)) "NULL" else paste0("<", class(x)[1L], "> of length ", length(x))
}
