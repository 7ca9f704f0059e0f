# lintr looks names up in the session, so it gets what the tests and benchmarks load.
library(kiln)
library(testthat)
for (file in c(Sys.glob("tests/testthat/helper*.R"), "bench/measure.R", "bench/workloads.R")) {
  source(file)
}
found <- lintr::lint_dir(exclusions = list("build", "R/cpp11.R"))
print(found)
quit(status = as.integer(length(found) > 0L))
