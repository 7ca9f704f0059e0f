# Whether OpenCL works, and on which device doubles do.

# Why a small kernel in this type fails on the device, or "".
opencl_failure <- function(device, type) {
  source <- c(
    if (type == "double") "#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    sprintf("__kernel void probe(__global %s* x) { x[0] += 1; }", type)
  )
  small <- if (type == "double") 2^-40 else 2^-10
  tryCatch(
    if (kiln_kernel(source, device = device)(small)$x == 1 + small) "" else "A sum came out wrong.",
    kiln_error = conditionMessage
  )
}

opencl_candidates <- function() {
  devices <- framework_devices("opencl")
  column <- function(name, type = "") vapply(devices, `[[`, type, name)
  platforms <- column("platform_index", 0L)
  data.frame(
    device = column("device"), platform_index = platforms,
    # A platform's devices are listed together.
    device_index = seq_along(platforms) - match(platforms, platforms),
    platform_vendor = column("platform_vendor"), platform_name = column("platform_name"),
    device_vendor = column("vendor"), device_name = column("name"),
    device_version = column("version"), driver_version = column("driver_version"),
    device_type = column("type"),
    extension_cl_khr_fp64 = grepl("\\bcl_khr_fp64\\b", column("extensions"))
  )[order(match(column("kind"), c("discrete", "integrated", "software"))), ]
}

select_opencl_device <- function() {
  candidates <- opencl_candidates()
  allowed <- candidates
  policy <- "the first GPU with doubles, then any device"
  for (part in c("platform_index", "device_index")) {
    variable <- paste0("NMATHOPENCL_", toupper(part))
    if (nzchar(Sys.getenv(variable))) {
      allowed <- allowed[allowed[[part]] == trimws(Sys.getenv(variable)), ]
      policy <- "environment variables"
    }
  }
  chosen <- NA_integer_
  log <- ""
  for (i in which(allowed$extension_cl_khr_fp64)) {
    log <- opencl_failure(allowed$device[i], "double")
    if (log == "") {
      chosen <- i
      break
    }
  }
  reasons <- c(
    cpp_survey("opencl")$problem,
    if (nrow(allowed) == 0L) "No device matches NMATHOPENCL_PLATFORM_INDEX and _DEVICE_INDEX.",
    log, if (is.na(chosen)) "No OpenCL device has doubles.", ""
  )
  found <- as.list(allowed[chosen, ])
  found$extension_cl_khr_fp64 <- any(allowed$extension_cl_khr_fp64)
  c(
    list(ok = !is.na(chosen), reason = reasons[which.max(nzchar(reasons))]), found,
    list(
      probe_fp64_ok = !is.na(chosen), selection_policy = policy, probe_failure_log = log,
      candidates = candidates
    )
  )
}

#' Check OpenCL, and its doubles
#'
#' `opencl_device_info()` picks a device for kernels in double precision: the first, GPUs before
#' others, that has `cl_khr_fp64` and runs a small such kernel. The environment variables
#' `NMATHOPENCL_PLATFORM_INDEX` and `NMATHOPENCL_DEVICE_INDEX`, from 0, narrow the choice. It is
#' kept until `opencl_reset_device_selection()`. Pass its `device` to [kiln_kernel()].
#' @param force Whether to choose again.
#' @param details Whether to add all devices, as the data frame `candidates`.
#' @param lib_dirs Folders to put first on the search path for libraries. The check then runs in a
#'   new R process.
#' @return
#' * `opencl_device_info()`: a list with `ok`, the `reason` if not, the `device`, its indices, names
#'   and versions, `extension_cl_khr_fp64`, `probe_fp64_ok` and the `selection_policy`.
#' * `opencl_fp64_available()`: that `ok`.
#' * `has_opencl()`: whether an OpenCL loader is installed. Every build of kiln can use one.
#' * `verify_opencl_runtime()`: whether some device compiles and runs a kernel.
#' * `get_opencl_core_count()`: the compute units of all OpenCL GPUs, or 1 if there is none.
#' @examples
#' has_opencl()
#' verify_opencl_runtime()
#' opencl_device_info()[c("ok", "reason", "device")]
#' get_opencl_core_count()
#' @export
opencl_device_info <- function(force = FALSE, details = FALSE) {
  if (check_flag(force) || is.null(the$opencl_selection)) {
    the$opencl_selection <- select_opencl_device()
  }
  the$opencl_selection[check_flag(details) | names(the$opencl_selection) != "candidates"]
}

#' @rdname opencl_device_info
#' @export
opencl_fp64_available <- function(force = FALSE) opencl_device_info(force)$ok

#' @rdname opencl_device_info
#' @export
opencl_reset_device_selection <- function() {
  the$opencl_selection <- NULL
  invisible()
}

#' @rdname opencl_device_info
#' @export
has_opencl <- function() opencl_is_available()

#' @rdname opencl_device_info
#' @export
verify_opencl_runtime <- function(lib_dirs = NULL) {
  if (length(lib_dirs) == 0L) {
    works <- function(device) opencl_failure(device$device, "float") == ""
    return(!is.null(Find(works, opencl_device_information())))
  }
  # A process reads its search path only when it starts.
  variable <- if (.Platform$OS.type == "windows") "PATH" else "LD_LIBRARY_PATH"
  earlier <- Sys.getenv(c(variable, "R_LIBS"), NA)
  on.exit({
    Sys.unsetenv(names(earlier))
    if (!all(is.na(earlier))) do.call(Sys.setenv, as.list(earlier[!is.na(earlier)]))
  })
  paths <- list(c(check_folders(lib_dirs), path_variable(variable)), .libPaths())
  names(paths) <- names(earlier)
  do.call(Sys.setenv, lapply(paths, paste, collapse = .Platform$path.sep))
  code <- "quit(status = as.integer(!kiln::verify_opencl_runtime()))"
  rscript <- file.path(R.home("bin"), "Rscript")
  system2(rscript, c("--vanilla", "-e", shQuote(code)), stdout = FALSE, stderr = FALSE) == 0L
}

#' @rdname opencl_device_info
#' @export
get_opencl_core_count <- function() {
  gpus <- Filter(function(device) device$kind != "software", framework_devices("opencl"))
  max(1L, sum(vapply(gpus, `[[`, 0L, "max_compute_units")))
}
