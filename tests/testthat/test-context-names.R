test_that("every name, argument and default of ggmlR's low-level interface exists", {
  exports <- getNamespaceExports("kiln")
  is_met <- function(line) {
    name <- sub("[( ].*", "", line)
    if (!name %in% exports) {
      return(FALSE)
    }
    if (!grepl("(", line, fixed = TRUE)) {
      return(get(name) == as.numeric(sub(".* = ", "", line)))
    }
    wanted <- as.list(str2lang(paste(sub(name, "function", line), "NULL"))[[2L]])
    # Two of the convolutions are layers too, and pass a call with a context on.
    f <- get0(sub("ggml_(conv_.d)$", "op_\\1", name), asNamespace("kiln"))
    identical(as.list(formals(f))[seq_along(wanted)], wanted)
  }
  lines <- readLines(test_path("fixtures", "ggml-signatures.txt"))[-1L]
  expect_gt(length(lines), 370)
  expect_identical(Filter(Negate(is_met), lines), character())
  older <- c(
    "build_forward", "build_backward", "opt", "conv_1d_1s", "conv_1d_2s", "get_f32_1d",
    "set_f32_1d", "print_object"
  )
  expect_identical(setdiff(paste0("ggml_", older), exports), character())
})

test_that("the C headers have each of R's ops, with the same arguments in the same order", {
  text <- paste(readLines(system.file("include", "ggml-ops.h", package = "kiln")), collapse = " ")
  calls <- regmatches(text, gregexpr("KILN_\\w*OP\\(ggml_([^()]|\\([^()]*\\))*\\)", text))[[1L]]
  arguments <- gsub(" +", " ", sub(".*\\((.*)\\)\\)$", "\\1", calls))
  arguments[startsWith(calls, "KILN_UNARY")] <- "ctx, a"
  arguments[startsWith(calls, "KILN_BINARY")] <- "ctx, a, b"
  names(arguments) <- sub("^\\w+\\(ggml_(\\w+).*", "\\1", calls)
  for (entry in unlist(mget(op_pages, context_pages), FALSE)) {
    wanted <- toString(names(str2lang(paste0("function(", entry$row[1L], ") NULL"))[[2L]]))
    wanted <- sub(", positions$", "", wanted)
    in_c <- entry$names[!endsWith(entry$names, "_5d")]
    expect_identical(arguments[in_c], rlang::rep_named(in_c, wanted))
  }
})

test_that("ops and types have ggml's numbers, names and sizes", {
  expect_identical(vapply(c(0, 2, 29), ggml_op_name, ""), c("NONE", "ADD", "MUL_MAT"))
  expect_identical(vapply(c(2, 11), ggml_op_symbol, ""), c("x+y", "log(x)"))
  expect_identical(vapply(c(0, 6), ggml_unary_op_name, ""), c("ABS", "RELU"))
  expect_kiln_error(ggml_op_name(1000), "argument")
  expect_identical(ggml_type_name(GGML_TYPE_Q4_K), "q4_K")
  expect_equal(c(ggml_type_size(8), ggml_blck_size(8), ggml_type_sizef(8)), c(34, 32, 34 / 32))
  expect_identical(c(ggml_is_quantized(GGML_TYPE_Q8_0), ggml_is_quantized(1)), c(TRUE, FALSE))
  expect_identical(ggml_version(), as.character(utils::packageVersion("kiln")))
})

test_that("a context lists its tensors and counts its memory", {
  ctx <- ggml_init(10, no_alloc = TRUE)
  expect_null(ggml_get_first_tensor(ctx))
  a <- ggml_set_name(ggml_new_tensor_3d(ctx, GGML_TYPE_F16, 2, 3, 4), "a")
  expect_true(ggml_get_no_alloc(ctx))
  ggml_set_no_alloc(ctx, FALSE)
  b <- ggml_new_tensor_5d(ctx, GGML_TYPE_I32, 1, 2, 1, 2, 3)
  expect_equal(ggml_used_mem(ctx), 2 * ggml_tensor_overhead() + 48)
  expect_equal(ggml_get_mem_size(ctx), ggml_used_mem(ctx))
  expect_equal(c(ggml_element_size(a), ggml_tensor_type(b), ggml_n_dims(b)), c(2, 26, 5))
  expect_equal(ggml_tensor_shape(ggml_get_next_tensor(ctx, ggml_get_first_tensor(ctx)))[5], 3)
  expect_null(ggml_get_next_tensor(ctx, b))
  expect_output(ggml_print_object(ggml_set_input(a)), "^NONE f16 2 x 3 x 4 a$")
  expect_output(print(ctx), "2 tensors")
  ggml_tensor_set_f32_scalar(a, 1.5)
  ggml_set_f32_nd(a, 1, 2, 3, value = -2)
  copy <- ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 2, 2, 2, 3)
  ggml_tensor_copy(copy, a)
  ggml_backend_tensor_set_data(copy, c(7, 8), offset = 4)
  expect_equal(ggml_get_f32(copy), c(1.5, 7, 8, rep(1.5, 20), -2))
  expect_equal(ggml_backend_tensor_get_data(copy, 8, 2), c(8, 1.5))
  expect_identical(c(ggml_is_view(a), ggml_is_view(ggml_view_tensor(ctx, a))), c(FALSE, TRUE))
  ggml_reset(ctx)
  expect_equal(c(ggml_tensor_num(ctx), ggml_used_mem(ctx)), c(0, 0))
  expect_output(print(a), "freed")
})

test_that("the clocks advance", {
  before <- c(ggml_time_us(), ggml_cycles())
  while (ggml_cycles() < before[2] + 2 * ggml_cycles_per_ms()) next
  expect_gt(ggml_time_us(), before[1])
  expect_gt(ggml_graph_overhead(), 0)
})

test_that("the CPU is described as a device, and its buffers and allocators report their sizes", {
  device <- ggml_backend_dev_by_type(ggml_backend_device_type_cpu())
  expect_identical(ggml_backend_dev_name(ggml_backend_dev_by_name("cpu")), "CPU")
  expect_null(ggml_backend_dev_by_name("abacus"))
  expect_identical(ggml_backend_dev_description(device), kiln_devices()$description[1])
  expect_gt(ggml_backend_dev_memory(device)[["total"]], 2^28)
  types <- list(ggml_backend_device_type_gpu, ggml_backend_device_type_igpu)
  expect_identical(vapply(c(types, ggml_backend_device_type_accel), do.call, 0L, list()), 1:3)
  backend <- ggml_backend_dev_init(device)
  ctx <- local_context()
  x <- as_ggml(ctx, diag(100))
  y <- ggml_sum(ctx, ggml_mul_mat(ctx, ggml_exp(ctx, x), x))
  graph <- ggml_build_forward(ctx, y)
  expect_true(ggml_backend_dev_supports_op(device, y))
  allocator <- ggml_gallocr_new()
  ggml_gallocr_reserve(allocator, graph)
  expect_gte(ggml_gallocr_get_buffer_size(allocator), 4e4)
  ggml_backend_graph_compute_async(backend, graph)
  ggml_backend_synchronize(backend)
  total <- readBin(ggml_backend_tensor_get_async(backend, y, size = 4), 0, size = 4)
  expect_close(total, sum(exp(diag(100))))
  sched <- ggml_backend_sched_new(list(backend))
  ggml_set_zero(x)
  ggml_backend_sched_alloc_graph(sched, graph)
  ggml_backend_sched_graph_compute_async(sched, graph)
  ggml_backend_sched_synchronize(sched)
  expect_equal(c(ggml_get_f32(y), ggml_backend_sched_get_n_backends(sched)), c(0, 1))
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  expect_identical(ggml_backend_buffer_name(buffer), "CPU")
  ggml_backend_buffer_free(buffer)
  ggml_gallocr_free(allocator)
  expect_kiln_error(ggml_backend_buffer_name(buffer), "argument", "freed")
  expect_kiln_error(ggml_gallocr_reserve(allocator, graph), "argument", "freed")
})
