skip_if(Sys.which("mpirun") == "" || !nzchar(system.file(package = "Rmpi")), "no MPI")

# Runs `f` on each rank, over loopback. Gives the exit status, the output and each rank's result.
under_mpirun <- function(f, ..., ranks = 2) {
  folder <- withr::local_tempdir()
  environment(f) <- globalenv()
  saveRDS(list(f, list(...)), file.path(folder, "job"))
  script <- c(
    "library(kiln)", "setwd(commandArgs(TRUE))", 'job <- readRDS("job")',
    "saveRDS(do.call(job[[1]], job[[2]]), paste0('rank', kiln_mpi()$rank))"
  )
  writeLines(script, file.path(folder, "job.R"))
  options <- c(
    "--allow-run-as-root", "--oversubscribe", "--host", "localhost", "--mca", "btl", "self,tcp",
    "--mca", "btl_tcp_if_include", "lo", "--mca", "pml", "ob1", "-np", ranks
  )
  command <- shQuote(c(file.path(R.home("bin"), "Rscript"), file.path(folder, "job.R"), folder))
  withr::local_envvar(TMPDIR = folder)
  output <- suppressWarnings(system2("mpirun", c(options, command), TRUE, TRUE, timeout = 120))
  list(
    status = attr(output, "status") %||% 0L, output = output,
    results = lapply(dir(folder, "^rank", full.names = TRUE), readRDS)
  )
}

# With `rank` from 0, the fits take the `shards` of that rank; with NA, all the data.
some_fits <- function(rank = kiln::kiln_mpi()$rank) {
  set.seed(1)
  x <- array(rnorm(90 * 36), c(90, 6, 6, 1))
  y <- factor(x[, 1, 1, 1] + x[, 2, 3, 1] > 0)
  table <- data.frame(a = rnorm(90, 5), b = rep(c(0, 1, 1), 30), y = rnorm(90, 3))
  weights <- runif(90)
  # Two rows in three go to the first rank, so that batches of 12 keep their rows.
  shard <- if (is.na(rank)) 1:90 else which((1:90 %% 3 == 0) == rank)
  set.seed(if (is.na(rank)) 2 else 2 + rank)
  cnn <- function(...) {
    kiln::ggml_model_sequential() |>
      kiln::ggml_layer_conv_2d(4, 3, activation = "tanh", input_shape = c(6, 6, 1)) |>
      kiln::ggml_layer_flatten() |>
      kiln::ggml_layer_dense(2, activation = "softmax") |>
      kiln::ggml_compile(metrics = c("accuracy", "auc"), ...)
  }
  fit <- function(model, ...) {
    model <- kiln::ggml_fit(model, ..., epochs = 3, batch_size = 12, shuffle = FALSE, verbose = 0)
    list(kiln::ggml_get_weights(model), unclass(model$history))
  }
  chunks <- function(index) {
    rows <- list(1:24, 25:49, 50)[index][[1]]
    if (!is.null(rows)) list(x[rows, , , , drop = FALSE], y[rows])
  }
  line <- kiln::ggml_model_sequential() |>
    kiln::ggml_layer_dense(1) |>
    kiln::ggml_compile("sgd", "mse")
  trained <- function(...) {
    found <- kiln::dp_train(..., verbose = 0)
    list(lapply(found$params, as.array), found$loss_history)
  }
  batches <- lapply(1:5, function(i) matrix(x[i, , , ], 3))
  list(
    dealt = fit(cnn(), x, y, validation_split = 0.19, class_weight = c(`TRUE` = 2)),
    uneven = fit(
      cnn(accumulation_steps = 3, max_grad_norm = 0.1), x[shard, , , , drop = FALSE], y[shard],
      sample_weight = weights[shard], validation_data = list(x[1, , , , drop = FALSE], y[1])
    ),
    standardized = fit(line, y ~ ., table[shard, ], standardize = TRUE),
    generated = fit(cnn(), chunks, validation_data = chunks),
    tensors = trained(function() kiln::ag_linear(3, 3), batches, kiln::ag_mse_loss, n_gpu = 3)
  )
}

test_that("ranks give the weights and scores of one process on the same batches", {
  job <- under_mpirun(some_fits)
  expect_identical(job$status, 0L, info = job$output)
  expect_identical(job$results[[1]], job$results[[2]])
  expect_equal(job$results[[1]], withr::with_preserve_seed(some_fits(NA)), tolerance = 1e-5)
})

test_that("a fault on one rank is an error on all, and the next fit works", {
  job <- under_mpirun(ranks = 3, function() {
    rank <- kiln_mpi()$rank
    fit <- function(x = iris, units = 3, ...) {
      model <- ggml_model_sequential() |>
        ggml_layer_dense(units) |>
        ggml_layer_batch_norm() |>
        ggml_layer_dense(3, activation = "softmax") |>
        ggml_compile()
      tryCatch(
        ggml_get_weights(ggml_fit(model, Species ~ ., x, ...)),
        error = function(error) class(error)[1]
      )
    }
    fails <- list(on_epoch_end = function(...) if (rank == 1) stop("No."))
    stops <- list(on_epoch_end = function(epoch, logs, state) state$stop <- rank == 2)
    list(
      fit(callbacks = fails, verbose = 0),
      fit(units = 3 + rank),
      fit(cbind(iris, site = letters[rank + 1])),
      fit(iris[50 * rank + 1:50, ], epochs = 9, callbacks = stops)
    )
  })
  expect_identical(job$status, 0L, info = job$output)
  expect_identical(job$results[[1]][1:3], as.list(rep("kiln_error_mpi", 3)))
  expect_identical(job$results[[2]][[1]], "simpleError")
  expect_type(job$results[[1]][[4]], "list")
  expect_identical(job$results[[3]], job$results[[1]])
  expect_length(grep("^Epoch 1: ", job$output), 1)
})

test_that("a rank that dies ends the job, which then resumes from its checkpoint", {
  fit <- function(path, end = identity, resume = FALSE) {
    set.seed(1)
    model <- ggml_default_mlp(4, 3, hidden_layers = 8, dropout = 0.2) |> ggml_compile()
    dies <- list(on_epoch_begin = function(epoch, ...) if (epoch == 3 && kiln_mpi()$rank) end(0))
    ggml_get_weights(ggml_fit(
      if (resume) ggml_load_model(path) else model, Species ~ ., iris, epochs = 4, resume = resume,
      callbacks = list(ggml_callback_checkpoint(path), dies)
    ))
  }
  environment(fit) <- globalenv()
  path <- withr::local_tempfile()
  killed <- under_mpirun(function(fit, path) {
    fit(path, function(...) tools::pskill(Sys.getpid(), tools::SIGKILL))
  }, fit, path)
  # 124 would be the time limit.
  expect_false(killed$status %in% c(0, 124))
  expect_length(ggml_load_model(path)$history$train_loss, 2)

  # Then one rank leaves while the other starts a fit.
  later <- under_mpirun(function(fit, path) {
    stopifnot(identical(fit(path, resume = TRUE), fit(tempfile())))
    if (kiln_mpi()$rank == 0) tryCatch(fit(path), kiln_error_mpi = conditionMessage)
  }, fit, path)
  expect_identical(later$status, 0L, info = later$output)
  expect_match(later$results[[1]], "failed or left")
})
