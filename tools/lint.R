# lintr looks names up in the session, so it gets what the tests and benchmarks load.
library(kiln)
library(testthat)
sources <- Sys.glob(c("tests/testthat/helper*.R", "inst/examples/llama*.R"))
for (file in c(sources, "bench/measure.R", "bench/workloads.R")) {
  source(file)
}
found <- lintr::lint_dir(exclusions = list("build", "R/cpp11.R"))
print(found)
quit(status = as.integer(length(found) > 0L))
