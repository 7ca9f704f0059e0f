#' Batches of tensors
#'
#' The loader is an environment. `$has_next()` and `$next_batch()` walk through an epoch, and
#' `$reset()` starts another. `$epoch()` starts one and gives all its batches. `$n` and
#' `$n_batches()` count samples and batches. A batch is a list of the tensors `x` and `y`, with
#' samples in columns.
#' @param x,y Matrices. A vector has one value for each sample.
#' @param batch_size Samples in each batch.
#' @param shuffle Whether each epoch takes a new order.
#' @param col_major Whether samples are the columns of `x` and `y`, or else their rows.
#' @param drop_last Whether to leave out a short last batch.
#' @return A loader.
#' @examples
#' loader <- ag_dataloader(iris[1:4], iris$Petal.Width, batch_size = 64, col_major = FALSE)
#' for (batch in loader$epoch()) print(dim(batch$x))
#' @export
ag_dataloader <- function(
  x, y = NULL, batch_size = 32L, shuffle = TRUE, col_major = TRUE, drop_last = FALSE
) {
  batch_size <- check_count(batch_size)
  check_flag(shuffle)
  check_flag(drop_last)
  in_columns <- function(data, arg) {
    tensor <- ag_tensor(if (is.factor(data)) as.integer(data) - 1L else data)
    if (length(dim(tensor)) > 2L) {
      abort_must_be(arg, "a matrix", data)
    }
    if (is.null(dim(data)) || !check_flag(col_major)) t(tensor) else tensor
  }
  data <- list(x = in_columns(x, "x"), y = unless_null(y, in_columns(y, "y")))
  self <- new_object("ag_dataloader", n = ncol(data$x))
  if (!is.null(y) && ncol(data$y) != self$n) {
    abort_kiln("shape", "`x` has ", self$n, " samples, but `y` has ", ncol(data$y), ".")
  }
  samples <- self$n
  batches <- as.integer((if (drop_last) floor else ceiling)(samples / batch_size))
  heights <- c(nrow(data$x), nrow(data$y))
  at <- new.env(parent = emptyenv())
  self$n_batches <- function() batches
  self$reset <- function() {
    at$order <- (if (shuffle) sample.int(samples) else seq_len(samples)) - 1
    at$taken <- 0L
    invisible(self)
  }
  self$has_next <- function() at$taken < batches
  self$next_batch <- function() {
    refuse_while_tracing("Taking a batch")
    if (at$taken == batches) {
      abort_kiln("argument", "The epoch has ended.", hint = "Call `$reset()`.")
    }
    positions <- at$order[(at$taken * batch_size + 1L):min(samples, (at$taken + 1L) * batch_size)]
    at$taken <- at$taken + 1L
    take <- function(i) {
      op("take", list(positions, data[[i]]), c(heights[i], heights[i], length(positions)))
    }
    list(x = take(1L), y = if (length(heights) > 1L) take(2L))
  }
  self$epoch <- function() {
    self$reset()
    lapply(seq_len(self$n_batches()), function(i) self$next_batch())
  }
  self$reset()
  self
}

#' Data-parallel training
#'
#' At each step every replica takes the next element of `data`, and Adam applies the mean of their
#' gradients. The replicas share one model and one device, and run in turn. Under `mpirun` they are
#' shared among the ranks; see `vignette("clusters")`.
#' @param make_model A function with no arguments that returns a layer; see [ag_linear()].
#' @param data A list of samples or batches, which is cycled through.
#' @param loss_fn `function(output, target)`. If `NULL`, the output is the loss.
#' @param forward_fn `function(model, sample)`; by default `model$forward(sample)`.
#' @param target_fn `function(sample)`; by default the sample itself.
#' @param n_gpu The number of replicas; by default one for each rank.
#' @param n_iter The number of steps.
#' @param lr The learning rate.
#' @param max_norm Gradients are scaled down to this norm.
#' @param verbose Report the loss every so many steps; 0 or `FALSE` for never.
#' @param device The default device while the model is made and trained; see [ag_tensor()].
#' @return A list of `params`, `loss_history` and `model`.
#' @examples
#' batches <- replicate(4, matrix(rnorm(20), 2), simplify = FALSE)
#' fit <- dp_train(function() ag_linear(2, 2), batches, ag_mse_loss, n_gpu = 2, lr = 0.1)
#' @export
dp_train <- function(
  make_model, data, loss_fn = NULL, forward_fn = NULL, target_fn = NULL, n_gpu = NULL, n_iter = 10L,
  lr = 0.001, max_norm = Inf, verbose = 10L, device = ag_default_device()
) {
  local_tensor_defaults(tensor_device(device))
  if (!is.list(data) || length(data) == 0L) {
    abort_must_be("data", "a list of samples", data)
  }
  refuse_arguments(c(target_fn = is.null(loss_fn) && !is.null(target_fn)), "without `loss_fn`")
  ranks <- kiln_mpi()
  replicas <- check_count(n_gpu %||% ranks$size, arg = "n_gpu")
  every <- check_verbose(verbose) * (ranks$rank == 0L)
  model <- ag_train(make_model())
  optimizer <- optimizer_adam(parameters_of(model), lr)
  loss_of <- function(sample) {
    output <- if (is.null(forward_fn)) model$forward(sample) else forward_fn(model, sample)
    if (is.null(loss_fn)) output else loss_fn(output, (target_fn %||% identity)(sample))
  }
  take_step <- function(step, samples) {
    loss <- 0
    for (sample in samples) {
      share <- with_grad_tape(loss_of(sample) / replicas)
      backward(share)
      loss <- loss + as.numeric(share)
    }
    if (ranks$size > 1L) {
      loss <- sum_team_gradients(optimizer$params, loss)
    }
    if (!is.finite(loss)) {
      abort_kiln("diverged", "The loss is no longer finite. Lower `lr`, or set `max_norm`.")
    }
    if (!identical(max_norm, Inf)) {
      clip_grad_norm(optimizer$params, NULL, max_norm)
    }
    optimizer$step()$zero_grad()
    if (every > 0L && step %% every == 0L) {
      message("Step ", step, ": ", format_logs(c(loss = loss)))
    }
    loss
  }
  # Each step takes the `own` of its `each` elements of `data`.
  take_steps <- function(each, own) {
    vapply(seq_len(check_count(n_iter)), FUN.VALUE = 0, function(step) {
      take_step(step, data[((step - 1) * each + own - 1) %% length(data) + 1])
    })
  }
  history <- if (ranks$size > 1L) {
    together(take_team_steps(model, data, replicas, take_steps))
  } else {
    take_steps(replicas, seq_len(replicas))
  }
  list(params = optimizer$params, loss_history = history, model = model)
}
