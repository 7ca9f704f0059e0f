device <- kernel_device(c("opencl", "cuda"))
evaluate <- nmath_kernel(device)

test_that("the statistics library agrees with R over wide grids", {
  for (name in nmath_names) {
    expect_lte(max(nmath_excess(evaluate, name)), 1, label = name)
  }
})

test_that("it gives R's answers at NaN, infinities and boundaries", {
  for (name in nmath_names) {
    expect_identical(nrow(nmath_wrong_edges(evaluate, name)), 0L, label = name)
  }
})

test_that("the quantile of a count's own probability is that count", {
  for (family in nmath_counts) {
    cases <- nmath_cases(paste0("p", family))
    counts <- cases$x
    cases$x <- nmath_in_r(paste0("p", family), cases)
    p <- ifelse(cases$logged, exp(cases$x), cases$x)
    clear <- p > 1e-200 & p < 1 - 1e-9
    expect_identical(evaluate(paste0("q", family), cases)[clear], counts[clear], label = family)
  }
})

test_that("huge shapes keep their digits on both sides of the change of method", {
  for (a in c(2^29, 2^31, 2^44)) {
    cases <- nmath_grid(a + sqrt(a) * c(-8, -2.9, -0.4, 0, 1, 3.1), a, 1)
    expect_lt(max(nmath_error(evaluate("pgamma", cases), nmath_in_r("pgamma", cases))), 1e-11)
    cases <- nmath_grid(0.25 + 2^floor(-log2(a) / 2) * c(-1, -0.125, 0, 0.5), a, 3 * a)
    expect_lt(max(nmath_error(evaluate("pbeta", cases), nmath_in_r("pbeta", cases))), 1e-11)
  }
})

test_that("it is right where R 4.2 is not", {
  # The expected values are from mpmath, with 60 digits.
  at <- function(name, x, a, b = 1, lower = TRUE, logged = FALSE) {
    evaluate(name, data.frame(x, a, b, lower, logged))
  }
  found <- c(
    at("pf", 300, 10, 2.5e6, FALSE, TRUE), at("df", 3, 1e7, 2^-10, logged = TRUE),
    at("pnbinom_mu", 4900, 36, 40, FALSE, TRUE), log(at("qf", 1e-4, 0.5, 3000)),
    log(at("qt", 1e-60, 0.5, lower = FALSE))
  )
  expected <- c(
    -1473.028012315409, -8.7273717780223174, -2966.476567715105, -35.847904458586677,
    274.03571889774244
  )
  expect_lt(max(abs(found / expected - 1)), 1e-13)
})

test_that("random numbers have their distributions, whatever the work size", {
  laws <- c(
    runif = "-1.0, 3.0", rnorm = "1.0, 2.0", rlnorm = "1.0, 2.0", rexp = "1.0", rlogis = "1.0, 2.0",
    rcauchy = "1.0, 2.0", rweibull = "0.7, 2.0", rgamma = "0.3, 1.0", rchisq = "9.0",
    rbeta = "0.5, 4.0", rt = "3.0", rf = "4.0, 7.0", rbinom = "20.0, 0.3", rpois = "4.5",
    rnbinom = "2.5, 0.4"
  )
  n <- 2000
  draw <- kiln_kernel(library = "nmath", device = device, in_language(c(
    "__kernel void draw(__global double* x, int n, long seed) {",
    "int i = get_global_id(0); if (i >= n) return; random_stream stream = start_stream(seed, i);",
    sprintf("x[i + %d * n] = %s(&stream, %s);", seq_along(laws) - 1L, names(laws), laws), "}"
  ), device))
  run <- function(seed, ...) draw(kiln_output(c(n, length(laws))), n, seed, .global = n, ...)$x
  x <- run(1)
  expect_equal(run(1, .local = 8), x, tolerance = 1e-14)
  expect_lt(abs(cor(x[, 1], run(2)[, 1])), 0.08)
  expect_lt(abs(cor(x[-1, 1], x[-n, 1])), 0.08)
  for (i in seq_along(laws)) {
    expected <- eval(str2lang(sprintf("%s(x[, i], %s)", sub("^r", "p", names(laws)[i]), laws[i])))
    # Kolmogorov's distance passes this once in 10,000 samples.
    expect_lt(max(abs(ecdf(x[, i])(x[, i]) - expected)), 2.23 / sqrt(n), label = names(laws)[i])
  }
})

test_that("the example GLM has R's likelihood and gradient", {
  source <- in_language(load_kernel_source("src/logistic_glm_kernel.cl"), device)
  model <- kiln_kernel(source, NULL, "nmath", device, gradient = "logistic_glm_gradient")
  x <- cbind(1, mtcars$wt, mtcars$hp / 100)
  beta <- ag_param(c(1, -0.7, 0.4))
  trials <- mtcars$carb + 1
  with_grad_tape({
    found <- model(kiln_output(32), kiln_output(32), beta, x, mtcars$am, trials, 32, 3)
    total <- sum(found$log_likelihood)
  })
  p <- plogis(c(x %*% as.numeric(beta)))
  expect_equal(as.numeric(total), sum(dbinom(mtcars$am, trials, p, log = TRUE)), tolerance = 1e-13)
  expect_equal(backward(total)[[beta$id]], crossprod(x, mtcars$am - trials * p), tolerance = 1e-13)
})
