withr::local_seed(31)

test_that("arrays are indexed as in the model, and flat vectors are row-major", {
  x <- array(1:24 + 0, 1:4)
  expect_identical(onnx_run(one_node_model("Identity", 1:4), list(x = x)), list(y = x))
  flatten <- one_node_model("Flatten", 1:4)
  expect_identical(onnx_run(flatten, list(x = x))$y, t(row_major(x)))
  expect_identical(onnx_run(flatten, list(x = 1:24))$y, 1:24 + 0)

  kernel <- random_array(1, 2, 1, 3)
  expected <- outer(1:3, 1:2, Vectorize(function(i, j) sum(x[1, , i, j + 0:2] * kernel[1, , 1, ])))
  found <- predict(one_node_model("Conv", 1:4, weights = list(w = kernel)), x)
  expect_identical(dim(found), c(1L, 1L, 3L, 2L))
  expect_close(found, expected)

  a <- random_array(3, 4)
  b <- random_array(4, 5)
  expect_close(predict(one_node_model("MatMul", 3:4, weights = list(b = b)), a), a %*% b)
})

test_that("a missing or infinite pixel reaches only the windows that hold it", {
  x <- random_array(1, 32, 26, 26)
  kernel <- random_array(32, 32, 3, 3)
  model <- one_node_model("Conv", dim(x), weights = list(w = kernel))
  clean <- predict(model, x)
  expected <- clean
  x[1, 5, 7, 8] <- NaN
  expected[1, , 5:7, 6:8] <- NaN
  x[1, 9, 20, 13] <- Inf
  expected[1, , 18:20, 11:13] <- Inf * kernel[, 9, 3:1, 3:1]
  found <- predict(model, x)
  finite <- is.finite(expected)
  expect_identical(found[!finite], expected[!finite])
  expect_close(found[finite], expected[finite], 1e-4)
})

test_that("one loaded model follows a shape that it computes from its input", {
  nodes <- list(
    onnx_node("Shape", "x", "rows", end = 1),
    onnx_node("Concat", c("rows", "rest"), "target", axis = 0),
    onnx_node("Reshape", c("x", "target"), "flat"),
    onnx_node("MatMul", c("flat", "w"), "y")
  )
  w <- random_array(6, 2)
  weights <- list(onnx_tensor("rest", -1L), onnx_tensor("w", w))
  path <- onnx_file(nodes, onnx_port("x", list("n", 2, 3)), weights = weights)
  model <- onnx_load(path, "cpu")
  for (rows in c(1, 7, 1, 40)) {
    x <- random_array(rows, 2, 3)
    expected <- matrix(aperm(x, c(1, 3, 2)), rows, 6) %*% w
    expect_equal(onnx_run(model, list(x))$y, expected, tolerance = 1e-5)
  }
  expect_identical(onnx_inputs(model), list(x = c(-1L, 2L, 3L)))
  fixed <- onnx_load(path, "cpu", input_shapes = list(x = c(5, 2, 3)))
  expect_identical(onnx_inputs(fixed), list(x = c(5L, 2L, 3L)))
  expect_kiln_error(onnx_load(path, "cpu", list(x = 2:4)), "shape", "2 x 3 x 4.*n x 2 x 3")
  expect_kiln_error(onnx_load(path, input_shapes = list(z = 1)), "argument", "`z`")
})

test_that("nested branches read outer values, and may differ in rank", {
  leaf <- function(op, input, output) onnx_graph(onnx_node(op, input, output), outputs = output)
  inner <- onnx_node(
    "If", "second", "chosen",
    then_branch = leaf("Neg", "doubled", "a"),
    else_branch = leaf("Unsqueeze", c("doubled", "axes"), "b")
  )
  nodes <- list(
    onnx_node("Add", c("x", "x"), "doubled"),
    onnx_node(
      "If", "first", "y",
      then_branch = onnx_graph(inner, outputs = "chosen"), else_branch = leaf("Abs", "x", "c")
    )
  )
  ports <- c(list(onnx_port("x", 2:3)), lapply(c("first", "second"), onnx_port, list(), "bool"))
  model <- onnx_load(onnx_file(nodes, ports, weights = onnx_tensor("axes", 0L)), "cpu")
  x <- matrix(-2:3 + 0, 2)
  expect_identical(onnx_run(model, list(x, TRUE, TRUE))$y, -2 * x)
  expect_identical(onnx_run(model, list(x, TRUE, FALSE))$y, array(2 * x, 1:3))
  expect_identical(onnx_run(model, list(x, FALSE, TRUE))$y, abs(x))
})

test_that("shapes that depend on the data are followed from run to run", {
  model <- one_node_model("NonZero", list("n"))
  for (run in 1:40) {
    x <- rbinom(run, 1, 0.5)
    expect_identical(onnx_run(model, list(x))$y, which(x == 1) - 1)
  }
})

test_that("64-bit integers stay exact, or warn", {
  skip_if_not_installed("bit64")
  identity <- one_node_model("Identity", 2, type = "i64")
  large <- bit64::as.integer64(c("3000000000", "9007199254740993"))
  expect_identical(onnx_run(identity, list(large))$y, large)
  next_one <- one_node_model("Add", 1, type = "i64", weights = list(one = 1L))
  expect_identical(onnx_run(next_one, list(3e9))$y, 3e9 + 1)
  expect_warning(onnx_run(next_one, list(2^53)), class = "kiln_warning_rounded")
  expect_kiln_error(onnx_run(identity, list(c(1, NA))), "value", "`x`")
  expect_kiln_error(onnx_run(identity, list(c(1, 0.5))), "value", "`x`")
})

test_that("a bad input is named, with both shapes", {
  model <- one_node_model("Relu", list("n", 3))
  expect_kiln_error(onnx_run(model, list()), "argument", "`x` \\(n x 3\\) is missing")
  expect_kiln_error(onnx_run(model, list(x = 1:4)), "shape", "`x` must be n x 3, not 4 values")
  expect_kiln_error(onnx_run(model, list(x = diag(2))), "shape", "`x` must be n x 3, not 2 x 2")
  expect_kiln_error(onnx_run(model, list(x = 1:3, z = 1)), "argument", "`z`")
  expect_kiln_error(onnx_run(model, list(x = letters[1:3])), "type", "`x`")
  expect_kiln_error(onnx_run(model, 1:3), "argument", "`inputs`")
  lookup <- onnx_file(
    onnx_node("Gather", c("w", "x"), "y"), onnx_port("x", 1, "i64"),
    weights = onnx_tensor("w", c(1, 2))
  )
  expect_kiln_error(onnx_run(onnx_load(lookup), list(2)), "value", "Gather.*index 2")
})

test_that("predict() batches rows, whether or not the model's batch is fixed", {
  w <- random_array(4, 2)
  for (rows in list(1, 7, "n")) {
    model <- one_node_model("MatMul", list(rows, 4), weights = list(w = w))
    expect_equal(predict(model, iris[1:8, 1:4]), unname(iris_x[1:8, ] %*% w), tolerance = 1e-5)
  }
  expect_close(predict(model, iris_x, batch_size = 64), iris_x %*% w)
  expect_close(predict(model, iris_x[1, ]), iris_x[1, ] %*% w)
  expect_identical(dim(predict(model, iris[0, 1:4])), c(0L, 2L))
  expect_kiln_error(predict(model, iris), "type", "Species")
  single <- one_node_model("Relu", c(1, 4))
  expect_kiln_error(onnx_run(single, list(iris_x[1:8, ])), "shape", "1 x 4, not 8 x 4")
  expect_kiln_error(predict(single, iris_x, batch_size = 2), "argument", "`batch_size`")
})

test_that("columns go to the inputs of their names, and class scores come back named", {
  ml <- function(...) onnx_node(..., domain = "ai.onnx.ml")
  nodes <- list(
    ml("OneHotEncoder", "Species", "hot", cats_strings = levels(iris$Species)),
    onnx_node("Flatten", "hot", "flat"),
    onnx_node("Mul", c("flat", "Petal.Width"), "scores"),
    ml("ZipMap", "scores", "y", classlabels_strings = c("a", "b", "c"))
  )
  column <- list("n", 1)
  ports <- list(onnx_port("Species", column, "string"), onnx_port("Petal.Width", column))
  model <- onnx_load(onnx_file(nodes, ports), "cpu")
  found <- predict(model, iris, batch_size = 40)
  expect_close(found, iris_y * iris$Petal.Width)
  expect_identical(colnames(found), c("a", "b", "c"))
  expect_kiln_error(predict(model, iris[1:4]), "argument", "Species")
})

test_that("a model describes itself", {
  model <- onnx_load(small_cnn(), "cpu", list(x = c(1, 2, 6, 6)), n_threads = 1)
  expect_identical(
    onnx_summary(model)[c("ir_version", "opset_version", "n_nodes", "n_initializers")],
    list(ir_version = 9L, opset_version = 18L, n_nodes = 7L, n_initializers = 6L)
  )
  expect_true(all(onnx_summary(model)$ops %in% onnx_operators()$operator))
  info <- onnx_device_info(model)
  expect_identical(
    info[c("n_splits", "gpu_ops", "cpu_ops", "actual_backend")],
    list(n_splits = 1L, gpu_ops = 0L, cpu_ops = 7L, actual_backend = "cpu")
  )
  expect_length(info$cpu_only_ops, 0L)
  expect_output(print(model), "7 nodes, 6 weights.*Input `x`: float, 1 x 2 x 6 x 6")
})

test_that("a model outlives its file, its process and a fork", {
  path <- small_cnn()
  model <- onnx_load(path, "cpu")
  writeLines("gone", path)
  x <- random_array(3, 2, 6, 6)
  expected <- predict(model, x)
  expect_identical(callr::r(function(...) {
    loadNamespace("kiln")
    predict(...)
  }, list(model, x)), expected)
  skip_on_os("windows")
  forked <- parallel::mclapply(1:2, function(i) predict(model, x), mc.cores = 2)
  expect_identical(forked, list(expected, expected))
})

test_that("the first stored forms of a model and of a layer still work", {
  x <- matrix(c(1, -2, 0.5, 3), 2)
  expected <- pmax(x %*% matrix(1:6, 2), 0)
  expect_close(predict(readRDS(test_path("fixtures", "version-1-onnx.rds")), x), expected)
  layer <- ggml_load_model(test_path("fixtures", "version-1-onnx.kiln"))
  expect_close(ggml_predict(layer, x), expected)
})

test_that("Ctrl-C stops a long run, and the next one works", {
  skip_on_os("windows")
  body <- onnx_graph(
    onnx_node("Neg", "before", "after"), lapply(c("step", "more", "before"), onnx_port, list()),
    c("more", "after")
  )
  ports <- list(onnx_port("steps", list(), "i64"), onnx_port("x", list()))
  path <- onnx_file(onnx_node("Loop", c("steps", "", "x"), "y", body = body), ports)
  started <- withr::local_tempfile()
  child <- callr::r_bg(function(path, started) {
    model <- kiln::onnx_load(path, "cpu")
    stopped <- tryCatch(
      file.create(started) && kiln::onnx_run(model, list(1e15, 2)),
      interrupt = function(e) Sys.time()
    )
    list(stopped, kiln::onnx_run(model, list(3, 2))$y)
  }, list(path, started))
  sent <- interrupt_once_started(child, started)
  expect_lt(as.numeric(child$get_result()[[1]] - sent, units = "secs"), 1)
  expect_identical(child$get_result()[[2]], -2)
})
