# Most of the ggml API is defined by tables, which give each function's R wrapper, its export and
# its entry on a help page. This file's name makes it load before them.

context_pages <- new.env(parent = emptyenv())

# Each row is named by one or more function names without "ggml_", and holds their arguments and
# what they do. A name that ends in "!" also has an in-place form. A `quiet` page returns invisibly.
define_context_page <- function(page, ..., quiet = FALSE, home = parent.frame()) {
  rows <- list(...)
  for (label in names(rows)) {
    names <- strsplit(label, " ", fixed = TRUE)[[1L]]
    names <- c(sub("!", "", names), sub("!", "_inplace", grep("!", names, value = TRUE)))
    formals <- str2lang(paste0("function(", rows[[label]][1L], ") NULL"))[[2L]]
    arguments <- as.call(c(quote(list), sapply(names(formals), as.name, simplify = FALSE)))
    for (name in names) {
      body <- call(".Call", quote(`_kiln_cpp_context_call`), name, arguments)
      wrapper <- call("function", formals, if (quiet) call("invisible", body) else body)
      prefix <- if (name %in% context_shared_names) "op_" else "ggml_"
      home[[paste0(prefix, name)]] <- eval(wrapper, home)
    }
    entry <- list(names = names, row = rows[[label]])
    context_pages[[page]] <- c(context_pages[[page]], list(entry))
  }
}

# These are layer makers too, which pass a call with a context on to `as_context_op()`.
context_shared_names <- c("conv_1d", "conv_2d")

as_context_op <- function(name, op, call, caller) {
  call[[1L]] <- as.name(name)
  eval(call, rlang::set_names(list(op), name), caller)
}

context_call <- function(.name, ...) cpp_context_call(.name, list(...))

define_constants <- function(page, ..., home = parent.frame()) {
  values <- list(...)
  list2env(values, home)
  context_pages[[paste(page, "constants")]] <- values
}

context_exports <- function() {
  pages <- as.list(context_pages)
  constant <- endsWith(names(pages), "constants")
  functions <- unlist(lapply(unlist(pages[!constant], recursive = FALSE), `[[`, "names"))
  names <- c(
    paste0("ggml_", setdiff(functions, context_shared_names)),
    unlist(lapply(pages[constant], names))
  )
  paste0("export(", sort(names, method = "radix"), ")")
}

# The help tags for a page's functions and constants.
context_help <- function(page) {
  rows <- context_pages[[page]]
  constants <- context_pages[[paste(page, "constants")]]
  own <- function(entry) sprintf("ggml_%s", setdiff(entry$names, context_shared_names))
  usage <- unlist(lapply(rows, function(entry) sprintf("%s(%s)", own(entry), entry$row[1L])))
  usage <- gsub("(.{60,80},) (?=.{12})", "\\1\n  ", usage, perl = TRUE)
  items <- vapply(rows, function(entry) {
    shown <- paste0("ggml_", entry$names[!endsWith(entry$names, "_inplace")], "()")
    paste0("* ", format_names(shown, most = Inf), ": ", paste(entry$row[-1L], collapse = " "))
  }, "")
  c(
    paste("@aliases", paste(c(unlist(lapply(rows, own)), names(constants)), collapse = " ")),
    "@usage", usage, names(constants),
    "@section Functions:", items
  )
}

#' @evalNamespace context_exports()
NULL
