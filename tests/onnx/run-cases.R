# Runs the cases that case_file.py wrote, and prints those that fail.
# Usage: Rscript tests/onnx/run-cases.R FOLDER [DEVICE] [PATTERN]
library(kiln)
arguments <- commandArgs(TRUE)
arguments <- c(arguments, c("", "cpu", "")[-seq_along(arguments)])
stored <- file.path(arguments[1], "numbers.f64")
stored <- readBin(stored, "double", file.size(stored) / 8)

shaped <- function(values, shape) if (length(shape) > 0L) array(values, shape) else values
numbers <- function(start, shape) shaped(stored[start + seq_len(prod(shape))], shape)

each_within <- function(relative, absolute) {
  function(found, expected) {
    near <- is.finite(expected) & abs(found - expected) <= absolute + relative * abs(expected)
    isTRUE(all(ifelse(is.na(expected), is.na(found), found == expected | near)))
  }
}

norm_within <- function(relative) {
  function(found, expected) isTRUE(sum((found - expected)^2) <= relative^2 * sum(expected^2))
}

same <- function(found, expected, agrees) {
  if (!identical(dim(found) %||% length(found), dim(expected) %||% length(expected))) {
    return(FALSE)
  }
  if (is.list(expected)) {
    return(all(unlist(Map(same, found, expected, list(agrees)))))
  }
  if (is.numeric(expected)) agrees(c(found), c(expected)) else identical(c(found), c(expected))
}
`%||%` <- rlang::`%||%`

# A second run replays what the first compiled.
verdict <- function(case) {
  model <- onnx_load(case$path, device = arguments[2])
  for (run in 1:2) {
    found <- kiln:::cpp_onnx_run(kiln:::onnx_session(model), case$inputs, TRUE)
    if (!same(found, case$outputs, case$agrees)) {
      difference <- all.equal(unlist(case$outputs), unname(unlist(found)), tolerance = 0)
      return(paste0("run ", run, " is wrong. ", difference[1]))
    }
  }
  "pass"
}

lines <- readLines(file.path(arguments[1], "cases.txt"), encoding = "UTF-8")
chosen <- grepl(arguments[3], sub('^[^"]*"([^"]*)".*', "\\1", lines), perl = TRUE)
verdicts <- vapply(lines[chosen], FUN.VALUE = "", function(line) {
  case <- eval(str2lang(line))
  result <- tryCatch(verdict(case), kiln_error = conditionMessage)
  if (result != "pass") cat(case$name, ": ", result, "\n", sep = "")
  result
})
cat(sum(verdicts == "pass"), "of", length(verdicts), "cases pass on", arguments[2], "\n")
quit(status = as.integer(length(lines) == 0L || any(verdicts != "pass")))
