withr::local_seed(15)

test_that("a compiled training step equals the eager one, through every kind of change", {
  train <- function(prepare) {
    set.seed(1)
    model <- ag_sequential(
      ag_linear(3, 5, "relu"), ag_batch_norm(5), ag_dropout(0.2), ag_linear(5, 2)
    )
    optimizer <- optimizer_adam(model$parameters()[-2], 0.01)
    scheduler <- lr_scheduler_step(optimizer, 3, 0.9)
    penalty <- 0.1
    step <- prepare(function(x, y) {
      with_grad_tape(
        loss <- ag_softmax_cross_entropy_loss(model$forward(x), y) +
          penalty * sum(model$layers[[1]]$W^2)
      )
      grads <- backward(loss)
      clip_grad_norm(optimizer$params, grads, 0.5)
      optimizer$step(grads)
      optimizer$zero_grad()
      scheduler$step()
      loss
    })
    losses <- numeric(12)
    for (i in 1:12) {
      if (i == 3) {
        optimizer$lr <- 0.1
      }
      if (i == 5) {
        model$layers[[4]]$b$data <- c(1, -1)
      }
      if (i == 7) {
        penalty <- 0.5
      }
      if (i == 9) {
        ag_eval(model)
      }
      if (i == 10) {
        ag_train(model)
      }
      rows <- if (i %% 4 == 0) 5 else 8
      losses[i] <- as.numeric(step(random_array(3, rows), rep_len(0:1, rows)))
    }
    list(
      losses, lapply(optimizer$params, as.array), model$layers[[2]]$running_var, optimizer$t,
      optimizer$lr
    )
  }
  expect_equal(train(ag_compile), train(identity), tolerance = 1e-7)
})

test_that("a function is traced once for each shape", {
  traces <- withr::local_tempfile()
  f <- ag_compile(function(x, scale) {
    cat("trace\n", file = traces, append = TRUE)
    list(total = sum(x) * scale, note = "plain")
  })
  for (scale in 1:3) {
    expect_tensor(f(1:4, scale)$total, 10 * scale)
  }
  expect_identical(f(1:5, 1)$note, "plain")
  expect_length(readLines(traces), 2)
  expect_tensor(unserialize(serialize(f, NULL))(1:4, 2)$total, 20)
  expect_tensor(ag_compile(function(x, n) x[seq_len(n)])(4:9, I(2)), 4:5)
})

test_that("updates in place never change another variable", {
  w <- ag_param(c(1, 2))
  step <- ag_compile(function() {
    backward(with_grad_tape(sum(w^2)))
    w$data <- w$data - 0.25 * w$grad
    w$grad <- NULL
  })
  seen <- list()
  for (i in 1:3) {
    seen <- c(seen, list(w$data, ag_tensor(w)))
    step()
  }
  expect_equal(vapply(seen, function(x) as.numeric(x)[2], 0), c(2, 2, 1, 1, 0.5, 0.5))
})

test_that("stored gradients add up across compiled calls", {
  w <- ag_param(3)
  accumulate <- ag_compile(function(x) invisible(backward(with_grad_tape(w * x))))
  for (x in 1:4) {
    accumulate(x)
  }
  expect_equal(w$grad, matrix(10))
})

test_that("what would go stale is an error", {
  expect_kiln_error(ag_compile(function(x) if (sum(x) > 0) x else -x)(1), "argument", "branch")
  expect_kiln_error(ag_compile(function(x) x * as.numeric(x))(1), "argument", "values")
  expect_kiln_error(ag_compile(function(x) x + rnorm(1))(1), "argument", "generator")
  loader <- ag_dataloader(diag(2))
  expect_kiln_error(ag_compile(function() loader$next_batch())(), "argument", "outside")
  escaped <- ag_compile(function(x) environment())(1)
  expect_kiln_error(escaped$x + 1, "argument", "traced")
})

test_that("a bad token stops a compiled step before it changes anything", {
  layer <- ag_embedding(3, 2)
  optimizer <- optimizer_sgd(layer$parameters(), 1)
  step <- ag_compile(function(tokens) {
    optimizer$step(backward(with_grad_tape(sum(layer$forward(tokens)))))
  })
  before <- layer$weight$data
  step(c(0, 0))
  expect_kiln_error(step(c(1, 3)), "value", "0 to 2")
  expect_equal(layer$weight$data, before - rep(c(2, 0, 0), each = 2))
})

test_that("a compiled function is differentiable on a tape", {
  w <- ag_param(2)
  cube <- ag_compile(function(x) x^3)
  expect_equal(backward(with_grad_tape(cube(w)))[[w$id]], matrix(12))
})
