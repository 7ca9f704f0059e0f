# Calls the whole interface at random. tools/test-portable runs this for longer.
random_arguments <- function(f, pools) {
  kinds <- c(
    ctx = "ctx|ctx_compute", graph = "graph|leafs", sched = "sched", opt_ctx = "opt_ctx",
    dataset = "dataset", result = "result.*", backend = "backend.*", buffer = "buffer",
    galloc = "galloc", type = "(dst_)?type(_data|_label)?", bytes = "offset|nb.|size",
    name = "name", args = "args", data = "data",
    flag = "silent|callback_.*|inplace|swapped|is_2D|backward",
    tensor = "[abcqkv]|as|ids|mask|p[wh]|src|dst|tensor|timesteps|f|node|(in|out)puts|.*_batch"
  )
  defaults <- as.list(formals(f))
  arguments <- lapply(rlang::set_names(rlang::names2(defaults)), function(argument) {
    kind <- names(kinds)[vapply(paste0("^(", kinds, ")$"), grepl, NA, argument)][1]
    if (is.na(kind) || argument == "k" && is.null(defaults$scale)) kind <- "number"
    if (runif(1) < 0.02) kind <- sample(c("odd", "odd", names(pools)), 1)
    sample(pools[[kind]], 1)[[1]]
  })
  optional <- !vapply(defaults, identical, NA, quote(expr = )) # nolint: spaces_inside_linter.
  arguments[!optional | runif(length(optional)) < 0.5]
}

random_pools <- function() {
  problem <- linear_problem(random_array(2, 4), random_array(2, 4), 2)
  ctx <- problem$ctx
  tensors <- lapply(c(0, 0, 0, 1, 26, 28, 30, 8), function(type) {
    ne <- sample(c(1, 2, 4), 5, TRUE)
    if (type == 8 || runif(1) < 0.3) ne[1] <- 32
    tensor <- ggml_new_tensor(ctx, type, sample(5, 1), ne)
    ggml_set_f32(tensor, sample(0:2, ggml_nelements(tensor), TRUE))
    if (type == 0) ggml_set_param(tensor) else tensor
  })
  gone <- ggml_with_temp_ctx(0, list(ctx, ggml_new_f32(ctx, 1)))
  optimizer <- ggml_opt_init(
    problem$sched, sample(0:4, 1), 0, 2, ctx, problem$inputs, problem$outputs
  )
  backend <- ggml_backend_cpu_init()
  list(
    ctx = list(ctx, ctx, ggml_init()), tensor = c(tensors, problem$inputs, problem$outputs),
    graph = list(ggml_build_forward(ctx, problem$outputs)), sched = list(problem$sched),
    opt_ctx = list(optimizer, ggml_opt_init(problem$sched, 3)), dataset = list(problem$dataset),
    result = list(ggml_opt_result_init()), backend = list(backend),
    galloc = list(ggml_gallocr_new()),
    buffer = list(ggml_backend_alloc_ctx_tensors(ctx, backend)), flag = list(TRUE, FALSE),
    type = list(0, 0, 1, 2, 8, 26, 28, 30), bytes = list(0, 0, 4, 8, 16, 32, 34),
    name = list("row_median", "row_permute", "clip_inplace", "cpu"),
    args = list(tensors[1], tensors[c(1, 5)], tensors[2]), data = list(1, 1:4, 1:8 / 2, raw(4)),
    number = as.list(c(0, 1, 1, 1, 2, 2, 3, 4, 8)),
    odd = c(gone, list(
      NULL, NA, NA_character_, -1, 0.5, Inf, 1e300, 2^31 - 1, "a", list(), 1:2, numeric(), sum,
      raw(3), new.env(), unserialize(serialize(ctx, NULL))
    ))
  )
}

test_that("random calls give a result or a classed error", {
  withr::local_seed(as.integer(Sys.getenv("KILN_TEST_SEED", "2")))
  lines <- readLines(test_path("fixtures", "ggml-signatures.txt"))
  others <- c("build_backward", "graph_get_grad", "opt", "conv_1d_1s", "set_rows")
  names <- c(sub("\\(.*", "", grep("\\(", lines, value = TRUE)), paste0("ggml_", others))
  # These would change the process, write files or start drivers, or need what no pool has.
  left_out <- "_n_threads|_lr$|dump_dot|temp_ctx|_dev_|_device|backend_init|init_auto"
  names <- grep(left_out, names, invert = TRUE, value = TRUE)
  weights <- ifelse(grepl("_free|ggml_reset", names), 0.2, 1)
  kinds <- c(
    ggml_tensor = "tensor", ggml_graph = "graph", ggml_context = "ctx", ggml_dataset = "dataset",
    ggml_optimizer = "opt_ctx"
  )
  results <- 0
  attempt <- function(name, pools) {
    f <- get0(sub("ggml_(conv_.d)$", "op_\\1", name), asNamespace("kiln"))
    arguments <- random_arguments(f, pools)
    arguments[names(arguments) %in% c("nepoch", "max_iter")] <- 2
    result <- do.call(f, arguments)
    if (!inherits(result, "ggml_tensor")) {
      return(result)
    }
    if (ggml_nelements(result) < 2000) {
      results <<- results + is.array(computed(ggml_init(), result))
      result
    }
  }
  for (round in seq_len(as.integer(Sys.getenv("KILN_TEST_ROUNDS", "40")))) {
    pools <- random_pools()
    for (name in sample(names, 100, TRUE, weights)) {
      withr::with_output_sink(nullfile(), {
        result <- tryCatch(suppressMessages(attempt(name, pools)), error = identity)
      })
      unclassed <- inherits(result, "error") && !inherits(result, "kiln_error")
      if (unclassed || inherits(result, "kiln_error_internal")) {
        fail(paste0("Round ", round, ", ", name, ": ", conditionMessage(result)))
      }
      kind <- kinds[class(result)[1]]
      if (!is.na(kind)) pools[[kind]] <- c(pools[[kind]], list(result))
    }
  }
  expect_gt(results, 600)
})
