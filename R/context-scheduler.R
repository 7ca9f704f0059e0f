check_scheduler <- function(sched) check_ggml_object(sched, "scheduler")

# Compiles a graph, and gives its splits, copies and bytes of working memory.
plan_on <- function(x, graph) {
  context_call("plan_placed", graph = graph, placement = placement_of(x))
}

#' Share a graph of ggml tensors among devices
#'
#' A scheduler gives each op to the back end that it was assigned to, or else to the first that
#' supports it. The CPU is added as the last resort. Consecutive ops on one device form a split,
#' which is one compiled program. A graph with gradients is never split: if it would be, it all
#' runs on the last back end.
#'
#' Reserving or allocating compiles a graph ahead of its first compute. Resetting forgets the
#' assignments. Every call waits for its work.
#' @param backends A list of [back ends][ggml_backend_cpu_init], in order of preference.
#' @param parallel,graph_size These size ggml's buffers. kiln's grow as needed.
#' @param sched A scheduler.
#' @param index A back end's number, from 0.
#' @inheritParams ggml_backend_cpu_init
#' @param tensor A tensor.
#' @param backend One of the scheduler's back ends.
#' @return The splits and copies are those of the last graph. A copy is a tensor that one split
#'   makes and another device reads. Computing gives the status 0, and reserving `TRUE`.
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_exp(ctx, ggml_new_f32(ctx, 1))
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' ggml_backend_sched_graph_compute(sched, ggml_build_forward(ctx, y))
#' ggml_backend_sched_get_n_splits(sched)
#' ggml_free(ctx)
#' @export
ggml_backend_sched_new <- function(backends, parallel = TRUE, graph_size = 2048) {
  check_flag(parallel)
  check_count(graph_size)
  if (!is.list(backends)) {
    backends <- list(backends)
  }
  if (!"cpu" %in% vapply(backends, backend_device, "", "backends")) {
    backends <- c(backends, list(ggml_backend_cpu_init()))
  }
  new_ggml_object("scheduler", backends = backends, counts = c(0L, 0L))
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_free <- function(sched) free_ggml_object(sched, "scheduler")

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_graph_compute <- function(sched, graph) {
  sched$counts <- compute_on(check_scheduler(sched), graph)
  invisible(0L)
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_graph_compute_async <- ggml_backend_sched_graph_compute

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_synchronize <- function(sched) {
  check_scheduler(sched)
  invisible()
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_reserve <- function(sched, graph) {
  sched$counts <- as.integer(plan_on(check_scheduler(sched), graph)[1:2])
  invisible(TRUE)
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_alloc_graph <- ggml_backend_sched_reserve

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_reset <- function(sched) {
  check_scheduler(sched)
  sched$pinned <- sched$pins <- NULL
  invisible()
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_backends <- function(sched) length(check_scheduler(sched)$backends)

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_backend <- function(sched, index = 0L) {
  count <- ggml_backend_sched_get_n_backends(sched)
  if (check_count(index, 0L) >= count) {
    abort_must_be("index", paste("below", count), index)
  }
  sched$backends[[index + 1L]]
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_splits <- function(sched) check_scheduler(sched)$counts[1L]

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_copies <- function(sched) check_scheduler(sched)$counts[2L]

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_set_tensor_backend <- function(sched, tensor, backend) {
  device <- backend_device(backend)
  if (!device %in% placement_of(check_scheduler(sched))$devices) {
    abort_kiln("argument", "`backend` is not one of the scheduler's.")
  }
  context_call("device_for", tensor = tensor, placement = placement_of(backend))
  sched$pinned <- c(sched$pinned, list(tensor))
  sched$pins <- c(sched$pins, list(device))
  invisible()
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_tensor_backend <- function(sched, tensor) {
  placement <- placement_of(check_scheduler(sched))
  device <- context_call("device_for", tensor = tensor, placement = placement)
  sched$backends[[match(device, placement$devices)]]
}

#' Buffers and allocators for ggml tensors
#'
#' kiln finds memory for tensors and graphs itself, so none of these calls is needed. A buffer
#' stands for the tensors that a context has when it is made, which keep their memory until the
#' context is freed. An allocator compiles a graph for the CPU, and reports its working memory.
#' @param ctx A context.
#' @param backend A back end.
#' @param buffer,galloc A buffer, and an allocator.
#' @param value The byte to fill the tensors with.
#' @param graph A graph.
#' @param buffer_id Must be 0: an allocator has one buffer.
#' @return Sizes are in bytes. Reserving and allocating give `TRUE`.
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 100)
#' ggml_backend_buffer_get_size(ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init()))
#' ggml_free(ctx)
#' @export
ggml_backend_alloc_ctx_tensors <- function(ctx, backend) {
  tensors <- Filter(Negate(ggml_is_view), context_tensors(ctx))
  new_ggml_object("buffer", tensors = tensors, name = ggml_backend_name(backend))
}

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_backend_buffer_free <- function(buffer) free_ggml_object(buffer, "buffer")

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_backend_buffer_name <- function(buffer) check_ggml_object(buffer, "buffer")$name

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_backend_buffer_is_host <- function(buffer) ggml_backend_buffer_name(buffer) == "CPU"

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_backend_buffer_get_size <- function(buffer) {
  sum(vapply(check_ggml_object(buffer, "buffer")$tensors, ggml_nbytes, 0))
}

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_backend_buffer_clear <- function(buffer, value = 0L) {
  for (tensor in check_ggml_object(buffer, "buffer")$tensors) {
    context_call("fill_bytes", tensor = tensor, value = value)
  }
}

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_gallocr_new <- function() new_ggml_object("allocator", bytes = 0)

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_gallocr_free <- function(galloc) free_ggml_object(galloc, "allocator")

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_gallocr_reserve <- function(galloc, graph) {
  check_ggml_object(galloc, "allocator")
  galloc$bytes <- max(galloc$bytes, plan_on(ggml_backend_cpu_init(), graph)[3L])
  invisible(TRUE)
}

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_gallocr_alloc_graph <- ggml_gallocr_reserve

#' @rdname ggml_backend_alloc_ctx_tensors
#' @export
ggml_gallocr_get_buffer_size <- function(galloc, buffer_id = 0L) {
  if (check_count(buffer_id, 0L) != 0L) {
    abort_must_be("buffer_id", "0", buffer_id)
  }
  check_ggml_object(galloc, "allocator")$bytes
}
