check_folder_of <- function(path) {
  if (!dir.exists(dirname(check_string(path)))) {
    abort_kiln("file", "The folder of `path`, '", dirname(path), "', does not exist.")
  }
}

with_file_errors <- function(action, path, code) {
  tryCatch(code, kiln_error_file = function(error) {
    abort_kiln("file", "Can't ", action, " '", path, "'. ", conditionMessage(error))
  })
}

# The file appears whole or not at all: it is written beside its place, then renamed.
write_whole <- function(path, write) {
  check_folder_of(path)
  target <- if (file.exists(path)) normalizePath(path) else path.expand(path)
  partial <- tempfile(paste0(".", basename(target), "-"), dirname(target))
  on.exit(unlink(partial, expand = FALSE))
  with_file_errors("write", path, write(partial))
  if (file.exists(target)) {
    Sys.chmod(partial, file.mode(target), use_umask = FALSE)
  }
  if (!suppressWarnings(file.rename(partial, target))) {
    abort_kiln("file", "Can't write '", path, "'. It is a folder, or is protected.")
  }
}

write_file <- function(contents, kind, path) {
  write_whole(path, function(partial) {
    cpp_archive_write(list(kind = kind, contents = contents), partial)
  })
}

read_file <- function(path, kinds) {
  file <- with_file_errors("read", path, cpp_archive_read(path.expand(check_string(path))))
  if (!is.list(file) || !isTRUE(file$kind %in% kinds)) {
    abort_kiln("file", "Can't read '", path, "'. It is a kiln file, but holds no ", kinds[1L], ".")
  }
  file
}

#' Save and load models
#'
#' A model file has everything needed to predict, or to train on: layers, weights, running
#' statistics, the optimiser's state, the history and how data are encoded. It holds only numbers
#' and text, so loading it runs no code. A file is replaced in one step, and a crash while saving
#' leaves the earlier one whole.
#'
#' Models also survive [saveRDS()], forks and socket clusters as they are. Marshalling gives the
#' bytes of a model file, for frameworks that ask for it.
#' @param model A model. To load weights, one with the same layers in the same order.
#' @param path The file.
#' @param backend As in [ggml_compile()]. `NULL` keeps the saved choice.
#' @param x The result of `ggml_marshal_model()`.
#' @return The model; invisibly when saving. `ggml_marshal_model()` gives a list with a raw
#'   `payload`.
#' @examples
#' path <- tempfile(fileext = ".kiln")
#' ggml_default_mlp(4, 3) |> ggml_compile() |> ggml_save_model(path)
#' ggml_load_model(path)
#' @export
ggml_save_model <- function(model, path) {
  if (!is.null(check_model(model)$compilation$functions)) {
    abort_kiln(
      "argument", "`model` has a loss or metric function, and must be fitted before it is saved."
    )
  }
  saved <- if (has_shapes(model)) initialized(model) else model
  contents <- unclass(saved)
  contents$origin <- NULL
  contents$sequential <- inherits(model, "ggml_sequential_model")
  write_file(contents, "model", path)
  invisible(model)
}

#' @rdname ggml_save_model
#' @export
ggml_load_model <- function(path, backend = "auto") {
  contents <- read_file(path, "model")$contents
  model <- new_model(
    if (isTRUE(contents$sequential)) "sequential" else "functional",
    NULL,
    NULL,
    NULL
  )
  contents$sequential <- NULL
  if (!is.null(contents$history)) {
    class(contents$history) <- "ggml_history"
  }
  if (!has_shapes(contents)) {
    contents$origin <- model$origin
  }
  if (!is.null(backend) && isTRUE(contents$compiled)) {
    contents$compilation$backend <- check_backend(backend)
  }
  structure(contents, class = class(model))
}

#' @rdname ggml_save_model
#' @export
ggml_save_weights <- function(model, path) {
  weights <- ggml_get_weights(model)
  # Weights mean nothing without the encoding of data that they were fitted on.
  contents <- list(weights = weights, inputs = model$inputs, targets = model$targets)
  write_file(c(contents, response = model$response), "weights", path)
  invisible(model)
}

#' @rdname ggml_save_model
#' @export
ggml_load_weights <- function(model, path) {
  check_model(model)
  file <- read_file(path, c("weights", "model"))
  saved <- file$contents
  weights <- saved$weights %||% ggml_get_weights(structure(saved, class = "ggml_model"))
  if (length(saved$inputs) == length(model$inputs)) {
    for (i in seq_along(saved$inputs)) {
      model$inputs[[i]]$shape <- model$inputs[[i]]$shape %||% saved$inputs[[i]]$shape
      model$inputs[[i]]$encoding <- saved$inputs[[i]]$encoding
    }
  }
  model$targets <- saved$targets
  model$response <- saved$response
  model <- initialized(with_shapes(model), seed = 0)
  layout <- function(weights) unname(lapply(weights, names))
  if (!identical(layout(weights), layout(ggml_get_weights(model)))) {
    abort_kiln("shape", "'", path, "' holds weights for other layers than those of `model`.")
  }
  ggml_set_weights(model, unname(weights))
}

#' @rdname ggml_save_model
#' @export
ggml_marshal_model <- function(model) {
  path <- tempfile()
  on.exit(unlink(path))
  ggml_save_model(model, path)
  structure(list(payload = readBin(path, "raw", file.size(path))), class = "ggmlR_marshaled")
}

#' @rdname ggml_save_model
#' @export
ggml_unmarshal_model <- function(x, backend = NULL) {
  if (!inherits(x, "ggmlR_marshaled") || !is.raw(x$payload)) {
    abort_must_be("x", "the result of `ggml_marshal_model()`", x)
  }
  path <- tempfile()
  on.exit(unlink(path))
  writeBin(x$payload, path)
  ggml_load_model(path, backend)
}
