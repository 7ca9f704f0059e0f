# Writing several files as one change.

# `contents` has raw vectors or lines, named by path. All are written beside their places before any
# is moved there, and if a move fails, the earlier ones are undone.
write_together <- function(contents, modes = NULL) {
  targets <- full_path(names(contents) %||% character())
  beside <- function(prefix) vapply(dirname(targets), tempfile, "", pattern = prefix)
  partial <- beside(".kiln-new-")
  kept <- beside(".kiln-old-")
  existed <- file.exists(targets)
  moved <- 0L
  on.exit({
    undone <- seq_len(if (moved < length(targets)) moved else 0L)
    unlink(targets[undone][!existed[undone]], expand = FALSE)
    restored <- undone[existed[undone]]
    file.rename(kept[restored], targets[restored])
    unlink(c(partial, kept), expand = FALSE)
  })
  refuse <- function(i) {
    abort_kiln("file", "Can't write '", names(contents)[i], "', so no file was changed.")
  }
  for (i in seq_along(targets)) {
    is_locked <- existed[i] && (dir.exists(targets[i]) || file.access(targets[i], 2L) != 0L)
    if (is_locked || !wrote_bytes(contents[[i]], partial[i])) {
      refuse(i)
    }
    if (existed[i] && !file.copy(targets[i], kept[i], copy.date = TRUE)) {
      refuse(i)
    }
    if (existed[i] || !is.null(modes)) {
      Sys.chmod(partial[i], modes[i] %||% file.mode(targets[i]), use_umask = !is.null(modes))
    }
  }
  for (i in seq_along(targets)) {
    if (!suppressWarnings(file.rename(partial[i], targets[i]))) {
      refuse(i)
    }
    moved <- i
  }
  invisible(names(contents) %||% character())
}

wrote_bytes <- function(contents, path) {
  if (!is.raw(contents)) {
    contents <- charToRaw(enc2utf8(paste0(contents, "\n", collapse = "")))
  }
  suppressWarnings(try(writeBin(contents, path), silent = TRUE))
  isTRUE(file.size(path) == length(contents))
}

file_bytes <- function(path) readBin(path, "raw", file.size(path))

rds_bytes <- function(object) serialize(object, NULL, version = 2L)

read_rds <- function(path) {
  tryCatch(suppressWarnings(readRDS(path)), error = function(error) {
    abort_kiln("file", "Can't read '", path, "'. It is damaged, or is no RDS file.")
  })
}

with_extension <- function(path, extension) {
  paste0(sub("[.](rds|tsv)$", "", path, ignore.case = TRUE), ".", extension)
}

csv_lines <- function(table) {
  quoted <- function(x) if (is.character(x)) sprintf("\"%s\"", gsub("\"", "\"\"", x)) else x
  c(
    paste(quoted(names(table)), collapse = ","),
    do.call(paste, c(unname(lapply(table, quoted)), sep = ","))
  )
}
