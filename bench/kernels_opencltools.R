# Compares kiln with the package opencltools, which must be installed, on that package's libraries.
peer <- asNamespace("opencltools")
root <- system.file("cl", package = "opencltools")
sets <- function(index) lapply(index$all_depends[sort(index$stems_ordered)], sort)
attempt <- function(code) tryCatch(suppressMessages(code), error = function(error) NULL)

for (folder in list.dirs(root, recursive = FALSE)) {
  theirs <- attempt(peer$write_kernel_dependency_index(folder, write = FALSE))
  ours <- attempt(kiln::write_kernel_dependency_index(folder, write = FALSE))
  stopifnot(is.null(ours) == is.null(theirs))
  if (!is.null(ours)) {
    needs <- theirs$depends
    stopifnot(
      identical(sets(ours), sets(theirs)),
      ours$load_order[unlist(needs)] < ours$load_order[rep(names(needs), lengths(needs))]
    )
  }
  cat(
    basename(folder), ": ", if (is.null(ours)) "neither sorts it" else "the same sets", "\n",
    sep = ""
  )
}

# Each reads the tags, index and manifest that the other wrote.
for (order in list(c("kiln", "opencltools"), c("opencltools", "kiln"))) {
  writer <- asNamespace(order[1])
  reader <- asNamespace(order[2])
  dir.create(copy <- tempfile())
  file.copy(
    file.path(root, c("ex_glmbayes_nmath", "ex_glmbayes_draft_src")), copy, recursive = TRUE
  )
  library <- file.path(copy, "ex_glmbayes_nmath")
  kernels <- dir(file.path(copy, "ex_glmbayes_draft_src"), "cl$", full.names = TRUE)
  invisible(capture.output(suppressMessages({
    writer$write_kernel_dependency_index(tags = writer$attach_kernel_dependency_tags(library))
    index <- readRDS(file.path(library, "kernel_dependency_index.rds"))
    calls <- writer$attach_kernel_call_tags(kernels, library, "nmath", TRUE)
    again <- reader$attach_kernel_call_tags(kernels, library, "nmath", TRUE, dry_run = TRUE)
    written <- writer$attach_cross_library_tags(kernels, library, index = index)
  })))
  stopifnot(identical(calls$depends, again$depends))
  for (i in seq_along(kernels)) {
    loaded <- reader$load_library_for_kernel(kernels[i], library, "all_depends_nmath", index)
    stopifnot(toString(attr(loaded, "stems_loaded")) == written$all_depends[i])
  }
  manifest <- reader$read_program_preload_manifest(source_package = order[2])
  writer$write_program_preload_manifest(manifest, path <- file.path(copy, "manifest.tsv"))
  for (twin in c("", "manifest.rds")) {
    unlink(file.path(copy, twin))
    stopifnot(identical(reader$read_program_preload_manifest(manifest_path = path), manifest))
  }
  cat(order[2], "reads what", order[1], "wrote\n")
}
