# Trains a small convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), as
# packaged in Debian's dataset-fashion-mnist.
library(kiln)

read_bytes <- function(name, header, count) {
  file <- gzfile(file.path("/usr/share/datasets/fashion-mnist", name), "rb")
  on.exit(close(file))
  readBin(file, "raw", header)
  as.integer(readBin(file, "raw", count))
}

read_part <- function(part, rows) {
  pixels <- read_bytes(paste0(part, "-images-idx3-ubyte.gz"), 16, rows * 28 * 28)
  list(
    x = aperm(array(pixels, c(1, 28, 28, rows))),
    y = read_bytes(paste0(part, "-labels-idx1-ubyte.gz"), 8, rows)
  )
}

train <- read_part("train", 60000)
test <- read_part("t10k", 10000)

set.seed(1)
model <- ggml_model_sequential() |>
  ggml_layer_normalization(mean = 73, variance = 90^2, input_shape = c(28, 28, 1)) |>
  ggml_layer_conv_2d(32, 3, activation = "relu") |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_conv_2d(64, 3, activation = "relu") |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_flatten() |>
  ggml_layer_dropout(0.25) |>
  ggml_layer_dense(64, activation = "relu") |>
  ggml_layer_dense(10, activation = "softmax") |>
  ggml_compile(learning_rate = 0.002)
print(model)

timing <- system.time(
  model <- ggml_fit(
    model, train$x, train$y, epochs = 6, batch_size = 64, validation_split = 0.05, verbose = 2,
    callbacks = list(ggml_schedule_cosine_decay())
  )
)
accuracy <- ggml_evaluate(model, test$x, test$y)$accuracy
cat(sprintf(
  "Test accuracy: %.1f%%, after %.1f seconds of training on %s\n",
  100 * accuracy,
  timing[["elapsed"]],
  ggml_model_backend(model)
))

png("history.png", 900, 400, pointsize = 14)
plot(model$history)
invisible(dev.off())
cat("Wrote history.png\n")
