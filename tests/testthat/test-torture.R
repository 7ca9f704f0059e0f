# With a collection at every few allocations, an object that the bridge left unprotected is lost.
# It takes minutes, so it runs only if KILN_TORTURE gives that number.
skip_if(Sys.getenv("KILN_TORTURE") == "", "KILN_TORTURE is not set")

expect_untroubled <- function(job) {
  expected <- withr::with_seed(1, job())
  found <- withr::with_seed(1, {
    gctorture2(as.integer(Sys.getenv("KILN_TORTURE")))
    tryCatch(job(), finally = gctorture2(0L))
  })
  testthat::expect_identical(found, expected)
}

test_that("models fit, save, load and export under constant collection", {
  path <- withr::local_tempfile()
  expect_untroubled(function() {
    model <- ggml_compile(ggml_default_mlp(4, 3, hidden_layers = 5))
    ggml_save_model(ggml_fit(model, Species ~ ., iris, verbose = 0), path)
    model <- unserialize(serialize(ggml_load_model(path), NULL))
    onnx_save(model, path)
    x <- as.matrix(iris[1:3, 1:4])
    list(ggml_predict(model, iris[1:3, ]), onnx_run(onnx_load(path), list(x)))
  })
})

test_that("tensors and contexts compute under constant collection", {
  expect_untroubled(function() {
    w <- ag_param(matrix(rnorm(9), 3))
    backward(with_grad_tape(sum(solve(w)[2:3, ] %*% tanh(w))))
    list(w$grad, as.array(ag_compile(function(x) exp(x) + w)(w)))
  })
  expect_untroubled(function() {
    context <- ggml_init()
    x <- ggml_new_tensor_2d(context, GGML_TYPE_F32, 3, 2)
    ggml_set_f32(x, rnorm(6))
    y <- ggml_mul_mat(context, x, ggml_relu(context, x))
    ggml_graph_compute(context, ggml_build_forward_expand(context, y))
    ggml_get_f32(y)
  })
})
