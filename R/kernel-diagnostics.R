# What the machine has for GPUs. Devices come from the probes behind kiln_devices().

gpu_vendors <- list(
  nvidia = list(
    pattern = "nvidia|geforce|quadro|tesla", pci = "0x10de",
    advice = "Install NVIDIA's driver, from NVIDIA or as your system's nvidia-driver package."
  ),
  amd = list(
    pattern = "\\bamd\\b|advanced micro|radeon", pci = "0x1002",
    advice = "Install AMD's driver or ROCm, or Debian's mesa-vulkan-drivers and mesa-opencl-icd."
  ),
  intel = list(
    pattern = "intel", pci = "0x8086",
    advice = "Install Intel's driver, or Debian's mesa-vulkan-drivers and intel-opencl-icd."
  )
)

host_environment <- function() {
  system <- Sys.info()
  switch(system[["sysname"]],
    Windows = if (nzchar(Sys.getenv("MSYSTEM"))) "msys2" else "windows",
    Linux = if (grepl("microsoft", system[["release"]], ignore.case = TRUE)) "wsl" else "linux",
    "unknown"
  )
}

# The rows of kiln_devices() for real GPUs.
listed_gpus <- function(vendor = NULL) {
  devices <- kiln_devices()
  gpus <- devices[devices$kind %in% c("discrete", "integrated"), ]
  if (is.null(vendor)) {
    return(gpus)
  }
  is_cuda <- startsWith(gpus$device, "cuda")
  is_named <- grepl(gpu_vendors[[vendor]]$pattern, gpus$description, ignore.case = TRUE)
  gpus[ifelse(is_cuda, vendor == "nvidia", is_named), ]
}

# Linux shows a display controller even when it has no driver.
pci_gpus <- function(vendor, root = "/sys/bus/pci/devices") {
  cards <- Filter(function(card) {
    read <- function(name) readLines(file.path(card, name), 1L)
    file.exists(file.path(card, "class")) && startsWith(read("class"), "0x03") &&
      read("vendor") == gpu_vendors[[vendor]]$pci
  }, dir(root, full.names = TRUE))
  sprintf("%s GPU at PCI %s", toupper(vendor), basename(cards))
}

check_report <- function(x, part, maker, arg = deparse(substitute(x))) {
  if (!is.list(x) || !rlang::is_string(x[["environment"]]) || !is.list(x[[part]])) {
    abort_must_be(arg, paste0("a result of `", maker, "()`"), x)
  }
  x
}

folders_with <- function(folders, files) {
  has <- function(folder) length(Sys.glob(file.path(folder, files))) > 0L
  unique(full_path(as.character(Filter(has, folders))))
}

path_variable <- function(name) {
  setdiff(strsplit(Sys.getenv(name), .Platform$path.sep, fixed = TRUE)[[1L]], "")
}

# Where makers' toolkits and the system keep each kind of file.
searched_folders <- function(parts) {
  roots <- Sys.getenv(
    c("CUDA_HOME", "CUDA_PATH", "OPENCL_HOME", "OCL_ROOT", "ROCM_PATH", "CONDA_PREFIX")
  )
  roots <- c(roots[nzchar(roots)], "/usr/local/cuda", "/opt/rocm", "/usr/local", "/usr")
  Sys.glob(outer(roots, parts, file.path))
}

# The loader finds libraries here with no variable.
is_system_library_folder <- function(folders) {
  files <- Sys.glob(c("/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf"))
  listed <- grep("^/", trimws(unlist(lapply(files, readLines, warn = FALSE))), value = TRUE)
  folders %in% full_path(c("/lib", "/lib64", "/usr/lib", "/usr/lib64", listed))
}

#' Find out why a GPU is or is not used
#'
#' `kiln_diagnose()` prints one report, with what to do about anything that is missing.
#' `diagnose_glmbayes()` is the same. The other functions give its parts, under the names that the
#' package opencltools has for them. They use the probes of [kiln_devices()], and install nothing.
#' @param info From `detect_environment_and_gpus()`.
#' @param runtime_info From `detect_compute_runtimes()`.
#' @return
#' * `detect_environment_and_gpus()`: the `environment` (`"linux"`, `"wsl"`, `"windows"`, `"msys2"`
#'   or `"unknown"`), and for `nvidia`, `amd` and `intel`, whether one is `present` and its `names`.
#' * `gpu_names()`: all those names.
#' * `detect_or_install_gpu_drivers()`: under `drivers`, whether each maker's is `installed`, with
#'   `issues` and `actions`.
#' * `detect_compute_runtimes()`: under `runtimes`, each maker's CUDA and OpenCL, with their
#'   folders.
#' * `check_runtime_env()`: under `diagnostics`, which of those folders the search paths have.
#' * `kiln_diagnose()`: invisibly, the four lists as `environment_info`, `driver_status`,
#'   `runtime_status` and `env_diag`, with the logicals `opencl_runtime_probe` and `opencl_enabled`.
#' @seealso [opencl_device_info()], [add_to_path_linux()]
#' @examples
#' kiln_diagnose()
#' check_runtime_env(detect_compute_runtimes(detect_environment_and_gpus()))$diagnostics$nvidia$cuda
#' @export
kiln_diagnose <- function() {
  info <- detect_environment_and_gpus()
  runtimes <- detect_compute_runtimes(info)
  report <- list(
    environment_info = info, driver_status = detect_or_install_gpu_drivers(info),
    runtime_status = runtimes, env_diag = check_runtime_env(runtimes),
    opencl_runtime_probe = verify_opencl_runtime(), opencl_enabled = has_opencl()
  )
  say <- function(...) writeLines(strwrap(paste0(...), exdent = 2L))
  names <- gpu_names()
  say("System: ", info$environment, ". GPUs: ", if (length(names)) commas(names) else "none", ".")
  cat("\n")
  print(kiln_devices())
  cat("\n")
  doubles <- opencl_device_info()
  say("OpenCL kernels: ", if (report$opencl_runtime_probe) "one compiled and ran." else "none ran.")
  say(
    "OpenCL doubles: ", if (doubles$ok) paste0("on ", doubles$device_name, ".") else doubles$reason
  )
  say(
    "OpenCL headers, which only other packages need: ",
    if (runtimes$runtimes$nvidia$opencl$headers_present) "found." else "not found."
  )
  missing <- unlist(lapply(unlist(report$env_diag$diagnostics, FALSE), `[[`, "missing_lib_dirs"))
  advice <- c(
    unlist(lapply(report$driver_status$drivers, `[[`, "actions")),
    sprintf(
      "'%s' is not on the search path for libraries: see ?add_to_path_linux.", unique(missing)
    )
  )
  for (line in advice) say("To do: ", line)
  invisible(report)
}

#' @rdname kiln_diagnose
#' @export
diagnose_glmbayes <- function() kiln_diagnose()

#' @rdname kiln_diagnose
#' @export
detect_environment_and_gpus <- function() {
  makers <- sapply(names(gpu_vendors), simplify = FALSE, function(vendor) {
    names <- unique(listed_gpus(vendor)$description)
    names <- if (length(names) > 0L) names else pci_gpus(vendor)
    list(present = length(names) > 0L, names = names)
  })
  c(list(environment = host_environment()), makers)
}

#' @rdname kiln_diagnose
#' @export
gpu_names <- function() {
  makers <- detect_environment_and_gpus()[names(gpu_vendors)]
  union(unlist(lapply(makers, `[[`, "names"), use.names = FALSE), listed_gpus()$description)
}

#' @rdname kiln_diagnose
#' @export
detect_or_install_gpu_drivers <- function(info) {
  check_report(info, "nvidia", "detect_environment_and_gpus")
  drivers <- sapply(names(gpu_vendors), simplify = FALSE, function(vendor) {
    gpus <- listed_gpus(vendor)
    if (nrow(gpus) == 0L && isTRUE(info[[vendor]]$present)) {
      advice <- gpu_vendors[[vendor]]$advice
      if (info$environment == "wsl") advice <- "Install the GPU's driver in Windows, not in WSL."
      return(list(installed = FALSE, issues = "No driver shows this GPU.", actions = advice))
    }
    faulty <- gpus[!gpus$usable, ]
    list(
      installed = nrow(gpus) > 0L, issues = sprintf("%s can't be used.", faulty$device),
      actions = unique(as.character(faulty$problem))
    )
  })
  list(environment = info$environment, drivers = drivers)
}

#' @rdname kiln_diagnose
#' @export
detect_compute_runtimes <- function(info) {
  check_report(info, "nvidia", "detect_environment_and_gpus")
  libraries <- c(
    searched_folders(c("lib64", "lib", "lib/*-linux-gnu", "bin", "bin/x64")),
    path_variable("LD_LIBRARY_PATH"), file.path(Sys.getenv("SystemRoot"), "System32")
  )
  runtime <- function(installed, program, header, library) {
    includes <- folders_with(searched_folders("include"), header)
    list(
      installed = installed, headers_present = length(includes) > 0L,
      bin_dirs = folders_with(searched_folders("bin"), paste0(program, c("", ".exe"))),
      include_dirs = includes, lib_dirs = folders_with(libraries, library)
    )
  }
  opencl <- framework_devices("opencl")
  runtimes <- lapply(gpu_vendors, function(vendor) {
    installed <- any(vapply(opencl, function(device) {
      grepl(vendor$pattern, device$platform_vendor, ignore.case = TRUE)
    }, NA))
    found <- runtime(installed, "clinfo", "CL/cl.h", c("libOpenCL.so*", "OpenCL.dll"))
    list(opencl = c(found, runtime_present = opencl_is_available()))
  })
  cuda <- runtime(cuda_devices_exist(), "nvcc", "cuda.h", c("libnvrtc.so*", "nvrtc64_*.dll"))
  runtimes$nvidia <- c(list(cuda = c(cuda, runtime_present = cuda_is_available())), runtimes$nvidia)
  list(environment = info$environment, runtimes = runtimes)
}

#' @rdname kiln_diagnose
#' @export
check_runtime_env <- function(runtime_info) {
  check_report(runtime_info, "runtimes", "detect_compute_runtimes")
  programs <- full_path(path_variable("PATH"))
  is_windows <- runtime_info$environment %in% c("windows", "msys2")
  libraries <- if (is_windows) programs else full_path(path_variable("LD_LIBRARY_PATH"))
  diagnose <- function(runtime) {
    bins <- as.character(runtime$bin_dirs)
    libs <- as.character(runtime$lib_dirs)
    on_path <- full_path(bins) %in% programs
    is_found <- full_path(libs) %in% libraries | is_system_library_folder(full_path(libs))
    list(
      installed = runtime$installed, found_path_dirs = bins[on_path],
      missing_path_dirs = bins[!on_path], found_lib_dirs = libs[is_found],
      missing_lib_dirs = libs[!is_found], include_dirs = runtime$include_dirs
    )
  }
  list(
    environment = runtime_info$environment,
    diagnostics = lapply(runtime_info$runtimes, lapply, diagnose)
  )
}
