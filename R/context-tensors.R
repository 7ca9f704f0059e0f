#' Contexts and their tensors
#'
#' A context owns tensors. Ops record how a tensor is made, and [ggml_graph_compute()] finds its
#' values. A context grows as needed, and each tensor takes memory when it is first used, starting
#' as zeros. See `vignette("contexts")`.
#'
#' `ne0` varies fastest, so a tensor's extents are R's `dim`. A *row* runs along `ne0`, which makes
#' it a column of an R matrix. Indices and axes start at 0. Offsets and strides count bytes.
#'
#' Tensors hold f32, f64, f16, bf16, i32 or quantised blocks, which any op reads as f32; see
#' `vignette("gguf")`. Contexts and tensors do not survive [saveRDS()].
#' @param ctx A context.
#' @param mem_size The size to report until the context outgrows it.
#' @param no_alloc Whether the memory figures leave out tensors' data.
#' @param type A `GGML_TYPE_` constant.
#' @param n_dims,ne The number of axes, up to 8, and their extents.
#' @param ne0,ne1,ne2,ne3,ne4 Extents.
#' @param tensor A tensor.
#' @param value A number.
#' @param op An op's number, from 0.
#' @return As described for each function.
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' totals <- ggml_sum_rows(ctx, ggml_sqr(ctx, a))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, totals))
#' ggml_get_f32(totals)
#' ggml_free(ctx)
#' @name ggml_contexts
#' @eval context_help("contexts")
NULL

define_constants(
  "contexts",
  GGML_TYPE_F32 = 0L, GGML_TYPE_F16 = 1L, GGML_TYPE_BF16 = 30L, GGML_TYPE_F64 = 28L,
  GGML_TYPE_I32 = 26L, GGML_TYPE_Q4_0 = 2L, GGML_TYPE_Q4_1 = 3L, GGML_TYPE_Q8_0 = 8L,
  GGML_TYPE_Q2_K = 10L, GGML_TYPE_Q3_K = 11L, GGML_TYPE_Q4_K = 12L, GGML_TYPE_Q5_K = 13L,
  GGML_TYPE_Q6_K = 14L, GGML_TYPE_Q5_0 = 6L, GGML_TYPE_Q5_1 = 7L, GGML_TYPE_Q8_1 = 9L,
  GGML_TYPE_Q8_K = 15L, GGML_TYPE_IQ2_XXS = 16L, GGML_TYPE_IQ2_XS = 17L, GGML_TYPE_IQ3_XXS = 18L,
  GGML_TYPE_IQ1_S = 19L, GGML_TYPE_IQ4_NL = 20L, GGML_TYPE_IQ3_S = 21L, GGML_TYPE_IQ2_S = 22L,
  GGML_TYPE_IQ4_XS = 23L, GGML_TYPE_IQ1_M = 29L, GGML_TYPE_TQ1_0 = 34L, GGML_TYPE_TQ2_0 = 35L,
  GGML_TYPE_MXFP4 = 39L, GGML_TYPE_NVFP4 = 40L, GGML_TYPE_Q1_0 = 41L, GGML_TYPE_Q2_0 = 42L
)

define_context_page(
  "contexts",
  init = c("mem_size = 16 * 1024 * 1024, no_alloc = FALSE", "a new context."),
  new_tensor = c("ctx, type = GGML_TYPE_F32, n_dims, ne", "a tensor of any rank."),
  new_tensor_1d = c("ctx, type = GGML_TYPE_F32, ne0", "a vector."),
  new_tensor_2d = c("ctx, type = GGML_TYPE_F32, ne0, ne1", "a matrix."),
  new_tensor_3d = c("ctx, type = GGML_TYPE_F32, ne0, ne1, ne2", "three axes."),
  new_tensor_4d = c("ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3", "four axes."),
  new_tensor_5d = c("ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3, ne4", "five axes."),
  "new_f32 new_i32" = c("ctx, value", "a tensor of one element."),
  dup_tensor = c("ctx, tensor", "a new tensor of the same type and shape, without the values."),
  "used_mem get_mem_size" = c("ctx", "the bytes in use, and the context's size."),
  get_no_alloc = c("ctx", "the context's `no_alloc`."),
  tensor_num = c("ctx", "how many tensors it has."),
  get_first_tensor = c("ctx", "its first tensor, or `NULL`."),
  get_next_tensor = c("ctx, tensor", "the one made next, or `NULL`."),
  "tensor_overhead graph_overhead" = c("", "the bytes that one takes besides its contents."),
  "type_name is_quantized" = c("type", "a type's name, and whether it is stored in blocks."),
  "op_name op_symbol unary_op_name" = c("op", "the name or symbol of an op in ggml's numbering."),
  "type_size blck_size type_sizef" = c(
    "type", "bytes in a block, elements in a block, and bytes for each element."
  )
)

define_context_page(
  "contexts",
  quiet = TRUE,
  free = c("ctx", "frees a context with its tensors and graphs. Doing so twice is harmless."),
  reset = c("ctx", "frees the tensors and graphs, and keeps the context."),
  set_no_alloc = c("ctx, no_alloc", "changes `no_alloc` for later tensors.")
)

#' A ggml tensor's elements and properties
#'
#' Elements are read and written in the tensor's own order, with `ne0` fastest, whatever its
#' strides. Writing to a view changes its source. After a compute, every node of the graph can be
#' read, and has the value that it had in that compute.
#' @param tensor,a,b,dst,src Tensors.
#' @param data Numbers, one for each element. `ggml_backend_tensor_set_data()` takes fewer too, or
#'   raw bytes.
#' @param value A number.
#' @param i,i0,i1,i2,i3 An element's number, or its index on each axis, from 0.
#' @param offset Where to start, in bytes.
#' @param n_elements How many to read; `NULL` reads the rest.
#' @param name A string.
#' @return Getters give flat vectors. The setters of names and flags give the tensor, and the others
#'   `NULL`, invisibly.
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' ggml_get_f32(ggml_transpose(ctx, a))
#' ggml_tensor_nb(a)
#' ggml_free(ctx)
#' @name ggml_elements
#' @eval context_help("elements")
NULL

define_context_page(
  "elements",
  "get_f32 get_i32" = c("tensor", "all elements: doubles from any type, or integers from i32."),
  get_f32_1d = c("tensor, i", "one element by its number."),
  "get_f32_nd get_i32_nd" = c("tensor, i0, i1 = 0, i2 = 0, i3 = 0", "one element by its indices."),
  backend_tensor_get_data = c("tensor, offset = 0, n_elements = NULL", "a run of elements."),
  backend_tensor_get_f32_first = c("tensor", "the first element."),
  "tensor_shape tensor_nb" = c("tensor", "extents, and strides in bytes; at least four of each."),
  "tensor_type element_size" = c("tensor", "the type, and the bytes of one element."),
  "n_dims nelements nrows" = c("tensor", "the axes up to the last above 1, elements and rows."),
  nbytes = c("tensor", "the bytes from its first element to the end of its last."),
  "get_name op_desc" = c("tensor", "its name, and the op that makes it, in capitals."),
  "is_contiguous is_contiguous_0" = c("tensor", "whether its elements lie in order with no gaps."),
  "is_contiguous_1 is_contiguous_2" = c("tensor", "the same, with any stride up to axis 1 or 2."),
  is_contiguous_rows = c("tensor", "whether each row has no gaps."),
  is_contiguous_channels = c("tensor", "whether axis 2 is the fastest in memory."),
  is_contiguously_allocated = c("tensor", "whether it has no gaps, in any order."),
  "is_permuted is_transposed" = c("tensor", "whether any strides, or the first two, are swapped."),
  is_view = c("tensor", "whether it shares another tensor's memory."),
  "are_same_shape are_same_stride are_same_layout" = c(
    "a, b", "whether the extents, the strides, or both and the type are equal."
  ),
  can_repeat = c("a, b", "whether each extent of `a` divides that of `b`.")
)

define_context_page(
  "elements",
  quiet = TRUE,
  "set_f32 set_i32" = c("tensor, data", "set all elements, converting to the tensor's type."),
  set_f32_1d = c("tensor, i, value", "sets one element by its number."),
  "set_f32_nd set_i32_nd" = c("tensor, i0, i1 = 0, i2 = 0, i3 = 0, value", "set one by indices."),
  backend_tensor_set_data = c("tensor, data, offset = 0", "sets a run of elements."),
  set_zero = c("tensor", "fills it with zeros."),
  tensor_set_f32_scalar = c("tensor, value", "fills it with one number."),
  tensor_copy = c("dst, src", "copies the elements now, without a graph."),
  set_name = c("tensor, name", "names it."),
  set_input = c("tensor", "asks that its memory is not reused, which holds for every tensor."),
  set_output = c(
    "tensor", "has later graphs store this node. Otherwise an inner node is fused away, and",
    "computed again if it is read."
  ),
  set_param = c("tensor", "marks it for [ggml_build_backward()] and the optimisers.")
)

describe_ggml_tensor <- function(tensor) {
  shape <- ggml_tensor_shape(tensor)[seq_len(ggml_n_dims(tensor))]
  trimws(paste(
    ggml_op_desc(tensor), ggml_type_name(ggml_tensor_type(tensor)), format_shape(shape),
    ggml_get_name(tensor)
  ))
}

print_handle <- function(x, description) {
  description <- tryCatch(description, kiln_error_argument = function(error) "freed")
  cat("<", class(x)[1L], "> ", description, "\n", sep = "")
  invisible(x)
}

#' @export
print.ggml_tensor <- function(x, ...) print_handle(x, describe_ggml_tensor(x))

#' @export
print.ggml_context <- function(x, ...) print_handle(x, paste(ggml_tensor_num(x), "tensors"))

#' @export
print.ggml_graph <- function(x, ...) print_handle(x, paste(ggml_graph_n_nodes(x), "nodes"))
