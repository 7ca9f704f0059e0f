wide_fit <- function(seed) {
  set.seed(seed)
  x <- matrix(rnorm(256 * 200), 256)
  model <- kiln::ggml_compile(kiln::ggml_default_mlp(200, 2, hidden_layers = 300))
  kiln::ggml_predict(kiln::ggml_fit(model, x, rep(0:1, 128), batch_size = 128, verbose = 0), x)
}
environment(wide_fit) <- globalenv()

test_that("forked and socket workers fit after the parent has used its threads", {
  skip_on_os("windows")
  expected <- lapply(1:2, wide_fit)
  expect_identical(parallel::mclapply(1:2, wide_fit, mc.cores = 2), expected)
  cluster <- parallel::makePSOCKcluster(2)
  withr::defer(parallel::stopCluster(cluster))
  expect_identical(parallel::parLapply(cluster, 1:2, wide_fit), expected)
})

test_that("every instruction set and thread count gives the same results", {
  expected <- wide_fit(1)
  features <- ggml_cpu_features()
  for (set in intersect(names(which(unlist(features) == "TRUE")), c("sse2", "avx2", "neon"))) {
    found <- callr::r(
      function(f) list(f(1), kiln::ggml_cpu_features()$kernels),
      list(wide_fit),
      env = c(KILN_ISA = set)
    )
    expect_close(found[[1]], expected, 1e-4)
    expect_identical(found[[2]], set)
  }
  threads <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(threads))
  expect_identical(ggml_set_n_threads(1), 1L)
  expect_close(wide_fit(1), expected, 1e-4)
})

test_that("threads stay within what was granted", {
  expect_identical(
    callr::r(function() kiln::ggml_get_n_threads(), env = c(OMP_NUM_THREADS = "1")),
    1L
  )
  skip_if(Sys.which("taskset") == "", "taskset is not installed")
  processor <- parallel::mcaffinity()[1] - 1
  command <- c(
    "-c", processor, file.path(R.home("bin"), "Rscript"), "-e",
    shQuote("cat(kiln::ggml_get_n_threads())")
  )
  expect_identical(suppressWarnings(system2("taskset", command, stdout = TRUE)), "1")
})

test_that("Ctrl-C stops a fit at once, and its progress can be recovered", {
  skip_on_os("windows")
  started <- withr::local_tempfile()
  child <- callr::r_bg(
    function(started) {
      library(kiln)
      x <- matrix(rnorm(1e6), 1e4)
      model <- ggml_compile(ggml_default_mlp(100, 2, hidden_layers = c(1000, 1000)))
      # The first epoch is one chunk, and the second never ends.
      chunks <- function(i) if (i == 1 || file.exists(started)) list(x, rep(0:1, 5000))
      signal <- list(on_epoch_end = function(...) file.create(started))
      stopped <- tryCatch(
        ggml_fit(model, chunks, epochs = 2, callbacks = list(signal)),
        interrupt = function(e) Sys.time()
      )
      so_far <- kiln_last_fit()
      list(
        stopped,
        so_far$history$epochs,
        ggml_fit(so_far, x[1:2, ], 0:1, verbose = 0)$history$epochs
      )
    },
    list(started)
  )
  sent <- interrupt_once_started(child, started)
  result <- child$get_result()
  expect_lt(as.numeric(result[[1]] - sent, units = "secs"), 1)
  expect_identical(result[2:3], list(1L, 1L))
})

test_that("R's arithmetic keeps its denormals after a fit", {
  wide_fit(1)
  tiny <- 1e-308
  expect_gt(tiny / 1000, 0)
})
