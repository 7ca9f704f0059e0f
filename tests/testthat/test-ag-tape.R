withr::local_seed(13)

test_that("backward returns this gradient, and adds to the stored one", {
  w <- ag_param(3)
  expect_null(w$grad)
  with_grad_tape(loss <- ag_mul(w, w))
  expect_equal(backward(loss)[[as.character(w$id)]], matrix(6))
  expect_equal(backward(loss)[[w$id]], matrix(6))
  expect_equal(w$grad, matrix(12))
  expect_true(loss$requires_grad)
})

test_that("only recorded operations count, with the values they saw", {
  w <- ag_param(3)
  outside <- w * 2
  with_grad_tape(loss <- w^2 * outside + ag_detach(w) * 5)
  w$data <- 100
  expect_equal(backward(loss)[[w$id]], matrix(36))
  with_grad_tape(NULL)
  expect_kiln_error(backward(loss), "argument", "latest tape")
  expect_kiln_error(backward(with_grad_tape(w * 1:2)), "shape", "2 x 1")
})

test_that("functions that would drop the gradient are refused on a tape", {
  w <- ag_param(c(1, 3))
  expect_kiln_error(with_grad_tape(w / sd(w)), "type", "no gradient")
  expect_kiln_error(with_grad_tape(outer(w, w)), "type", "`outer")
  expect_kiln_error(with_grad_tape(apply(w, 2, sum)), "type", "`apply")
  expect_equal(with_grad_tape(sd(w$data) + sapply(list(sum(w)), as.numeric)), sqrt(2) + 4)
})

test_that("a long tape runs backward", {
  w <- ag_param(1)
  with_grad_tape({
    y <- w
    for (i in 1:1e5) {
      y <- y + w
    }
  })
  expect_equal(backward(y)[[w$id]], matrix(1e5 + 1))
})

test_that("the gradient check fails on a wrong gradient, and leaves its inputs alone", {
  inputs <- list(w = ag_param(1:2, dtype = "f32"))
  expect_message(passed <- ag_gradcheck(function(p) sum(p$w * ag_detach(p$w)), inputs), "w: FAILED")
  expect_false(passed)
  expect_identical(list(inputs$w$dtype, inputs$w$grad), list("f32", NULL))
})

test_that("derivatives drive R's optimisers to glm's estimates and standard errors", {
  reference <- glm(am ~ wt + mpg, binomial, mtcars, control = list(epsilon = 1e-14))
  deviance <- function(b, x) -sum(ag_dbinom(mtcars$am, 1, ag_sigmoid(x %*% b), log = TRUE))
  x <- model.matrix(reference)
  best <- nlminb(
    coef(reference) * 0, function(b, x) as.numeric(deviance(b, x)), ag_grad(deviance),
    ag_hessian(deviance), x = x
  )
  expect_equal(best$par, coef(reference), tolerance = 1e-6)
  expect_equal(
    sqrt(diag(solve(ag_hessian(deviance)(best$par, x)))),
    sqrt(diag(vcov(reference))),
    tolerance = 1e-6
  )
  expect_equal(ag_grad(function(p) if (as.logical(p > 0)) p^2 else -p)(-2), -1)
})

test_that("Hessians pass through factorisations", {
  distances <- as.matrix(dist(1:5))
  f <- function(p) {
    k <- exp(p[1] - distances / p[2]) + diag(5)
    sum(backsolve(chol(k), sin(1:5), transpose = TRUE)^2) + determinant(k)$modulus + sum(solve(k))
  }
  expect_equal(
    ag_hessian(f)(c(0.3, 2)), optimHess(c(0.3, 2), function(p) c(f(p))), tolerance = 1e-5
  )
})

test_that("optimisers follow their equations, for parameters however they are named", {
  path <- function(make) {
    params <- list(a = ag_param(1), a = ag_param(2), ag_param(3))
    optimizer <- make(c(params, params[1]))
    for (i in 1:3) {
      optimizer$step(backward(with_grad_tape(sum(do.call(c, params)^3))))
    }
    list(optimizer = optimizer, values = vapply(unname(params), as.numeric, 0))
  }
  adam <- sgd <- 1:3
  m <- v <- velocity <- 0
  for (t in 1:3) {
    m <- 0.8 * m + 0.2 * 3 * adam^2
    v <- 0.9 * v + 0.1 * (3 * adam^2)^2
    adam <- adam - 0.1 * m / (1 - 0.8^t) / (sqrt(v / (1 - 0.9^t)) + 0.01)
    velocity <- 0.5 * velocity + 3 * sgd^2
    sgd <- sgd - 0.01 * velocity
  }
  found <- path(function(params) optimizer_adam(params, 0.1, 0.8, 0.9, 0.01))
  expect_equal(found$values, adam)
  expect_equal(
    unname(unlist(c(found$optimizer$t, found$optimizer$m, found$optimizer$v))),
    c(3, m, v)
  )
  found <- path(function(params) optimizer_sgd(params, 0.01, 0.5))
  expect_equal(c(found$values, unname(unlist(found$optimizer$velocity))), c(sgd, velocity))
})

test_that("clipping and schedulers change what they should", {
  params <- list(ag_param(3), ag_param(4))
  grads <- backward(with_grad_tape((params[[1]]^2 + params[[2]]^2) / 2))
  expect_equal(clip_grad_norm(params, grads, 1), 5)
  expect_equal(grads[[params[[2]]$id]], matrix(0.8))
  rates <- function(make, ...) {
    scheduler <- make(optimizer_sgd(params, lr = 1), ...)
    replicate(4, c(scheduler$step(), scheduler$get_lr())[2])
  }
  expect_equal(rates(lr_scheduler_step, 2, 0.5), c(1, 0.5, 0.5, 0.25))
  expect_equal(rates(lr_scheduler_cosine, 2, 0.2), c(1, 0.6, 0.2, 0.2))
  expect_equal(rates(lr_scheduler_cosine, 2, restart = TRUE), c(1, 0.5, 1, 0.5))
})
