withr::local_seed(14)

x <- random_array(4, 6)

test_that("layers follow their definitions, with gradients", {
  linear <- ag_linear(4, 3, "tanh")
  linear$b$data <- 1:3
  expect_tensor(ag_sequential(linear)$forward(x), tanh(linear$W$data %*% x + 1:3))
  embedding <- ag_embedding(5, 2)
  expect_tensor(embedding$forward(c(4L, 0L)), embedding$weight$data[, c(5, 1)])
  expect_kiln_error(embedding$forward(-2), "value", "0 to 4")
  attention <- ag_multihead_attention(4, 2)
  w <- lapply(attention$parameters(), as.array)
  heads <- lapply(list(1:2, 3:4), function(h) {
    scores <- crossprod(w$W_q[h, ] %*% x, w$W_k[h, ] %*% x) / sqrt(2)
    w$W_v[h, ] %*% x %*% t(softmax(replace(scores, upper.tri(scores), -Inf)))
  })
  expect_tensor(attention$forward(x, causal_mask = TRUE), w$W_o %*% do.call(rbind, heads))
  expect_identical(dim(attention$forward(x[, 1:2], x)), c(4L, 2L))
  model <- ag_sequential(ag_embedding(5, 4), attention, ag_batch_norm(4), linear)
  expect_true(ag_gradcheck(
    function(p) sum(model$forward(c(1, 3, 1, 0))^2), model$parameters(), quiet = TRUE
  ))
  expect_identical(names(model$parameters())[c(1, 10)], c("layer1_weight", "layer4_b"))
})

test_that("batch norm standardises, keeps statistics, and passes no gradient through a sum", {
  layer <- ag_batch_norm(4, momentum = 0.5)
  input <- ag_param(x)
  y <- with_grad_tape(layer$forward(input))
  expect_tensor(y, (x - rowMeans(x)) / sqrt(apply(x, 1, var) * 5 / 6 + 1e-5))
  expect_equal(
    cbind(layer$running_mean, layer$running_var), cbind(rowMeans(x), 1 + apply(x, 1, var)) / 2
  )
  expect_tensor(
    ag_eval(layer)$forward(x),
    (x - c(layer$running_mean)) / sqrt(c(layer$running_var) + 1e-5)
  )
  expect_close(
    backward(with_grad_tape(sum(ag_train(layer)$forward(input))))[[input$id]],
    x * 0,
    1e-12
  )
})

test_that("evaluation mode reaches nested and home-made models", {
  inner <- ag_dropout(0.25)
  model <- ag_sequential(ag_sequential(list(forward = function(x) inner$forward(x))))
  ones <- matrix(1, 100, 100)
  expect_equal(
    c(table(as.array(model$forward(ones)))), c(`0` = 2500, `1.33333333333333` = 7500),
    tolerance = 0.03
  )
  expect_tensor(ag_eval(model)$forward(ones), ones)
})

test_that("the loader gives every sample once, in columns", {
  loader <- ag_dataloader(cbind(1:10, 0), 1:10, batch_size = 4, col_major = FALSE)
  batches <- loader$epoch()
  expect_identical(c(loader$n, loader$n_batches(), dim(batches[[3]]$x)), c(10L, 3L, 2L, 2L))
  expect_setequal(unlist(lapply(batches, function(b) b$x$data[1, ])), 1:10)
  expect_identical(batches[[1]]$y$data, batches[[1]]$x$data[1, , drop = FALSE])
  expect_kiln_error(loader$next_batch(), "argument", "ended")
  plain <- ag_dataloader(x, batch_size = 4, shuffle = FALSE, drop_last = TRUE)
  expect_tensor(plain$next_batch()$x, x[, 1:4])
  expect_false(plain$has_next())
})

test_that("models save and load, in evaluation mode", {
  path <- withr::local_tempfile()
  model <- ag_sequential(
    ag_linear(4, 4, "relu"), ag_sequential(ag_batch_norm(4), ag_dropout(0.5)),
    ag_multihead_attention(4, 2)
  )
  model$forward(x)
  ag_save_model(model, path)
  expect_identical(ag_load_model(path)$forward(x)$data, ag_eval(model)$forward(x)$data)
  own <- function() {
    layer <- ag_linear(4, 2)
    list(forward = function(x) layer$forward(x)^2, parameters = layer$parameters)
  }
  model <- own()
  ag_save_model(model, path, own)
  expect_identical(ag_load_model(path, own)$forward(x)$data, model$forward(x)$data)
  expect_kiln_error(ag_load_model(path), "argument", "`model_fn`")
  expect_kiln_error(ag_load_model(path, function() ag_linear(4, 3)), "shape")
})

test_that("replicas together equal one larger batch", {
  train <- function(data, replicas) {
    withr::with_seed(
      1,
      dp_train(
        function() ag_linear(4, 4), data, ag_mse_loss, n_gpu = replicas, lr = 0.1, max_norm = 0.5,
        verbose = 0
      )
    )
  }
  split <- train(list(x[, 1:3], x[, 4:6]), 2)
  whole <- train(list(x), 1)
  expect_equal(split$loss_history, whole$loss_history)
  expect_equal(split$params$W$data, whole$model$W$data)
  expect_lt(whole$loss_history[10], whole$loss_history[1] / 2)
})
