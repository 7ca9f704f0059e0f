gpu_backends <- c("cuda", "vulkan", "opencl")

# The name in lower case. A GPU that is asked for must exist, so that the error comes at once.
check_backend <- function(backend, arg = "backend") {
  if (inherits(backend, "ggml_backend")) {
    backend <- as.vector(backend)
  }
  numbered <- rlang::is_string(backend) && grepl(":[0-9]{1,4}$", backend)
  backend <- if (numbered) {
    kind <- check_choice(sub(":[0-9]+$", "", backend), gpu_backends, arg)
    paste0(kind, ":", as.integer(sub(".*:", "", backend)))
  } else {
    check_choice(backend, c("auto", "cpu", "gpu", gpu_backends), arg)
  }
  if (backend != "auto") {
    cpp_find_device(backend)
  }
  backend
}

# The device for `passes` over `rows` of a model's data; a training pass costs about three others.
model_device <- function(model, backend, rows, batch_size, passes = 1, training = FALSE) {
  if (backend != "auto") {
    return(cpp_find_device(backend))
  }
  description <- cpp_describe(model)
  batches <- ceiling(rows / batch_size)
  weights <- sum(vapply(description$weights, function(weight) prod(weight$shape), 0))
  inputs <- sum(vapply(description$shapes[seq_along(model$inputs)], prod, 0))
  flops <- rows * description$flops
  if (training) {
    flops <- 3 * flops + 50 * batches * weights
  }
  cpp_quickest_device(passes * flops, passes * batches, 4 * rows * inputs + 16 * weights, FALSE)
}

# A model checks its GPU when it is compiled. So if that is gone, the model has been saved and read
# on another machine, where it should still predict.
inference_backend <- function(model) {
  backend <- model$compilation$backend %||% "auto"
  if (backend == "auto" || backend == "cpu") {
    return(backend)
  }
  tryCatch(cpp_find_device(backend), kiln_error_device = function(error) "auto")
}

rows_to_frame <- function(rows) do.call(rbind, lapply(rows, as.data.frame))

#' The devices that kiln can use
#'
#' `kiln_devices()` lists the processor and each GPU. A back end that has no device is listed too,
#' with what is missing and how to install it. `kiln_memory()` shows kiln's memory on each GPU that
#' it has used; [users' kernels][kiln_kernel] without tensors have a row of their own. See
#' `vignette("gpu")`.
#' @section Naming a device:
#' Wherever there is a `backend` or `device` argument:
#' * `"cpu"` is the processor.
#' * `"gpu"` is the fastest GPU, through its fastest back end: CUDA, then Vulkan, then OpenCL.
#' * `"cuda"`, `"vulkan"` and `"opencl"` are the fastest device of that back end, and `"cuda:0"` and
#'   the like count from its first. Only these names reach a software driver. A device that is named
#'   runs the work or gives an error.
#' * `"auto"` takes a GPU for a job that it would finish sooner, counting about two seconds to
#'   start and compile. The choice depends only on the job's size, the threads and the devices.
#'
#' Once a process has used or listed a GPU, its forks can't use one. Socket workers can.
#' @param release Whether to collect garbage, give cached memory back to the driver, and start a new
#'   peak.
#' @return Data frames. `kiln_devices()` has `device`, `description`, `kind`, `memory` in bytes, the
#'   peak `gflops` in single precision if known, the device's other names as `also`, `usable` and
#'   `problem`. `kiln_memory()` has the bytes `used`, `cached` for reuse and used at the `peak`, the
#'   device's `free` and `total` bytes, and the kernel `launches` so far.
#' @examples
#' kiln_devices()
#' kiln_memory()
#' @export
kiln_devices <- function() {
  cpu <- list(
    device = "cpu",
    description = paste0(cpp_thread_count(), " threads, ", cpp_instruction_sets()[1L]),
    kind = "cpu", memory = cpp_host_memory(), gflops = 0, also = "", problem = ""
  )
  devices <- rows_to_frame(c(list(cpu), cpp_list_gpus()))
  devices[devices$description == "", c("description", "kind", "memory")] <- NA
  devices$gflops[devices$gflops == 0] <- NA
  devices$usable <- devices$problem == ""
  devices$problem[devices$usable] <- NA
  structure(devices[c(1:6, 8L, 7L)], class = c("kiln_devices", "data.frame"))
}

#' @export
print.kiln_devices <- function(x, ...) {
  shown <- as.data.frame(x)
  brief <- shown[names(shown) != "problem"]
  if (is.numeric(brief$memory)) {
    brief$memory <- ifelse(is.na(brief$memory), NA, sprintf("%.1f GB", brief$memory / 1e9))
  }
  print(Filter(function(column) !all(column %in% c(NA, "")), brief), ..., row.names = FALSE)
  problems <- !is.na(shown$problem)
  writeLines(strwrap(paste0(shown$device, ": ", shown$problem)[problems], exdent = 2L))
  invisible(x)
}

#' @rdname kiln_devices
#' @export
kiln_memory <- function(release = FALSE) {
  if (check_flag(release)) {
    gc()
  }
  none <- numeric()
  rows_to_frame(cpp_gpu_memory(if (release) "all" else "none")) %||%
    data.frame(
      device = character(), used = none, cached = none, peak = none, free = none, total = none,
      launches = none
    )
}
