# Libraries of kernel sources: folders of `.cl` files whose tags say what each depends on.

check_path <- function(path, is_folder, arg = deparse(substitute(path))) {
  check_string(path, arg)
  if (!file.exists(path) || dir.exists(path) != is_folder) {
    abort_kiln("file", "`", arg, "`, '", path, "', is no ", if (is_folder) "folder." else "file.")
  }
  path
}

check_files <- function(paths, arg = deparse(substitute(paths))) {
  if (!is.character(paths)) {
    abort_must_be(arg, "the paths of files", paths)
  }
  vapply(paths, check_path, "", is_folder = FALSE, arg = arg, USE.NAMES = FALSE)
}

check_tag <- function(tag, arg = deparse(substitute(tag))) {
  if (!rlang::is_string(tag) || !grepl("^@?[A-Za-z0-9_.-]+$", tag)) {
    abort_must_be(arg, "a name of letters, digits, `_`, `.` and `-`", tag)
  }
  sub("^@", "", tag)
}

full_path <- function(path) normalizePath(path, winslash = "/", mustWork = FALSE)

is_same_file <- function(x, y) full_path(x) == full_path(y)

commas <- function(values) paste(values, collapse = ", ")

# src/entry_libraries.cpp lists the columns.
read_library <- function(library_dir) {
  cpp_read_library(native_path(check_path(library_dir, TRUE)))
}

sorted_library <- function(library_dir) {
  files <- read_library(library_dir)
  if (nzchar(files$problem)) {
    abort_kiln("file", files$problem, hint = paste0("The library is '", library_dir, "'."))
  }
  files
}

tag_values <- function(path, tag) cpp_source_tags(read_source(path))[[tolower(tag)]]

packaged_path <- function(relative_path, package, is_folder, arg) {
  path <- system.file("cl", check_string(relative_path, arg), package = check_string(package))
  if (!nzchar(path) || dir.exists(path) != is_folder) {
    abort_kiln(
      "file", "The package ", package, " has no ", if (is_folder) "folder" else "file", " 'cl/",
      relative_path, "'.",
      hint = if (!nzchar(system.file(package = package))) "It is not installed."
    )
  }
  path
}

join_sources <- function(sources) valid_text(paste(sources, collapse = "\n"))

noting_emptiness <- function(source, path) {
  if (!nzchar(source)) {
    message("No text could be read from '", path, "'.")
  }
  source
}

#' Load kernel sources
#'
#' A kernel library is a folder of `.cl` files. `load_kernel_library()` joins all of one so that
#' each file follows those that it depends on, and `load_library_for_kernel()` joins only those that
#' a kernel needs. These are the functions of the package opencltools, and need no GPU.
#' @section Tags:
#' A tag is a line such as `// @depends: a, b`. The colon is optional, and repeats are merged. A
#' file's stem is its name without `.cl`.
#' * `@depends` names stems, or symbols that another file lists under `@provides`.
#' * `@includes`, `@source_type` and `@source_origin` only describe a file.
#' * [The taggers][attach_kernel_call_tags] write the rest.
#'
#' A missing file or a cycle is an error that names it. Files are UTF-8. They are loaded without any
#' byte-order mark, and with `"\n"` after each line.
#' @param relative_path,subdir,kernel_relative_path,library_subdir Paths under a package's `cl/`.
#' @param package,kernel_package,library_package Installed packages.
#' @param verbose Whether to report each pass of the sort.
#' @param kernel_path A kernel's file.
#' @param library_dir A library's folder.
#' @param depends_tag The kernel's tag that names the stems that it needs. What those depend on is
#'   added.
#' @param index From [write_kernel_dependency_index()]. By default the library is read afresh, so
#'   that no stale index can mislead.
#' @param x What `load_library_for_kernel()` gave.
#' @param max_provides_symbols_per_shard The most symbols to show for a file.
#' @param ... Unused.
#' @return One string. That of `load_library_for_kernel()` has the class
#'   `nmathopencl_concatenated_lib` and the attributes `stems_requested` and `stems_loaded`.
#' @examples
#' nchar(load_kernel_source("nmath/bd0.cl"))
#' nchar(load_kernel_library("nmath"))
#' load_library_for_kernel_cross_package("src/dnorm_kernel.cl", "kiln", "nmath", "kiln")
#' @export
load_kernel_source <- function(relative_path, package = "kiln") {
  path <- packaged_path(relative_path, package, FALSE, "relative_path")
  noting_emptiness(read_source(path), path)
}

#' @rdname load_kernel_source
#' @export
load_kernel_library <- function(subdir, package = "kiln", verbose = FALSE) {
  folder <- packaged_path(subdir, package, TRUE, "subdir")
  if (check_flag(verbose)) {
    report_sort(read_library(folder))
  }
  noting_emptiness(join_sources(sorted_library(folder)$source), folder)
}

report_sort <- function(files) {
  message("Found ", length(files$stem), " files.")
  needs <- vapply(cpp_library_tag(files$handle, "depends"), commas, "")
  lines <- paste0("  ", files$stem, ifelse(nzchar(needs), " <- ", ""), needs)
  titles <- ifelse(files$pass == 0L, "Unresolved:\n", paste0("Pass ", files$pass, ":\n"))
  message(paste0(ifelse(duplicated(files$pass), "", titles), lines, collapse = "\n"))
}

#' @rdname load_kernel_source
#' @export
load_library_for_kernel <- function(kernel_path, library_dir, depends_tag = "all_depends",
                                    index = NULL) {
  check_path(kernel_path, FALSE)
  requested <- tag_values(kernel_path, check_tag(depends_tag)) %||% character()
  loaded <- needed_stems(requested, index_for(library_dir, index), kernel_path)
  sources <- vapply(shard_paths(library_dir, loaded), read_source, "", USE.NAMES = FALSE)
  source <- join_sources(sources)
  structure(
    source,
    stems_requested = requested, stems_loaded = loaded, kernel_path = full_path(kernel_path),
    library_dir = full_path(library_dir), depends_tag = depends_tag,
    nbytes_concatenated = nchar(source, "bytes"),
    provides = lapply(sources, function(shard) cpp_source_tags(shard)[["provides"]]),
    class = c("nmathopencl_concatenated_lib", "character")
  )
}

#' @rdname load_kernel_source
#' @export
load_library_for_kernel_cross_package <- function(kernel_relative_path, kernel_package,
                                                  library_subdir, library_package,
                                                  depends_tag = "all_depends_nmath") {
  load_library_for_kernel(
    packaged_path(kernel_relative_path, kernel_package, FALSE, "kernel_relative_path"),
    packaged_path(library_subdir, library_package, TRUE, "library_subdir"),
    depends_tag
  )
}

#' @rdname load_kernel_source
#' @export
print.nmathopencl_concatenated_lib <- function(x, ..., max_provides_symbols_per_shard = 80L) {
  most <- check_count(max_provides_symbols_per_shard)
  kernel <- attr(x, "kernel_path")
  loaded <- attr(x, "stems_loaded")
  symbols <- vapply(attr(x, "provides"), function(all) format_names(all, "", most), "")
  entries <- if (isTRUE(file.exists(kernel))) cpp_source_kernels(read_source(kernel))
  writeLines(strwrap(exdent = 4L, c(
    paste0(length(loaded), " library files, ", format_count(sum(nchar(x, "bytes"))), " bytes"),
    paste0("For ", basename(kernel %||% "a kernel"), ": ", commas(entries)),
    paste("Requested:", commas(attr(x, "stems_requested"))),
    "Loaded, with what each provides:",
    sprintf("%d. %s: %s", seq_along(loaded), loaded, symbols)
  )))
  invisible(x)
}
