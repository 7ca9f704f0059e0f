#' Threads and vector instructions
#'
#' By default kiln uses the processors that the affinity mask, the container's quota and
#' `OMP_NUM_THREADS` allow, and at most two under CRAN's checks. The last digits of a fit can depend
#' on the number of threads.
#'
#' The environment variable `KILN_ISA` (`sse2`, `avx2`, `avx512` or `neon`), set before the first
#' computation, caps the instructions used.
#' @param n_threads From 1 to 256.
#' @return The number of threads. `ggml_cpu_features()` gives a list with a logical for each
#'   instruction set that kiln has kernels for, and the name of the one in use as `kernels`.
#' @examples
#' ggml_get_n_threads()
#' ggml_cpu_features()$kernels
#' @export
ggml_set_n_threads <- function(n_threads) {
  cpp_set_thread_count(check_count(n_threads))
  invisible(cpp_thread_count())
}

#' @rdname ggml_set_n_threads
#' @export
ggml_get_n_threads <- function() cpp_thread_count()

#' @rdname ggml_set_n_threads
#' @export
ggml_cpu_features <- function() {
  sets <- cpp_instruction_sets()
  known <- c(sse2 = "sse2", avx2 = "avx2", fma = "avx2", avx512 = "avx512", neon = "neon")
  c(lapply(known, `%in%`, sets), kernels = sets[1L])
}

#' Make fits repeatable
#'
#' kiln draws its seeds from R's generator, so this is [set.seed()], except that `NULL` does
#' nothing.
#' @param seed A whole number, or `NULL`.
#' @return `seed`, invisibly.
#' @examples
#' ggml_set_seed(1)
#' @export
ggml_set_seed <- function(seed) {
  if (!is.null(seed)) {
    set.seed(check_count(seed, -.Machine$integer.max))
  }
  invisible(seed)
}

draw_seed <- function() sum(floor(stats::runif(2L) * 2^26) * c(2^26, 1))
