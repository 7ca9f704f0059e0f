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
