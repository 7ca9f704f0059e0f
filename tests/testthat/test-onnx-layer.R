withr::local_seed(33)

cnn <- onnx_load(small_cnn(), "cpu")
images <- random_array(24, 6, 6, 2)
with_head <- function(...) {
  ggml_model_sequential() |>
    ggml_layer_onnx(cnn, "features", name = "base", ...) |>
    ggml_layer_dense(1) |>
    ggml_compile(loss = "mse", learning_rate = 0.03)
}

test_that("a layer computes what the model does, in either order of axes", {
  first <- aperm(images, c(1, 4, 2, 3))
  as_layer <- function(...) ggml_layer_onnx(ggml_model_sequential(), cnn, ...)
  expect_close(ggml_predict(as_layer(), images), predict(cnn, first))
  expect_close(ggml_predict(as_layer(channels_last = FALSE), first), predict(cnn, first))
})

test_that("a layer can be frozen, or fine-tuned and then saved and exported", {
  y <- 3 * rowMeans(images[, , , 1])
  frozen <- with_head(trainable = FALSE)
  before <- ggml_get_weights(frozen)$base
  expect_named(before, c("kernel", "scale", "shift"))
  expect_identical(ggml_get_weights(quiet_fit(frozen, images, y, epochs = 2))$base, before)

  tuned <- quiet_fit(with_head(), images, y, epochs = 60)
  expect_gt(min(abs(ggml_get_weights(tuned)$base$scale - before$scale)), 0)
  expect_lt(mean((ggml_predict(tuned, images) - y)^2), var(y))
  path <- withr::local_tempfile()
  ggml_save_model(tuned, path)
  expect_identical(ggml_predict(ggml_load_model(path), images), ggml_predict(tuned, images))
  onnx_save(tuned, path)
  expect_close(predict(onnx_load(path), images), ggml_predict(tuned, images))
})

test_that("a step of descent on a layer follows the finite difference of its loss", {
  y <- random_array(24, 3)
  model <- ggml_layer_onnx(ggml_model_sequential(), cnn, name = "base") |>
    ggml_compile("sgd", "mse", learning_rate = 1)
  weights <- ggml_get_weights(model)
  stepped <- ggml_get_weights(quiet_fit(model, images, y, epochs = 1, batch_size = 24))
  gradient <- weights$base$kernel - stepped$base$kernel
  loss_at <- function(distance) {
    weights$base$kernel <- weights$base$kernel + distance * gradient / sum(gradient^2)
    mean((ggml_predict(ggml_set_weights(model, weights), images) - y)^2)
  }
  expect_equal((loss_at(1e-3) - loss_at(-1e-3)) / 2e-3, 1, tolerance = 0.02)
})

test_that("what can't be a layer is named", {
  empty <- ggml_model_sequential()
  expect_kiln_error(ggml_layer_onnx(empty, cnn, "nowhere"), "argument", "nowhere")
  expect_kiln_error(ggml_layer_onnx(empty, "model.onnx"), "argument", "onnx_load")
  searching <- one_node_model("NonZero", list("n", 3))
  expect_kiln_error(ggml_layer_onnx(empty, searching), "argument", "NonZero")
})
