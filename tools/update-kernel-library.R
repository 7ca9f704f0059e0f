# Writes what inst/cl derives from other files: the engine's special functions, the example kernels'
# tags and the library's index. Run it with kiln installed. With --check it only compares.
engine <- unlist(lapply(c("src/core/special_functions.h", "src/core/random.h"), readLines))
shared <- c(
  "reciprocal_power_sum", "is_odd", "summed_polygamma", "polygamma", "log_normal_cdf", "derive_key"
)
definition <- function(name) {
  first <- grep(paste0("^inline \\w+ ", name, "\\("), engine)
  ends <- if (endsWith(engine[first], "}")) first else which(engine == "}")
  c("", engine[first:min(ends[ends >= first])])
}
code <- unlist(lapply(shared, definition))
code <- gsub(paste0("\\b(", paste(c(shared, "u64"), collapse = "|"), ")\\b"), "nm_\\1", code)
code <- gsub("\\bNAN\\b", "ML_NAN", gsub("\\bINFINITY\\b", "ML_POSINF", code))
special <- c(
  "// The engine's special functions. tools/update-kernel-library.R copies them from src/core.",
  "// @provides: nm_polygamma, nm_log_normal_cdf, nm_derive_key",
  "// @depends: nmath",
  "// @includes: nmath",
  sub("^inline", "NM_FUNCTION", code)
)

folder <- "inst/cl/nmath"
check <- "--check" %in% commandArgs(TRUE)
if (!check) {
  writeLines(special, file.path(folder, "special.cl"))
}
index <- kiln::write_kernel_dependency_index(folder, write = FALSE)
index$library_dir <- "cl/nmath"
kernels <- list.files("inst/cl/src", full.names = TRUE)
calls <- kiln::attach_kernel_call_tags(kernels, folder, "nmath", TRUE, dry_run = check)
closures <- kiln::attach_cross_library_tags(kernels, folder, index = index, dry_run = check)
saved <- file.path(folder, "kernel_dependency_index.rds")
if (check) {
  stopifnot(
    identical(special, readLines(file.path(folder, "special.cl"))),
    !calls$changed, !closures$changed,
    identical(readRDS(saved)$all_depends, index$all_depends)
  )
} else {
  kiln::write_kernel_dependency_index(folder)
  saveRDS(index, saved, version = 2L)
}
