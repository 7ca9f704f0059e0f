cases <- op_cases()
cpu <- ggml_backend_cpu_init()

test_that("every op matches its definition, on contiguous and permuted inputs", {
  expect_identical(failing_cases(cases, cpu, FALSE), character())
  expect_identical(failing_cases(cases, cpu, TRUE), character())
})

test_that("every in-place op overwrites its input", {
  exported <- function(case) paste0("ggml_", case$op, "_inplace") %in% getNamespaceExports("kiln")
  expect_identical(failing_cases(Filter(exported, cases), cpu, FALSE, "_inplace"), character())
  expect_identical(failing_cases(Filter(exported, cases), cpu, TRUE, "_inplace"), character())
})

test_that("no op lacks a case", {
  rows <- unlist(mget(op_pages, context_pages), FALSE)
  ops <- sub("_inplace", "", unlist(lapply(rows, `[[`, "names")))
  untested <- setdiff(ops, vapply(cases, `[[`, "", "op"))
  expect_setequal(untested, c(paste0("view_", 1:5, "d"), paste0("reshape_", 1:4, "d")))
})

test_that("views with any strides read and write the elements that they address", {
  withr::local_seed(1)
  for (trial in 1:150) {
    ctx <- local_context()
    rank <- sample(5, 1)
    ne <- sample(3, rank, TRUE)
    strides <- c(1, sample(c(0, 2:7, 12, 24, 48), rank - 1))
    offset <- sample(0:9, 1)
    at <- c(1 + offset + (arrayInd(seq_len(prod(ne)), ne) - 1) %*% strides)
    x <- sample(240) + if (trial %% 2) 0 else 0L
    a <- as_ggml(ctx, x)
    sizes <- as.list(c(ne, 4 * strides[-1], 4 * offset))
    view <- do.call(paste0("ggml_view_", rank, "d"), c(ctx, a, sizes))
    expect_equal(
      cbind(ggml_get_f32(view), c(computed(ctx, ggml_cont(ctx, view)))), cbind(x[at], x[at])
    )
    write <- tryCatch(ggml_cpy(ctx, as_ggml(ctx, -at), view), kiln_error_shape = function(e) NULL)
    if (!is.null(write)) {
      computed(ctx, write)
      expect_equal(c(anyDuplicated(at), ggml_get_f32(a)), c(0, replace(x, at, -at)))
    }
  }
})

test_that("long rows sort with ties in order and NaN last", {
  withr::local_seed(1)
  ctx <- local_context()
  values <- sample(c(-30:30 / 4, 1 + 1:30 / 2^20, -0, NaN, Inf, -Inf), 4500, TRUE)
  for (case in 0:3) {
    x <- matrix(values, c(150, 300)[case %/% 2 + 1])
    a <- as_ggml(ctx, x, type = c(GGML_TYPE_F32, GGML_TYPE_F64)[case %% 2 + 1])
    expect_equal(c(computed(ctx, ggml_argsort(ctx, a))), c(apply(x, 2, order)) - 1)
    for (k in c(3, 100)) {
      expect_equal(c(computed(ctx, ggml_top_k(ctx, a, k))), c(apply(-x, 2, order)[1:k, ]) - 1)
    }
  }
})

test_that("reshapes keep the order of a contiguous tensor", {
  ctx <- local_context()
  a <- as_ggml(ctx, array(1:24 / 2, c(4, 6)))
  for (ne in list(24, c(3, 8), c(2, 3, 4), c(2, 2, 2, 3))) {
    b <- do.call(paste0("ggml_reshape_", length(ne), "d"), c(ctx, a, as.list(ne)))
    expect_equal(computed(ctx, ggml_neg(ctx, b)), array(-1:-24 / 2, c(ne, 1, 1, 1)[1:4]))
  }
  expect_kiln_error(ggml_reshape_1d(ctx, ggml_transpose(ctx, a), 24), "shape", "contiguous")
})

test_that("the convolutions that are also layers take named arguments, and leaky_relu its flag", {
  ctx <- local_context()
  x <- as_ggml(ctx, c(-1, 2, 3))
  expect_equal(c(computed(ctx, ggml_conv_1d(b = x, a = x, ctx = ctx, p0 = 1))), c(4, 14, 4))
  computed(ctx, ggml_leaky_relu(ctx, x, 0.5, inplace = TRUE))
  expect_equal(ggml_get_f32(x), c(-0.5, 2, 3))
})
