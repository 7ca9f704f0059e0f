# ardea's calls: contexts, programs and kernels as separate steps.

framework_devices <- function(framework) {
  lapply(cpp_survey(framework)$devices, function(found) {
    found$problem[found$problem == ""] <- NA_character_
    c(list(framework = framework), found[names(found) != "details"], found$details)
  })
}

usable_devices <- function(framework) {
  Filter(function(device) is.na(device$problem), framework_devices(framework))
}

# Scripts take the first, so GPUs come before software drivers.
device_information <- function(framework) {
  devices <- usable_devices(framework)
  kinds <- vapply(devices, `[[`, "", "kind")
  devices[order(match(kinds, c("discrete", "integrated", "software")))]
}

make_context <- function(framework, device) {
  name <- if (is.list(device)) device[["device"]] else device
  if (!rlang::is_string(name) || !grepl(paste0("^", framework, "(:[0-9]{1,4})?$"), name)) {
    abort_must_be("device", paste0("an element of `", framework, "_device_information()`"), device)
  }
  structure(cpp_kernel_context(framework, name), class = paste0(framework, "_context"))
}

check_framework <- function(framework) {
  known <- c("opencl", "metal", "cuda")
  found <- if (identical(framework, known)) 1L else pmatch(check_string(framework), known)
  framework <- check_choice(if (is.na(found)) framework else known[found], known, "framework")
  if (framework == "metal") {
    abort_no_metal()
  }
  framework
}

make_program <- function(framework, file, context, options, arg) {
  piece <- structure(read_source(check_string(file, arg)), path = file)
  is_ptx <- framework == "cuda" && tolower(tools::file_ext(file)) == "ptx"
  if (is_ptx && length(options) > 0L) {
    abort_kiln("argument", "PTX is not compiled, so it takes no `nvcc_flags`.")
  }
  source <- if (is_ptx) c(piece) else cpp_join_sources(enc2utf8(file), piece, framework)
  cpp_kernel_program(framework, context, source, source_folder(piece), options, is_ptx)
}

make_kernel_pointers <- function(framework, program, kernel_names, context) {
  if (!is.character(kernel_names) || length(kernel_names) == 0L || anyNA(kernel_names)) {
    abort_must_be("kernel_names", "the names of kernels", kernel_names)
  }
  sapply(
    kernel_names, function(name) cpp_kernel_pointer(framework, program, context, name),
    simplify = FALSE
  )
}

abort_no_metal <- function() {
  abort_kiln(
    "device", "kiln has no Metal back end.",
    hint = "On a Mac, write the kernel in OpenCL C and use the `opencl_` functions."
  )
}

#' Contexts, programs and kernels, step by step
#'
#' These are the calls of the package ardea. [kiln_kernel()] does the same in one step, returns
#' every output and keeps data on the device. Its section on faults applies here too: after one,
#' make the context, the program and the kernel again.
#'
#' CUDA compiles through NVRTC, so it needs no `nvcc`. kiln has no Metal back end: its probes give
#' `FALSE`, and its other calls give an error.
#' @param device An element of the device information, or a name such as `"opencl:0"`.
#' @param cl_file,cuda_file,metal_file A source file. A `cuda_file` whose name ends in `.ptx` is
#'   loaded as PTX.
#' @param ptx_file,metallib_file Where to write the compiled program, if anywhere.
#' @param build_options,nvcc_flags,xcrun_flags,fast_math,language_version For the compiler. CUDA's
#'   go to NVRTC, which knows `nvcc`'s flags for device code.
#' @param use_default_stream Either value gives the same: a context has its own stream, and each
#'   call waits for its result.
#' @param context,context_ptr A context. Contexts, programs and kernels do not survive saving.
#' @param program A program made in that context.
#' @param kernel_names The kernels to find.
#' @param framework `"opencl"`, `"cuda"` or `"metal"`.
#' @param kernel_ptr One element of the list of kernels.
#' @param arg_types For each argument, the type of its elements: `"double"`, `"float"`, `"long"` (64
#'   bits), `"int"`, `"short"` or `"char"`, or `"ulong"` and the like. They must match the kernel's
#'   parameters. Where the source does not show those, as with PTX, an argument of length 1 after
#'   the first is passed by value.
#' @param arg_list The arguments. The first is the output, at its full length.
#' @param problem_dims The work items along 1 to 3 axes.
#' @param group_dims The size of a work group along each axis, or `NULL` to have it chosen.
#'   `problem_dims` is rounded up to whole groups, so the kernel must check its index.
#' @param workers_per If it is chosen, the most work items in a group.
#' @return The probes give one logical, and are safe with no driver. The device information is a
#'   list with a list for each usable device, GPUs first. `*_make_kernelptr()` gives a list named by
#'   kernel. `simple_wrapper()` gives the first argument after the launch, as a plain vector.
#'   `supported_types_by_context()` gives a logical for each name that `arg_types` may have.
#' @examples
#' if (opencl_is_available() && opencl_devices_exist()) {
#'   file <- tempfile(fileext = ".cl")
#'   writeLines("__kernel void twice(__global float* x) { x[get_global_id(0)] *= 2; }", file)
#'   context <- opencl_make_context(opencl_device_information()[[1]])
#'   kernels <- opencl_make_kernelptr(opencl_make_program(file, context), "twice")
#'   simple_wrapper("opencl", context, kernels$twice, "float", list(1:4), c(4, 1, 1))
#' }
#' @export
simple_wrapper <- function(framework = c("opencl", "metal", "cuda"), context_ptr, kernel_ptr,
                           arg_types, arg_list, problem_dims, group_dims = NULL,
                           workers_per = NULL) {
  framework <- check_framework(framework)
  if (!is.list(arg_list) || is_tensor(arg_list)) {
    abort_must_be("arg_list", "a list", arg_list)
  }
  if (!is.character(arg_types) || length(arg_types) != length(arg_list)) {
    abort_must_be("arg_types", paste(length(arg_list), "type names, as in `arg_list`"), arg_types)
  }
  if (is.null(problem_dims)) {
    abort_must_be("problem_dims", "1 to 3 whole numbers", problem_dims)
  }
  cpp_simple_launch(
    framework, context_ptr, kernel_ptr, arg_types, arg_list, problem_dims,
    group_dims, unless_null(workers_per, check_count(workers_per)) %||% 0L
  )
}

#' @rdname simple_wrapper
#' @export
supported_types_by_context <- function(framework = c("opencl", "metal", "cuda"), context_ptr) {
  framework <- check_framework(framework)
  compiles <- function(type) {
    source <- if (framework == "opencl") sprintf("__kernel void k(%s x) {}", type) else ""
    !is.null(cpp_kernel_program(framework, context_ptr, source, "", character(), FALSE))
  }
  # Only doubles are optional. The first call is for its check of the context.
  always <- compiles("int")
  types <- c("float", "double", "char", "short", "int", "long", "uchar", "ushort", "uint", "ulong")
  supported <- stats::setNames(rep(always, length(types)), types)
  replace(supported, "double", tryCatch(compiles("double"), kiln_error = function(error) FALSE))
}

#' @rdname simple_wrapper
#' @export
opencl_is_available <- function() cpp_survey("opencl")$loads

#' @rdname simple_wrapper
#' @export
opencl_devices_exist <- function() length(usable_devices("opencl")) > 0L

#' @rdname simple_wrapper
#' @export
opencl_device_information <- function() device_information("opencl")

#' @rdname simple_wrapper
#' @export
opencl_make_context <- function(device) make_context("opencl", device)

#' @rdname simple_wrapper
#' @export
opencl_make_program <- function(cl_file, context, build_options = NULL) {
  make_program("opencl", cl_file, context, check_options(build_options), "cl_file")$handle
}

#' @rdname simple_wrapper
#' @export
opencl_make_kernelptr <- function(program, kernel_names) {
  make_kernel_pointers("opencl", program, kernel_names, NULL)
}

#' @rdname simple_wrapper
#' @export
cuda_is_available <- function() cpp_survey("cuda")$loads

#' @rdname simple_wrapper
#' @export
cuda_devices_exist <- function() length(usable_devices("cuda")) > 0L

#' @rdname simple_wrapper
#' @export
cuda_device_information <- function() device_information("cuda")

#' @rdname simple_wrapper
#' @export
cuda_make_context <- function(device, use_default_stream = TRUE) {
  check_flag(use_default_stream)
  make_context("cuda", device)
}

#' @rdname simple_wrapper
#' @export
cuda_make_program <- function(cuda_file, context, ptx_file = NULL, nvcc_flags = NULL) {
  program <- make_program("cuda", cuda_file, context, check_options(nvcc_flags), "cuda_file")
  if (!is.null(ptx_file)) {
    if (is_same_file(check_string(ptx_file), cuda_file)) {
      abort_kiln("argument", "`ptx_file` would overwrite `cuda_file`.")
    }
    write_whole(ptx_file, function(partial) writeBin(charToRaw(program$ptx), partial))
  }
  program$handle
}

#' @rdname simple_wrapper
#' @export
cuda_make_kernelptr <- function(program, context, kernel_names) {
  make_kernel_pointers("cuda", program, kernel_names, context)
}

#' @rdname simple_wrapper
#' @export
metal_is_available <- function() FALSE

#' @rdname simple_wrapper
#' @export
metal_compiler_is_available <- function() FALSE

#' @rdname simple_wrapper
#' @export
metal_devices_exist <- function() FALSE

#' @rdname simple_wrapper
#' @export
metal_device_information <- function() abort_no_metal()

#' @rdname simple_wrapper
#' @export
metal_make_context <- function(device) abort_no_metal()

#' @rdname simple_wrapper
#' @export
metal_make_program <- function(metal_file, context, metallib_file = NULL, xcrun_flags = NULL,
                               fast_math = FALSE, language_version = NULL) {
  abort_no_metal()
}

#' @rdname simple_wrapper
#' @export
metal_make_kernelptr <- function(program, context, kernel_names) abort_no_metal()
