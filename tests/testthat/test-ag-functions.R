withr::local_seed(12)

x <- random_array(3, 4)

test_that("named functions agree with base R", {
  by_column <- function(x) t(softmax(t(x)))
  expect_operation(function(x) ag_softmax(x), x, reference = by_column)
  expect_operation(function(x) ag_log_softmax(x), x, reference = function(x) log(by_column(x)))
  expect_operation(function(x) ag_logsumexp(x + 900, 2), x, reference = function(x) {
    t(log(colSums(exp(x)))) + 900
  })
  expect_operation(
    function(x) ag_sum(x, 1) + ag_mean(x, 2) + ag_sum(x),
    x,
    reference = function(x) outer(rowSums(x), colMeans(x), "+") + sum(x)
  )
  expect_operation(
    function(x) ag_sum(x, 3, keepdim = TRUE),
    random_array(2, 2, 3),
    reference = function(x) array(colSums(x, dims = 2), c(1, 1, 3))
  )
  expect_operation(function(x) ag_clamp(x, -0.5, 0.6) + ag_relu(x), x, reference = function(x) {
    pmin(pmax(x, -0.5), 0.6) + pmax(x, 0)
  })
  expect_operation(
    function(x) ag_sigmoid(x) + ag_softplus(x) * ag_gelu(x),
    x,
    reference = function(x) plogis(x) + log1p(exp(x)) * x * pnorm(x)
  )
  expect_operation(
    function(x) ag_ifelse(x > 0, ag_pow(x, 2), ag_scale(ag_tanh(x), 3)),
    x,
    reference = function(x) ifelse(x > 0, x^2, 3 * tanh(x))
  )
  expect_operation(
    function(x) ag_matmul(ag_reshape(x, -1, 2), ag_transpose(ag_reshape(x, 6, -1))),
    x,
    reference = function(x) tcrossprod(matrix(x, 6))
  )
  expect_operation(
    function(x, g) ag_layer_norm(x, g, 2, 0),
    x,
    1:3 + 0,
    reference = function(x, g) scale(x) * sqrt(3 / 2) * g + 2
  )
  expect_tensor(ag_logsumexp(c(-Inf, -Inf)), -Inf)
})

test_that("losses take targets in every form", {
  classes <- c(2, 0, 1, 1)
  one_hot <- diag(3)[, classes + 1]
  exact <- function(z) -mean(log(softmax(t(z)))[cbind(1:4, classes + 1)])
  for (target in list(
    classes, t(classes), factor(classes), one_hot, one_hot == 1,
    `storage.mode<-`(one_hot, "integer")
  )) {
    expect_operation(function(z) ag_softmax_cross_entropy_loss(z, target), x, reference = exact)
  }
  expect_operation(function(z) ag_cross_entropy_loss(ag_softmax(z), one_hot), x, reference = exact)
  expect_tensor(ag_softmax_cross_entropy_loss(c(100, 0), 1), 100)
  expect_kiln_error(ag_softmax_cross_entropy_loss(x, classes + 1), "value", "0 to 2")
  for (pred in list(matrix(1:4), t(1:4))) {
    expect_tensor(ag_mse_loss(ag_tensor(pred), c(1, 2, 3, 6)), 1)
  }
  expect_kiln_error(ag_mse_loss(x, t(x)), "shape", "4 x 3")
})

test_that("convolution and pooling follow their definitions", {
  windows <- function(x, size, strides, f) {
    counts <- (dim(x)[2:3] - size) %/% strides + 1
    at <- expand.grid(
      i = seq_len(counts[1]) - 1, j = seq_len(counts[2]) - 1, n = seq_len(dim(x)[4])
    )
    values <- mapply(
      function(i, j, n) {
        f(x[, i * strides[1] + seq_len(size[1]), j * strides[2] + seq_len(size[2]), n])
      },
      at$i,
      at$j,
      at$n
    )
    array(values, c(nrow(values), counts, dim(x)[4]))
  }
  images <- random_array(2, 5, 6, 2)
  expect_operation(
    function(x, k) ag_conv_2d(x, k, 2:1, 1:0),
    images,
    random_array(3, 2, 3, 2),
    reference = function(x, k) {
      padded <- array(0, c(2, 7, 6, 2))
      padded[, 2:6, , ] <- x
      windows(padded, 3:2, 2:1, function(patch) matrix(k, 3) %*% c(patch))
    }
  )
  expect_operation(function(x) ag_max_pool_2d(x, 2:3), images, reference = function(x) {
    windows(x, 2:3, 2:3, function(p) apply(p, 1, max))
  })
  expect_operation(function(x) ag_average_pool_2d(x, 2, 1), images, reference = function(x) {
    windows(x, c(2, 2), c(1, 1), rowMeans)
  })
})

test_that("densities agree with the stats package, on and off their support", {
  counts <- c(0, 1, 4, -1, 9)
  reals <- c(0.2, 0.9, 3, -1, 0.5)
  cases <- list(
    list(ag_dnorm, dnorm, reals, mean = 1, sd = 2),
    list(ag_dlnorm, dlnorm, reals, meanlog = 1, sdlog = 2),
    list(ag_dt, dt, reals, df = 3.5),
    list(ag_dexp, dexp, reals, rate = 2),
    list(ag_dgamma, dgamma, reals, shape = 1, rate = 3),
    list(ag_dbeta, dbeta, reals, shape1 = 2, shape2 = 0.5),
    list(ag_dpois, dpois, counts, lambda = 2.5),
    list(ag_dnbinom, dnbinom, counts, size = 1.5, mu = 3),
    list(
      function(x, ...) ag_dbinom(x, 4, ...), function(x, ...) dbinom(x, 4, ...), counts, prob = 0.3
    )
  )
  for (case in cases) {
    call <- function(f, ...) {
      function(...) do.call(f, c(case[3], stats::setNames(list(...), names(case)[-(1:3)])))
    }
    do.call(
      expect_operation,
      c(list(call(case[[1]])), unname(case[-(1:3)]), reference = call(case[[2]]))
    )
    expect_tensor(
      do.call(case[[1]], c(case[-(1:2)], log = TRUE)),
      do.call(case[[2]], c(case[-(1:2)], log = TRUE))
    )
  }
  expect_tensor(ag_dbinom(0:1, 1, 0), c(1, 0))
  expect_tensor(ag_dpois(0, -1), NaN)
  expect_operation(function(q) ag_pnorm(q, 1, 2), reals, reference = function(q) pnorm(q, 1, 2))
  expect_operation(
    function(q) ag_pnorm(q, lower.tail = FALSE, log.p = TRUE),
    c(-3, 10, 50),
    reference = function(q) pnorm(-q, log.p = TRUE)
  )
})

test_that("random draws have their distribution, follow the seed, and are fresh when compiled", {
  expect_gt(ks.test(as.numeric(ag_rnorm(20000, 1, 2)), "pnorm", 1, 2)$p.value, 0.001)
  expect_gt(ks.test(as.numeric(ag_runif(c(100, 200), -1, 3)), "punif", -1, 3)$p.value, 0.001)
  draw <- function() ag_rnorm(3) + ag_runif(3)
  twice <- function(f) withr::with_seed(1, c(as.numeric(f()), as.numeric(f())))
  expect_equal(twice(ag_compile(draw)), twice(draw))
  expect_length(unique(twice(draw)), 6)
})

test_that("types keep, round or refuse their values", {
  third <- c(f64 = 1 / 3, f32 = 11184811 / 2^25, f16 = 1365 / 2^12, bf16 = 171 / 2^9)
  for (dtype in names(third)) {
    tensor <- ag_tensor(c(1 / 3, NA), dtype = dtype)
    expect_identical(c(tensor$dtype, tensor$device), c(dtype, "cpu"))
    expect_tensor(tensor, c(third[[dtype]], NA), 0)
  }
  expect_tensor(ag_tensor(c(1e5, 0), dtype = "f16"), c(Inf, 0))
  expect_kiln_error(ag_tensor(c(1L, NA), dtype = "i32"), "value")
  expect_kiln_error(ag_tensor(c(TRUE, NA), dtype = "bool"), "value")
  expect_kiln_error(ag_tensor(3e9, dtype = "i32"), "value")
  expect_tensor(ag_tensor(bit64::as.integer64(3e9), dtype = "i64"), 3e9, 0)
  expect_kiln_error(ag_tensor(bit64::as.integer64("9007199254740993")), "value")
  narrow <- ag_tensor(1, dtype = "f32")
  expect_identical(c((narrow * pi)$dtype, (narrow * ag_tensor(pi))$dtype), c("f32", "f64"))
  expect_identical(ag_dtype("f32"), "f64")
  expect_identical(ag_linear(1, 1)$W$dtype, "f32")
  ag_dtype("f64")
  expect_kiln_error(ag_device("gpu"), "device")
})

test_that("tensors print, and survive saving with their identity", {
  w <- ag_param(diag(2))
  expect_output(print(w), "<parameter 2 x 2, f64>.*\\[2,\\] +0 +1")
  both <- callr::r(
    function(pair) {
      loadNamespace("kiln")
      kiln::backward(kiln::with_grad_tape(sum(pair[[1]] %*% pair[[2]])))
      pair
    },
    list(list(w, w))
  )
  expect_equal(both[[2]]$grad, matrix(2, 2, 2))
  expect_false(both[[1]]$id == w$id)
})

test_that("the named forms of operators agree with base R", {
  y <- random_array(3, 4)
  expect_operation(function(x, y) ag_add(x, y), x, y, reference = `+`)
  expect_operation(function(x, y) ag_sub(x, y), x, y, reference = `-`)
  expect_operation(function(x, y) ag_pmax(x, y), x, y, reference = pmax)
  expect_operation(function(x, y) ag_pmin(x, y), x, y, reference = pmin)
  expect_operation(function(x) ag_exp(x), x, reference = exp)
  expect_operation(function(x) ag_log(x), abs(x) + 1, reference = log)
})

test_that("defaults are reported, and a missing device is refused", {
  expect_identical(c(ag_default_device(), ag_default_dtype()), c("cpu", "f64"))
  tensor <- ag_tensor(x)
  expect_identical(ag_to_device(tensor, "cpu"), tensor)
  expect_kiln_error(ag_to_device(tensor, "gpu"), "device")
})
