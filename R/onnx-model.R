# A model keeps its file's bytes, which is all that saving needs. The session in `cache` is made
# again from them in another process.

check_onnx <- function(model, arg = deparse(substitute(model))) {
  if (!inherits(model, "onnx_model")) {
    abort_must_be(arg, "a model from `onnx_load()`", model)
  }
  model
}

check_input_shapes <- function(shapes) {
  valid <- is.list(shapes) &&
    length(usable_names(names(shapes))) == length(shapes) &&
    all(vapply(shapes, is_whole, NA, 0L))
  if (!is.null(shapes) && !valid) {
    abort_must_be("input_shapes", "a named list of vectors of whole numbers", shapes)
  }
  shapes
}

# A forked process can't use its parent's GPU.
uses_gpu <- function(model) {
  devices <- c(model$settings$device, names(cpp_onnx_report(model$cache$handle)$devices))
  !all(devices %in% c("cpu", "auto"))
}

onnx_session <- function(model) {
  cache <- .subset2(model, "cache")
  if (!cpp_onnx_is_open(cache$handle) || (cache$process != Sys.getpid() && uses_gpu(model))) {
    settings <- model$settings
    settings$device <- inference_backend(list(compilation = list(backend = settings$device)))
    cache$handle <- cpp_onnx_reopen(model$source, settings)$handle
    cache$process <- Sys.getpid()
  }
  cache$handle
}

#' Run ONNX models
#'
#' `onnx_load()` reads a model and compiles it for kiln's engine, and `onnx_run()` runs it. See
#' `vignette("onnx")`, and [onnx_operators()] for what is supported.
#'
#' A model is compiled once for each set of input shapes, and the programs share its weights. It
#' needs its files no more once it is loaded, and survives [saveRDS()], forks and socket clusters.
#' @section Array order:
#' An input with a `dim` must have the shape that the model declares, and `x[i, j, k]` is the
#' tensor's element `(i - 1, j - 1, k - 1)`. If any input has a `dim`, results come back that way.
#' Otherwise inputs and results are flat vectors in ONNX's row-major order, where the last axis
#' varies fastest. A Reshape in the model follows that order too, unlike R's `dim<-`.
#' @section Types:
#' Numbers of every type are given and returned as doubles. An integer or boolean input refuses
#' `NA`, fractions and values out of range. If an input is a [bit64::integer64()], 64-bit results
#' are too; otherwise one that a double can't hold gives a warning. Strings are character vectors,
#' sequences are lists, an empty optional is `NULL`, and a map is a named vector. The class
#' probabilities of ZipMap are a matrix with named columns.
#' @param path The `.onnx` file. External data must be in its folder, or below.
#' @param device `"cpu"` or a GPU, as named in [kiln_devices()]. `NULL` or `"auto"` takes a GPU if
#'   that would finish a hundred runs sooner.
#' @param input_shapes A named list of shapes that fix the inputs' dynamic axes.
#' @param n_threads The threads for this model. `NULL` follows [ggml_set_n_threads()].
#' @param dtype What products and convolutions may round their operands to: `"f32"`, `"tf32"`,
#'   `"bf16"` or `"f16"`. A device that has no faster way keeps f32.
#' @param model A model from `onnx_load()`.
#' @param inputs A list of the inputs, by name or in order.
#' @return `onnx_load()` gives a model, and `onnx_run()` a named list of its outputs.
#' @seealso [predict.onnx_model()], [onnx_inputs()], [ggml_layer_onnx()], [onnx_save()]
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' ggml_default_mlp(4, 3) |> onnx_save(path)
#' model <- onnx_load(path)
#' model
#' onnx_run(model, list(input = as.matrix(iris[1:2, 1:4])))
#' @export
onnx_load <- function(path, device = NULL, input_shapes = NULL, n_threads = NULL, dtype = "f32") {
  check_string(path)
  settings <- list(
    device = check_backend(device %||% "auto", "device"),
    input_shapes = check_input_shapes(input_shapes),
    n_threads = unless_null(n_threads, check_count(n_threads)) %||% 0L,
    dtype = check_choice(dtype, c("f32", "tf32", "bf16", "f16"))
  )
  opened <- with_file_errors("load", path, cpp_onnx_load(path.expand(path), settings))
  cache <- list2env(list(handle = opened$handle, process = Sys.getpid()), parent = emptyenv())
  structure(
    c(opened$description, list(source = opened$source, settings = settings, cache = cache)),
    class = "onnx_model"
  )
}

#' @rdname onnx_load
#' @export
onnx_run <- function(model, inputs) {
  check_onnx(model)
  if (!is.list(inputs)) {
    abort_must_be("inputs", "a list", inputs)
  }
  cpp_onnx_run(onnx_session(model), inputs, FALSE)
}

# These two are called from C++.
warn_rounded_integers <- function() {
  rlang::warn(
    c(
      "A 64-bit result was rounded to fit a double.",
      i = "Give an input as `bit64::integer64` to get exact results."
    ),
    class = "kiln_warning_rounded"
  )
}

matches_whole <- function(x, pattern) {
  refuse <- function(condition) {
    abort_kiln("value", "The model's regular expression \"", pattern, "\" failed.")
  }
  whole <- paste0("\\A(?:", pattern, ")\\z")
  tryCatch(grepl(whole, x, perl = TRUE), warning = refuse, error = refuse)
}

#' Describe an ONNX model
#'
#' @param model A model from [onnx_load()].
#' @return
#' * `onnx_inputs()`: a named list of shapes in ONNX's order, with -1 for an axis that may vary, or
#'   `NULL` if the model does not say.
#' * `onnx_summary()`: a list of `ir_version`, `opset_version`, `producer`, `graph_name`, `n_nodes`,
#'   `n_initializers`, and the operators used as `ops`.
#' * `onnx_device_info()`: where the latest run was computed, or before any, what was compiled at
#'   load. `backends` names the devices and `actual_backend` the one with most of the work.
#'   `n_splits` counts the compiled programs. `n_nodes` counts the nodes that were not folded into
#'   constants, of which `gpu_ops` ran on a GPU and `cpu_ops` did not. `cpu_only_ops` counts, by
#'   operator, those that ran outside any program.
#' * `onnx_operators()`: a data frame of the operators that kiln has, with their `domain` and
#'   `topic`.
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' ggml_default_mlp(4, 3) |> onnx_save(path)
#' model <- onnx_load(path, input_shapes = list(input = c(10, 4)))
#' onnx_inputs(model)
#' onnx_summary(model)$ops
#' onnx_device_info(model)$actual_backend
#' head(onnx_operators())
#' @export
onnx_inputs <- function(model) lapply(check_onnx(model)$inputs, `[[`, "shape")

#' @rdname onnx_inputs
#' @export
onnx_summary <- function(model) {
  fields <- c("ir_version", "opset", "producer", "graph_name", "n_nodes", "n_weights", "ops")
  stats::setNames(
    unclass(check_onnx(model))[fields],
    replace(fields, c(2L, 6L), c("opset_version", "n_initializers"))
  )
}

#' @rdname onnx_inputs
#' @export
onnx_device_info <- function(model) {
  report <- cpp_onnx_report(onnx_session(check_onnx(model)))
  used <- names(sort(report$devices, decreasing = TRUE))
  backends <- unique(c(used, setdiff(model$settings$device, "auto"), "cpu"))
  nodes <- sum(report$devices, report$host)
  on_gpu <- sum(report$devices[names(report$devices) != "cpu"])
  list(
    backends = backends, n_backends = length(backends), n_splits = report$programs, n_nodes = nodes,
    gpu_ops = on_gpu, cpu_ops = nodes - on_gpu, cpu_only_ops = report$host,
    actual_backend = backends[1L]
  )
}

#' @rdname onnx_inputs
#' @export
onnx_operators <- function() {
  operators <- as.data.frame(cpp_onnx_operators())
  operators <- operators[order(operators$domain, operators$operator, method = "radix"), ]
  rownames(operators) <- NULL
  operators
}

#' @export
print.onnx_model <- function(x, ...) {
  bytes <- length(x$source$bytes) + sum(lengths(x$source$data))
  inputs <- vapply(x$inputs, FUN.VALUE = "", function(input) {
    paste0(if (input$kind != "tensor") paste(input$kind, "of "), input$type, ", ", input$label)
  })
  writeLines(c(
    paste0(
      "<ONNX model> ", format_count(x$n_nodes), " nodes, ", format_count(x$n_weights), " weights, ",
      format(structure(bytes, class = "object_size"), units = "auto", standard = "SI"),
      ", opset ", x$opset, if (nzchar(x$producer)) paste(", from", x$producer)
    ),
    sprintf("Input `%s`: %s", names(inputs), inputs),
    paste("Outputs:", format_names(x$outputs)),
    paste0("Device: ", x$settings$device, ", ", x$settings$dtype)
  ))
  invisible(x)
}
