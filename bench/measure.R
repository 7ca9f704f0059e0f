setting <- function(name, usual) as.integer(Sys.getenv(name, usual))

seconds <- function(code) {
  started <- Sys.time()
  force(code)
  as.numeric(Sys.time() - started, units = "secs")
}

status_megabytes <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}

# The most that `code` adds to the memory in use.
peak_megabytes <- function(code) {
  invisible(gc())
  writeLines("5", "/proc/self/clear_refs")
  before <- status_megabytes("VmRSS")
  force(code)
  status_megabytes("VmHWM") - before
}

# The numbers that a script in bench/ prints, or NA if PYTHON is not set.
from_python <- function(script, ...) {
  python <- Sys.getenv("PYTHON")
  if (python == "") {
    return(NA)
  }
  # R puts the system's libraries first, and they would hide those that PyTorch brings.
  folders <- strsplit(Sys.getenv("LD_LIBRARY_PATH"), ":")[[1L]]
  folders <- paste(folders[!startsWith(folders, "/usr/lib/")], collapse = ":")
  printed <- system2(
    python, c(file.path("bench", script), ...), TRUE,
    env = paste0("LD_LIBRARY_PATH=", shQuote(folders))
  )
  stopifnot(is.null(attr(printed, "status")))
  as.numeric(printed)
}
