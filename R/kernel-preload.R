manifest_columns <- c("rank", "kind", "rel_path")

checked_manifest <- function(manifest, what, kind) {
  refuse <- function(...) abort_kiln(kind, what, " must have ", ..., ".")
  if (!is.data.frame(manifest) || !all(manifest_columns %in% names(manifest))) {
    refuse("the columns ", format_names(manifest_columns))
  }
  entries <- lapply(manifest[manifest_columns], function(column) trimws(as.character(column)))
  rank <- suppressWarnings(as.numeric(entries$rank))
  if (!is_whole(rank, 1L) || anyDuplicated(rank)) {
    refuse("ranks that are different whole numbers from 1")
  }
  kinds <- tolower(entries$kind)
  if (!all(kinds %in% c("file", "library"))) {
    refuse(
      "the kinds \"file\" and \"library\", not ",
      format_names(setdiff(kinds, c("file", "library")), "\"")
    )
  }
  paths <- entries$rel_path
  outside <- is.na(paths) | grepl("^$|^[/\\\\~]|^.:|(^|[/\\\\])[.][.]($|[/\\\\])|[\t\r\n\"]", paths)
  if (any(outside)) {
    refuse("paths under `cl/`, not ", format_names(paths[outside], "'"))
  }
  sorted <- order(rank)
  data.frame(rank = as.integer(rank)[sorted], kind = kinds[sorted], rel_path = paths[sorted])
}

read_manifest_table <- function(path) {
  lines <- strsplit(read_source(path), "\n", fixed = TRUE)[[1L]]
  cells <- strsplit(lines[!grepl("^\\s*(#[^\t]*)?$", lines)], "\t", fixed = TRUE)
  cells <- lapply(cells, function(row) gsub("^\"|\"$", "", trimws(row)))
  places <- match(manifest_columns, tolower(unlist(cells[1L])))
  if (anyNA(places)) {
    abort_kiln(
      "file", "'", path, "' must start with the columns ", format_names(manifest_columns),
      ", between tabs."
    )
  }
  is_long <- vapply(cells, function(row) any(nzchar(row[-seq_along(cells[[1L]])])), NA)
  if (any(is_long)) {
    abort_kiln("file", "Row ", which.max(is_long) - 1L, " of '", path, "' has too many cells.")
  }
  columns <- lapply(places, function(place) vapply(cells[-1L], `[`, "", place))
  checked_manifest(
    as.data.frame(columns, col.names = manifest_columns), paste0("'", path, "'"), "file"
  )
}

manifest_location <- function(manifest_relative_path, source_package, manifest_path) {
  check_string(manifest_relative_path)
  unless_null(manifest_path, check_string(manifest_path)) %||%
    file.path(packaged_path(".", source_package, TRUE, "source_package"), manifest_relative_path)
}

#' The sources that go before every kernel
#'
#' A preload manifest is a tab-separated file under a package's `cl/`. Its columns are `rank`, from
#' 1; `kind`, which is `file` or `library`; and `rel_path`, under `cl/`. `load_program_preload()`
#' joins what it lists. `write_program_preload_manifest()` writes it with an `.rds` twin, which
#' readers prefer, so call that again after an edit.
#' @param manifest_relative_path The manifest's path under `cl/`.
#' @param source_package An installed package.
#' @param manifest_path The `.tsv` file itself, in place of those two.
#' @param manifest A data frame with the three columns, in place of the file's.
#' @param write Whether to write the files.
#' @param verbose Whether to report the files that are written, or each library's sort.
#' @param x What `load_program_preload()` gave.
#' @param ... Unused.
#' @return The manifest as a data frame in order of rank. The writer gives, invisibly, the list that
#'   it saves, with that as `entries`. `load_program_preload()` gives one string.
#' @examples
#' read_program_preload_manifest()
#' load_program_preload()
#' @export
read_program_preload_manifest <- function(manifest_relative_path = "program_preload_manifest.tsv",
                                          source_package = "kiln", manifest_path = NULL) {
  path <- manifest_location(manifest_relative_path, source_package, manifest_path)
  twin <- with_extension(path, "rds")
  if (!file.exists(twin)) {
    return(read_manifest_table(path))
  }
  saved <- read_rds(twin)
  if (!is.list(saved) || !identical(as.character(saved[["version"]]), "1")) {
    abort_kiln("file", "'", twin, "' is no manifest of version 1.")
  }
  checked_manifest(saved[["entries"]], paste0("'", twin, "'"), "file")
}

#' @rdname read_program_preload_manifest
#' @export
write_program_preload_manifest <- function(manifest = NULL, manifest_path = NULL,
                                           source_package = "kiln",
                                           manifest_relative_path = "program_preload_manifest.tsv",
                                           write = TRUE, verbose = FALSE) {
  check_flag(verbose)
  path <- manifest_location(manifest_relative_path, source_package, manifest_path)
  path <- with_extension(path, "tsv")
  entries <- unless_null(manifest, checked_manifest(manifest, "`manifest`", "argument")) %||%
    read_manifest_table(path)
  saved <- list(
    version = 1L, generated_at = Sys.time(), source_package = check_string(source_package),
    manifest_relative_path = manifest_relative_path, manifest_path = full_path(path),
    entries = entries
  )
  if (check_flag(write)) {
    lines <- do.call(paste, c(unname(Map(c, manifest_columns, entries)), sep = "\t"))
    contents <- stats::setNames(list(rds_bytes(saved), lines), c(with_extension(path, "rds"), path))
    # A table that was read from the file keeps its comments.
    written <- write_together(if (is.null(manifest)) contents[1L] else contents)
    if (verbose) message("Wrote ", format_names(written, "'"), ".")
  }
  invisible(saved)
}

#' @rdname read_program_preload_manifest
#' @export
load_program_preload <- function(manifest_relative_path = "program_preload_manifest.tsv",
                                 source_package = "kiln", verbose = FALSE, manifest = NULL) {
  check_flag(verbose)
  entries <- unless_null(manifest, checked_manifest(manifest, "`manifest`", "argument")) %||%
    read_program_preload_manifest(manifest_relative_path, source_package)
  source <- join_sources(Map(function(kind, path) {
    switch(kind,
      file = load_kernel_source(path, source_package),
      library = load_kernel_library(path, source_package, verbose)
    )
  }, entries$kind, entries$rel_path))
  structure(
    source,
    source_package = source_package, manifest_relative_path = manifest_relative_path,
    n_entries = nrow(entries), nbytes_concatenated = nchar(source, "bytes"),
    class = c("opencltools_program_preload", "character")
  )
}

#' @rdname read_program_preload_manifest
#' @export
print.opencltools_program_preload <- function(x, ...) {
  cat(
    "Preloaded source from ", attr(x, "source_package"), ": ", attr(x, "n_entries"), " entries, ",
    format_count(sum(nchar(x, "bytes"))), " bytes\n",
    sep = ""
  )
  invisible(x)
}
