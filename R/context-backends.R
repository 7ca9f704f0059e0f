# A back end is a device's name, which any `backend` or `device` argument takes. What can change
# about it lives in an environment among its attributes.
new_backend <- function(device) {
  state <- list2env(list(threads = 0L, freed = FALSE), parent = emptyenv())
  structure(cpp_find_device(device), class = "ggml_backend", state = state)
}

backend_state <- function(backend, arg = deparse(substitute(backend))) {
  state <- if (inherits(backend, "ggml_backend")) attr(backend, "state")
  if (!is.environment(state)) {
    abort_must_be(arg, "a ggml back end", backend)
  }
  if (state$freed) {
    abort_kiln("argument", "`", arg, "` has been freed.")
  }
  state
}

backend_device <- function(backend, arg = deparse(substitute(backend))) {
  backend_state(backend, arg)
  as.vector(backend)
}

# Schedulers, buffers, datasets and the like are environments, which freeing empties.
new_ggml_object <- function(kind, ...) {
  structure(list2env(list(..., live = TRUE), parent = emptyenv()), class = paste0("ggml_", kind))
}

check_ggml_object <- function(x, kind, arg = deparse(substitute(x))) {
  if (!is.environment(x) || !inherits(x, paste0("ggml_", kind))) {
    abort_must_be(arg, paste("a ggml", gsub("_", " ", kind)), x)
  }
  if (is.null(x$live)) {
    abort_kiln("argument", "`", arg, "` has been freed.")
  }
  x
}

free_ggml_object <- function(x, kind, arg = deparse(substitute(x))) {
  if (!is.environment(x) || length(x) > 0L) {
    check_ggml_object(x, kind, arg)
    if (!is.null(x$own_context)) ggml_free(x$own_context)
    rm(list = names(x), envir = x)
  }
  invisible()
}

backends_of <- function(x) {
  if (inherits(x, "ggml_scheduler")) check_scheduler(x)$backends else list(x)
}

placement_of <- function(x) {
  devices <- lapply(backends_of(x), backend_device, "backend")
  c(list(devices = devices), if (is.environment(x)) list(pinned = x$pinned, pins = x$pins))
}

threads_of <- function(x) {
  max(vapply(backends_of(x), function(backend) backend_state(backend)$threads, 0L))
}

# Gives the numbers of splits and copies.
compute_on <- function(x, graph) {
  arguments <- list(graph = graph, placement = placement_of(x))
  with_threads(threads_of(x), cpp_context_call("compute_placed", arguments))
}

#' Back ends for graphs of ggml tensors
#'
#' A back end runs a whole graph on one device, or gives an error; a
#' [scheduler][ggml_backend_sched_new] can share it among several. Tensors live on the host, and a
#' GPU keeps a copy of each until it changes, so any back end can use any tensor. Every call waits
#' for its work: the `_async` forms are there for programs written against ggml.
#'
#' `ggml_backend_init_best()` takes the first real GPU, or else the CPU. Only the CPU takes a number
#' of threads. The `get` functions give raw bytes; see also [ggml_backend_tensor_get_data()].
#' @param backend,backend_src,backend_dst Back ends.
#' @param name A device's name as in [kiln_devices()], in any case.
#' @param type A [device type][ggml_backend_dev_count].
#' @param params Must be `NULL`: no device takes any.
#' @param n_threads A count.
#' @param graph A graph.
#' @param tensor,src,dst Tensors.
#' @param data Numbers or raw bytes.
#' @param offset,size In bytes. A `size` of `NULL` writes all of `data`.
#' @return A back end, or `NULL` if there is no device of that type. Computing gives the status 0,
#'   invisibly; a failure is an error.
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_exp(ctx, ggml_new_f32(ctx, 1))
#' ggml_backend_graph_compute(ggml_backend_cpu_init(), ggml_build_forward(ctx, y))
#' ggml_get_f32(y)
#' ggml_free(ctx)
#' @export
ggml_backend_cpu_init <- function() new_backend("cpu")

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_best <- function() {
  ggml_backend_init_by_type(ggml_backend_device_type_gpu()) %||%
    ggml_backend_init_by_type(ggml_backend_device_type_igpu()) %||%
    ggml_backend_cpu_init()
}

check_no_params <- function(params) unless_null(params, abort_must_be("params", "NULL", params))

# ggml writes "Vulkan0" for "vulkan:0".
engine_device_name <- function(name) sub("([a-z])([0-9]+)$", "\\1:\\2", tolower(check_string(name)))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_by_name <- function(name, params = NULL) {
  check_no_params(params)
  new_backend(engine_device_name(name))
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_by_type <- function(type, params = NULL) {
  check_no_params(params)
  device <- ggml_backend_dev_by_type(type)
  unless_null(device, ggml_backend_dev_init(device))
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_name <- function(backend) ggml_device_name(backend_device(backend))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_free <- function(backend) {
  if (!inherits(backend, "ggml_backend") || !isTRUE(attr(backend, "state")$freed)) {
    state <- backend_state(backend)
    state$freed <- TRUE
  }
  invisible()
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_cpu_set_n_threads <- function(backend, n_threads) {
  if (backend_device(backend) != "cpu") {
    abort_kiln("argument", "`backend` must be the CPU.")
  }
  state <- backend_state(backend)
  state$threads <- check_count(n_threads)
  invisible()
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_graph_compute <- function(backend, graph) {
  backend_state(backend)
  compute_on(backend, graph)
  invisible(0L)
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_graph_compute_async <- ggml_backend_graph_compute

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_synchronize <- function(backend) {
  backend_state(backend)
  invisible()
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_tensor_get_and_sync <- function(backend, tensor, offset = 0, size) {
  backend_state(backend)
  context_call("get_bytes", tensor = tensor, offset = offset, size = size)
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_tensor_get_async <- ggml_backend_tensor_get_and_sync

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_tensor_set_async <- function(backend, tensor, data, offset = 0, size = NULL) {
  backend_state(backend)
  if (!is.null(size)) {
    length <- check_number(size) / if (is.raw(data)) 1 else ggml_element_size(tensor)
    if (length > length(data) || length != trunc(length)) {
      abort_kiln("shape", "`size` must be the bytes of some of the elements of `data`.")
    }
    data <- data[seq_len(length)]
  }
  ggml_backend_tensor_set_data(tensor, data, offset)
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_tensor_copy_async <- function(backend_src, backend_dst, src, dst) {
  backend_state(backend_src)
  backend_state(backend_dst)
  ggml_tensor_copy(dst, src)
}

#' @export
print.ggml_backend <- function(x, ...) print_handle(x, ggml_backend_name(x))
