# Prints the milliseconds that the product of ardea's vignette spends outside its kernel, for which
# one work item is launched. Usage: Rscript bench/kernels_wrapper.R kiln|ardea
library(commandArgs(TRUE), character.only = TRUE)
writeLines(con = file <- tempfile(fileext = ".cl"), "
  __kernel void product(__global float* output, const long M, const long K, const long N,
                        __global const float* A, __global const float* B) {
    long row = get_global_id(0), col = get_global_id(1);
    if (row >= M || col >= N) return;
    float sum = 0;
    for (long k = 0; k < K; k++) sum += A[row + k * M] * B[k + col * K];
    output[row + col * M] = sum;
  }")
context <- opencl_make_context(opencl_device_information()[[1]])
kernel <- opencl_make_kernelptr(opencl_make_program(file, context), "product")$product
given <- list(numeric(250000), 500L, 500L, 500L, rnorm(250000), rnorm(250000))
types <- rep(c("float", "long", "float"), c(1, 3, 2))
run <- function(n) {
  group <- if (n == 1L) c(1L, 1L, 1L)
  simple_wrapper("opencl", context, kernel, types, given, c(n, n, 1L), group)
}
expected <- c(matrix(given[[5]], 500) %*% matrix(given[[6]], 500))
stopifnot(all.equal(run(500L), expected, tolerance = 1e-5))
cat(median(replicate(9, system.time(for (i in 1:200) run(1L), FALSE)[["elapsed"]])) * 5, "\n")
