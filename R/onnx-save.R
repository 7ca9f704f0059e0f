#' Export a model to ONNX
#'
#' Writes a sequential or functional model as an ONNX file, of opset 17, that takes any number of
#' rows.
#'
#' The file's inputs have the names and shapes of the model's, so images have their channels last.
#' They are floats, unless [ggml_input()] declared `"int32"`. Each output is the matrix that
#' [ggml_predict()] gives. Standardising is part of the file, but coding a data frame is not: a
#' factor is its columns of zeros and ones, in place.
#' @param model A model. Custom layers are exported too, unless they use the gamma functions, random
#'   numbers or factorisations.
#' @param path The file to write.
#' @return `model`, invisibly.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3)) |>
#'   ggml_fit(iris[1:4], iris$Species, standardize = TRUE, verbose = 0)
#' onnx_save(model, tempfile(fileext = ".onnx"))
#' @export
onnx_save <- function(model, path) {
  saved <- check_model(inner_model(model))
  if (!has_shapes(saved)) {
    abort_kiln("argument", "`model` has no input shape yet. Fit it, or give `input_shape`.")
  }
  saved <- initialized(saved)
  names <- make.unique(c(vapply(saved$inputs, `[[`, "", "name"), output_names(saved)))
  port <- function(name, dtype, scaling) {
    list(name = enc2utf8(name), dtype = dtype, center = scaling$center, scale = scaling$scale)
  }
  first <- seq_along(saved$inputs)
  inputs <- Map(function(name, x) port(name, x$dtype, x$encoding), names[first], saved$inputs)
  outputs <- Map(port, names[-first], "float32", saved$targets %||% list(NULL))
  write_whole(path, function(partial) cpp_onnx_save(saved, inputs, outputs, partial))
  invisible(model)
}
