# The tables that describe a library's sort, and copies of its files in that order.

tag_column <- function(files, tag) {
  valid_text(vapply(cpp_library_tag(files$handle, tag), commas, ""))
}

sort_tables <- function(files) {
  all <- data.frame(order = seq_along(files$stem), pass = files$pass, file = files$stem)
  for (tag in c("source_type", "depends", "includes", "provides")) {
    all[[tag]] <- tag_column(files, tag)
  }
  blocked <- files$pass == 0L
  unresolved <- all[blocked, -(1:2)]
  unresolved$missing_depends <- vapply(files$missing[blocked], commas, "")
  waiting <- places_among(files$depends[blocked], unresolved$file)
  unresolved$blocked_by <- vapply(waiting, function(i) commas(unresolved$file[i]), "")
  row.names(unresolved) <- NULL
  paths <- vapply(files$cycles, function(cycle) paste(c(cycle, cycle[1L]), collapse = " -> "), "")
  list(
    sorted = all[!blocked, ], unresolved = unresolved,
    cycles = data.frame(cycle_length = lengths(files$cycles), cycle_path = paths)
  )
}

staged_names <- function(sorted, unresolved) {
  width <- max(3L, nchar(length(sorted)))
  c(
    sprintf("sorted/%s_%s.cl", formatC(seq_along(sorted), width = width, flag = "0"), sorted),
    sprintf("unresolved/%s.cl", unresolved)
  )
}

staging_reports <- c("sorted_files.csv", "unresolved_files.csv")

# What an earlier staging wrote, by its own reports.
staged_before <- function(output_dir) {
  stems <- lapply(file.path(output_dir, staging_reports), function(path) {
    table <- tryCatch(
      suppressWarnings(utils::read.csv(
        path, colClasses = "character", na.strings = character(), encoding = "UTF-8"
      )),
      error = function(error) NULL
    )
    if (all(c("file", "source_type", "depends") %in% names(table))) basename(table$file)
  })
  is_report <- !vapply(stems, is.null, NA)
  file.path(output_dir, c(staging_reports[is_report], staged_names(stems[[1L]], stems[[2L]])))
}

#' Copy a kernel library in sorted order
#'
#' For a library that does not yet sort. The files that do are copied to `sorted/` under numbered
#' names, and the rest to `unresolved/`, each with a CSV report.
#' @inheritParams load_kernel_source
#' @param output_dir A folder, which is made if need be.
#' @param overwrite Whether to write into a folder that is not empty. Only what an earlier staging
#'   wrote there is removed or replaced.
#' @return Invisibly, a list with the data frames `sorted` and `unresolved`, and the folders
#'   `sorted_dir` and `unresolved_dir`.
#' @examples
#' staged <- stage_kernel_dependency_sort(system.file("cl", "nmath", package = "kiln"), tempfile())
#' head(list.files(staged$sorted_dir))
#' @export
stage_kernel_dependency_sort <- function(library_dir, output_dir, overwrite = FALSE) {
  files <- read_library(library_dir)
  folders <- file.path(check_string(output_dir), c("sorted", "unresolved"))
  if (any(is_same_file(library_dir, c(output_dir, folders)))) {
    abort_kiln("argument", "`output_dir` would put the copies among the library's own files.")
  }
  if (!check_flag(overwrite) && length(dir(output_dir, all.files = TRUE, no.. = TRUE)) > 0L) {
    abort_kiln("file", "'", output_dir, "' is not empty.", hint = "Set `overwrite = TRUE`.")
  }
  tables <- sort_tables(files)[c("sorted", "unresolved")]
  contents <- c(lapply(files$path, file_bytes), lapply(tables, csv_lines))
  names(contents) <- file.path(
    output_dir, c(staged_names(tables$sorted$file, tables$unresolved$file), staging_reports)
  )
  earlier <- staged_before(output_dir)
  foreign <- Filter(file.exists, setdiff(names(contents), earlier))
  if (length(foreign) > 0L) {
    abort_kiln(
      "file", "Staging would replace ", format_names(foreign, "'"), ", which it did not write."
    )
  }
  lapply(folders, dir.create, showWarnings = FALSE, recursive = TRUE)
  write_together(contents)
  unlink(setdiff(earlier, names(contents)), expand = FALSE)
  invisible(c(tables, sorted_dir = folders[1L], unresolved_dir = folders[2L]))
}
