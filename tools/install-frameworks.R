wanted <- c("parsnip", "mlr3")
missing <- function() {
  wanted[!vapply(wanted, function(name) nzchar(system.file(package = name)), NA)]
}
if (length(missing()) > 0L) {
  # mlr3's dependencies use newer parts of checkmate than they declare.
  install.packages(c("checkmate", "lgr"), quiet = TRUE)
  install.packages(missing(), Ncpus = parallel::detectCores(), quiet = TRUE)
}
if (length(missing()) > 0L) {
  stop("Could not install ", toString(missing()), " from CRAN.")
}
