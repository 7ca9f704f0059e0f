/* The ops, for ggml.h to include. Each records itself in `ctx` and gives its result. R's help
 * describes them: ?ggml_arithmetic, ?ggml_views, ?ggml_attention and ?ggml_images.
 *
 * kiln makes the functions from this list too, so an argument's name here is its name in R. */

/* NOLINTBEGIN */
#define KILN_UNARY_OP(name) \
  KILN_OP(name, (struct ggml_context* ctx, struct ggml_tensor* a), (ctx, a))
#define KILN_BINARY_OP(name) \
  KILN_OP(name, (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b), \
          (ctx, a, b))

/* Arithmetic. */
KILN_BINARY_OP(ggml_add)
KILN_BINARY_OP(ggml_add_inplace)
KILN_BINARY_OP(ggml_sub)
KILN_BINARY_OP(ggml_sub_inplace)
KILN_BINARY_OP(ggml_mul)
KILN_BINARY_OP(ggml_mul_inplace)
KILN_BINARY_OP(ggml_div)
KILN_BINARY_OP(ggml_div_inplace)
KILN_BINARY_OP(ggml_add1)
KILN_BINARY_OP(ggml_silu_back)
KILN_BINARY_OP(ggml_count_equal)
KILN_BINARY_OP(ggml_mul_mat)
KILN_BINARY_OP(ggml_out_prod)
KILN_UNARY_OP(ggml_abs)
KILN_UNARY_OP(ggml_abs_inplace)
KILN_UNARY_OP(ggml_sgn)
KILN_UNARY_OP(ggml_sgn_inplace)
KILN_UNARY_OP(ggml_neg)
KILN_UNARY_OP(ggml_neg_inplace)
KILN_UNARY_OP(ggml_sqr)
KILN_UNARY_OP(ggml_sqr_inplace)
KILN_UNARY_OP(ggml_sqrt)
KILN_UNARY_OP(ggml_sqrt_inplace)
KILN_UNARY_OP(ggml_exp)
KILN_UNARY_OP(ggml_exp_inplace)
KILN_UNARY_OP(ggml_log)
KILN_UNARY_OP(ggml_log_inplace)
KILN_UNARY_OP(ggml_sin)
KILN_UNARY_OP(ggml_sin_inplace)
KILN_UNARY_OP(ggml_cos)
KILN_UNARY_OP(ggml_cos_inplace)
KILN_UNARY_OP(ggml_tanh)
KILN_UNARY_OP(ggml_tanh_inplace)
KILN_UNARY_OP(ggml_floor)
KILN_UNARY_OP(ggml_floor_inplace)
KILN_UNARY_OP(ggml_ceil)
KILN_UNARY_OP(ggml_ceil_inplace)
KILN_UNARY_OP(ggml_round)
KILN_UNARY_OP(ggml_round_inplace)
KILN_UNARY_OP(ggml_step)
KILN_UNARY_OP(ggml_step_inplace)
KILN_UNARY_OP(ggml_relu)
KILN_UNARY_OP(ggml_relu_inplace)
KILN_UNARY_OP(ggml_elu)
KILN_UNARY_OP(ggml_elu_inplace)
KILN_UNARY_OP(ggml_silu)
KILN_UNARY_OP(ggml_silu_inplace)
KILN_UNARY_OP(ggml_sigmoid)
KILN_UNARY_OP(ggml_sigmoid_inplace)
KILN_UNARY_OP(ggml_softplus)
KILN_UNARY_OP(ggml_softplus_inplace)
KILN_UNARY_OP(ggml_hardsigmoid)
KILN_UNARY_OP(ggml_hardswish)
KILN_UNARY_OP(ggml_gelu)
KILN_UNARY_OP(ggml_gelu_inplace)
KILN_UNARY_OP(ggml_gelu_erf)
KILN_UNARY_OP(ggml_gelu_erf_inplace)
KILN_UNARY_OP(ggml_gelu_quick)
KILN_UNARY_OP(ggml_gelu_quick_inplace)
KILN_UNARY_OP(ggml_reglu)
KILN_UNARY_OP(ggml_geglu)
KILN_UNARY_OP(ggml_geglu_quick)
KILN_UNARY_OP(ggml_swiglu)
KILN_UNARY_OP(ggml_sum)
KILN_UNARY_OP(ggml_sum_rows)
KILN_UNARY_OP(ggml_mean)
KILN_UNARY_OP(ggml_argmax)
KILN_BINARY_OP(ggml_reglu_split)
KILN_BINARY_OP(ggml_geglu_split)
KILN_BINARY_OP(ggml_swiglu_split)
KILN_OP(ggml_scale, (struct ggml_context* ctx, struct ggml_tensor* a, float s), (ctx, a, s))
KILN_OP(ggml_scale_inplace, (struct ggml_context* ctx, struct ggml_tensor* a, float s), (ctx, a, s))
KILN_OP(ggml_clamp, (struct ggml_context* ctx, struct ggml_tensor* a, float min_val, float max_val),
        (ctx, a, min_val, max_val))
KILN_OP(ggml_leaky_relu,
        (struct ggml_context* ctx, struct ggml_tensor* a, float negative_slope, bool inplace),
        (ctx, a, negative_slope, inplace))
KILN_OP(ggml_glu,
        (struct ggml_context* ctx, struct ggml_tensor* a, enum ggml_glu_op op, bool swapped),
        (ctx, a, op, swapped))
KILN_OP(ggml_glu_split,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         enum ggml_glu_op op), (ctx, a, b, op))
KILN_OP(ggml_argsort, (struct ggml_context* ctx, struct ggml_tensor* a, enum ggml_sort_order order),
        (ctx, a, order))
KILN_OP(ggml_top_k, (struct ggml_context* ctx, struct ggml_tensor* a, int k), (ctx, a, k))
KILN_OP(ggml_norm, (struct ggml_context* ctx, struct ggml_tensor* a, float eps), (ctx, a, eps))
KILN_OP(ggml_norm_inplace, (struct ggml_context* ctx, struct ggml_tensor* a, float eps),
        (ctx, a, eps))
KILN_OP(ggml_rms_norm, (struct ggml_context* ctx, struct ggml_tensor* a, float eps), (ctx, a, eps))
KILN_OP(ggml_rms_norm_inplace, (struct ggml_context* ctx, struct ggml_tensor* a, float eps),
        (ctx, a, eps))
KILN_OP(ggml_l2_norm, (struct ggml_context* ctx, struct ggml_tensor* a, float eps), (ctx, a, eps))
KILN_OP(ggml_l2_norm_inplace, (struct ggml_context* ctx, struct ggml_tensor* a, float eps),
        (ctx, a, eps))
KILN_OP(ggml_rms_norm_back,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, float eps),
        (ctx, a, b, eps))
KILN_OP(ggml_group_norm, (struct ggml_context* ctx, struct ggml_tensor* a, int n_groups, float eps),
        (ctx, a, n_groups, eps))
KILN_OP(ggml_group_norm_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, int n_groups, float eps),
        (ctx, a, n_groups, eps))
KILN_OP(ggml_mul_mat_id,
        (struct ggml_context* ctx, struct ggml_tensor* as, struct ggml_tensor* b,
         struct ggml_tensor* ids), (ctx, as, b, ids))

/* Views and rearrangements. */
KILN_UNARY_OP(ggml_transpose)
KILN_UNARY_OP(ggml_cont)
KILN_UNARY_OP(ggml_dup)
KILN_UNARY_OP(ggml_dup_inplace)
KILN_UNARY_OP(ggml_diag)
KILN_BINARY_OP(ggml_cpy)
KILN_BINARY_OP(ggml_repeat)
KILN_BINARY_OP(ggml_repeat_back)
KILN_BINARY_OP(ggml_get_rows)
KILN_OP(ggml_view_tensor, (struct ggml_context* ctx, struct ggml_tensor* src), (ctx, src))
KILN_OP(ggml_view_1d, (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, size_t offset),
        (ctx, a, ne0, offset))
KILN_OP(ggml_view_2d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1, size_t nb1,
         size_t offset), (ctx, a, ne0, ne1, nb1, offset))
KILN_OP(ggml_view_3d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1, int64_t ne2,
         size_t nb1, size_t nb2, size_t offset), (ctx, a, ne0, ne1, ne2, nb1, nb2, offset))
KILN_OP(ggml_view_4d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1, int64_t ne2,
         int64_t ne3, size_t nb1, size_t nb2, size_t nb3, size_t offset),
        (ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset))
KILN_OP(ggml_reshape_1d, (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0),
        (ctx, a, ne0))
KILN_OP(ggml_reshape_2d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1),
        (ctx, a, ne0, ne1))
KILN_OP(ggml_reshape_3d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1, int64_t ne2),
        (ctx, a, ne0, ne1, ne2))
KILN_OP(ggml_reshape_4d,
        (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1, int64_t ne2,
         int64_t ne3), (ctx, a, ne0, ne1, ne2, ne3))
KILN_OP(ggml_permute,
        (struct ggml_context* ctx, struct ggml_tensor* a, int axis0, int axis1, int axis2,
         int axis3), (ctx, a, axis0, axis1, axis2, axis3))
KILN_OP(ggml_set,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t nb1,
         size_t nb2, size_t nb3, size_t offset), (ctx, a, b, nb1, nb2, nb3, offset))
KILN_OP(ggml_set_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t nb1,
         size_t nb2, size_t nb3, size_t offset), (ctx, a, b, nb1, nb2, nb3, offset))
KILN_OP(ggml_set_1d,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t offset),
        (ctx, a, b, offset))
KILN_OP(ggml_set_1d_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t offset),
        (ctx, a, b, offset))
KILN_OP(ggml_set_2d,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t nb1,
         size_t offset), (ctx, a, b, nb1, offset))
KILN_OP(ggml_set_2d_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, size_t nb1,
         size_t offset), (ctx, a, b, nb1, offset))
KILN_OP(ggml_concat,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int dim),
        (ctx, a, b, dim))
KILN_OP(ggml_pad, (struct ggml_context* ctx, struct ggml_tensor* a, int p0, int p1, int p2, int p3),
        (ctx, a, p0, p1, p2, p3))
KILN_OP(ggml_pad_reflect_1d, (struct ggml_context* ctx, struct ggml_tensor* a, int p0, int p1),
        (ctx, a, p0, p1))
KILN_OP(ggml_roll,
        (struct ggml_context* ctx, struct ggml_tensor* a, int shift0, int shift1, int shift2,
         int shift3), (ctx, a, shift0, shift1, shift2, shift3))
KILN_OP(ggml_get_rows_back,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c), (ctx, a, b, c))
KILN_OP(ggml_set_rows,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c), (ctx, a, b, c))
KILN_OP(ggml_arange, (struct ggml_context* ctx, float start, float stop, float step),
        (ctx, start, stop, step))

/* Attention and positions. A `mask`, and RoPE's `c`, may be null. */
KILN_UNARY_OP(ggml_soft_max)
KILN_UNARY_OP(ggml_soft_max_inplace)
KILN_UNARY_OP(ggml_log_soft_max)
KILN_OP(ggml_soft_max_ext,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* mask, float scale,
         float max_bias), (ctx, a, mask, scale, max_bias))
KILN_OP(ggml_soft_max_ext_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* mask, float scale,
         float max_bias), (ctx, a, mask, scale, max_bias))
KILN_OP(ggml_soft_max_ext_back,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, float scale,
         float max_bias), (ctx, a, b, scale, max_bias))
KILN_OP(ggml_soft_max_ext_back_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, float scale,
         float max_bias), (ctx, a, b, scale, max_bias))
KILN_OP(ggml_diag_mask_inf, (struct ggml_context* ctx, struct ggml_tensor* a, int n_past),
        (ctx, a, n_past))
KILN_OP(ggml_diag_mask_inf_inplace, (struct ggml_context* ctx, struct ggml_tensor* a, int n_past),
        (ctx, a, n_past))
KILN_OP(ggml_diag_mask_zero, (struct ggml_context* ctx, struct ggml_tensor* a, int n_past),
        (ctx, a, n_past))
KILN_OP(ggml_flash_attn_ext,
        (struct ggml_context* ctx, struct ggml_tensor* q, struct ggml_tensor* k,
         struct ggml_tensor* v, struct ggml_tensor* mask, float scale, float max_bias,
         float logit_softcap), (ctx, q, k, v, mask, scale, max_bias, logit_softcap))
KILN_OP(ggml_rope,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int n_dims,
         int mode), (ctx, a, b, n_dims, mode))
KILN_OP(ggml_rope_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int n_dims,
         int mode), (ctx, a, b, n_dims, mode))
KILN_OP(ggml_rope_ext,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c, int n_dims, int mode, int n_ctx_orig, float freq_base,
         float freq_scale, float ext_factor, float attn_factor, float beta_fast, float beta_slow),
        (ctx, a, b, c, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
         beta_fast, beta_slow))
KILN_OP(ggml_rope_ext_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c, int n_dims, int mode, int n_ctx_orig, float freq_base,
         float freq_scale, float ext_factor, float attn_factor, float beta_fast, float beta_slow),
        (ctx, a, b, c, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
         beta_fast, beta_slow))
KILN_OP(ggml_rope_ext_back,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c, int n_dims, int mode, int n_ctx_orig, float freq_base,
         float freq_scale, float ext_factor, float attn_factor, float beta_fast, float beta_slow),
        (ctx, a, b, c, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
         beta_fast, beta_slow))
KILN_OP(ggml_rope_multi,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c, int n_dims, const int sections[4], int mode, int n_ctx_orig,
         float freq_base, float freq_scale, float ext_factor, float attn_factor, float beta_fast,
         float beta_slow),
        (ctx, a, b, c, n_dims, sections, mode, n_ctx_orig, freq_base, freq_scale, ext_factor,
         attn_factor, beta_fast, beta_slow))
KILN_OP(ggml_rope_multi_inplace,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b,
         struct ggml_tensor* c, int n_dims, const int sections[4], int mode, int n_ctx_orig,
         float freq_base, float freq_scale, float ext_factor, float attn_factor, float beta_fast,
         float beta_slow),
        (ctx, a, b, c, n_dims, sections, mode, n_ctx_orig, freq_base, freq_scale, ext_factor,
         attn_factor, beta_fast, beta_slow))
KILN_OP(ggml_timestep_embedding,
        (struct ggml_context* ctx, struct ggml_tensor* timesteps, int dim, int max_period),
        (ctx, timesteps, dim, max_period))

/* Images. */
KILN_OP(ggml_conv_1d,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int p0,
         int d0), (ctx, a, b, s0, p0, d0))
KILN_OP(ggml_conv_1d_dw,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int p0,
         int d0), (ctx, a, b, s0, p0, d0))
KILN_OP(ggml_conv_transpose_1d,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int p0,
         int d0), (ctx, a, b, s0, p0, d0))
KILN_BINARY_OP(ggml_conv_1d_1s)
KILN_BINARY_OP(ggml_conv_1d_2s)
KILN_OP(ggml_conv_2d,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int s1,
         int p0, int p1, int d0, int d1), (ctx, a, b, s0, s1, p0, p1, d0, d1))
KILN_OP(ggml_conv_2d_direct,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int s1,
         int p0, int p1, int d0, int d1), (ctx, a, b, s0, s1, p0, p1, d0, d1))
KILN_OP(ggml_conv_2d_dw,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int s1,
         int p0, int p1, int d0, int d1), (ctx, a, b, s0, s1, p0, p1, d0, d1))
KILN_OP(ggml_conv_2d_dw_direct,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int s1,
         int p0, int p1, int d0, int d1), (ctx, a, b, s0, s1, p0, p1, d0, d1))
KILN_OP(ggml_conv_transpose_2d_p0,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int stride),
        (ctx, a, b, stride))
KILN_OP(ggml_im2col,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b, int s0, int s1,
         int p0, int p1, int d0, int d1, bool is_2D, enum ggml_type dst_type),
        (ctx, a, b, s0, s1, p0, p1, d0, d1, is_2D, dst_type))
KILN_OP(ggml_pool_1d,
        (struct ggml_context* ctx, struct ggml_tensor* a, enum ggml_op_pool op, int k0, int s0,
         int p0), (ctx, a, op, k0, s0, p0))
KILN_OP(ggml_pool_2d,
        (struct ggml_context* ctx, struct ggml_tensor* a, enum ggml_op_pool op, int k0, int k1,
         int s0, int s1, float p0, float p1), (ctx, a, op, k0, k1, s0, s1, p0, p1))
KILN_OP(ggml_upscale,
        (struct ggml_context* ctx, struct ggml_tensor* a, int scale_factor,
         enum ggml_scale_mode mode), (ctx, a, scale_factor, mode))
KILN_OP(ggml_win_part, (struct ggml_context* ctx, struct ggml_tensor* a, int w), (ctx, a, w))
KILN_OP(ggml_win_unpart, (struct ggml_context* ctx, struct ggml_tensor* a, int w0, int h0, int w),
        (ctx, a, w0, h0, w))
KILN_OP(ggml_get_rel_pos, (struct ggml_context* ctx, struct ggml_tensor* a, int qh, int kh),
        (ctx, a, qh, kh))
KILN_OP(ggml_add_rel_pos,
        (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* pw,
         struct ggml_tensor* ph), (ctx, a, pw, ph))

#undef KILN_UNARY_OP
#undef KILN_BINARY_OP
/* NOLINTEND */
