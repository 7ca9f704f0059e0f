ggml_device_name <- function(device) {
  kinds <- c(cpu = "CPU", cuda = "CUDA", vulkan = "Vulkan", opencl = "OpenCL")
  paste0(kinds[[sub(":.*", "", device)]], sub("^[^:]*:?", "", device))
}

# Each usable device, as a row of `kiln_devices()` with its type.
ggml_devices <- function() {
  devices <- as.data.frame(kiln_devices())
  devices$type <- match(devices$kind, c("cpu", "discrete", "integrated"), 4L) - 1L
  lapply(which(devices$usable), function(i) structure(as.list(devices[i, ]), class = "ggml_device"))
}

check_ggml_device <- function(device) {
  if (!inherits(device, "ggml_device")) {
    abort_must_be("device", "a ggml device", device)
  }
  device
}

#' Devices, as ggml lists them
#'
#' These describe the usable rows of [kiln_devices()]. The types are 0 for the CPU, 1 for a GPU with
#' its own memory, 2 for an integrated one, and 3 for anything else, such as a software driver.
#' @param index A device's number, from 0, which is the CPU.
#' @param device A device.
#' @param backend A back end.
#' @param op A tensor, whose op is asked about.
#' @inheritParams ggml_backend_cpu_init
#' @return A search that finds no device gives `NULL`. Memory is the `free` and `total` bytes, where
#'   `free` is `NA` for the CPU. The properties are `name`, `description`, `memory_free`,
#'   `memory_total` and `type`.
#' @examples
#' str(ggml_backend_dev_get_props(ggml_backend_dev_get(0)))
#' @export
ggml_backend_dev_count <- function() length(ggml_devices())

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_get <- function(index) {
  devices <- ggml_devices()
  if (check_count(index, 0L) >= length(devices)) {
    abort_must_be("index", paste("below", length(devices)), index)
  }
  devices[[index + 1L]]
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_by_name <- function(name) {
  name <- engine_device_name(name)
  for (device in ggml_devices()) {
    if (name %in% c(device$device, strsplit(device$also, "[, ]+")[[1L]])) {
      device$device <- name
      return(device)
    }
  }
  NULL
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_by_type <- function(type) {
  type <- check_count(type, 0L)
  Find(function(device) device$type == type, ggml_devices())
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_get_device <- function(backend) ggml_backend_dev_by_name(backend_device(backend))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_init <- function(device, params = NULL) {
  ggml_backend_init_by_name(check_ggml_device(device)$device, params)
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_name <- function(device) ggml_device_name(check_ggml_device(device)$device)

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_description <- function(device) check_ggml_device(device)$description

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_type <- function(device) check_ggml_device(device)$type

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_memory <- function(device) {
  name <- cpp_find_device(check_ggml_device(device)$device)
  gpus <- kiln_memory()
  c(free = gpus$free[match(name, gpus$device)], total = device$memory)
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_get_props <- function(device) {
  memory <- ggml_backend_dev_memory(device)
  list(
    name = ggml_backend_dev_name(device), description = device$description,
    memory_free = memory[["free"]], memory_total = memory[["total"]], type = device$type
  )
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_supports_op <- function(device, op) {
  context_call("supports", device = check_ggml_device(device)$device, op = op)
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_cpu <- function() 0L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_gpu <- function() 1L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_igpu <- function() 2L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_accel <- function() 3L
