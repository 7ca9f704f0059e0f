# The statistics library beside R's own functions. A case is a call of x, a and b.

nmath_families <- list(
  norm = list(a = c(-3, 0, 1e4), b = c(1e-3, 1, 7)),
  lnorm = list(a = c(-3, 0, 20), b = c(0.05, 1, 7)),
  logis = list(a = c(-3, 0, 1e4), b = c(1e-3, 1, 7)),
  cauchy = list(a = c(-3, 0, 1e4), b = c(1e-3, 1, 7)),
  unif = list(a = c(-3, 0), b = c(1e-3, 1, 1e8)),
  exp = list(a = c(2^-20, 0.25, 1, 2^30)),
  weibull = list(a = c(0.1, 0.5, 1, 2.5, 30), b = c(1e-3, 1, 7)),
  gamma = list(a = c(1e-8, 0.01, 0.5, 1, 1.5, 4, 9.9, 10, 37.5, 500, 1e4), b = c(2^-10, 1, 8)),
  chisq = list(a = c(0.1, 1, 2, 3, 25, 1000)),
  beta = list(a = c(0.01, 0.5, 1, 2.5, 9.9, 30, 1000), b = c(0.1, 0.5, 1, 3, 12, 400, 1e4)),
  t = list(a = c(0.5, 1, 2, 3, 7.5, 30, 1000, 1e5)),
  f = list(a = c(0.5, 1, 2, 5, 40, 1000), b = c(1, 2, 7.5, 60, 3000)),
  binom = list(a = c(1, 5, 30, 1000, 1e4), b = c(1e-6, 0.01, 0.3, 0.5, 0.97)),
  pois = list(a = c(1e-8, 0.3, 1, 7.5, 100, 1e4)),
  nbinom = list(a = c(0.05, 1, 4.5, 60, 1000), b = c(0.01, 0.3, 0.5, 0.97)),
  nbinom_mu = list(a = c(0.05, 1, 4.5, 60, 1000), b = c(0.01, 1, 30, 1000))
)
nmath_counts <- c("binom", "pois", "nbinom", "nbinom_mu")
nmath_functions <- c(
  gammafn = "gamma(x)", lgammafn = "lgamma(x)", digamma = "digamma(x)", trigamma = "trigamma(x)",
  lbeta = "lbeta(x, a)", beta = "beta(x, a)"
)
nmath_names <- c(outer(c("d", "p", "q"), names(nmath_families), paste0), names(nmath_functions))

nmath_call <- function(name) {
  if (name %in% names(nmath_functions)) {
    return(sub("^\\w+", name, nmath_functions[[name]]))
  }
  parameters <- paste(names(nmath_families[[substring(name, 2L)]]), collapse = ", ")
  paste0(name, "(x, ", parameters, if (!startsWith(name, "d")) ", lower", ", logged)")
}

# One kernel for all these functions, in either language.
nmath_kernel <- function(device, names = nmath_names) {
  is_cuda <- startsWith(device, "cuda")
  source <- c(
    if (is_cuda) "#define GLOBAL" else "#define GLOBAL __global",
    if (is_cuda) "__global__ void evaluate(" else "__kernel void evaluate(",
    "GLOBAL double* y, GLOBAL const double* table, int n, int which) {",
    if (is_cuda) "int i = blockIdx.x * blockDim.x + threadIdx.x;" else "int i = get_global_id(0);",
    "if (i >= n) return;",
    "double x = table[i], a = table[n + i], b = table[2 * n + i];",
    "int lower = table[3 * n + i], logged = table[4 * n + i];",
    sprintf("if (which == %d) y[i] = %s;", seq_along(names), vapply(names, nmath_call, "")),
    "}"
  )
  kernel <- kiln_kernel(source, library = "nmath", device = device)
  function(name, cases) {
    table <- as.matrix(cases[c("x", "a", "b", "lower", "logged")])
    n <- nrow(table)
    kernel(kiln_output(n), table, n, match(name, names), .global = n + -n %% 32, .local = 32)$y
  }
}

# R's functions take rates where its C interface takes scales.
nmath_in_r <- function(name, cases) {
  if (name %in% names(nmath_functions)) {
    return(suppressWarnings(eval(str2lang(nmath_functions[[name]]), cases)))
  }
  family <- substring(name, 2L)
  found <- numeric(nrow(cases))
  for (rows in split(seq_along(found), cases[c("lower", "logged")], drop = TRUE)) {
    part <- cases[rows, ]
    parameters <- switch(family,
      exp = list(1 / part$a),
      gamma = list(part$a, scale = part$b),
      nbinom_mu = list(part$a, mu = part$b),
      unname(as.list(part[names(nmath_families[[family]])]))
    )
    flags <- list(lower.tail = part$lower[1L], log.p = part$logged[1L])
    if (startsWith(name, "d")) flags <- list(log = part$logged[1L])
    found[rows] <- suppressWarnings(
      do.call(sub("_mu", "", name), c(list(part$x), parameters, flags))
    )
  }
  found
}

nmath_grid <- function(x, a, b) {
  expand.grid(x = x, a = a, b = b %||% 1, lower = c(TRUE, FALSE), logged = c(FALSE, TRUE))
}

# Probabilities from 1e-100 to the median in both tails, or R's quantiles at them.
nmath_cases <- function(name, points = 12L) {
  if (name %in% names(nmath_functions)) {
    x <- exp(seq(-30, 12.1, length.out = 10L * points))
    is_pair <- endsWith(name, "beta")
    x <- if (is_pair) x else c(x, -x[x < 100])
    return(unique(transform(nmath_grid(x, if (is_pair) x[seq(1L, length(x), 7L)] else 1, 1),
                            lower = TRUE, logged = FALSE)))
  }
  family <- substring(name, 2L)
  p <- c(exp(-exp(seq(log(230), log(0.75), length.out = points))), 0.61, 0.93)
  cases <- nmath_grid(p, nmath_families[[family]]$a, nmath_families[[family]]$b)
  cases$tail <- cases$x
  cases$x[cases$logged] <- log(cases$x[cases$logged])
  if (!startsWith(name, "q")) {
    cases$x <- nmath_in_r(paste0("q", family), cases)
    cases <- rbind(cases, replace(cases, "lower", list(!cases$lower)))
    cases <- cases[is.finite(cases$x) & (cases$x == 0 | abs(cases$x) > 1e-290), ]
  }
  cases
}

nmath_edges <- function(name) {
  edges <- c(NaN, -Inf, -1, 0, 0.5, 1, 2, Inf)
  family <- nmath_families[[substring(name, 2L)]]
  nmath_grid(c(edges, NA), edges, if (length(family) == 2L) edges)
}

# Relative, but a logarithm that passes through 0 and numbers near underflow have no such digits.
nmath_error <- function(found, expected, floor = 1e-290) {
  error <- abs(found - expected) / pmax(abs(expected), floor)
  error[found == expected | (is.na(found) & is.na(expected))] <- 0
  replace(error, is.na(error), Inf)
}

# Each case's error as a share of what is allowed: 1e-12, or 1e-10 for quantiles and beyond 1e-20.
nmath_excess <- function(evaluate, name, points = 12L) {
  cases <- nmath_cases(name, points)
  found <- evaluate(name, cases)
  crosses_zero <- startsWith(name, "d") & cases$logged
  error <- nmath_error(found, nmath_in_r(name, cases), ifelse(crosses_zero, 1, 1e-290))
  if (name %in% c("qgamma", "qt", "qf")) {
    # R's own quantiles lose digits here, and then its distribution functions are the judge.
    back <- nmath_in_r(sub("^q", "p", name), transform(cases, x = found, logged = TRUE))
    error <- pmin(error, abs(back - log(cases$tail)) * 100)
    error[abs(found) > 1e290 | abs(found) < 1e-290] <- 0
  }
  is_far <- (cases$tail %||% 1) < 1e-20
  error / ifelse(startsWith(name, "q") | is_far, 1e-10, 1e-12)
}

# Limits at which R 4.2 gives NaN or a value that is no limit, and the library gives the limit.
nmath_quirks <- list(
  pgamma = quote(a == Inf & x < b), pchisq = quote(a == Inf & x < 2),
  pbeta = quote(x >= 1 & (b == 0 | a == Inf)), qbeta = quote(a == 0 & b == 0 & logged),
  df = quote(x == Inf), dnbinom = quote(a == Inf), qnbinom = quote(a == Inf),
  dnbinom_mu = quote(a == 0 & b == 0)
)

nmath_wrong_edges <- function(evaluate, name) {
  cases <- nmath_edges(name)
  cases <- cases[!rep_len(eval(nmath_quirks[[name]] %||% FALSE, cases), nrow(cases)) %in% TRUE, ]
  cases$found <- evaluate(name, cases)
  cases$expected <- nmath_in_r(name, cases)
  cases[nmath_error(cases$found, cases$expected, 1e-3) > 1e-10, ]
}
