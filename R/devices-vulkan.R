vulkan_device <- function(device) {
  devices <- cpp_vulkan_devices()
  if (!rlang::is_scalar_integerish(device) || is.na(device) || device < 0) {
    abort_must_be("device", "a whole number from 0", device)
  }
  if (device >= length(devices)) {
    # Says why there is no such device.
    cpp_find_device(paste0("vulkan:", as.integer(min(device, 9999))))
  }
  devices[[device + 1L]]
}

vulkan_architecture <- function(vendor, subgroups, wavefronts) {
  if (vendor != 0x1002) {
    return(switch(sprintf("%x", vendor), "10de" = "NVIDIA", "8086" = "INTEL", "OTHER"))
  }
  if (subgroups[1L] != 32L) {
    return("AMD_GCN")
  }
  paste0("AMD_RDNA", switch(as.character(wavefronts), "20" = 1L, "8" = 3L, "16" = 4L, 2L))
}

#' Vulkan's devices
#'
#' These describe the devices that are named `"vulkan:0"`, `"vulkan:1"` and so on. See
#' [kiln_devices()] for every back end, and `vignette("gpu")` for setting one up.
#' @param device A device's number, from 0.
#' @param backend A result of `ggml_vulkan_init()`.
#' @return `ggml_vulkan_available()` says whether kiln can use a real GPU through Vulkan. The count
#'   includes software drivers. Memory is a list of the `free` and `total` bytes.
#'
#'   `ggml_vulkan_device_caps()` lists what the hardware offers, whether kiln uses it or not. Among
#'   it are `coopmat_support` with one shape for f16 (`coopmat_m`, `coopmat_n` and `coopmat_k`),
#'   `subgroup_size` with its least and greatest, AMD's `wavefronts_per_simd`, and `arch`.
#'
#'   `ggml_vulkan_init()` starts a device, and gives an object that any `backend` or `device`
#'   argument takes. `ggml_vulkan_free()` returns that device's cached memory to the driver.
#' @examples
#' ggml_vulkan_status()
#' if (ggml_vulkan_available()) str(ggml_vulkan_device_caps())
#' @export
ggml_vulkan_available <- function() any(vapply(cpp_vulkan_devices(), `[[`, NA, "usable_gpu"))

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_count <- function() length(cpp_vulkan_devices())

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_description <- function(device = 0L) vulkan_device(device)$name

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_memory <- function(device = 0L) vulkan_device(device)[c("free", "total")]

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_list_devices <- function() {
  devices <- cpp_vulkan_devices()
  Map(
    function(x, index) {
      list(index = index, name = x$name, free_memory = x$free, total_memory = x$total)
    },
    devices,
    seq_along(devices) - 1L
  )
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_caps <- function(device = 0L) {
  x <- vulkan_device(device)
  list(
    coopmat_support = x$matrix[1L] > 0L,
    coopmat1_fa_support = all(x$matrix == 16L),
    fp16 = x$f16,
    bf16 = "VK_KHR_shader_bfloat16" %in% x$extensions,
    integer_dot_product = "VK_KHR_shader_integer_dot_product" %in% x$extensions,
    subgroup_size = x$subgroup,
    subgroup_min_size = x$subgroups[1L],
    subgroup_max_size = x$subgroups[2L],
    subgroup_no_shmem = x$shuffles && x$subgroups[1L] >= 32L,
    wavefronts_per_simd = x$wavefronts,
    arch = vulkan_architecture(x$vendor, x$subgroups, x$wavefronts),
    coopmat_m = x$matrix[1L],
    coopmat_n = x$matrix[2L],
    coopmat_k = x$matrix[3L],
    supports_256_push_constants = x$pushed_bytes >= 256L,
    max_push_constants_size = x$pushed_bytes,
    subgroup_shuffle = x$shuffles,
    subgroup_vote = x$votes
  )
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_status <- function() {
  devices <- kiln_devices()
  print(devices[grepl("vulkan", paste(devices$device, devices$also)), ])
  invisible()
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_init <- function(device = 0L) {
  vulkan_device(device)
  new_backend(paste0("vulkan:", as.integer(device)))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_is_backend <- function(backend) {
  inherits(backend, "ggml_backend") && startsWith(backend, "vulkan:")
}

check_vulkan_backend <- function(backend) {
  if (!ggml_vulkan_is_backend(backend)) {
    abort_must_be("backend", "a result of `ggml_vulkan_init()`", backend)
  }
  as.vector(backend)
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_backend_name <- function(backend) {
  sub("vulkan:", "Vulkan", check_vulkan_backend(backend))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_free <- function(backend) {
  cpp_gpu_memory(check_vulkan_backend(backend))
  invisible()
}
