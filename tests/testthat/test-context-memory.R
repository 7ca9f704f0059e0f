test_that("a cache is written and read at any offset with no new program", {
  withr::local_seed(1)
  for (type in c(GGML_TYPE_F32, GGML_TYPE_F16)) {
    expect_cached_attention(ggml_backend_cpu_init(), type)
  }
})

test_that("reads and writes through overlapping views happen in the graph's order", {
  withr::local_seed(2)
  for (trial in 1:40) {
    ctx <- local_context()
    values <- as.double(1:32)
    leaf <- as_ggml(ctx, values)
    graph <- ggml_build_forward(ctx, leaf)
    inner <- expected <- list()
    for (step in 1:5) {
      size <- sample(c(2, 16, 32), 1)
      at <- replicate(2, sample(c(0, 16, 32 - size) %% (33 - size), 1))
      views <- lapply(4 * at, ggml_view_1d, ctx = ctx, a = leaf, ne0 = size)
      inner[[step]] <- ggml_neg(ctx, views[[1]])
      expected[[step]] <- -values[at[1] + 1:size]
      ggml_build_forward_expand(graph, ggml_add_inplace(ctx, views[[2]], inner[[step]]))
      values[at[2] + 1:size] <- values[at[2] + 1:size] + expected[[step]]
    }
    ggml_graph_compute(ctx, graph)
    expect_identical(lapply(c(leaf, inner), ggml_get_f32), c(list(values), expected))
  }
})

test_that("every 16-bit float converts exactly, and ties round to even", {
  ctx <- local_context()
  codes <- 0:0x7bff
  exact <- ifelse(codes < 1024, codes / 2^24, (1 + codes %% 1024 / 1024) * 2^(codes %/% 1024 - 15))
  halves <- ggml_new_tensor_1d(ctx, GGML_TYPE_F16, length(codes))
  ggml_backend_tensor_set_data(halves, writeBin(codes, raw(), size = 2))
  widened <- ggml_cpy(ctx, halves, as_ggml(ctx, 0 * exact))
  expect_identical(c(computed(ctx, widened)), exact)
  upper <- c(exact[-1], 65536)
  computed(ctx, ggml_cpy(ctx, as_ggml(ctx, -(exact + upper) / 2), halves))
  expect_identical(ggml_get_f32(halves), -c(exact, Inf)[codes + codes %% 2 + 1])
  odd <- c(NaN, Inf, 1 + 2^-8, 1 + 3 * 2^-8, 3.4e38)
  expect_identical(ggml_get_f32(as_ggml(ctx, odd, type = 30)), c(NaN, Inf, 1, 1 + 2^-6, Inf))
  expect_identical(ggml_get_f32(as_ggml(ctx, odd[-3:-4], type = 1)), c(NaN, Inf, Inf))
})

test_that("contexts that are dropped without being freed are collected", {
  most <- 0
  for (i in 1:100) {
    ggml_get_f32_1d(ggml_new_tensor_1d(ggml_init(), GGML_TYPE_F32, 2^22), 0)
    most <- max(most, context_call("held_bytes"))
  }
  expect_lt(most, 2^29)
  invisible(gc())
  held <- context_call("held_bytes")
  for (i in 1:100) {
    ctx <- ggml_init()
    computed(ctx, ggml_sum(ctx, ggml_soft_max(ctx, as_ggml(ctx, c(1, 2)))))
    ggml_free(ctx)
  }
  invisible(gc())
  expect_identical(context_call("held_bytes"), held)
})
