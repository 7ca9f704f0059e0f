# Writes the files that the C program reads into the folder given.
library(kiln)
folder <- commandArgs(TRUE)[1]

# relu(x w + b), for the weights (1, 2, 3) and (-1, 0, 1), and the biases 0.5 and -1.
model <- ggml_layer_dense(ggml_model_sequential(), 2, "relu", input_shape = 3)
weights <- ggml_get_weights(model)
weights[[1]][[1]][] <- c(1, 2, 3, -1, 0, 1)
weights[[1]][[2]][] <- c(0.5, -1)
onnx_save(ggml_set_weights(model, weights), file.path(folder, "dense.onnx"))

gguf_write(
  file.path(folder, "tiny.gguf"), list(w = matrix(rep(c(127, 0), c(33, 31)), 32)),
  list(name = "tiny", sizes = gguf_value(c(32, 2), "i32")),
  type = "q8_0"
)
