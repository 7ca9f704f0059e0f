withr::local_seed(32)

port <- onnx_port("x", 2)
expect_refused <- function(path, pattern, kind = "file") {
  elapsed <- system.time(expect_kiln_error(onnx_load(path, "cpu"), kind, pattern))[["elapsed"]]
  testthat::expect_lt(elapsed, 10)
}

test_that("every missing operator is listed at load, even inside a branch", {
  branch <- onnx_graph(onnx_node("Hidden", "x", "z"), outputs = "z")
  nodes <- list(
    onnx_node("Unheard", "x", "a"),
    onnx_node("Other", "a", "b", domain = "com.example"),
    onnx_node("If", "b", "y", then_branch = branch, else_branch = branch)
  )
  expect_refused(onnx_file(nodes, port), "Hidden, Unheard, com.example.Other")
  expect_refused(onnx_file(onnx_node("Relu", "x", "y"), port, opset = 6), "opset 6")
})

test_that("a file that is cut anywhere, or is no model, is refused", {
  path <- small_cnn()
  bytes <- readBin(path, "raw", file.size(path))
  # The last 16 bytes name a set of operators that the model does not use.
  for (size in c(0, sample(length(bytes) - 17, 40))) {
    writeBin(bytes[seq_len(size)], path)
    expect_kiln_error(onnx_load(path), "file", "cut short")
  }
  expect_refused(test_path("helper.R"), "not an ONNX model")
  expect_refused(tempdir(), "no file")
  expect_refused(tempfile(), "no file")
})

test_that("cycles, short weights and absurd sizes are refused", {
  add <- onnx_node("Add", c("x", "w"), "y")
  expect_refused(onnx_file(list(add, onnx_node("Relu", "y", "w")), port), "cycle")
  expect_refused(onnx_file(add, port, weights = onnx_tensor("w", 1, 2)), "`w`.*4 bytes.*needs 8")
  expect_refused(onnx_file(add, port, weights = onnx_tensor("w", 1, rep(2^40, 2))), "`w`")
  expect_refused(onnx_file(add, port, weights = onnx_tensor("w", 1, -1)), "negative")
  expect_refused(onnx_file(add, port, weights = onnx_tensor("w", 1, rep(1, 9))), "8 axes")
  shape <- onnx_tensor("w", c(2000000000L, 100000L))
  expect_refused(onnx_file(onnx_node("ConstantOfShape", "w", "y"), weights = shape), "GB", "memory")
})

test_that("deep nesting, and functions that recur or multiply, are refused", {
  node <- onnx_node("Relu", "x", "y")
  for (depth in 1:100) {
    node <- onnx_node("If", "x", "y", then_branch = onnx_graph(node))
  }
  expect_refused(onnx_file(node, port), "64 deep")
  calls_twice <- function(name, other) {
    nodes <- list(onnx_node(other, "x", "half"), onnx_node(other, "half", "y"))
    c(proto(1, name), proto(4, "x"), proto(5, "y"), proto(7, nodes))
  }
  call <- onnx_node("F1", "x", "y")
  expect_refused(onnx_file(call, port, functions = calls_twice("F1", "F1")), "calls itself")
  doubling <- function(n) Map(calls_twice, paste0("F", 1:n), c(paste0("F", 2:n), "Sin"))
  expect_refused(onnx_file(call, port, functions = doubling(50)), "too large")
  found <- onnx_run(onnx_load(onnx_file(call, port, functions = doubling(2))), list(1:2))
  expect_close(found$y, sin(sin(sin(sin(1:2)))))
})

test_that("external data are found beside the path given, and only there", {
  skip_on_os("windows")
  folders <- c(withr::local_tempdir(), withr::local_tempdir())
  model_with <- function(location, size = 2) {
    onnx_file(
      onnx_node("Add", c("x", "w"), "y"), port,
      weights = onnx_external("w", size, location), path = file.path(folders[1], "model.onnx")
    )
  }
  data <- file.path(folders, "weights.bin")
  writeBin(float_bytes(c(10, 20)), data[1])
  file.symlink(c(model_with("weights.bin"), data[1]), folders[2])
  linked <- file.path(folders[2], "model.onnx")
  model <- onnx_load(linked)
  unlink(data[2])
  expect_identical(onnx_run(unserialize(serialize(model, NULL)), list(1:2))$y, c(11, 22))
  expect_refused(linked, "'weights.bin' is missing")
  expect_refused(model_with("weights.bin", 3), "too short")

  file.copy(data[1], data[2])
  file.symlink(data[2], file.path(folders[1], "link"))
  for (location in c(data[2], file.path("..", basename(folders[2]), "weights.bin"), "link")) {
    expect_refused(model_with(location), "outside the model's folder")
  }
})
