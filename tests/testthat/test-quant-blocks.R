test_that("random blocks decode to the same bits as in the gguf package and ggml", {
  file <- gguf_load(test_path("fixtures", "blocks.gguf"))
  expect_setequal(gguf_tensor_names(file), setdiff(quantized_types, "q2_0"))
  for (type in gguf_tensor_names(file)) {
    decoded <- get(paste0("dequantize_row_", type))(as.raw(gguf_metadata(file)[[type]]), 512)
    expect_true(identical(decoded, c(gguf_tensor_data(file, type)), num.eq = FALSE), label = type)
  }
  # A scale of 2, then the codes 0 to 3 in each byte.
  block <- as.raw(c(0, 64, rep(0xe4, 16)))
  expect_identical(dequantize_row_q2_0(block, 64), rep(c(-2, 0, 2, 4), 16))
})

round_trip <- function(type, x, imatrix = NULL) {
  ggml_dequantize(type, ggml_quantize_chunk(type, x, length(x) / 256, 256, imatrix), length(x))
}

test_that("encoders are as exact as ggml's", {
  # The root mean square errors of ggmlR 0.8.8.1 for these numbers.
  reached <- c(
    q4_0 = 0.0846, q4_1 = 0.0774, q5_0 = 0.0424, q5_1 = 0.0375, q8_0 = 0.0053, q2_K = 0.297,
    q3_K = 0.149, q4_K = 0.0708, q5_K = 0.0359, q6_K = 0.0177, iq1_s = 0.485, iq1_m = 0.586,
    iq2_xxs = 0.345, iq2_xs = 0.298, iq2_s = 0.263, iq3_xxs = 0.214, iq3_s = 0.166,
    iq4_nl = 0.0758, iq4_xs = 0.0764, tq1_0 = 0.807, tq2_0 = 0.807, mxfp4 = 0.115,
    nvfp4 = 0.096, q1_0 = 0.6
  )
  set.seed(1)
  x <- rnorm(256 * 64)
  for (type in names(reached)) {
    expect_lt(relative_error(round_trip(type, x), x), 1.02 * reached[[type]], label = type)
  }
})

test_that("importance weights favour their places", {
  set.seed(2)
  x <- rnorm(256 * 64)
  weights <- rep(c(50, rep(1, 7)), 32)
  for (type in block_types) {
    cost <- function(imatrix) sum(weights * (round_trip(type, x, imatrix) - x)^2)
    expect_lt(cost(weights), cost(NULL), label = type)
  }
})

test_that("zeros, constants, outliers and tiny numbers survive", {
  for (type in block_types) {
    for (imatrix in list(NULL, rep(0, 256), c(1e30, rep(1e-30, 255)))) {
      expect_equal(round_trip(type, rep(0, 256), imatrix), rep(0, 256), label = type)
      tiny <- round_trip(type, rep(c(1e-39, -1e-30), 128), imatrix)
      expect_lt(max(abs(tiny)), 1e-20, label = type)
      expect_true(all(is.finite(round_trip(type, c(1000, rep(0.001, 255)), imatrix))), label = type)
    }
    for (level in list(rep(3, 256), rep(-3, 256))) {
      expect_lt(relative_error(round_trip(type, level), level), 0.3, label = type)
    }
  }
  ternary <- rep_len(c(-0.5, 0, 0.5, 0.5, 0, 0, -0.5), 256)
  for (type in c("tq1_0", "tq2_0", "q2_0")) expect_identical(round_trip(type, ternary), ternary)
})

test_that("16-bit floats round to the nearest, ties to even", {
  all <- writeBin(0:65535, raw(), size = 2, endian = "little")
  for (type in c("f16", "bf16")) {
    x <- ggml_dequantize(type, all, 65536)
    kept <- rep(!is.na(x), each = 2)
    expect_identical(ggml_quantize_chunk(type, x, 1, 65536)[kept], all[kept])
  }
  x <- c(2049, 2051, 65519, 65520, 2^-25, 3 * 2^-25, NaN, rep(0, 249))
  expect_identical(round_trip("f16", x)[1:7], c(2048, 2052, 65504, Inf, 0, 2^-23, NaN))
})

test_that("sizes and names are ggml's", {
  expect_identical(
    ggml_quant_block_info(GGML_TYPE_Q4_0),
    list(type_name = "q4_0", type_size = 18L, block_size = 32L, is_quantized = TRUE)
  )
  expect_identical(quantize_row_q4_K_ref(1:512, 512), quantize_q4_K(1:512, 2, 256))
  expect_identical(vapply(c(16, 2), ggml_quantize_requires_imatrix, NA), c(TRUE, FALSE))
  expect_identical(quantize_q4_0(numeric(), 0, 32), raw())
})

test_that("bad input is refused", {
  expect_kiln_error(quantize_q4_0(rnorm(33), 1, 33), "shape", "33")
  expect_kiln_error(quantize_q4_0(rnorm(32), 2, 32), "shape", "64")
  expect_kiln_error(quantize_q4_0(letters[rep(1, 32)], 1, 32), "type")
  expect_kiln_error(quantize_q4_0(rnorm(32), 1, 32, imatrix = rep(-1, 32)), "argument")
  expect_kiln_error(dequantize_row_q4_0(raw(17), 32), "shape", "18 bytes")
  expect_kiln_error(ggml_quant_block_info(4), "type")
  for (type in block_types) expect_kiln_error(round_trip(type, c(NA, 1:255)), "value", "NA")
  for (type in setdiff(block_types, c("q8_K", "mxfp4"))) {
    for (size in c(1e12, 3e38)) {
      expect_kiln_error(round_trip(type, size * rep(c(1, -0.3), 128)), "value", "too large")
    }
  }
})
