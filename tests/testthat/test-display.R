test_that("models and histories print", {
  input <- ggml_input(c(8, 8, 1), "image")
  features <- ggml_layer_conv_2d(input, 4, 3, "relu", padding = "same", trainable = FALSE)
  joined <- ggml_layer_concatenate(list(input, features), -1) |> ggml_layer_batch_norm()
  line <- ggml_compile(dense_model(1, 1), "sgd", "mae", learning_rate = 1)
  lines <- capture_messages(
    model <- ggml_fit(line, 0, 9, epochs = 3, validation_data = list(0, 2), verbose = 2)
  )
  expect_identical(
    trimws(lines), sprintf("Epoch %d/3: train_loss %d, val_loss %d", 1:3, 9:7, c(1, 0, 1))
  )
  expect_snapshot({
    ggml_model(input, joined)
    ggml_layer_dense(ggml_model_sequential(), 3)
    summary(model)
    model$history
    ggml_training_history(model, "long")
  })
  expect_kiln_error(ggml_predict(model, diag(2)), "shape", "`x` has 2 columns, but the model has 1")
  expect_kiln_error(
    ggml_layer_lstm(input, 2), "shape", "Each sample must be time x features, not 8 x 8 x 1"
  )
})

test_that("the progress bar shows the epoch, the loss and the time left", {
  withr::local_options(cli.progress_show_after = 0, cli.dynamic = FALSE)
  slow <- list(on_epoch_begin = function(...) Sys.sleep(0.25))
  output <- capture_messages(ggml_fit(
    iris_model(), iris_x, iris_y, epochs = 16, callbacks = list(slow)
  ))
  expect_match(output, "Epoch [0-9]+/16, loss [0-9.]+ .*ETA", all = FALSE)
})

test_that("plots draw every score and every layer", {
  model <- quiet_fit(iris_model(metrics = "mae"), iris_x, iris_y, 3, validation_split = 0.1)
  path <- withr::local_tempfile()
  withr::with_pdf(path, compress = FALSE, useKerning = FALSE, code = {
    plot(model$history)
    plot(model)
  })
  text <- readLines(path, warn = FALSE, encoding = "latin1")
  for (label in c("(loss)", "(accuracy)", "(mae)", "(validation)", "dense_1", "dense_2")) {
    expect_true(any(grepl(label, text, fixed = TRUE, useBytes = TRUE)), label = label)
  }
})
