backend <- skip_without_gpu()
withr::local_seed(11)

widest <- if (backend == "vulkan") "f32" else "f64"
tolerance <- if (backend == "vulkan") 2e-5 else 1e-11
software <- nzchar(Sys.getenv("KILN_EMULATOR")) || !any(kiln_devices()$kind %in% "discrete")

test_that("tensors on a GPU give the values and gradients of their definitions", {
  a <- random_array(5, 4)
  b <- random_array(4, 3)
  p <- ag_param(a, gpu, widest)
  score <- function(p) sum(tanh(p %*% b)^2)
  loss <- on_gpu(with_grad_tape(score(p)))
  backward(loss)
  h <- tanh(a %*% b)
  expect_match(loss$device, paste0("^gpu$|^", backend))
  expect_tensor(loss, sum(h^2), tolerance)
  expect_close(p$grad, (2 * h * (1 - h^2)) %*% t(b), tolerance)
  expect_tensor(on_gpu(ag_compile(score)(p)), sum(h^2), tolerance)
  expect_tensor(on_gpu(p[c(5, 1), c(4, 2)]), a[c(5, 1), c(4, 2)], tolerance)
  expect_identical(ag_to_device(loss, "cpu")$device, "cpu")
  expect_identical(ag_tensor(a, gpu)$dtype, "f32")
  expect_identical(unserialize(serialize(p, NULL))$data, p$data)
})

test_that("functions of two operands agree with R at the edges", {
  x <- expand.grid(c(-Inf, -7.5, -2, -1, 0, 0.3, 1, 9, Inf, NaN), c(-3, -0.5, 0, 1, 2.5, NaN))
  f <- function(a, b) cbind(a^b, a / b, a %% b, digamma(abs(b) + 0.5))
  expected <- suppressWarnings(f(x[[1]], x[[2]]))
  found <- ag_compile(f)(ag_tensor(x[[1]], gpu, widest), ag_tensor(x[[2]], gpu, widest))
  expect_tensor(found, expected, tolerance)
})

test_that("a compiled step with Adam and dropout trains as on the CPU", {
  x <- random_array(6, 20)
  train <- function(device) {
    withr::local_seed(1)
    w <- ag_param(random_array(6, 6), device, "f32")
    optimizer <- optimizer_adam(list(w = w), lr = 0.1)
    dropout <- ag_dropout(0.3)
    step <- ag_compile(function(x) {
      loss <- with_grad_tape(mean((dropout$forward(w %*% x) - x)^2))
      optimizer$step(backward(loss))
      optimizer$zero_grad()
      loss
    })
    c(replicate(3, as.array(step(ag_tensor(x, device, "f32")))), w$data)
  }
  expect_close(on_gpu(train(gpu)), train("cpu"), 1e-4)
})

test_that("dp_train takes a device", {
  x <- random_array(4, 6)
  train <- function(device) {
    withr::local_seed(1)
    dp_train(
      function() ag_linear(4, 4), list(x), ag_mse_loss, n_gpu = 1, lr = 0.1, verbose = 0,
      device = device
    )
  }
  found <- on_gpu(train(gpu))
  expect_equal(found$loss_history, train("cpu")$loss_history, tolerance = 1e-4)
  expect_false(found$params$W$device == "cpu")
  expect_identical(ag_default_device(), "cpu")
})

test_that("products and factorisations on a GPU agree with R's", {
  a <- random_array(400, 400)
  b <- random_array(400, 3)
  expect_close(on_gpu(ggml_crossprod(a, b, gpu, "f32")), crossprod(a, b))
  expect_close(on_gpu(as_gpu_matrix(a, gpu, widest) %*% b), a %*% b, tolerance)
  if (widest == "f32") {
    expect_kiln_error(ggml_matmul(a, b, gpu), "device", "f32")
    expect_tensor(solve(ag_tensor(diag(2, 400), gpu), b), b / 2, tolerance)
    return()
  }
  expect_close(on_gpu(ggml_matmul(a, b, gpu)), a %*% b, 1e-12)
  spd <- crossprod(a) + diag(400)
  held <- ag_tensor(spd, gpu, "f64")
  expect_tensor(chol(held), chol(spd), 1e-9)
  expect_tensor(solve(held, b), solve(spd, b), 1e-9)
  expect_kiln_error(chol(-held), "value")
})

test_that("overwriting a tensor keeps the peak of memory a small multiple of it", {
  x <- ag_tensor(matrix(1, 1e4, 1e3), gpu)
  before <- sum(kiln_memory(release = TRUE)$used)
  times <- if (software) 15 else 1000
  for (i in seq_len(times)) {
    x <- x + 1
  }
  expect_lt(sum(kiln_memory()$peak) - before, 8 * 40e6)
  expect_equal(as.array(x)[1e7], times + 1)
  rm(x)
  after <- kiln_memory(release = TRUE)
  expect_lt(sum(after$used, after$cached), before)
})
