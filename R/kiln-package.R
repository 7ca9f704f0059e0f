#' kiln: fast neural networks with no outside runtime
#'
#' Start with [ggml_model_sequential()], then [ggml_compile()], [ggml_fit()] and [ggml_predict()].
#'
#' Errors have the class `kiln_error`, and one of `kiln_error_argument`, `_shape`, `_type`,
#' `_value`, `_memory`, `_device`, `_diverged` and `_file`.
#' @useDynLib kiln, .registration = TRUE
#' @importFrom rlang %||%
#' @importFrom stats predict
#' @keywords internal
"_PACKAGE"

# State that belongs to the R process.
the <- list2env(list(dtype = "f64", narrow = FALSE, device = "cpu"), parent = emptyenv())

.onLoad <- function(libname, pkgname) {
  cpp_set_kernel_cache(path.expand(file.path(tools::R_user_dir("kiln", "cache"), "kernels")))
  engines <- list(parsnip = register_parsnip, mlr3 = register_mlr3)
  for (package in names(engines)) {
    if (isNamespaceLoaded(package)) {
      engines[[package]]()
    }
    setHook(packageEvent(package, "onLoad"), engines[[package]])
  }
}

.onUnload <- function(libpath) cpp_stop_threads()
