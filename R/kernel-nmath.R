#' The statistics library for kernels
#'
#' `kiln_kernel(source, library = "nmath")` gives a kernel in OpenCL C or CUDA C++ the functions
#' below, in double precision. They have the names and arguments of R's C interface, so the
#' exponential and the gamma take a scale, and `give_log`, `lower_tail` and `log_p` are never left
#' out. An argument out of range gives `NaN`, with no warning. The sources are in
#' `system.file("cl", "nmath", package = "kiln")`, and example kernels in `cl/src`.
#' @section Distributions:
#' Each has `d*(x, ..., give_log)`, `p*(q, ..., lower_tail, log_p)`, `q*(p, ..., lower_tail, log_p)`
#' and `r*(&stream, ...)`.
#'
#' | Name | Parameters |
#' |---|---|
#' | `norm`, `lnorm` | `mean`, `sd` |
#' | `logis`, `cauchy` | `location`, `scale` |
#' | `unif` | `low`, `high` |
#' | `exp` | `scale` |
#' | `gamma`, `weibull` | `shape`, `scale` |
#' | `beta` | `a`, `b` |
#' | `chisq`, `t` | `df` |
#' | `f` | `df1`, `df2` |
#' | `binom`, `nbinom` | `size`, `prob` |
#' | `nbinom_mu` | `size`, `mu` |
#' | `pois` | `lambda` |
#' @section Other functions:
#' `gammafn`, `lgammafn`, `lgamma1p`, `digamma`, `trigamma`, `psigamma`, `beta`, `lbeta`, `log1pmx`,
#' `log1pexp`, `log1mexp`, `logspace_add`, `logspace_sub`, `stirlerr` and `bd0`. The incomplete
#' gamma and beta functions are `pgamma` and `pbeta`.
#' @section Random numbers:
#' `random_stream stream = start_stream(seed, i)` starts work item `i`'s stream, from which
#' `unif_rand(&stream)`, `norm_rand()`, `exp_rand()` and the `r*` functions draw. A draw depends
#' only on the seed, `i` and the draws before it. The numbers are not those of R's generator.
#' @section Accuracy:
#' The tests require R's values to 1e-12 relative, and to 1e-10 for quantiles and for tails below
#' 1e-20. A log density between -1 and 1 has that error absolutely. Where R 4.2's `qt()`, `qf()` and
#' `qgamma()` lose digits, these do not. At a few infinite or zero parameters R gives `NaN` or a
#' value that is not the limit, as in `pgamma(0.5, Inf)` and `pbeta(1, 1, 0)`, and these give the
#' limit.
#' @examples
#' if (opencl_fp64_available()) {
#'   file <- system.file("cl", "src", "pgamma_kernel.cl", package = "kiln")
#'   kernel <- kiln_kernel(file, library = "nmath", device = opencl_device_info()$device)
#'   kernel(kiln_output(3), 1:3, shape = 2.5, scale = 1, lower_tail = TRUE, log_p = FALSE)$p
#' }
#' @name kiln_nmath
NULL
