# Writes small ONNX models in protobuf's wire format. Field numbers are those of onnx.proto.

varint <- function(x) {
  if (x < 0) {
    return(as.raw(c(255 - (-x - 1) %/% 128^(0:8) %% 128, 1)))
  }
  if (x < 128) as.raw(x) else c(as.raw(x %% 128 + 128), varint(x %/% 128))
}

# One field for each number, string or element of a list; a raw vector is one message.
proto <- function(number, values) {
  c(raw(), unlist(lapply(if (is.raw(values)) list(values) else unname(values), function(value) {
    bytes <- if (is.character(value)) charToRaw(value) else value
    if (is.raw(bytes)) {
      c(varint(8 * number + 2), varint(length(bytes)), bytes)
    } else {
      c(varint(8 * number), varint(value))
    }
  })))
}

onnx_types <- c(f32 = 1, u8 = 2, string = 8, i64 = 7, bool = 9)
row_major <- function(x) c(aperm(as.array(x)))
float_bytes <- function(x) writeBin(row_major(x) + 0, raw(), size = 4)

# Integers become int64, and doubles become floats.
onnx_tensor <- function(name, x, shape = dim(as.array(x))) {
  data <- if (is.integer(x)) proto(7, row_major(x)) else proto(9, float_bytes(x))
  c(proto(1, shape), proto(2, if (is.integer(x)) 7 else 1), proto(8, name), data)
}

onnx_external <- function(name, shape, location) {
  entry <- c(proto(1, "location"), proto(2, location))
  c(proto(1, shape), proto(2, 1), proto(8, name), proto(13, entry), proto(14, 1))
}

# Attributes are a graph, strings, one integer, or with `I()` a list of integers.
onnx_node <- function(op, inputs, outputs, ..., domain = "") {
  attributes <- Map(names(list(...)), list(...), f = function(name, value) {
    kind <- if (is.raw(value)) 1L else if (is.character(value)) 2L else 3L + is.object(value)
    c(proto(1, name), proto(c(6, 9, 3, 8)[kind], unclass(value)), proto(20, c(5, 8, 2, 7)[kind]))
  })
  c(proto(1, inputs), proto(2, outputs), proto(4, op), proto(5, attributes), proto(7, domain))
}

# A shape is a list of numbers and symbols.
onnx_port <- function(name, shape, type = "f32") {
  axes <- lapply(shape, function(axis) proto(if (is.character(axis)) 2 else 1, axis))
  c(proto(1, name), proto(2, proto(1, c(proto(1, onnx_types[type]), proto(2, proto(1, axes))))))
}

onnx_graph <- function(nodes, inputs = list(), outputs = "y", weights = list()) {
  c(proto(1, nodes), proto(5, weights), proto(11, inputs), proto(12, lapply(outputs, proto, number = 1)))
}

onnx_file <- function(..., functions = list(), opset = 18, path = tempfile(fileext = ".onnx")) {
  opsets <- list(proto(2, opset), c(proto(1, "ai.onnx.ml"), proto(2, 3)))
  writeBin(c(proto(1, 9), proto(7, onnx_graph(...)), proto(8, opsets), proto(25, functions)), path)
  path
}

one_node_model <- function(op, shape, ..., type = "f32", weights = list()) {
  node <- onnx_node(op, c("x", names(weights)), "y", ...)
  stored <- Map(onnx_tensor, names(weights), weights)
  onnx_load(onnx_file(node, onnx_port("x", shape, type), weights = stored), "cpu")
}

# Images [n, 2, 6, 6] through a convolution, batch norm and pooling to "features", then to scores.
small_cnn <- function() {
  weights <- list(
    kernel = random_array(4, 2, 3, 3), scale = runif(4), shift = rnorm(4), mean = rnorm(4),
    variance = 1 + runif(4), head = random_array(4, 3)
  )
  nodes <- list(
    onnx_node("Conv", c("x", "kernel"), "sums", pads = I(rep(1, 4))),
    onnx_node("BatchNormalization", c("sums", names(weights)[2:5]), "normal"),
    onnx_node("Relu", "normal", "active"),
    onnx_node("MaxPool", "active", "pooled", kernel_shape = I(c(3, 3)), pads = I(rep(1, 4))),
    onnx_node("GlobalAveragePool", "pooled", "means"),
    onnx_node("Flatten", "means", "features"),
    onnx_node("MatMul", c("features", "head"), "y")
  )
  onnx_file(nodes, onnx_port("x", list("n", 2, 6, 6)), weights = Map(onnx_tensor, names(weights), weights))
}
