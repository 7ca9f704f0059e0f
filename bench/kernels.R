# Users' kernels against their targets. Usage: Rscript bench/kernels.R DEVICE [PART...], from the
# repository's root. The parts are launch, wrapper, pgamma, accuracy and sort.
library(kiln)
`%||%` <- rlang::`%||%`
source("tests/testthat/helper-kernels.R")
source("tests/testthat/helper-nmath.R")
device <- commandArgs(TRUE)[1]

# The median for one call.
seconds <- function(f, calls = 1L, rounds = 9L) {
  median(replicate(rounds, {
    start <- Sys.time()
    for (i in seq_len(calls)) f()
    as.numeric(Sys.time() - start, units = "secs") / calls
  }))
}
report <- function(...) cat(device, ": ", sprintf(...), "\n", sep = "")

parts <- list()

# With no work items and an empty output, a call does all of kiln's work and none of the driver's.
parts$launch <- function() {
  add <- kiln_kernel(device = device, in_language(device = device, "
    __kernel void add(__global float* y, __global const float* x, float a, int n) {
      int i = get_global_id(0);
      if (i < n) y[i] = x[i] + a;
    }"))
  x <- ag_tensor(1:256, device = device, dtype = "f32")
  full <- kiln_output(256)
  empty <- kiln_output(0)
  own <- seconds(function() add(empty, x, 1, 0L), calls = 10000L)
  whole <- seconds(function() {
    for (i in 1:5000) y <- add(full, x, 1, 256L)$y
    stopifnot(as.numeric(y) == 2:257)
  })
  report("a launch on tensors takes %.1f us, of which kiln's own are %.1f (target 10)",
         1e6 * whole / 5000, 1e6 * own)
}

# On the first OpenCL device. ardea needs R 4.5, so ARDEA_RSCRIPT names an Rscript that has it.
parts$wrapper <- function() {
  time <- function(rscript, package) {
    as.numeric(system2(rscript, c("bench/kernels_wrapper.R", package), stdout = TRUE))
  }
  ours <- time(file.path(R.home("bin"), "Rscript"), "kiln")
  peer <- Sys.getenv("ARDEA_RSCRIPT")
  theirs <- if (nzchar(peer)) time(peer, "ardea") else NA
  report("simple_wrapper() outside the kernel: %.2f ms; ardea %.2f ms; ratio %.2f (target 0.5)",
         ours, theirs, ours / theirs)
}

parts$pgamma <- function() {
  source <- in_language(load_kernel_source("src/pgamma_kernel.cl"), device)
  kernel <- kiln_kernel(source, library = "nmath", device = device)
  # A multiple of any work group, as this kernel has no check of its index.
  x <- rgamma(10000384, 4.5)
  ours <- function() kernel(kiln_output(length(x)), x, 4.5, 1, TRUE, FALSE)$p
  in_r <- system.time(expected <- pgamma(x, 4.5))[["elapsed"]]
  error <- max(abs(ours() / expected - 1))
  time <- seconds(ours, rounds = 7L)
  report("10 million pgamma values: %.1f ms; R %.0f ms; %.1f times (target 50); error %.1e",
         1e3 * time, 1e3 * in_r, in_r / time, error)
}

parts$accuracy <- function() {
  evaluate <- nmath_kernel(device)
  excess <- lapply(nmath_names, nmath_excess, evaluate = evaluate, points = 60L)
  worst <- stats::setNames(vapply(excess, max, 0), nmath_names)
  edges <- vapply(nmath_names, function(name) nrow(nmath_wrong_edges(evaluate, name)), 0)
  report("%d cases; the largest shares of the allowed error: %s; wrong edges: %s",
         sum(lengths(excess)),
         toString(head(sprintf("%s %.2g", names(worst), worst)[order(-worst)], 5L)),
         toString(c(sum(edges), names(edges)[edges > 0])))
}

parts$sort <- function() {
  for (n in c(2000, 20000)) {
    package <- file.path(tempfile(), "shards")
    dir.create(folder <- file.path(package, "cl", "all"), recursive = TRUE)
    dir.create(file.path(package, "Meta"))
    writeLines(c("Package: shards", "Version: 1.0"), file.path(package, "DESCRIPTION"))
    about <- list(DESCRIPTION = c(Package = "shards", Version = "1.0"))
    saveRDS(about, file.path(package, "Meta", "package.rds"))
    stems <- sample(sprintf("f%05d", seq_len(n)))
    for (i in seq_len(n)) {
      needs <- if (i > 1) stems[c(i - 1, sample.int(i - 1, min(3, i - 1)))]
      writeLines(
        c(
          paste("// @depends:", toString(needs)), paste("// is", stems[i]), rep(strrep("x", 60), 30)
        ),
        file.path(folder, paste0(stems[i], ".cl"))
      )
    }
    .libPaths(c(dirname(package), .libPaths()))
    lines <- strsplit(load_kernel_library("all", "shards"), "\n", fixed = TRUE)[[1]]
    stopifnot(identical(substring(lines[startsWith(lines, "// is")], 7L), stems))
    report("%d files are read, sorted and joined in %.3f s (target %g)", n,
           seconds(function() load_kernel_library("all", "shards"), rounds = 5L), n / 1e4)
  }
}

for (part in if (length(commandArgs(TRUE)) > 1L) commandArgs(TRUE)[-1] else names(parts)) {
  parts[[part]]()
}
