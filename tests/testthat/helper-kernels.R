# Users' kernels are tested in the language of the device in KILN_TEST_DEVICE.

kernel_device <- function(backends) {
  device <- skip_without_gpu()
  testthat::skip_if_not(sub(":.*", "", device) %in% backends, "another language")
  cpp_find_device(device)
}

# OpenCL C as it is, or put into CUDA C++.
in_language <- function(source, device) {
  if (!startsWith(device, "cuda")) {
    return(source)
  }
  words <- c(
    "__global " = "", "__kernel" = "__global__", "__local" = "__shared__",
    "get_global_id\\(0\\)" = "(blockIdx.x * blockDim.x + threadIdx.x)",
    "get_global_id\\(1\\)" = "(blockIdx.y * blockDim.y + threadIdx.y)",
    "get_global_size\\(0\\)" = "(gridDim.x * blockDim.x)", "get_local_id\\(0\\)" = "threadIdx.x",
    "get_local_size\\(0\\)" = "blockDim.x", "get_group_id\\(0\\)" = "blockIdx.x",
    "barrier\\(\\w+\\)" = "__syncthreads()", "\\blong\\b" = "long long",
    "\\bu(char|short|int)\\b" = "unsigned \\1"
  )
  for (word in names(words)) {
    source <- gsub(word, words[[word]], source)
  }
  source
}

expect_refusal <- function(code, kind, pattern) {
  testthat::expect_error(code, pattern, class = paste0("kiln_error_", kind))
}

# Each file is text, which is written byte for byte.
local_files <- function(files, envir = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = envir)
  for (name in names(files)) {
    dir.create(dirname(file.path(folder, name)), showWarnings = FALSE, recursive = TRUE)
    writeBin(charToRaw(files[[name]]), file.path(folder, name))
  }
  folder
}

text_of_file <- function(...) {
  path <- file.path(...)
  rawToChar(readBin(path, "raw", file.size(path)))
}

folder_contents <- function(folder) {
  names <- list.files(folder, recursive = TRUE, all.files = TRUE)
  tools::md5sum(file.path(folder, names))
}
