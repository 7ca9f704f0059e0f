index_name <- "kernel_dependency_index.rds"

new_index <- function(library_dir, stems, depends, all_depends) {
  list(
    version = 1L, generated_at = Sys.time(), library_dir = full_path(library_dir),
    library_name = basename(full_path(library_dir)), stems_ordered = stems,
    load_order = stats::setNames(seq_along(stems), stems),
    depends = stats::setNames(depends, stems), all_depends = stats::setNames(all_depends, stems),
    n_files = length(stems)
  )
}

# Without the closures, which may grow as the square of the library.
index_for <- function(library_dir, index) {
  check_path(library_dir, TRUE)
  if (is.null(index)) {
    files <- sorted_library(library_dir)
    return(list(stems_ordered = files$stem, depends = stats::setNames(files$depends, files$stem)))
  }
  valid <- is.list(index) && identical(as.numeric(index[["version"]]), 1) &&
    is.character(index[["stems_ordered"]]) && is.list(index[["depends"]])
  if (!valid || any(grepl("[/\\\\]", index$stems_ordered))) {
    abort_must_be("index", "an index of version 1 from `write_kernel_dependency_index()`", index)
  }
  index
}

# For each vector of stems, the places of those that are among `stems`.
places_among <- function(vectors, stems) {
  places <- match(unlist(vectors, use.names = FALSE), stems)
  owners <- factor(rep(seq_along(vectors), lengths(vectors)), seq_along(vectors))
  unname(split(places[!is.na(places)], owners[!is.na(places)]))
}

# These stems and all that they depend on, in load order.
needed_stems <- function(requested, index, user) {
  stems <- index$stems_ordered
  requested <- ifelse(requested %in% stems, requested, sub("[.]cl$", "", requested))
  unknown <- setdiff(requested, stems)
  if (length(unknown) > 0L) {
    warning(
      "'", user, "' names files that the library lacks: ", commas(unknown), ".", call. = FALSE
    )
  }
  places <- places_among(index$depends[stems], stems)
  needed <- stems %in% requested
  # A file follows those that it depends on, so one pass backward finds them all.
  for (i in rev(seq_along(stems))) {
    if (needed[i]) needed[places[[i]]] <- TRUE
  }
  stems[needed]
}

shard_paths <- function(library_dir, stems) {
  paths <- file.path(library_dir, sprintf("%s.cl", stems))
  upper <- sub("cl$", "CL", paths)
  as.character(ifelse(!file.exists(paths) & file.exists(upper), upper, paths))
}

index_files <- function(index, path) {
  rows <- paste(index$stems_ordered, vapply(index$all_depends, commas, ""), sep = "\t")
  stats::setNames(
    list(rds_bytes(index), c("stem\tall_depends", rows)), c(path, with_extension(path, "tsv"))
  )
}

#' Index a kernel library, or copy part of it
#'
#' `write_kernel_dependency_index()` writes a library's order and dependencies as an RDS file and a
#' `.tsv` twin, in the format of the package opencltools. `extract_library_subset()` copies the
#' files that some kernels need, with an index of just those.
#' @inheritParams load_kernel_source
#' @param tags From [attach_kernel_dependency_tags()], in place of `library_dir`.
#' @param output_path The RDS file. By default `kernel_dependency_index.rds` in the library.
#' @param write Whether to write the files.
#' @param verbose Whether to name the files that are written.
#' @param kernel_paths Kernels' files.
#' @param dest_dir A folder. If it does not exist, nothing is copied, with a warning.
#' @param overwrite Whether to replace files of the same name in `dest_dir`.
#' @param x What `extract_library_subset()` gave.
#' @return Invisibly, the index: a list with `version`, `generated_at`, `library_dir`,
#'   `library_name`, `stems_ordered`, `load_order`, `depends`, `all_depends` and `n_files`.
#'   `extract_library_subset()` gives a data frame with `stem`, `source`, `dest` and `copied`.
#' @examples
#' nmath <- system.file("cl", "nmath", package = "kiln")
#' index <- write_kernel_dependency_index(nmath, write = FALSE)
#' index$all_depends$normal
#'
#' kernel <- system.file("cl", "src", "dnorm_kernel.cl", package = "kiln")
#' dir.create(folder <- tempfile())
#' extract_library_subset(kernel, nmath, folder, "all_depends_nmath", index)
#' @export
write_kernel_dependency_index <- function(library_dir = NULL, tags = NULL, output_path = NULL,
                                          write = TRUE, verbose = FALSE) {
  check_flag(verbose)
  if (!is.null(tags)) {
    if (!inherits(tags, "opencl_dependency_tags") || !isTRUE(tags$ok)) {
      abort_must_be("tags", "a result of `attach_kernel_dependency_tags()` that is `ok`", tags)
    }
    library_dir <- check_path(library_dir %||% tags$library_dir, TRUE, "library_dir")
    if (!is_same_file(library_dir, tags$library_dir)) {
      abort_kiln("argument", "`tags` is for '", tags$library_dir, "', not for `library_dir`.")
    }
  }
  files <- sorted_library(library_dir)
  index <- new_index(library_dir, files$stem, files$depends, cpp_library_closures(files$handle))
  if (check_flag(write)) {
    path <- check_string(output_path %||% file.path(library_dir, index_name), "output_path")
    if (path == with_extension(path, "tsv")) {
      abort_must_be("output_path", "the RDS file and not its twin", path)
    }
    written <- write_together(index_files(index, path))
    if (verbose) message("Wrote ", format_names(written, "'"), ".")
  }
  invisible(index)
}

#' @rdname write_kernel_dependency_index
#' @export
extract_library_subset <- function(kernel_paths, library_dir, dest_dir, depends_tag = "all_depends",
                                   index = NULL, overwrite = FALSE) {
  check_flag(overwrite)
  index <- index_for(library_dir, index)
  if (is_same_file(check_string(dest_dir), library_dir)) {
    abort_kiln("argument", "`dest_dir` is the library itself.")
  }
  tag <- check_tag(depends_tag)
  requested <- unlist(lapply(check_files(kernel_paths), tag_values, tag)) %||% character()
  stems <- needed_stems(unique(requested), index, commas(basename(kernel_paths)))
  indexes <- c(index_name, with_extension(index_name, "tsv"))
  sources <- c(
    check_files(shard_paths(library_dir, stems), "index"), file.path(library_dir, indexes)
  )
  plan <- data.frame(
    stem = c(stems, indexes), source = sources, dest = file.path(dest_dir, basename(sources))
  )
  plan$copied <- dir.exists(dest_dir) & (overwrite | !file.exists(plan$dest))
  if (dir.exists(dest_dir)) {
    closures <- places_among(index$depends[stems], stems)
    for (i in seq_along(stems)) {
      closures[[i]] <- sort(unique(c(closures[[i]], unlist(closures[closures[[i]]]))))
    }
    own <- new_index(dest_dir, stems, index$depends[stems], lapply(closures, function(i) stems[i]))
    contents <- c(lapply(sources[seq_along(stems)], file_bytes), index_files(own, index_name))
    write_together(stats::setNames(contents, plan$dest)[plan$copied])
  } else {
    warning("`dest_dir` does not exist, so nothing was copied.", call. = FALSE)
  }
  structure(
    plan,
    kernel_paths = kernel_paths, library_dir = library_dir, dest_dir = dest_dir,
    depends_tag = depends_tag, manifest_only = !dir.exists(dest_dir),
    class = c("nmathopencl_lib_extract_df", "data.frame")
  )
}

#' @rdname write_kernel_dependency_index
#' @export
print.nmathopencl_lib_extract_df <- function(x, ...) {
  shown <- as.data.frame(x)
  if (all(c("dest", "copied") %in% names(x))) {
    cat(
      sum(x$copied), " of ", nrow(x), " files copied to ", unique(dirname(x$dest)), "\n", sep = ""
    )
    shown <- data.frame(file = basename(x$dest), copied = x$copied)
  }
  print(shown, ...)
  invisible(x)
}
