module_makers <- c(
  "ag_linear", "ag_dropout", "ag_batch_norm", "ag_embedding", "ag_multihead_attention"
)

# NULL unless the model is made only of kiln's layers, none of them twice.
architecture_of <- function(module) {
  if (inherits(module, "ag_sequential")) {
    layers <- lapply(module$layers, architecture_of)
    shared <- anyDuplicated(vapply(parameters_of(module), id_of, "")) > 0L
    if (all(lengths(layers) > 0L) && !shared) list(layers = layers)
  } else if (inherits(module, module_makers)) {
    list(
      maker = class(module)[1L],
      recipe = if (inherits(module, "ag_dropout")) list(module$rate) else module$recipe
    )
  }
}

build_module <- function(architecture) {
  if (is.null(architecture$maker)) {
    return(ag_sequential(lapply(architecture$layers, build_module)))
  }
  do.call(check_choice(architecture$maker, module_makers, "layer"), architecture$recipe)
}

# The parameters, then the running statistics.
saved_tensors <- function(model) {
  statistics <- by_layer(modules_in(model), function(module) as.list(module[["statistics"]]))
  c(parameters_of(model), statistics)
}

check_same_tensors <- function(found, wanted, source) {
  if (!identical(lapply(found, dim), lapply(wanted, dim))) {
    abort_kiln("shape", "The model from `model_fn` has other parameters than ", source, ".")
  }
}

# Building a model draws weights that will be replaced, which should not move R's generator.
built_aside <- function(model_fn) {
  local_seed(0L, environment())
  model <- model_fn()
  if (!is_module(model)) {
    abort_must_be("model_fn()", "a layer", model)
  }
  model
}

#' Save and load models made of tensors
#'
#' The file holds parameters and running statistics, and the structure of a model made of kiln's own
#' layers. It holds no code, so a model with layers of your own needs `model_fn` to load.
#' @param model A layer.
#' @param path The file, which is replaced in one step.
#' @param model_fn A function with no arguments that builds the model afresh. Given when saving, it
#'   is checked against `model`.
#' @param device As in [ag_tensor()].
#' @return `ag_save_model()` gives `path`, invisibly. `ag_load_model()` gives the model, in
#'   evaluation mode.
#' @examples
#' path <- ag_save_model(ag_sequential(ag_linear(2, 3), ag_batch_norm(3)), tempfile())
#' ag_load_model(path)$forward(diag(2))
#' @export
ag_save_model <- function(model, path, model_fn = NULL) {
  if (!is_module(model)) {
    abort_must_be("model", "a layer", model)
  }
  tensors <- saved_tensors(model)
  if (!is.null(model_fn)) {
    check_same_tensors(saved_tensors(built_aside(model_fn)), tensors, "`model`")
  }
  contents <- list(
    architecture = architecture_of(model), arrays = lapply(tensors, array_of),
    dtypes = lapply(tensors, dtype_of)
  )
  write_file(contents, "tensor model", path)
  invisible(path)
}

#' @rdname ag_save_model
#' @export
ag_load_model <- function(path, model_fn = NULL, device = NULL) {
  if (!is.null(device)) {
    local_tensor_defaults(tensor_device(device))
  }
  saved <- read_file(path, "tensor model")$contents
  if (is.null(model_fn %||% saved$architecture)) {
    abort_kiln("argument", "'", path, "' has layers of your own, so `model_fn` must build them.")
  }
  model <- built_aside(model_fn %||% function() build_module(saved$architecture))
  tensors <- saved_tensors(model)
  check_same_tensors(tensors, saved$arrays, paste0("'", path, "'"))
  for (i in seq_along(tensors)) {
    write_slot(
      tensors[[i]],
      "value",
      converted(saved$arrays[[i]], check_choice(saved$dtypes[[i]], dtypes, "dtype"), "path")
    )
  }
  ag_eval(model)
}
