opencl_builtins <- c(
  paste0("get_", c(
    "work_dim", "global_id", "global_size", "global_offset", "global_linear_id", "local_id",
    "local_size", "local_linear_id", "enqueued_local_size", "group_id", "num_groups"
  )),
  "barrier", "work_group_barrier", "mem_fence", "read_mem_fence", "write_mem_fence",
  "async_work_group_copy", "async_work_group_strided_copy", "wait_group_events"
)

# `tags` has for each file a named character vector, or NULL to leave it. Says which change.
write_tags <- function(paths, tags, dry_run) {
  contents <- Map(function(path, own) {
    unless_null(own, cpp_with_tags(native_path(path), names(own), unname(own)))
  }, paths, tags)
  changed <- !vapply(contents, is.null, NA, USE.NAMES = FALSE)
  if (!check_flag(dry_run)) {
    write_together(contents[changed])
  }
  changed
}

header_functions <- function(files, closures) {
  headers <- which(tag_column(files, "source_type") == "h")
  code <- gsub("(?s)/\\*.*?\\*/|//[^\n]*", "", valid_text(files$source[headers]), perl = TRUE)
  prototype <- "(?m)^[ \t]*(?!typedef|return|else)(\\w+[ \t*]+)+\\w+[ \t]*\\([^;{}()]*\\)[^;{}#]*;"
  found <- regmatches(code, gregexpr(prototype, code, perl = TRUE))
  signature <- trimws(gsub("\\s+", " ", as.character(unlist(found))))
  name <- sub("^[^(]*?(\\w+) ?\\(.*", "\\1", signature, perl = TRUE)
  # A header may list what it only declares.
  provides <- replace(cpp_library_tag(files$handle, "provides"), headers, list(NULL))
  definer <- rep(seq_along(provides), lengths(provides))[match(name, unlist(provides))]
  lines <- as.character(unlist(strsplit(code, "\n", fixed = TRUE)))
  alias <- "^\\s*#\\s*define\\s+(\\w+)\\s+(\\w+)\\s*$"
  lines <- grep(alias, lines, value = TRUE)
  table <- data.frame(
    header = rep(files$stem[headers], lengths(found)), file_defined = files$stem[definer],
    function_name = name, function_signature = signature,
    define_alias = sub(alias, "\\2", lines)[match(name, sub(alias, "\\1", lines))],
    all_depends = closures[definer]
  )
  table[] <- lapply(table, function(column) replace(column, is.na(column), ""))
  table[!grepl("attribute_hidden", signature, fixed = TRUE), ]
}

#' Write the tags of kernels and libraries
#'
#' * `attach_kernel_call_tags()` finds the library's functions that each kernel calls, and writes
#'   `@library_deps`, `@calls_<lib>`, `@depends_<lib>` and `@calls_opencl_builtin`.
#' * `attach_cross_library_tags()` follows `@depends_<lib>` through the library, and writes
#'   `@all_depends_<lib>` and `@all_depends_<lib>_count`.
#' * `attach_kernel_dependency_tags()` writes `@load_order`, `@all_depends` and `@all_depends_count`
#'   in each of a library's own files, if it sorts.
#'
#' Only those lines change. Line endings are kept, a second run changes nothing, and if one file
#' can't be written then none is.
#' @inheritParams load_kernel_source
#' @param kernel_paths Kernels' files.
#' @param library_tag The `<lib>` in the tags' names.
#' @param overwrite_existing Whether to scan a kernel that has those tags already.
#' @param dry_run Whether to report without writing.
#' @param x What `attach_kernel_dependency_tags()` gave.
#' @param max_rows The most rows of a table to show.
#' @return Invisibly, a data frame with a row for each kernel, whose `changed` is `NA` for one that
#'   was skipped. `attach_kernel_dependency_tags()` gives a list with `ok`, `message`, `library_dir`
#'   and the data frames `sorted`, `unresolved` and `cycles`. If it is `ok`, there are also `tags`,
#'   and `header_functions`: the functions that files with `@source_type: h` declare.
#' @examples
#' nmath <- system.file("cl", "nmath", package = "kiln")
#' kernel <- tempfile(fileext = ".cl")
#' writeLines("__kernel void k(__global double* x) { x[0] = qt(x[0], 5.0, 1, 0); }", kernel)
#' attach_kernel_call_tags(kernel, nmath, "nmath")
#' attach_cross_library_tags(kernel, nmath)
#' readLines(kernel)
#'
#' print(attach_kernel_dependency_tags(nmath, dry_run = TRUE), max_rows = 5)
#' @export
attach_kernel_call_tags <- function(kernel_paths, library_dir, library_tag,
                                    overwrite_existing = FALSE, dry_run = FALSE) {
  lib <- check_tag(library_tag)
  check_flag(overwrite_existing)
  files <- read_library(library_dir)
  own <- paste0(c("calls_", "depends_"), lib)
  found <- lapply(check_files(kernel_paths), function(path) {
    source <- read_source(path)
    had <- cpp_source_tags(source)
    if (!overwrite_existing && any(tolower(own) %in% names(had))) {
      return(list(shown = vapply(had[tolower(c(own, "calls_opencl_builtin"))], commas, "")))
    }
    calls <- cpp_source_calls(source)
    providers <- cpp_library_providers(files$handle, calls, closed = FALSE)
    shown <- c(
      commas(calls[providers > 0L]), commas(sort(unique(files$stem[providers]), method = "radix")),
      commas(intersect(calls, opencl_builtins))
    )
    tags <- c(commas(union(had[["library_deps"]], lib)), shown[1:2], sub("^$", "(none)", shown[3L]))
    list(
      shown = shown, tags = stats::setNames(tags, c("library_deps", own, "calls_opencl_builtin"))
    )
  })
  tags <- lapply(found, `[[`, "tags")
  shown <- function(i) vapply(found, function(each) each$shown[[i]], "")
  invisible(data.frame(
    file = basename(kernel_paths), calls = shown(1L), depends = shown(2L),
    opencl_builtins = shown(3L),
    changed = replace(write_tags(kernel_paths, tags, dry_run), lengths(tags) == 0L, NA)
  ))
}

#' @rdname attach_kernel_call_tags
#' @export
attach_cross_library_tags <- function(kernel_paths, library_dir, depends_tag = "depends_nmath",
                                      index = NULL, dry_run = FALSE) {
  tag <- check_tag(depends_tag)
  index <- index_for(library_dir, index)
  direct <- lapply(check_files(kernel_paths), tag_values, tag)
  needed <- Map(needed_stems, lapply(direct, as.character), list(index), kernel_paths)
  tags <- Map(function(own, stems) {
    values <- c(length(stems), commas(stems))
    unless_null(own, stats::setNames(values, paste0("all_", tag, c("_count", ""))))
  }, direct, needed)
  invisible(data.frame(
    file = basename(kernel_paths), direct_stems = vapply(direct, commas, ""),
    all_depends_count = lengths(needed), all_depends = vapply(needed, commas, ""),
    changed = write_tags(kernel_paths, tags, dry_run)
  ))
}

#' @rdname attach_kernel_call_tags
#' @export
attach_kernel_dependency_tags <- function(library_dir, dry_run = FALSE) {
  check_flag(dry_run)
  files <- read_library(library_dir)
  result <- c(
    list(
      ok = !nzchar(files$problem), message = files$problem, library_dir = full_path(library_dir)
    ),
    sort_tables(files)
  )
  if (result$ok) {
    closures <- cpp_library_closures(files$handle)
    tags <- data.frame(
      file = files$stem, source_origin = tag_column(files, "source_origin"),
      result$sorted[c("source_type", "includes", "depends", "provides")],
      load_order = seq_along(files$stem), all_depends = vapply(closures, commas, ""),
      all_depends_count = lengths(closures)
    )
    tags$changed <- write_tags(files$path, dry_run = dry_run, Map(
      c,
      all_depends_count = tags$all_depends_count, all_depends = tags$all_depends,
      load_order = tags$load_order
    ))
    result$message <- paste0(
      "Sorted ", nrow(tags), " files. The tags of ", sum(tags$changed),
      if (dry_run) " would change." else " changed."
    )
    result$tags <- tags
    result$header_functions <- header_functions(files, tags$all_depends)
  }
  invisible(structure(result, class = c("opencl_dependency_tags", "list")))
}

#' @rdname attach_kernel_call_tags
#' @export
print.opencl_dependency_tags <- function(x, max_rows = 50, ...) {
  most <- check_count(max_rows, 0L)
  writeLines(x$message)
  table <- if (x$ok) {
    x$tags[c("load_order", "file", "all_depends_count", "depends")]
  } else {
    x$unresolved[c("file", "missing_depends", "blocked_by")]
  }
  print(utils::head(table, most), ..., row.names = FALSE, right = FALSE)
  if (nrow(table) > most) {
    cat("and", nrow(table) - most, "more\n")
  }
  invisible(x)
}
