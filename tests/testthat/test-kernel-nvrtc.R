# NVIDIA's own compiler on the emulated driver, which loads its output but can't run it.
skip_if(Sys.getenv("KILN_TEST_NVRTC") == "", "not set up for NVRTC")

test_that("NVRTC compiles the statistics library", {
  source <- "__global__ void k(double* x) { x[0] = qnbinom(pf(*x, 2, 3, 1, 0), 2, .5, 1, 0); }"
  nmath <- system.file("cl", "nmath", package = "kiln")
  expect_s3_class(kiln_kernel(source, library = nmath), "kiln_kernel")
})

test_that("it takes standard headers, writes PTX, and names the user's line", {
  file <- withr::local_tempfile(fileext = ".cu", lines = c(
    "#include <math.h>", "#include <stdint.h>",
    "void __global__ plain(float* x, int n) { x[int32_t(ONE)] = INFINITY; }"
  ))
  context <- cuda_make_context("cuda")
  ptx <- withr::local_tempfile()
  cuda_make_program(file, context, ptx, c("-O3", "-D", "ONE=1", "--fmad", "false"))
  expect_match(readLines(ptx), ".entry plain(", fixed = TRUE, all = FALSE)
  writeLines(c(".version 8.0", readLines(ptx)), ptx <- withr::local_tempfile(fileext = ".ptx"))
  kernel <- cuda_make_kernelptr(cuda_make_program(ptx, context), context, "plain")$plain
  run <- function(...) {
    simple_wrapper("cuda", context, kernel, c(...), list(1, 1)[seq_along(c(...))], 1)
  }
  expect_refusal(run("float"), "argument", "takes 2 arguments")
  expect_refusal(run("float", "long"), "type", "Argument 2 .* 4 bytes")
  expect_refusal(
    kiln_kernel(c("", "__global__ void k() { nope(); }"), library = "nmath"), "argument", "source.2"
  )
})
