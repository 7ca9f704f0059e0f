cpu <- ggml_backend_cpu_init()

test_that("products and row lookups match base R in every type", {
  set.seed(1)
  for (type in c(block_types, "f16", "bf16")) expect_block_product(type, cpu)
  expect_block_product("q4_K", cpu, tokens = c(2, 261), rows = 300, width = 256)
  expect_block_product("f16", cpu, tokens = c(3, 20), width = 38)
  expect_expert_product(cpu)
})

test_that("each instruction set gives those results", {
  skip_on_cran()
  check <- function(helpers) {
    library(testthat)
    home <- new.env(parent = asNamespace("kiln"))
    for (helper in helpers) sys.source(helper, home)
    cpu <- kiln::ggml_backend_cpu_init()
    for (type in c(home$block_types, "f16", "bf16")) home$expect_block_product(type, cpu, rows = 5)
    home$expect_attention(cpu, "f16", "q8_0", c(64, 96), 9, masked = TRUE)
    TRUE
  }
  helpers <- normalizePath(dir(test_path(), "^helper", full.names = TRUE))
  for (set in c("sse2", "avx2")) {
    expect_true(callr::r(check, list(helpers), env = c(KILN_ISA = set)))
  }
})

test_that("rounding activations costs under 1%, and keeps NaN to its own row", {
  set.seed(2)
  ctx <- local_context()
  w <- stored_ggml(ctx, "q6_K", 512, 20)
  x <- random_array(512, 5)
  x[7, 2] <- NaN
  y <- computed(ctx, ggml_mul_mat(ctx, w$tensor, as_ggml(ctx, x)))[, , 1, 1]
  expect_lt(relative_error(y[, -2], crossprod(w$values[, , 1, 1], x[, -2])), 0.01)
  expect_true(all(is.na(y[, 2])))
})

test_that("attention matches base R", {
  set.seed(3)
  for (masked in c(FALSE, TRUE)) {
    expect_attention(cpu, "f16", "f16", c(64, 64), 3, masked = masked)
    expect_attention(cpu, "q8_0", "q8_0", c(128, 96), 60, masked = masked)
    expect_attention(cpu, "q4_K", "q4_K", c(256, 512), 5, masked = masked)
    expect_attention(cpu, "f16", "q4_K", c(576, 512), 2, masked = masked)
    expect_attention(cpu, "f32", "bf16", c(5, 6), 9, keys = 131, masked = masked)
  }
})

test_that("attention's working memory is linear in length", {
  scratch <- function(n) {
    ctx <- local_context()
    make <- function(type) ggml_new_tensor_2d(ctx, type, 64, n)
    y <- ggml_flash_attn_ext(
      ctx, make(GGML_TYPE_F32), make(GGML_TYPE_F16), make(GGML_TYPE_Q8_0), scale = 1,
      positions = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n)
    )
    allocator <- ggml_gallocr_new()
    ggml_gallocr_reserve(allocator, ggml_build_forward(ctx, y))
    ggml_gallocr_get_buffer_size(allocator, 0L)
  }
  expect_lte(scratch(32000), 32000 * 64 * 4 * 4)
})

test_that("a cache takes rows", {
  set.seed(4)
  for (type in c("f32", "f16", "bf16", "q8_0", "q4_K", "f64")) expect_cache_rows(type, cpu)
  expect_cache_rows("f16", cpu, width = 5)
  ctx <- local_context()
  cache <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 4, 3)
  past <- ggml_set_rows(ctx, cache, as_ggml(ctx, rnorm(4)), as_ggml(ctx, 3L))
  expect_kiln_error(computed(ctx, past), "value", "from 0 to 2")
  expect_kiln_error(ggml_set_rows(ctx, cache, as_ggml(ctx, rnorm(5)), as_ggml(ctx, 0L)), "shape")
})

test_that("a quantised tensor has ggml's sizes, views and copies", {
  set.seed(5)
  ctx <- local_context()
  w <- stored_ggml(ctx, "q8_0", 96, 5)
  expect_equal(ggml_tensor_nb(w$tensor), c(34, 102, 510, 510))
  expect_equal(c(ggml_nbytes(w$tensor), ggml_tensor_type(w$tensor)), c(510, GGML_TYPE_Q8_0))
  expect_identical(ggml_get_f32_nd(w$tensor, 40, 2), w$values[41, 3, 1, 1])

  part <- ggml_view_2d(ctx, w$tensor, 64, 2, 204, offset = 136)
  expected <- w$values[33:96, c(2, 4), 1, 1]
  expect_identical(ggml_get_f32(part), c(expected))
  expect_identical(c(computed(ctx, ggml_cont(ctx, part))), c(expected))
  x <- byte_activations(64, 3)
  y <- computed(ctx, ggml_mul_mat(ctx, part, as_ggml(ctx, x)))
  expect_close(c(y), c(crossprod(expected, x)))

  computed(ctx, ggml_cpy(ctx, as_ggml(ctx, x[, 1:2]), part))
  w$values[33:96, c(2, 4), 1, 1] <- x[, 1:2]
  expect_identical(ggml_get_f32(w$tensor), c(w$values))

  expect_kiln_error(ggml_view_1d(ctx, w$tensor, 32, offset = 4), "shape", "34 bytes")
  expect_kiln_error(ggml_transpose(ctx, w$tensor), "shape", "first axis")
  expect_kiln_error(ggml_new_tensor_1d(ctx, GGML_TYPE_Q4_0, 33), "shape", "33")
  expect_kiln_error(ggml_set_f32_1d(w$tensor, 0, 1), "shape", "whole blocks")
  expect_kiln_error(ggml_set_param(w$tensor), "type")
  expect_kiln_error(ggml_set_f32(w$tensor, c(rep(1, 479), NA)), "value")
  expect_identical(ggml_get_f32(w$tensor), c(w$values))
})

test_that("gradients pass through quantised weights", {
  set.seed(6)
  ctx <- local_context()
  w <- stored_ggml(ctx, "q4_0", 64, 3)
  x <- ggml_set_param(as_ggml(ctx, rnorm(64)))
  graph <- ggml_build_backward(ctx, ggml_build_forward(ctx, ggml_mul_mat(ctx, w$tensor, x)))
  ggml_graph_compute(ctx, graph)
  expect_close(ggml_get_f32(ggml_graph_get_grad(graph, x)), rowSums(w$values))
})

test_that("the Llama example matches base R, and writes text", {
  set.seed(7)
  expect_llama("f16", "cpu", 0.002)
  expect_llama("q4_K", "cpu", 0.03)
  example <- llama_example()
  model <- example$llama_load(example$write_random_llama(withr::local_tempfile(), "q8_0"), 40)
  tokens <- gguf_tokenize(model$file, "a tale")
  for (i in 1:2) tokens <- c(tokens, which.max(llama_in_r(model$file, tokens)) - 1L)
  expect_identical(
    example$llama_generate(model, "a tale", 2, temperature = 0),
    gguf_detokenize(model$file, tail(tokens, 2), trim = FALSE)
  )
  draws <- replicate(3000, example$llama_sample(log(c(0.1, 0.5, 0.1, 0.3)^2), 2, top_p = 0.75))
  expect_equal(tabulate(draws + 1, 4) / 3000, c(0, 5, 0, 3) / 8, tolerance = 0.05)
})
