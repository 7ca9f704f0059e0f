withr::local_seed(11)

a <- matrix(runif(12, 0.1, 0.9), 3)
b <- matrix(runif(12, 1.1, 1.9), 3)
cube <- random_array(2, 3, 4)
awkward <- c(NA, NaN, Inf, -Inf, 0, 1, -1, 0.5, -2.5, 3, 1e-8, 40)

test_that("operators agree with base R, with gradients", {
  for (name in c("+", "-", "*", "/", "^", "%%", "%/%")) {
    operator <- get(name)
    expect_operation(function(x, y) operator(x, y), b, a)
    expect_operation(function(x) operator(x, x + 0.3) + operator(2.2, x) - operator(-x, 3), a)
    expect_operation(function(x, y) operator(x, y), b[, 1], t(a[1, ]), reference = function(x, y) {
      outer(x, c(y), name)
    })
  }
})

test_that("operators follow R's rules for NA, NaN and Inf", {
  pairs <- expand.grid(x = awkward, y = awkward)
  for (name in c(
    methods::getGroupMembers("Arith"), methods::getGroupMembers("Compare"), "&", "|"
  )) {
    # R warns of lost accuracy in the remainder of a huge quotient.
    kept <- if (startsWith(name, "%")) pairs[!pairs$y %in% 1e-8, ] else pairs
    expect_tensor(get(name)(ag_tensor(kept$x), kept$y), get(name)(kept$x, kept$y), label = name)
  }
  expect_tensor(!ag_tensor(awkward), !awkward)
  expect_identical(as.numeric(ag_tensor(c(1, NaN)) > 0), c(1, NA))
})

test_that("the Math group agrees with base R", {
  for (name in c(methods::getGroupMembers("Math"), "round", "signif")) {
    f <- get(name)
    expect_tensor(f(ag_tensor(awkward)), suppressWarnings(f(awkward)), label = name)
    expect_tensor(f(ag_tensor(awkward[-(1:4)])), suppressWarnings(f(awkward[-(1:4)])), label = name)
    if (!name %in% c("signif", "tanpi")) {
      expect_operation(function(x) f(x), if (name %in% c("acosh", "trigamma")) b else a)
    }
  }
  expect_operation(function(x) log(x, 3) + round(x, 1) + signif(x, 2), a)
  expect_operation(function(x) digamma(x) + trigamma(x) + lgamma(x), a / 4 - 1.6)
})

test_that("summaries agree with base R", {
  for (f in list(sum, prod, max, min, range, mean)) {
    expect_operation(function(x) f(x), cube)
  }
  expect_operation(function(x, y) max(x, y, 0) + prod(x * c(0, 1, 1)), a, b)
  for (f in list(sum, prod, max, min, range, mean, all, any)) {
    for (x in list(c(2, NA, 0), c(NA, 1), c(0, NA), c(-Inf, 3))) {
      for (skip in c(TRUE, FALSE)) {
        expect_tensor(f(ag_tensor(x), na.rm = skip), suppressWarnings(f(x, na.rm = skip)))
      }
    }
  }
  for (f in list(rowSums, colSums, rowMeans, colMeans)) {
    expect_operation(function(x) f(x), a)
    expect_operation(function(x) f(x, dims = 2), cube)
    expect_tensor(f(ag_tensor(replace(a, 2, NA)), na.rm = TRUE), f(replace(a, 2, NA), na.rm = TRUE))
  }
})

test_that("subscripts read and assign as in base R", {
  readers <- list(
    function(x) x[2, , ],
    function(x) x[, , -1],
    function(x) x[, c(TRUE, FALSE, TRUE), c(4, 4, 1)],
    function(x) x[1, 2, 3],
    function(x) x[, 1, , drop = FALSE],
    function(x) x[c(24, 1, 1)],
    function(x) x[cbind(1:2, 2:3, 3:4)],
    function(x) x[],
    function(x) x[cube > 0]
  )
  for (f in readers) {
    expect_operation(f, cube)
  }
  expect_operation(function(x, y) `[<-`(x, c(1, 3, 1), , value = y), a, b)
  expect_operation(function(x, y) `[<-`(x, , 2:3, value = y), a, 7)
  x <- ag_tensor(a)
  expect_tensor(x[x > 0.5], a[a > 0.5])
  expect_identical(dim(x[, integer()]), c(3L, 0L))
  copy <- x
  copy[1] <- 0
  expect_tensor(x, a)
  for (bad in list(4, NA, c(-1, 2), c(TRUE, FALSE), "a")) {
    expect_kiln_error(x[bad, ], "shape")
  }
  expect_kiln_error(x[1, ] <- 1:2, "shape")
})

test_that("arrays are reshaped, permuted and bound as in base R", {
  expect_operation(function(x) aperm(x, c(2, 3, 1)), cube)
  expect_operation(function(x) aperm(x) * 2, random_array(2, 1, 2, 3, 1, 2, 1, 2))
  expect_operation(function(x) t(`dim<-`(x, c(6, 4))), cube)
  expect_operation(function(x, y) cbind(1, x, y, 1:3), a, b)
  expect_operation(function(x, y) rbind(x, 1:4, y), a, b)
  expect_operation(function(x, y) c(x, 5, rep(y, each = 2)), a, b)
})

test_that("products and factorisations agree with base R", {
  spd <- crossprod(random_array(6, 3)) + diag(3)
  square <- random_array(3, 3) + diag(c(3, -3, 3))
  expect_operation(function(x, y) x %*% t(y), a, b)
  expect_operation(function(x, y) crossprod(x, y) + crossprod(x), a, b)
  expect_operation(function(x, y) tcrossprod(x, y) + tcrossprod(y), a, b)
  expect_operation(function(x) (1:3) %*% x %*% (1:4) + t(b[, 1]) %*% x[, 1], a)
  expect_operation(function(x, y) x %*% y, cube, a, reference = function(x, y) {
    array(apply(x, 3, `%*%`, y), c(2, 4, 4))
  })
  expect_operation(function(x) chol(x), spd)
  expect_operation(function(x) solve(x), square)
  expect_operation(function(x, y) solve(x, y), square, a)
  expect_operation(function(x) c(determinant(x)$modulus) + det(x), square)
  for (upper in c(TRUE, FALSE)) {
    for (flip in c(TRUE, FALSE)) {
      expect_operation(
        function(x, y) backsolve(x, y, upper.tri = upper, transpose = flip),
        square,
        a
      )
    }
  }
  expect_operation(function(x, y) backsolve(x, y, k = 2), square, a)
  expect_operation(function(x) diag(diag(x)), a)
  expect_kiln_error(chol(ag_tensor(square)), "value", "positive definite")
  expect_kiln_error(solve(ag_tensor(matrix(1, 2, 2))), "value", "singular")
})

test_that("shapes that don't fit are errors with both shapes", {
  x <- ag_tensor(matrix(1, 3, 2))
  expect_kiln_error(ag_mul(x, diag(2)), "shape", "3 x 2 with 2 x 2")
  expect_kiln_error(x + 1:2, "shape", "3 x 2 with a vector of length 2")
  expect_kiln_error(x %*% x, "shape", "3 x 2 by 3 x 2")
  expect_kiln_error(ag_reshape(x, 3, 4), "shape", "3 x 2 to 3 x 4")
  expect_kiln_error(cbind(x, t(x)), "shape", "3 x 2 and 2 x 3")
  expect_kiln_error(x + "a", "type")
  expect_tensor(t(ag_tensor(1:3)) - c(1, 2, 4), t(c(0, 0, -1)))
})

test_that("random expressions agree with base R, eager and compiled", {
  unary <- c("exp", "tanh", "abs", "sqrt", "log1p", "sin", "-", "floor")
  binary <- c("+", "-", "*", "/", "<", "==", "|")
  grow <- function(depth) {
    if (depth == 0) {
      return(sample(list(quote(x), quote(y), quote(x), 2), 1)[[1]])
    }
    if (runif(1) < 0.4) {
      call(sample(unary, 1), grow(depth - 1))
    } else {
      call(sample(binary, 1), grow(depth - 1), grow(depth - 1))
    }
  }
  for (i in 1:150) {
    f <- as.function(c(formals(function(x, y) NULL), call("+", quote(x), grow(3))), baseenv())
    x <- matrix(sample(c(awkward[-12], rnorm(24))), 5)
    y <- matrix(sample(c(awkward[-12], rnorm(24))), 5)
    expected <- suppressWarnings(f(x, y))
    expect_tensor(suppressWarnings(f(ag_tensor(x), ag_tensor(y))), expected, 1e-6, deparse1(f))
    expect_tensor(suppressWarnings(ag_compile(f)(x, y)), expected, 1e-6, deparse1(f))
  }
})

test_that("plain products agree with base R", {
  x <- random_array(70, 33)
  y <- `colnames<-`(random_array(33, 2), c("u", "v"))
  expect_equal(ggml_matmul(x, y), x %*% y, tolerance = 1e-13)
  expect_equal(ggml_matmul_f64(x, 1:33), x %*% 1:33, tolerance = 1e-13)
  expect_equal(ggml_crossprod(y), crossprod(y), tolerance = 1e-13)
  expect_equal(ggml_tcrossprod(x, t(y)), tcrossprod(x, t(y)), tolerance = 1e-13)
  error <- max(abs(ggml_matmul(x, y, prec = "f32") - x %*% y))
  expect_true(error > 1e-8 && error < 1e-4)
  held <- as_gpu_matrix(x)
  expect_identical(dim(held), dim(x))
  expect_equal(
    list(held %*% y, crossprod(held), tcrossprod(t(y), held)),
    list(x %*% y, crossprod(x), tcrossprod(t(y), x))
  )
  expect_kiln_error(ggml_matmul(x, x), "shape", "70 x 33 by 70 x 33")
  expect_kiln_error(ggml_matmul(x, y, device = "gpu"), "device")
})
