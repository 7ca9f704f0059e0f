#' An ONNX model as a layer
#'
#' Takes a loaded model, up to one of its values, as a layer to build on. Its floating-point weights
#' become the layer's, under their ONNX names and shapes, so they can be frozen, fine-tuned and
#' saved. Batch normalisation keeps its stored statistics, and dropout is off.
#'
#' The model must work for any number of rows. Operators that need the host while they run, such as
#' NonZero, TopK and Loop, can't be in a layer.
#' @inheritParams ggml_layer_dense
#' @param model A model or a node. If `output` needs several inputs, a list of nodes in their order.
#' @param onnx A model from [onnx_load()].
#' @param output The name of any value in the ONNX graph. `NULL` is its first output.
#' @param channels_last Whether inputs and an output of four axes are images that the ONNX model has
#'   as `N x channels x height x width`. The layer then takes and gives them as kiln's other layers
#'   do, `N x height x width x channels`.
#' @param input_shape The shape of one sample. As a first layer, it defaults to the one that `onnx`
#'   declares.
#' @inherit ggml_layer_dense return
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' ggml_default_mlp(4, 3) |> onnx_save(path)
#' ggml_model_sequential() |>
#'   ggml_layer_onnx(onnx_load(path), trainable = FALSE) |>
#'   ggml_layer_dense(1)
#' @export
ggml_layer_onnx <- function(
  model, onnx, output = NULL, channels_last = TRUE, input_shape = NULL, name = NULL,
  trainable = TRUE
) {
  check_onnx(onnx)
  output <- check_string(output %||% onnx$outputs[1L], "output")
  parts <- tryCatch(cpp_onnx_layer(onnx$source, output), kiln_error_file = function(error) {
    abort_kiln("argument", "`output` must name a value of `onnx`. ", conditionMessage(error))
  })
  shapes <- lapply(parts$starts, extents)
  custom <- c(
    parts[c("onnx", "length", "inputs")],
    version = 1L, channels_last = check_flag(channels_last),
    list(weights = unname(Map(list, name = names(shapes), shape = shapes)))
  )
  config <- list(custom = with_identity(custom), starts = parts$starts)
  if (length(parts$inputs) > 1L) {
    nodes <- if (!inherits(model, "ggml_model")) check_nodes(model, "model")
    if (length(nodes) != length(parts$inputs) || !is.null(input_shape)) {
      abort_kiln(
        "argument", "`model` must be a list of nodes for ", format_names(parts$inputs),
        ", with no `input_shape`."
      )
    }
    name <- unless_null(name, check_string(name))
    return(new_node("onnx", config, unname(nodes), name, check_flag(trainable)))
  }
  if (inherits(model, "ggml_model") && length(model$layers) == 0L && !has_shapes(model)) {
    input_shape <- input_shape %||% sample_shape(onnx_inputs(onnx)[[parts$inputs]], channels_last)
  }
  add_layer(model, "onnx", config, name, trainable, input_shape)
}

# NULL unless it is fixed.
sample_shape <- function(shape, channels_last) {
  shape <- if (channels_last && length(shape) == 4L) shape[c(3L, 4L, 2L)] else shape[-1L]
  if (length(shape) > 0L && all(shape > 0L)) shape
}
