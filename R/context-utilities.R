#' Memory figures, timers and names for the ggml API
#'
#' `ggml_estimate_memory()` gives the bytes that one tensor counts as. `ggml_init_auto()` makes a
#' context sized for tensors of the given shapes, and `ggml_with_temp_ctx()` evaluates `expr` with a
#' context named `ctx`, which it then frees.
#'
#' `ggml_time_ms()` and `ggml_time_us()` read a steady clock, which `ggml_time_init()` or the first
#' reading starts. `ggml_cycles()` is the processor time used, in units of which a millisecond has
#' `ggml_cycles_per_ms()`. `ggml_version()` is kiln's version.
#' @inheritParams ggml_contexts
#' @param ne0,ne1,ne2,ne3 A tensor's extents, fastest first.
#' @param ... Shapes, each a vector of extents.
#' @param extra_mb Megabytes to add.
#' @param expr Code that uses `ctx`.
#' @return Sizes are in bytes. `ggml_print_mem_status()` invisibly gives the `total`, `used` and
#'   `free` bytes. `ggml_print_objects()` lists a context's tensors, and `ggml_print_object()` one.
#' @examples
#' ggml_with_temp_ctx(2^20, {
#'   ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 100, 10)
#'   ggml_print_objects(ctx)
#'   ggml_used_mem(ctx)
#' })
#' @export
ggml_estimate_memory <- function(type = GGML_TYPE_F32, ne0, ne1 = 1, ne2 = 1, ne3 = 1) {
  elements <- prod(check_count(ne0), check_count(ne1), check_count(ne2), check_count(ne3))
  elements * ggml_type_sizef(type) + ggml_tensor_overhead()
}

#' @rdname ggml_estimate_memory
#' @export
ggml_init_auto <- function(..., extra_mb = 10, type = GGML_TYPE_F32, no_alloc = FALSE) {
  elements <- vapply(list(...), function(shape) prod(check_shape(shape, "...")), 0)
  bytes <- sum(elements * ggml_type_sizef(type) + ggml_tensor_overhead())
  ggml_init(bytes + check_number(extra_mb) * 2^20, no_alloc)
}

#' @rdname ggml_estimate_memory
#' @export
ggml_with_temp_ctx <- function(mem_size, expr) {
  ctx <- ggml_init(mem_size)
  on.exit(ggml_free(ctx))
  eval(substitute(expr), list(ctx = ctx), parent.frame())
}

context_tensors <- function(ctx) {
  tensors <- vector("list", ggml_tensor_num(ctx))
  tensor <- ggml_get_first_tensor(ctx)
  for (i in seq_along(tensors)) {
    tensors[[i]] <- tensor
    tensor <- ggml_get_next_tensor(ctx, tensor)
  }
  tensors
}

#' @rdname ggml_estimate_memory
#' @export
ggml_get_max_tensor_size <- function(ctx) max(0, vapply(context_tensors(ctx), ggml_nbytes, 0))

#' @rdname ggml_estimate_memory
#' @export
ggml_print_mem_status <- function(ctx) {
  total <- ggml_get_mem_size(ctx)
  used <- ggml_used_mem(ctx)
  cat(format_count(used), "of", format_count(total), "bytes used\n")
  invisible(list(total = total, used = used, free = total - used))
}

#' @rdname ggml_estimate_memory
#' @export
ggml_print_objects <- function(ctx) {
  writeLines(vapply(context_tensors(ctx), describe_ggml_tensor, ""))
}

#' @rdname ggml_estimate_memory
#' @export
ggml_print_object <- function(tensor) writeLines(describe_ggml_tensor(tensor))

#' @rdname ggml_estimate_memory
#' @export
ggml_time_init <- function() {
  ggml_time_us()
  invisible()
}

#' @rdname ggml_estimate_memory
#' @export
ggml_time_us <- function() context_call("time_us")

#' @rdname ggml_estimate_memory
#' @export
ggml_time_ms <- function() ggml_time_us() %/% 1000

#' @rdname ggml_estimate_memory
#' @export
ggml_cycles <- function() round(sum(proc.time()[1:2]) * 1000 * ggml_cycles_per_ms())

#' @rdname ggml_estimate_memory
#' @export
ggml_cycles_per_ms <- function() 1000

#' @rdname ggml_estimate_memory
#' @export
ggml_version <- function() unname(getNamespaceVersion("kiln"))
