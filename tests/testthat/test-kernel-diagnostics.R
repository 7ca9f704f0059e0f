# Drivers start in other processes, so that later tests can still fork.
test_that("the diagnostics agree with the list of devices", {
  found <- callr::r(function() {
    library(kiln)
    text <- capture.output(report <- diagnose_glmbayes())
    info <- opencl_device_info(details = TRUE)
    Sys.setenv(NMATHOPENCL_DEVICE_INDEX = "99")
    kept <- opencl_fp64_available()
    opencl_reset_device_selection()
    list(
      text = text, report = report, devices = kiln_devices(), info = info, kept = kept,
      narrowed = opencl_device_info(), cores = get_opencl_core_count(), names = gpu_names(),
      exist = opencl_devices_exist(), elsewhere = verify_opencl_runtime(tempdir())
    )
  })
  expect_named(found$report, c(
    "environment_info", "driver_status", "runtime_status", "env_diag", "opencl_runtime_probe",
    "opencl_enabled"
  ))
  usable <- with(found$devices, any(grepl("opencl:", paste(device, also)) & usable))
  expect_identical(
    c(found$exist, found$report$opencl_runtime_probe, found$elsewhere), rep(usable, 3)
  )
  expect_match(found$text, if (usable) "one compiled and ran" else "none ran", all = FALSE)
  expect_identical(
    c(found$info$ok, found$kept), rep(any(found$info$candidates$extension_cl_khr_fp64), 2)
  )
  expect_false(found$narrowed$ok)
  expect_true(all(with(found$devices, description[kind %in% "discrete"]) %in% found$names))
  expect_gte(found$cores, 1L)
})

test_that("with no OpenCL driver the probes say so, and why", {
  skip_on_os(c("windows", "mac"))
  empty <- c(OCL_ICD_VENDORS = withr::local_tempdir(), OCL_ICD_FILENAMES = "")
  found <- callr::r(env = empty, function() {
    library(kiln)
    list(
      c(opencl_devices_exist(), verify_opencl_runtime(), opencl_fp64_available()),
      opencl_device_information(), get_opencl_core_count(), opencl_device_info()$reason,
      tryCatch(kiln_kernel("__kernel void k() {}"), kiln_error_device = conditionMessage)
    )
  })
  expect_identical(found[1:3], list(rep(FALSE, 3), list(), 1L))
  expect_match(unlist(found[4:5]), "No OpenCL (loader|driver)")
})

test_that("a card with no driver is seen, and folders are compared with the search paths", {
  root <- local_files(list(
    "1/class" = "0x030200\n", "1/vendor" = "0x10de\n", "2/class" = "0x040300\n",
    "2/vendor" = "0x10de\n"
  ))
  expect_identical(pci_gpus("nvidia", root), "NVIDIA GPU at PCI 1")
  expect_length(pci_gpus("amd", root), 0)
  folders <- file.path(root, 1:2)
  withr::local_envvar(PATH = folders[1], LD_LIBRARY_PATH = folders[2])
  runtimes <- list(nvidia = list(cuda = list(bin_dirs = folders, lib_dirs = folders)))
  found <- check_runtime_env(list(environment = "linux", runtimes = runtimes))
  found <- found$diagnostics$nvidia$cuda
  expect_identical(c(found$missing_lib_dirs, found$missing_path_dirs), folders)
  expect_refusal(check_runtime_env(list()), "argument", "detect_compute_runtimes")
})

test_that("Metal's probes are false, and its other calls point to OpenCL", {
  expect_false(metal_is_available() || metal_devices_exist())
  calls <- c(metal_device_information, metal_make_context, metal_make_program, metal_make_kernelptr)
  for (call in c(calls, function() simple_wrapper("metal"))) {
    expect_refusal(call(), "device", "OpenCL")
  }
})

test_that("a folder is added to a path once, and stays text", {
  skip_on_os("windows")
  home <- local_files(list(.bashrc = "# mine"))
  withr::local_envvar(HOME = home)
  odd <- "/opt/it's a $(echo x) `echo y` \"z\" \\"
  expect_message(add_to_libpath_linux(c(odd, odd)), "LD_LIBRARY_PATH")
  expect_silent(add_to_libpath_linux(odd))
  expect_message(add_to_path_linux("/opt/bin"), "PATH")
  expect_length(readLines(file.path(home, ".bashrc")), 3)
  script <- "LD_LIBRARY_PATH= PATH=/bin; . ~/.bashrc;printf %s\\\\n \"$LD_LIBRARY_PATH\" \"$PATH\""
  expect_identical(system2("sh", c("-c", shQuote(script)), stdout = TRUE), c(odd, "/opt/bin:/bin"))
  expect_refusal(add_to_path_linux("/a:/b"), "argument", "`dirs`")
  expect_refusal(add_to_path_windows("C:/a;b"), "argument", "`dirs`")
})

test_that("the configure helpers keep what a package has", {
  package <- local_files(list("src/Makevars" = "PKG_LIBS = -lm\n"))
  expect_refusal(use_opencl_configure(package), "file", "port_to_opencl_configure")
  expect_identical(
    basename(port_to_opencl_configure(package)), c("configure", "configure.win", "Makevars.in")
  )
  expect_identical(dir(file.path(package, "src")), "Makevars.in")
  expect_refusal(port_to_opencl_configure(package), "file", "has a configure script")
  expect_length(port_to_opencl_configure(package, backup = FALSE, overwrite = TRUE), 2)
  expect_message(expect_length(use_opencl_configure(package), 0), "Kept")
  writeLines("PKG_LIBS = -lz", file.path(package, "src", "Makevars"))
  expect_refusal(port_to_opencl_configure(package, overwrite = TRUE), "file", "differs")
  expect_identical(text_of_file(package, "src", "Makevars.in"), "PKG_LIBS = -lm\n")
  generated <- local_files(list("src/Makevars" = "PKG_LIBS = -lOpenCL\n"))
  expect_warning(port_to_opencl_configure(generated, backup = FALSE), "as if generated")
  expect_identical(dir(file.path(generated, "src")), c("Makevars", "Makevars.in"))
})
