configure_mark <- "# Written by kiln's configure script. Edit the file that ends in .in instead."

configure_scripts <- function(path) {
  template <- readLines(system.file("configure-templates", "configure", package = "kiln"))
  scripts <- list(template, sub("^makevars=src/Makevars$", "makevars=src/Makevars.win", template))
  stats::setNames(scripts, file.path(path, c("configure", "configure.win")))
}

# Those that a person wrote.
static_makevars <- function(path) {
  files <- Filter(file.exists, file.path(path, "src", c("Makevars", "Makevars.win")))
  Filter(function(file) !startsWith(read_source(file), configure_mark), files)
}

#' Let a package build with or without OpenCL
#'
#' For a package whose own C or C++ calls OpenCL. These write `configure` and `configure.win`, which
#' always succeed. They copy `src/Makevars.in`, if any, to `src/Makevars`, and add `-DUSE_OPENCL`
#' and the library if a small program compiles and links. `OPENCL_HOME` names an SDK's folder, and
#' `USE_OPENCL=no` turns the search off. Keep the generated `src/Makevars` out of version control.
#' `port_to_opencl_configure()` is for a package that has a `src/Makevars` already.
#'
#' A package that runs its kernels through kiln needs neither. It includes `kiln_kernels.h` and
#' calls `kiln_get_kernels()`, or links with `opencltoolsLdFlags()` and calls
#' `kiln_kernels_linked()`.
#' @param path The package's folder.
#' @param overwrite Whether to replace configure scripts that exist.
#' @param backup Whether to rename `src/Makevars` and `src/Makevars.win` by adding `.in`. Otherwise
#'   they are copied so, and stay until the next install replaces them.
#' @return Invisibly, the files that were written. `opencltoolsLdFlags()` writes the flags for
#'   `$(shell ...)` in a Makevars, and returns them invisibly.
#' @examples
#' dir.create(package <- tempfile())
#' basename(use_opencl_configure(package))
#' opencltoolsLdFlags()
#' @export
use_opencl_configure <- function(path = ".", overwrite = FALSE) {
  scripts <- configure_scripts(check_path(path, TRUE))
  static <- static_makevars(path)
  if (!all(file.exists(sprintf("%s.in", static)))) {
    abort_kiln(
      "file", "The scripts would replace ", format_names(static, "'"), ".",
      hint = "Use `port_to_opencl_configure()`, which keeps its flags."
    )
  }
  kept <- !check_flag(overwrite) & file.exists(names(scripts))
  if (any(kept)) {
    message("Kept ", format_names(names(scripts)[kept], "'"), ". `overwrite = TRUE` replaces them.")
  }
  write_together(scripts[!kept], modes = rep("777", 2L))
}

#' @rdname use_opencl_configure
#' @export
port_to_opencl_configure <- function(path = ".", backup = TRUE, overwrite = FALSE) {
  scripts <- configure_scripts(check_path(path, TRUE))
  check_flag(backup)
  if (!check_flag(overwrite) && any(file.exists(names(scripts)))) {
    abort_kiln("file", "The package has a configure script.", hint = "Set `overwrite = TRUE`.")
  }
  static <- static_makevars(path)
  if (length(static) == 0L && length(Sys.glob(file.path(path, "src", "Makevars*.in"))) == 0L) {
    abort_kiln("file", "The package has no src/Makevars.", hint = "Use `use_opencl_configure()`.")
  }
  templates <- stats::setNames(lapply(static, file_bytes), sprintf("%s.in", static))
  for (name in names(templates)) {
    if (file.exists(name) && !identical(file_bytes(name), templates[[name]])) {
      abort_kiln("file", "'", name, "' exists, and differs from the file that would replace it.")
    }
  }
  for (file in static) {
    if (grepl("-lOpenCL|-DUSE_OPENCL|-[IL] ?[\"']?(/|[A-Za-z]:)", read_source(file))) {
      warning("'", file, "' has OpenCL's flags or absolute paths, as if generated.", call. = FALSE)
    }
  }
  written <- write_together(c(scripts, templates), modes = c("777", "777", "666", "666"))
  if (backup) {
    unlink(static, expand = FALSE)
  }
  invisible(written)
}

#' @rdname use_opencl_configure
#' @export
opencltoolsLdFlags <- function() {
  file <- full_path(getLoadedDLLs()[["kiln"]][["path"]])
  flags <- switch(Sys.info()[["sysname"]],
    Windows = c(paste0("-L", dirname(file)), "-lkiln"),
    Darwin = file,
    c(paste0(c("-L", "-Wl,-rpath,"), dirname(file)), paste0("-l:", basename(file)))
  )
  flags <- paste(shQuote(flags, "sh"), collapse = " ")
  cat(flags, "\n", sep = "")
  invisible(flags)
}
