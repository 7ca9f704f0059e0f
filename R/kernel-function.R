kernel_languages <- c(cl = "opencl", cu = "cuda", comp = "glsl")

# Bytes that are not UTF-8, as in an old comment, become escapes.
valid_text <- function(text) iconv(text, "UTF-8", "UTF-8", sub = "byte")

native_path <- function(path) enc2utf8(path.expand(path))

read_source <- function(path) valid_text(cpp_read_source(native_path(path)))

is_path <- function(x) length(x) == 1L && !grepl("[\n{;]|^\\s*(#|//)", x, useBytes = TRUE)

# A named text, from a file or from lines. The name is what compile errors show.
source_piece <- function(x, name, arg) {
  if (!is.character(x) || anyNA(x)) {
    abort_must_be(arg, "source code or a file's path", x)
  }
  is_file <- is_path(x) || (length(x) == 1L && nchar(x, "bytes") < 1024L && file.exists(x))
  if (is_file && nzchar(x)) {
    return(structure(read_source(x), names = x, path = x))
  }
  stats::setNames(valid_text(enc2utf8(paste(x, collapse = "\n"))), name)
}

# Only kiln's own library is cut down to what is called, as only its tags are known to be complete.
library_pieces <- function(library, source) {
  if (!is.null(library) && !is.character(library)) {
    abort_must_be("library", "\"nmath\", folders, files or source code", library)
  }
  pieces <- character()
  for (i in rev(seq_along(library))) {
    part <- library[[i]]
    is_own <- identical(part, "nmath")
    if (is_own || (is_path(part) && dir.exists(part))) {
      files <- sorted_library(if (is_own) system.file("cl", "nmath", package = "kiln") else part)
      chosen <- seq_along(files$stem)
      if (is_own) {
        calls <- cpp_source_calls(paste(c(pieces, source), collapse = "\n"))
        chosen <- cpp_library_providers(files$handle, c("ML_NAN", calls), closed = TRUE)
      }
      pieces <- c(stats::setNames(valid_text(files$source[chosen]), files$path[chosen]), pieces)
    } else {
      pieces <- c(source_piece(part, paste0("library[", i, "]"), "library"), pieces)
    }
  }
  pieces
}

check_options <- function(options, arg = deparse(substitute(options))) {
  if (!is.null(options) && (!is.character(options) || anyNA(options))) {
    abort_must_be(arg, "flags for the compiler", options)
  }
  enc2utf8(as.character(options[nzchar(options)]))
}

source_folder <- function(piece) {
  native_path(normalizePath(dirname(attr(piece, "path") %||% "."), winslash = "/"))
}

# What src/entry_kernels.cpp builds a kernel from.
kernel_state <- function(source, library, language, device, options, arg) {
  piece <- source_piece(source, arg, arg)
  if (is.null(language)) {
    by_name <- kernel_languages[tolower(tools::file_ext(attr(piece, "path") %||% ""))]
    language <- if (is.na(by_name)) cpp_kernel_language(piece) else unname(by_name)
  }
  if (language == "glsl" && "nmath" %in% library) {
    abort_kiln("argument", "The library \"nmath\" is for OpenCL C and CUDA C++, not for GLSL.")
  }
  pieces <- c(library_pieces(library, piece), piece)
  list2env(parent = emptyenv(), list(
    source = cpp_join_sources(enc2utf8(names(pieces)), pieces, language),
    folder = source_folder(piece), language = language, device = device, options = options
  ))
}

only_kernel <- function(state, arg, but = NULL) {
  found <- setdiff(cpp_kernel_names(state), but)
  if (length(found) == 0L) {
    abort_kiln("argument", "`", arg, "` has no kernel.")
  }
  if (length(found) > 1L) {
    abort_kiln(
      "argument", "`", arg, "` has several kernels: ", format_names(found), ".",
      hint = if (arg == "source") "Choose one with `name`." else "Put it in `source`, and name it."
    )
  }
  found
}

gradient_state <- function(gradient, state, library) {
  if (rlang::is_string(gradient) && grepl("^\\w+$", gradient)) {
    return(list2env(c(as.list(state), name = gradient), parent = emptyenv()))
  }
  own <- kernel_state(gradient, library, state$language, state$device, state$options, "gradient")
  own$name <- only_kernel(own, "gradient")
  own
}

#' Turn a GPU kernel into an R function
#'
#' `kiln_kernel()` compiles OpenCL C, CUDA C++ or a GLSL compute shader, reads the kernel's
#' parameters, and gives a function that has them as its arguments. Builds are cached on disk. See
#' `vignette("kernels")`.
#' @section Calling the function:
#' * An **array** takes numbers or a tensor. A **scalar** takes one number, or one for each lane of
#'   a type such as `float4`. Both are converted to the parameter's type. An integer type refuses
#'   fractions, missing values and what is out of its range.
#' * An array that is not `const` (`readonly` in GLSL) is an **output**. Give it its starting
#'   values, or `kiln_output()` for zeros that need no transfer. No R object is changed.
#' * A **`__local`** array takes its length. CUDA's `extern __shared__` memory is `.shared`, in
#'   bytes.
#' * In **GLSL**, the parameters are the buffers in order of binding, each with one member, and then
#'   the push constants.
#' * `.global` counts work items along 1 to 3 axes, and is by default the first output's length.
#'   `.local` is the size of a work group. CUDA and GLSL round `.global` up to whole groups, so
#'   their kernels must check their index.
#'
#' The result is a named list of the outputs, each in the shape that it was given. If any argument
#' is a tensor, `float` and `double` outputs are tensors on the device, and the call does not wait
#' for them. Integer arrays always pass through the host. A `long` output is a double unless it came
#' as `integer64`.
#' @section Gradients:
#' The gradient kernel's parameters are matched by name. One of the kernel's own gets the value that
#' it had after the launch. For an output `y`, a read-only `grad_y` gets the loss's gradient. For an
#' input `x`, `grad_x` starts as zeros, and receives the result. The work size is the kernel's.
#' @section Faults:
#' Arguments and work sizes are checked before the launch, but a kernel's indexing can't be, and a
#' running kernel can't be interrupted. On a GPU, reaching beyond an array can ruin the driver's
#' context. So calls without tensors run in a context apart from the engine's, which is replaced
#' after a fault. Calls with tensors share the engine's: a fault there loses the tensors on that
#' device until R restarts. Fitted models keep their weights on the host, and are never lost. On a
#' software driver such as PoCL a kernel runs inside R, which a fault can end. Try a new kernel on
#' plain vectors first.
#' @param source A file's path, or source code as one string or as lines.
#' @param name The kernel, if `source` has several.
#' @param library What to put before `source`: `"nmath"` for [the statistics library][kiln_nmath],
#'   folders of `.cl` files, files and source code. Compile errors name each file and its line.
#' @param device A device of the language's back end, such as `"opencl:1"`. By default its best,
#'   which may be a software driver.
#' @param gradient The name of a gradient kernel in `source`, or its own source or file.
#' @param outputs The names of the outputs to return. By default all.
#' @param language `"opencl"`, `"cuda"` or `"glsl"`. By default it follows from the source.
#' @param options Flags for the OpenCL compiler or for NVRTC, such as `"-DTILE=16"`.
#' @param dim A length, or the extents of an array.
#' @return A function of class `kiln_kernel`, which survives [saveRDS()].
#' @examples
#' if (opencl_devices_exist()) {
#'   scale <- kiln_kernel("
#'     __kernel void scale(__global float* y, __global const float* x, float by) {
#'       y[get_global_id(0)] = by * x[get_global_id(0)];
#'     }")
#'   scale(y = kiln_output(5), x = 1:5, by = 2)$y
#' }
#' @export
kiln_kernel <- function(source, name = NULL, library = NULL, device = NULL, gradient = NULL,
                        outputs = NULL, language = NULL, options = NULL) {
  options <- check_options(options)
  language <- unless_null(language, check_choice(language, c(kernel_languages, vulkan = "glsl")))
  device <- unless_null(device, check_backend(device, "device")) %||% "auto"
  state <- kernel_state(source, library, language, sub("^auto$", "", device), options, "source")
  backward <- unless_null(gradient, gradient_state(gradient, state, library))
  in_source <- if (identical(backward$source, state$source)) backward$name
  state$name <- unless_null(name, check_string(name)) %||% only_kernel(state, "source", in_source)
  state$gradient <- backward
  found <- cpp_kernel_build(state)
  if (anyDuplicated(found$names)) {
    twice <- found$names[duplicated(found$names)]
    abort_kiln("argument", "Two of the kernel's parameters are named ", format_names(twice), ".")
  }
  outputs <- outputs %||% found$written
  if (!is.character(outputs) || !all(outputs %in% found$written) || anyDuplicated(outputs)) {
    abort_must_be("outputs", paste("some of", format_names(found$written, "\"")), outputs)
  }
  state$description <- found
  kernel_closure(state, found$names, stats::setNames(match(outputs, found$names), outputs))
}

# A kernel's parameter could hide the variable, but not a function.
kernel_modes <- function() the

# The body skips the entry point's wrapper, because a call of R costs as much as a launch. Its own
# names begin with a dot, as no parameter's can.
kernel_closure <- function(.state, parameters, .chosen) {
  force(.state)
  force(.chosen)
  arguments <- stats::setNames(vector("list", length(parameters)), parameters)
  given <- as.call(c(as.name("list"), lapply(parameters, as.name)))
  body <- bquote(.Call(
    `_kiln_cpp_kernel_call`, .state, .(given), .chosen, .global, .local, .shared, ...length(),
    kernel_modes()
  ))
  sizes <- alist(... = , .global = NULL, .local = NULL, .shared = NULL)
  structure(as.function(c(arguments, sizes, body)), class = c("kiln_kernel", "function"))
}

#' @rdname kiln_kernel
#' @export
kiln_output <- function(dim) {
  valid <- is.numeric(dim) && length(dim) >= 1L && length(dim) <= 8L && !anyNA(dim) &&
    all(dim >= 0 & dim < 2^52 & dim == trunc(dim))
  if (!valid) {
    abort_must_be("dim", "1 to 8 whole numbers of at least 0", dim)
  }
  class(dim) <- "kiln_output"
  dim
}

#' @export
print.kiln_kernel <- function(x, ...) {
  state <- environment(x)$.state
  found <- state$description
  writeLines(c(
    paste0("<kiln_kernel> ", state$name, " on ", found$device),
    paste0(
      "  ", found$labels, ifelse(found$names %in% names(environment(x)$.chosen), " output", "")
    ),
    unless_null(state$gradient, paste("Gradient:", state$gradient$name))
  ))
  invisible(x)
}
