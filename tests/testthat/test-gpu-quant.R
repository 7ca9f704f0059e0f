skip_without_gpu()
backend <- ggml_backend_init_by_name(gpu)
# Software drivers and the emulator compile slowly, so they take a sample unless this is 1.
thorough <- Sys.getenv("KILN_TEST_EVERY") == "1"

test_that("products and row lookups match base R on a GPU", {
  set.seed(1)
  types <- if (thorough) c(block_types, "f16", "bf16") else c("q6_K", "iq2_xs", "mxfp4")
  for (type in types) on_gpu(expect_block_product(type, backend, if (thorough) c(1, 7) else 3))
  if (thorough) {
    on_gpu(expect_block_product("q4_0", backend, c(2, 40), width = 96))
    on_gpu(expect_expert_product(backend))
  }
})

test_that("attention matches base R on a GPU", {
  set.seed(2)
  on_gpu(expect_attention(backend, "q8_0", "q4_K", c(96, 256), 2, masked = TRUE))
  # These have enough queries for the matrix units.
  on_gpu(expect_attention(backend, "f16", "f16", c(128, 64), 19, tolerance = 1e-3))
  for (masked in if (thorough) c(FALSE, TRUE)) {
    expect_attention(backend, "f16", "f16", c(64, 64), 3, masked = masked)
    expect_attention(backend, "q8_0", "q8_0", c(128, 96), 60, masked = masked, tolerance = 1e-3)
    expect_attention(backend, "q4_K", "q4_K", c(256, 512), 5, masked = masked)
    expect_attention(backend, "f16", "q4_K", c(576, 512), 17, masked = masked, tolerance = 1e-3)
    expect_attention(backend, "f32", "bf16", c(5, 6), 700, keys = 131, masked = masked)
  }
})

test_that("a GPU keeps a cache, and takes rows", {
  set.seed(3)
  types <- c("q8_0", if (thorough) c("f32", "f16", "bf16", "q4_0", "q4_K", "q5_K"))
  for (type in types) on_gpu(expect_cache_rows(type, backend))
})

test_that("a GPU's q4_K is nearly as exact as the CPU's", {
  skip_if_not(thorough)
  set.seed(5)
  ctx <- local_context()
  x <- random_array(512, 16)
  cache <- ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_K, 512, 16)
  y <- computed(ctx, ggml_set_rows(ctx, cache, as_ggml(ctx, x), as_ggml(ctx, 0:15)), backend)
  on_cpu <- dequantize_row_q4_K(quantize_q4_K(x, 16, 512), length(x))
  expect_lt(relative_error(y, x), 1.15 * relative_error(on_cpu, x))
})

test_that("the Llama example matches base R on a GPU", {
  skip_if_not(thorough)
  set.seed(4)
  on_gpu(expect_llama("q4_K", gpu, 0.03))
})
