# Runs the R tests on the installed package. An argument filters the files by name.
# Without the second variable, callr hides the end of forked workers from the parallel package.
Sys.setenv(NOT_CRAN = "true", PROCESSX_NOTIFY_OLD_SIGCHLD = "true")
results <- as.data.frame(testthat::test_dir(
  "tests/testthat",
  filter = if (length(commandArgs(TRUE)) > 0L) commandArgs(TRUE),
  perl = TRUE,
  package = "kiln",
  load_package = "installed",
  reporter = "summary",
  stop_on_failure = FALSE
))
failed <- results$failed > 0L | results$error
status <- ifelse(failed, "FAIL", ifelse(results$skipped, "skip", "ok"))
cat(sprintf("%-4s %s: %s\n", status, results$file, results$test), sep = "")
cat(sum(status == "ok"), "passed,", sum(failed), "failed,", sum(status == "skip"), "skipped\n")
quit(status = as.integer(any(failed)))
