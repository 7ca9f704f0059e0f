# These run on a real GPU, or on the emulator in tests/cuda.
skip_if_not(any(kiln_devices()$usable[-1L]), "no GPU")
withr::local_seed(34)

test_that("an ONNX model runs whole on a GPU, and on the CPU in a fork", {
  path <- small_cnn()
  x <- random_array(3, 2, 6, 6)
  expected <- predict(onnx_load(path, "cpu"), x)
  model <- onnx_load(path, "gpu")
  before <- sum(kiln_memory()$launches)
  expect_close(predict(model, x), expected)
  expect_gt(sum(kiln_memory()$launches), before)
  expect_identical(onnx_device_info(model)[c("gpu_ops", "cpu_ops")], list(gpu_ops = 7L, cpu_ops = 0L))
  skip_on_os("windows")
  expect_close(parallel::mccollect(parallel::mcparallel(predict(model, x)))[[1L]], expected)
})
