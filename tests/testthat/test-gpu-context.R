skip_without_gpu()
backend <- ggml_backend_init_by_name(gpu)

test_that("a sample of ops match their definitions on a GPU", {
  # Counting compares in f64, which Vulkan lacks.
  cases <- Filter(function(case) case$op != "count_equal" || !startsWith(gpu, "vulkan"), op_cases())
  every <- as.integer(Sys.getenv("KILN_TEST_EVERY", "16"))
  cases <- rev(cases)[seq(1, length(cases), every)]
  for (permuted in c(TRUE, if (every == 1) FALSE)) {
    expect_identical(on_gpu(failing_cases(cases, backend, permuted)), character())
  }
})

test_that("a scheduler gives custom ops to the CPU", {
  ctx <- local_context()
  x <- as_ggml(ctx, c(1, 5, 2))
  middle <- ggml_custom(ctx, "row_median", list(ggml_sqr(ctx, x)), 1)
  y <- ggml_neg(ctx, middle)
  graph <- ggml_build_forward(ctx, y)
  expect_kiln_error(ggml_backend_graph_compute(backend, graph), "device")
  sched <- ggml_backend_sched_new(list(backend))
  counts <- function() {
    c(ggml_backend_sched_get_n_splits(sched), ggml_backend_sched_get_n_copies(sched))
  }
  on_gpu(ggml_backend_sched_graph_compute(sched, graph))
  expect_equal(c(ggml_get_f32(y), counts()), c(-4, 3, 2))
  ggml_backend_sched_set_tensor_backend(
    sched, y, ggml_backend_sched_get_tensor_backend(sched, middle)
  )
  ggml_set_f32(x, c(3, 4, 0))
  ggml_backend_sched_graph_compute(sched, graph)
  expect_equal(c(ggml_get_f32(y), counts()), c(-9, 2, 1))
})

test_that("devices are listed", {
  device <- ggml_backend_get_device(backend)
  expect_identical(ggml_backend_dev_get_props(device)$name, ggml_backend_name(backend))
  expect_gte(ggml_backend_dev_count(), 2)
  expect_identical(ggml_backend_dev_type(ggml_backend_dev_get(0)), ggml_backend_device_type_cpu())
  expect_identical(ggml_backend_name(ggml_backend_init_by_type(0)), "CPU")
})

test_that("a cache is written and read at any offset with no new program on a GPU", {
  withr::local_seed(1)
  on_gpu(expect_cached_attention(backend, steps = 3))
})

test_that("the optimiser and a fit follow the gradient on a GPU", {
  withr::local_seed(1)
  on_gpu(expect_one_update(ggml_opt_loss_type_cross_entropy(), backend))
})
