test_that("devices are listed, each usable or with a reason", {
  devices <- kiln_devices()
  expect_identical(devices$device[1], "cpu")
  expect_match(devices$device[2], "^cuda")
  expect_identical(is.na(devices$problem), devices$usable)
  expect_output(print(devices), "cuda")
  expect_named(kiln_memory(), c("device", "used", "cached", "peak", "free", "total", "launches"))
  expect_kiln_error(iris_model(backend = "cuda:999"), "device", "cuda:999")
  expect_kiln_error(iris_model(backend = "tpu"), "argument", "`backend`")
  expect_kiln_error(iris_model(precision = "f8"), "argument", "`precision`")
})

test_that("a profile finds the layer that has the work, and plots", {
  model <- dense_model(500, 500, "relu", name = "large") |>
    ggml_layer_dense(2, name = "small") |>
    ggml_compile(loss = "mse", backend = "cpu")
  profile <- kiln_profile(model, random_array(256, 500), random_array(256, 2), 256)
  totals <- summary(profile)
  expect_identical(totals$layer[1], "large")
  expect_equal(sum(totals$share), 1)
  expect_identical(summary(profile, "kernel")$kernel[1], "matmul")
  withr::local_pdf(NULL)
  expect_identical(plot(profile), profile)
})

test_that("AMD's generations are told apart as ggmlR does, and a bad device is refused", {
  amd <- function(wavefronts) vulkan_architecture(0x1002, c(32L, 64L), wavefronts)
  expect_identical(vapply(c(20, 8, 16), amd, ""), paste0("AMD_RDNA", c(1, 3, 4)))
  expect_identical(vulkan_architecture(0x1002, c(64L, 64L), 10), "AMD_GCN")
  expect_kiln_error(ggml_vulkan_device_caps(99), "device")
  expect_kiln_error(ggml_vulkan_init(-1), "argument", "`device`")
  expect_false(ggml_vulkan_is_backend("vulkan:0"))
})
