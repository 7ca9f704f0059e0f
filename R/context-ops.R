#' Arithmetic on ggml tensors
#'
#' Each op checks its arguments, records itself and gives the result's tensor. An `_inplace` form
#' overwrites `a` when the graph is computed, and gives a view of it. Work is in f32, or in f64 if
#' an operand is. Shapes are written with `ne0` first; see [ggml_contexts].
#' @param ctx A context.
#' @param a,b,as,ids Tensors.
#' @param s,min_val,max_val,negative_slope Numbers.
#' @param inplace Whether to overwrite `a`.
#' @param op A `GGML_GLU_OP_` constant. `SWIGLU_OAI` has alpha 1.702 and limit 7.
#' @param swapped Whether the second half of a row is the one activated.
#' @param eps Keeps a norm from dividing by zero.
#' @param n_groups The number of groups of channels.
#' @param order A `GGML_SORT_ORDER_` constant.
#' @param k How many to keep.
#' @return A tensor.
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 6), 3, 2)
#' product <- ggml_mul_mat(ctx, a, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, product))
#' ggml_get_f32(product)
#' ggml_free(ctx)
#' @name ggml_arithmetic
#' @eval context_help("arithmetic")
NULL

define_constants(
  "arithmetic",
  GGML_GLU_OP_REGLU = 0L, GGML_GLU_OP_GEGLU = 1L, GGML_GLU_OP_SWIGLU = 2L,
  GGML_GLU_OP_SWIGLU_OAI = 3L, GGML_GLU_OP_GEGLU_ERF = 4L, GGML_GLU_OP_GEGLU_QUICK = 5L,
  GGML_SORT_ORDER_ASC = 0L, GGML_SORT_ORDER_DESC = 1L
)

define_context_page(
  "arithmetic",
  "add! sub! mul! div!" = c("ctx, a, b", "by element. `b` repeats over any `a` that it divides."),
  add1 = c("ctx, a, b", "adds the one element of `b`."),
  "scale!" = c("ctx, a, s", "multiplies by a number."),
  clamp = c("ctx, a, min_val, max_val", "limits each element."),
  "abs! sgn neg! sqr! sqrt! exp! log! sin cos tanh! floor! ceil!" = c("ctx, a", "as in R."),
  "round!" = c("ctx, a", "rounds halves away from zero."),
  step = c("ctx, a", "1 above zero, otherwise 0."),
  "relu! elu! silu! sigmoid! softplus! hardsigmoid hardswish" = c("ctx, a", "activations."),
  "gelu! gelu_erf gelu_quick" = c("ctx, a", "GELU by tanh, exactly, and by a sigmoid."),
  leaky_relu = c("ctx, a, negative_slope = 0.01, inplace = FALSE", "scales what is below zero."),
  silu_back = c("ctx, a, b", "the gradient `a` taken back through SiLU at `b`."),
  "reglu geglu geglu_quick swiglu" = c(
    "ctx, a", "activate the first half of each row, and multiply by the second."
  ),
  glu = c("ctx, a, op, swapped = FALSE", "any of those."),
  "reglu_split geglu_split swiglu_split" = c("ctx, a, b", "activate `a`, and multiply by `b`."),
  glu_split = c("ctx, a, b, op", "any of those."),
  sum = c("ctx, a", "the sum of all elements."),
  "sum_rows mean" = c("ctx, a", "of each row, which leaves `ne0` as 1."),
  argmax = c("ctx, a", "the index of each row's first largest element, as i32 without axis 0."),
  argsort = c("ctx, a, order = GGML_SORT_ORDER_ASC", "the indices that sort each row; NaN last."),
  top_k = c("ctx, a, k", "the indices of each row's largest elements, from the largest."),
  count_equal = c("ctx, a, b", "how many elements are equal, as i32."),
  "norm! rms_norm! l2_norm!" = c(
    "ctx, a, eps = 1e-05", "give each row mean 0 and variance 1, mean square 1, or length 1."
  ),
  rms_norm_back = c("ctx, a, b, eps = 1e-05", "the gradient `a` taken back through it at `b`."),
  "group_norm!" = c("ctx, a, n_groups, eps = 1e-05", "standardises groups along axis 2."),
  mul_mat = c(
    "ctx, a, b", "`crossprod(a, b)`: (k, m) and (k, n) give (m, n). Each matrix of `a` may serve",
    "several consecutive ones of `b`."
  ),
  out_prod = c("ctx, a, b", "`tcrossprod(a, b)`, in the same way."),
  mul_mat_id = c(
    "ctx, as, b, ids", "multiplies by the experts that `ids` (used, tokens) picks from `as`",
    "(k, m, experts). `b` is (k, used or 1, tokens), and the result (m, used, tokens)."
  )
)

#' Views and rearrangements of ggml tensors
#'
#' A view shares its source's memory, so writing to either changes both. Its `offset` counts from
#' the start of `a`, and it must stay inside the memory that `a` belongs to. The other ops copy.
#' @param ctx A context.
#' @param a,b,c,src Tensors.
#' @param ne0,ne1,ne2,ne3,ne4 Extents.
#' @param nb1,nb2,nb3,nb4,offset Strides and an offset, in bytes.
#' @param axis0,axis1,axis2,axis3 Where each axis goes.
#' @param dim An axis, from 0.
#' @param p0,p1,p2,p3 Amounts of padding.
#' @param shift0,shift1,shift2,shift3 How far to move along each axis.
#' @param start,stop,step A sequence, which leaves out `stop`.
#' @return A tensor. An index out of range is an error when the graph is computed.
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(ggml_view_1d(ctx, a, 3, offset = 12), 7:9)
#' ggml_get_f32(a)
#' ggml_free(ctx)
#' @name ggml_views
#' @eval context_help("views")
NULL

define_context_page(
  "views",
  view_tensor = c("ctx, src", "a view of it all."),
  view_1d = c("ctx, a, ne0, offset = 0", "a view of consecutive elements."),
  view_2d = c("ctx, a, ne0, ne1, nb1, offset = 0", "a view of rows."),
  view_3d = c("ctx, a, ne0, ne1, ne2, nb1, nb2, offset = 0", "a view with three axes."),
  view_4d = c("ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset = 0", "with four."),
  view_5d = c("ctx, a, ne0, ne1, ne2, ne3, ne4, nb1, nb2, nb3, nb4, offset = 0", "with five."),
  reshape_1d = c("ctx, a, ne0", "a contiguous tensor viewed as a vector."),
  reshape_2d = c("ctx, a, ne0, ne1", "as a matrix."),
  reshape_3d = c("ctx, a, ne0, ne1, ne2", "with three axes."),
  reshape_4d = c("ctx, a, ne0, ne1, ne2, ne3", "with four."),
  permute = c("ctx, a, axis0, axis1, axis2, axis3", "a view with the axes moved."),
  transpose = c("ctx, a", "a view with the first two axes swapped."),
  "cont dup!" = c("ctx, a", "a contiguous copy."),
  cpy = c("ctx, a, b", "writes `a` into `b`, in the type of `b`, and gives a view of `b`."),
  set = c("ctx, a, b, nb1, nb2, nb3, offset", "a copy of `a` with `b` put at these strides."),
  set_2d = c("ctx, a, b, nb1, offset", "the same, with the later strides of `a`."),
  set_1d = c("ctx, a, b, offset", "the same, with all the strides of `a`."),
  "repeat" = c("ctx, a, b", "repeats `a` to the shape of `b`."),
  repeat_5d = c("ctx, a, ne0, ne1, ne2, ne3, ne4", "repeats it to the given shape."),
  repeat_back = c("ctx, a, b", "sums the repeats in `a` down to the shape of `b`."),
  concat = c("ctx, a, b, dim = 0", "joins along an axis."),
  pad = c("ctx, a, p0 = 0L, p1 = 0L, p2 = 0L, p3 = 0L", "adds zeros at the end of each axis."),
  pad_reflect_1d = c("ctx, a, p0, p1", "mirrors each row before its start and after its end."),
  roll = c("ctx, a, shift0 = 0L, shift1 = 0L, shift2 = 0L, shift3 = 0L", "shifts in a circle."),
  diag = c("ctx, a", "a diagonal matrix from each (n, 1)."),
  get_rows = c("ctx, a, b", "the rows at the i32 indices `b`, which has a row for each matrix."),
  set_rows = c(
    "ctx, a, b, c",
    "overwrites the rows of `a` at the distinct i32 indices `c` with those of `b`, in each matrix.",
    "It costs only those rows, and a GPU keeps the tensor, so it suits a key-value cache."
  ),
  get_rows_back = c("ctx, a, b, c", "adds the rows of `a` at `b`, into zeros shaped like `c`."),
  arange = c("ctx, start, stop, step = 1", "an f32 sequence.")
)

#' Attention and position encodings for ggml tensors
#'
#' These record ops, as in [ggml_arithmetic].
#' @param ctx A context.
#' @param a A tensor. For RoPE it is (size, heads, tokens, batch).
#' @param b For RoPE, an i32 position for each token, or with `sections` four such vectors in turn.
#' @param c A divisor for each pair's frequency, or `NULL`.
#' @param q,k,v Queries (size, queries, heads, batch), and keys and values (size, keys, groups,
#'   batch). Consecutive heads share a group.
#' @param mask Added to the scores: (keys, queries or more), with any later axes repeating.
#' @param positions `NULL`, or for each query the i32 number of the last key that it sees. This is
#'   a causal mask that takes no memory, and later keys cost nothing.
#' @param scale Multiplies the scores.
#' @param max_bias If positive, each head's mask is multiplied by its ALiBi slope. The gradient in
#'   `ggml_soft_max_ext_back()` is the same for every value.
#' @param logit_softcap If not zero, scores are squeezed to within this by tanh.
#' @param n_past How many positions come before the first row's.
#' @param n_dims How many elements of each row turn. In the vision mode all do, and this is half.
#' @param mode `NORM` pairs neighbours, and the others the two halves. `MROPE` takes each section's
#'   position from its own vector, `IMROPE` alternates them, and `VISION` also restarts the
#'   frequencies in each section.
#' @param sections Four counts of pairs.
#' @param freq_base,freq_scale The base of the frequencies, and a factor for positions.
#' @param n_ctx_orig,ext_factor,attn_factor,beta_fast,beta_slow YaRN's settings.
#' @param timesteps A vector.
#' @param dim,max_period The embedding's length, and its longest period.
#' @return A tensor.
#' @examples
#' ctx <- ggml_init()
#' weights <- ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, ggml_new_tensor_2d(ctx, 0, 3, 3), 0))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, weights))
#' matrix(ggml_get_f32(weights), 3)
#' ggml_free(ctx)
#' @name ggml_attention
#' @eval context_help("attention")
NULL

define_constants(
  "attention",
  GGML_ROPE_TYPE_NORM = 0L, GGML_ROPE_TYPE_NEOX = 2L, GGML_ROPE_TYPE_MROPE = 8L,
  GGML_ROPE_TYPE_VISION = 24L, GGML_ROPE_TYPE_IMROPE = 40L
)

rope_arguments <- function(sections = NULL) {
  paste(
    collapse = " ",
    c(
      "ctx, a, b, c = NULL, n_dims,", sections, "mode = 0L, n_ctx_orig = 0L, freq_base = 10000,",
      "freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1"
    )
  )
}

define_context_page(
  "attention",
  "soft_max! log_soft_max" = c("ctx, a", "of each row."),
  "soft_max_ext!" = c("ctx, a, mask = NULL, scale = 1, max_bias = 0", "after a scale and a mask."),
  "soft_max_ext_back!" = c(
    "ctx, a, b, scale = 1, max_bias = 0", "the gradient `a` taken back from the result `b`."
  ),
  "diag_mask_inf! diag_mask_zero" = c(
    "ctx, a, n_past", "put `-Inf` or 0 where the index on axis 0 exceeds `n_past` plus the row's."
  ),
  flash_attn_ext = c(
    "ctx, q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0, positions = NULL",
    "attention, as (size, heads, queries, batch). A query that may see no key gives zeros.",
    "It stores no scores unless it is in f64 or a gradient is asked for. `k` and `v` may be",
    "quantised. Where they are not f32, a GPU's matrix units may round operands to f16."
  ),
  "rope!" = c("ctx, a, b, n_dims, mode = 0L", "rotary position embedding."),
  "rope_ext! rope_ext_back" = c(rope_arguments(), "the same with scaling, and its gradient."),
  "rope_multi!" = c(rope_arguments("sections = c(0L, 0L, 0L, 0L),"), "the same with sections."),
  timestep_embedding = c("ctx, timesteps, dim, max_period = 10000L", "cosines, then sines.")
)

#' Convolutions and image ops for ggml tensors
#'
#' These record ops, as in [ggml_arithmetic]. Images are (width, height, channels, n), and sequences
#' (length, channels, n). `ggml_conv_1d(ctx, a, b, s0 = 1, p0 = 0, d0 = 1)` and
#' `ggml_conv_2d(ctx, a, b, s0 = 1, s1 = 1, p0 = 0, p1 = 0, d0 = 1, d1 = 1)` are ops when given a
#' context, and otherwise make layers for [ggml_apply()].
#' @param ctx A context.
#' @param a,b For a convolution, the kernel and the data.
#' @param s0,s1,stride,p0,p1,d0,d1 Strides, padding and dilation, along the width and the height.
#' @param is_2D Whether the data are images.
#' @param dst_type The result's type.
#' @param op A `GGML_OP_POOL_` constant.
#' @param k0,k1,w The window's size.
#' @param scale_factor A whole number.
#' @param mode A `GGML_SCALE_MODE_` constant.
#' @param w0,h0 The image's width and height.
#' @param qh,kh The numbers of queries and keys along one side, which must be equal.
#' @param pw,ph Terms for each key's column and row: (side, width, height, n).
#' @return A tensor.
#' @examples
#' ctx <- ggml_init()
#' sums <- ggml_conv_1d(ctx, ggml_arange(ctx, 1, 3), ggml_arange(ctx, 0, 5))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, sums))
#' ggml_get_f32(sums)
#' ggml_free(ctx)
#' @name ggml_images
#' @eval context_help("images")
NULL

define_constants(
  "images",
  GGML_OP_POOL_MAX = 0L, GGML_OP_POOL_AVG = 1L,
  GGML_SCALE_MODE_NEAREST = 0L, GGML_SCALE_MODE_BILINEAR = 1L, GGML_SCALE_MODE_BICUBIC = 2L
)

conv_1d_arguments <- "ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L"
conv_2d_arguments <- "ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L"

define_context_page(
  "images",
  conv_1d = c(conv_1d_arguments, "the kernel is (taps, channels, filters)."),
  conv_1d_dw = c(conv_1d_arguments, "each channel has its own kernel: (taps, 1, channels)."),
  "conv_1d_1s conv_1d_2s" = c("ctx, a, b", "strides of 1 and 2, padded by half the kernel."),
  conv_transpose_1d = c(conv_1d_arguments, "the kernel is (taps, filters, channels)."),
  "conv_2d conv_2d_direct" = c(conv_2d_arguments, "with (width, height, channels, filters)."),
  "conv_2d_dw conv_2d_dw_direct" = c(conv_2d_arguments, "with (width, height, 1, channels)."),
  conv_transpose_2d_p0 = c("ctx, a, b, stride = 1L", "with (width, height, filters, channels)."),
  im2col = c(
    "ctx, a, b, s0, s1, p0, p1, d0, d1, is_2D = TRUE, dst_type = GGML_TYPE_F16",
    "a row for each window of `b` that the kernel `a` would read."
  ),
  pool_1d = c("ctx, a, op, k0, s0 = k0, p0 = 0L", "pools each row. An average counts padding."),
  pool_2d = c("ctx, a, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0", "pools each matrix."),
  upscale = c("ctx, a, scale_factor, mode = 0L", "enlarges the first two axes."),
  win_part = c("ctx, a, w", "cuts (channels, width, height) into square windows, padding them."),
  win_unpart = c("ctx, a, w0, h0, w", "puts them together again."),
  get_rel_pos = c("ctx, a, qh, kh", "the row of `a` for each key's distance from each query."),
  add_rel_pos = c("ctx, a, pw, ph", "adds both terms to scores (side * side, width * height, n).")
)

#' Custom ops written in C
#'
#' A package registers kernels by name; see `vignette("c-interface")`. They run on the CPU, so a
#' graph that has one needs the CPU back end or a scheduler. Three are built in, for f32:
#' `"row_median"`; `"row_permute"`, which also takes an i32 index for each element of a row; and
#' `"clip_inplace"`, which also takes a tensor of two bounds.
#' @param ctx A context.
#' @param name A registered name.
#' @param a The tensor to overwrite, which is the kernel's first input.
#' @param args A list of inputs, or `NULL`. A kernel has at most 9 in all.
#' @param ne,type The result's extents, up to four, and its type.
#' @param n_tasks The most threads to share the work, or `GGML_N_TASKS_MAX` for all.
#' @return A tensor, or the names.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(x, c(5, 1, 3, 9, 7, 8))
#' medians <- ggml_custom(ctx, "row_median", list(x), ne = c(1, 2))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, medians))
#' ggml_get_f32(medians)
#' ggml_free(ctx)
#' @name ggml_custom_kernels
#' @eval context_help("custom")
NULL

define_constants("custom", GGML_N_TASKS_MAX = -1L)

define_context_page(
  "custom",
  custom = c(
    "ctx, name, args = NULL, ne, type = GGML_TYPE_F32, n_tasks = GGML_N_TASKS_MAX",
    "a node that the kernel fills."
  ),
  custom_inplace = c(
    "ctx, a, name, args = NULL, n_tasks = GGML_N_TASKS_MAX", "a node that overwrites `a`."
  ),
  custom_ops = c("", "the registered names.")
)
