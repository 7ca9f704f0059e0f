/* Contexts, tensors and graphs, under ggml's names. Each call does what the R function of that name
 * does, so R's help describes it. vignette("c-interface", "kiln") shows how to build against it.
 *
 * A line such as KILN_FUNCTION(int, f, (int x), (x)) declares `int f(int x)`.
 *
 * Nothing aborts. A call that fails gives NULL, false, 0 or GGML_STATUS_FAILED, and leaves a
 * message for kiln_take_error(). Until that is taken, its thread computes no graph and writes no
 * file.
 *
 * Calls from several threads take turns. A custom kernel may use only those marked "any thread". */
#ifndef GGML_H
#define GGML_H

#include "kiln-linkage.h"

/* NOLINTBEGIN */
#define GGML_MAX_DIMS 4
#define GGML_MAX_SRC 10
#define GGML_MAX_NAME 64
#define GGML_DEFAULT_N_THREADS 4
#define GGML_DEFAULT_GRAPH_SIZE 2048
#define GGML_N_TASKS_MAX (-1)

#define GGML_ROPE_TYPE_NORMAL 0
#define GGML_ROPE_TYPE_NEOX 2
#define GGML_ROPE_TYPE_MROPE 8
#define GGML_ROPE_TYPE_VISION 24
#define GGML_ROPE_TYPE_IMROPE 40

enum ggml_type {
  GGML_TYPE_F32 = 0, GGML_TYPE_F16 = 1, GGML_TYPE_Q4_0 = 2, GGML_TYPE_Q4_1 = 3,
  GGML_TYPE_Q5_0 = 6, GGML_TYPE_Q5_1 = 7, GGML_TYPE_Q8_0 = 8, GGML_TYPE_Q8_1 = 9,
  GGML_TYPE_Q2_K = 10, GGML_TYPE_Q3_K = 11, GGML_TYPE_Q4_K = 12, GGML_TYPE_Q5_K = 13,
  GGML_TYPE_Q6_K = 14, GGML_TYPE_Q8_K = 15, GGML_TYPE_IQ2_XXS = 16, GGML_TYPE_IQ2_XS = 17,
  GGML_TYPE_IQ3_XXS = 18, GGML_TYPE_IQ1_S = 19, GGML_TYPE_IQ4_NL = 20, GGML_TYPE_IQ3_S = 21,
  GGML_TYPE_IQ2_S = 22, GGML_TYPE_IQ4_XS = 23, GGML_TYPE_I8 = 24, GGML_TYPE_I16 = 25,
  GGML_TYPE_I32 = 26, GGML_TYPE_I64 = 27, GGML_TYPE_F64 = 28, GGML_TYPE_IQ1_M = 29,
  GGML_TYPE_BF16 = 30, GGML_TYPE_TQ1_0 = 34, GGML_TYPE_TQ2_0 = 35, GGML_TYPE_MXFP4 = 39,
  GGML_TYPE_NVFP4 = 40, GGML_TYPE_Q1_0 = 41, GGML_TYPE_Q2_0 = 42, GGML_TYPE_COUNT = 43
};

/* ggml's numbering, which has ops that kiln lacks. */
#define KILN_GGML_OPS(X) \
  X(NONE) X(DUP) X(ADD) X(ADD_ID) X(ADD1) X(ACC) X(SUB) X(MUL) X(DIV) X(SQR) X(SQRT) X(LOG) \
  X(SIN) X(COS) X(SUM) X(SUM_ROWS) X(CUMSUM) X(MEAN) X(ARGMAX) X(COUNT_EQUAL) X(REPEAT) \
  X(REPEAT_BACK) X(CONCAT) X(SILU_BACK) X(NORM) X(RMS_NORM) X(RMS_NORM_BACK) X(GROUP_NORM) \
  X(L2_NORM) X(MUL_MAT) X(MUL_MAT_ID) X(OUT_PROD) X(SCALE) X(SET) X(CPY) X(CONT) X(RESHAPE) \
  X(VIEW) X(PERMUTE) X(TRANSPOSE) X(GET_ROWS) X(GET_ROWS_BACK) X(SET_ROWS) X(DIAG) \
  X(DIAG_MASK_INF) X(DIAG_MASK_ZERO) X(SOFT_MAX) X(SOFT_MAX_BACK) X(ROPE) X(ROPE_BACK) X(CLAMP) \
  X(CONV_TRANSPOSE_1D) X(IM2COL) X(IM2COL_BACK) X(IM2COL_3D) X(CONV_2D) X(CONV_3D) X(CONV_2D_DW) \
  X(CONV_TRANSPOSE_2D) X(POOL_1D) X(POOL_2D) X(POOL_2D_BACK) X(UPSCALE) X(PAD) X(PAD_REFLECT_1D) \
  X(ROLL) X(ARANGE) X(TIMESTEP_EMBEDDING) X(ARGSORT) X(TOP_K) X(LEAKY_RELU) X(TRI) X(FILL) \
  X(FLASH_ATTN_EXT) X(FLASH_ATTN_BACK) X(SSM_CONV) X(SSM_SCAN) X(WIN_PART) X(WIN_UNPART) \
  X(GET_REL_POS) X(ADD_REL_POS) X(RWKV_WKV6) X(GATED_LINEAR_ATTN) X(RWKV_WKV7) X(SOLVE_TRI) \
  X(UNARY) X(MAP_CUSTOM1) X(MAP_CUSTOM2) X(MAP_CUSTOM3) X(CUSTOM) X(CROSS_ENTROPY_LOSS) \
  X(CROSS_ENTROPY_LOSS_BACK) X(OPT_STEP_ADAMW) X(OPT_STEP_SGD) X(GLU)
#define KILN_GGML_UNARY_OPS(X) \
  X(ABS) X(SGN) X(NEG) X(STEP) X(TANH) X(ELU) X(RELU) X(SIGMOID) X(GELU) X(GELU_QUICK) X(SILU) \
  X(HARDSWISH) X(HARDSIGMOID) X(EXP) X(EXPM1) X(SOFTPLUS) X(GELU_ERF) X(XIELU) X(FLOOR) X(CEIL) \
  X(ROUND) X(TRUNC)

#define KILN_ENUMERATOR(name) GGML_OP_##name,
enum ggml_op { KILN_GGML_OPS(KILN_ENUMERATOR) GGML_OP_COUNT };
#undef KILN_ENUMERATOR
#define KILN_ENUMERATOR(name) GGML_UNARY_OP_##name,
enum ggml_unary_op { KILN_GGML_UNARY_OPS(KILN_ENUMERATOR) GGML_UNARY_OP_COUNT };
#undef KILN_ENUMERATOR

enum ggml_glu_op {
  GGML_GLU_OP_REGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_SWIGLU, GGML_GLU_OP_SWIGLU_OAI,
  GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK
};
enum ggml_op_pool { GGML_OP_POOL_MAX, GGML_OP_POOL_AVG };
enum ggml_scale_mode { GGML_SCALE_MODE_NEAREST, GGML_SCALE_MODE_BILINEAR, GGML_SCALE_MODE_BICUBIC };
enum ggml_sort_order { GGML_SORT_ORDER_ASC, GGML_SORT_ORDER_DESC };
enum ggml_status { GGML_STATUS_ALLOC_FAILED = -2, GGML_STATUS_FAILED, GGML_STATUS_SUCCESS };
enum ggml_tensor_flag {
  GGML_TENSOR_FLAG_INPUT = 1, GGML_TENSOR_FLAG_OUTPUT = 2, GGML_TENSOR_FLAG_PARAM = 4,
  GGML_TENSOR_FLAG_LOSS = 8
};

typedef uint16_t ggml_fp16_t;
struct ggml_context;
struct ggml_cgraph;

/* Only `data` may be assigned.
 *
 * Without `no_alloc`, every tensor has `data`, which stays put and may be read and written at any
 * time. So every node of a graph is stored. With `no_alloc`, `data` is null until a call in
 * ggml-alloc.h gives it, and inner nodes are fused away, which is faster. ggml_get_data() and
 * ggml_backend_tensor_get() compute such a node again. For that they need its inputs as they were,
 * so set inputs with ggml_backend_tensor_set(), which keeps them, and not through `data`.
 *
 * Memory of your own that you assign to `data` is copied in and out at each compute. */
struct ggml_tensor {
  enum ggml_type type;
  int64_t ne[GGML_MAX_DIMS]; /* Extents, from the fastest axis. */
  size_t nb[GGML_MAX_DIMS];  /* Strides in bytes. */
  enum ggml_op op;
  int32_t flags;
  struct ggml_tensor* src[GGML_MAX_SRC]; /* The op's inputs, then null. */
  struct ggml_tensor* view_src;          /* For a view, the tensor that owns the memory. */
  size_t view_offs;
  void* data;
  char name[GGML_MAX_NAME];
};

/* A context grows as needed, in memory of its own. */
struct ggml_init_params {
  size_t mem_size;
  void* mem_buffer;
  bool no_alloc;
};

/* The message of the thread's first failure since the last call, or null. It lasts until the next
 * call. Any thread. */
KILN_FUNCTION(const char*, kiln_take_error, (void), ())

/* Contexts. */
KILN_FUNCTION(struct ggml_context*, ggml_init, (struct ggml_init_params params), (params))
KILN_PROCEDURE(ggml_reset, (struct ggml_context* ctx), (ctx))
KILN_PROCEDURE(ggml_free, (struct ggml_context* ctx), (ctx))
KILN_FUNCTION(size_t, ggml_used_mem, (const struct ggml_context* ctx), (ctx))
KILN_FUNCTION(size_t, ggml_get_mem_size, (const struct ggml_context* ctx), (ctx))
KILN_FUNCTION(size_t, ggml_get_max_tensor_size, (const struct ggml_context* ctx), (ctx))
KILN_FUNCTION(bool, ggml_get_no_alloc, (struct ggml_context* ctx), (ctx))
KILN_PROCEDURE(ggml_set_no_alloc, (struct ggml_context* ctx, bool no_alloc), (ctx, no_alloc))
KILN_FUNCTION(struct ggml_tensor*, ggml_get_first_tensor, (const struct ggml_context* ctx), (ctx))
KILN_FUNCTION(struct ggml_tensor*, ggml_get_next_tensor,
              (const struct ggml_context* ctx, struct ggml_tensor* tensor), (ctx, tensor))
KILN_FUNCTION(struct ggml_tensor*, ggml_get_tensor, (struct ggml_context* ctx, const char* name),
              (ctx, name))
KILN_FUNCTION(size_t, ggml_tensor_overhead, (void), ())
KILN_FUNCTION(size_t, ggml_graph_overhead, (void), ())
KILN_FUNCTION(size_t, ggml_graph_overhead_custom, (size_t size, bool grads), (size, grads))

/* New tensors, which start as zeros. */
KILN_FUNCTION(struct ggml_tensor*, ggml_new_tensor,
              (struct ggml_context* ctx, enum ggml_type type, int n_dims, const int64_t* ne),
              (ctx, type, n_dims, ne))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_tensor_1d,
              (struct ggml_context* ctx, enum ggml_type type, int64_t ne0), (ctx, type, ne0))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_tensor_2d,
              (struct ggml_context* ctx, enum ggml_type type, int64_t ne0, int64_t ne1),
              (ctx, type, ne0, ne1))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_tensor_3d,
              (struct ggml_context* ctx, enum ggml_type type, int64_t ne0, int64_t ne1,
               int64_t ne2), (ctx, type, ne0, ne1, ne2))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_tensor_4d,
              (struct ggml_context* ctx, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
               int64_t ne3), (ctx, type, ne0, ne1, ne2, ne3))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_f32, (struct ggml_context* ctx, float value),
              (ctx, value))
KILN_FUNCTION(struct ggml_tensor*, ggml_new_i32, (struct ggml_context* ctx, int32_t value),
              (ctx, value))
KILN_FUNCTION(struct ggml_tensor*, ggml_dup_tensor,
              (struct ggml_context* ctx, const struct ggml_tensor* src), (ctx, src))

/* Names are cut to fit the field. */
KILN_FUNCTION(struct ggml_tensor*, ggml_set_name, (struct ggml_tensor* tensor, const char* name),
              (tensor, name))
KILN_PROCEDURE(ggml_set_input, (struct ggml_tensor* tensor), (tensor))
KILN_PROCEDURE(ggml_set_output, (struct ggml_tensor* tensor), (tensor))
KILN_PROCEDURE(ggml_set_param, (struct ggml_tensor* tensor), (tensor))
KILN_PROCEDURE(ggml_set_loss, (struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(const char*, ggml_op_desc, (const struct ggml_tensor* tensor), (tensor))

/* Types, ops and clocks. Any thread. */
KILN_FUNCTION(const char*, ggml_type_name, (enum ggml_type type), (type))
KILN_FUNCTION(size_t, ggml_type_size, (enum ggml_type type), (type))
KILN_FUNCTION(int64_t, ggml_blck_size, (enum ggml_type type), (type))
KILN_FUNCTION(size_t, ggml_row_size, (enum ggml_type type, int64_t ne), (type, ne))
KILN_FUNCTION(bool, ggml_is_quantized, (enum ggml_type type), (type))
KILN_FUNCTION(const char*, ggml_op_name, (enum ggml_op op), (op))
KILN_FUNCTION(const char*, ggml_op_symbol, (enum ggml_op op), (op))
KILN_FUNCTION(const char*, ggml_unary_op_name, (enum ggml_unary_op op), (op))
KILN_FUNCTION(float, ggml_fp16_to_fp32, (ggml_fp16_t x), (x))
KILN_FUNCTION(ggml_fp16_t, ggml_fp32_to_fp16, (float x), (x))
KILN_PROCEDURE(ggml_fp16_to_fp32_row, (const ggml_fp16_t* x, float* y, int64_t n), (x, y, n))
KILN_PROCEDURE(ggml_fp32_to_fp16_row, (const float* x, ggml_fp16_t* y, int64_t n), (x, y, n))
KILN_PROCEDURE(ggml_time_init, (void), ())
KILN_FUNCTION(int64_t, ggml_time_ms, (void), ())
KILN_FUNCTION(int64_t, ggml_time_us, (void), ())
KILN_FUNCTION(int64_t, ggml_cycles, (void), ())
KILN_FUNCTION(int64_t, ggml_cycles_per_ms, (void), ())

/* Encodes `nrows` rows from element `start` of `src` into their place in `dst`, and gives their
 * bytes. `imatrix` is null, or has a weight for each place in a row. Any thread. */
KILN_FUNCTION(size_t, ggml_quantize_chunk,
              (enum ggml_type type, const float* src, void* dst, int64_t start, int64_t nrows,
               int64_t n_per_row, const float* imatrix),
              (type, src, dst, start, nrows, n_per_row, imatrix))

/* Shapes. Any thread. */
KILN_FUNCTION(const char*, ggml_get_name, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(int, ggml_n_dims, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(int64_t, ggml_nelements, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(int64_t, ggml_nrows, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(size_t, ggml_nbytes, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(size_t, ggml_element_size, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(bool, ggml_is_contiguous, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(bool, ggml_is_transposed, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(bool, ggml_is_permuted, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(bool, ggml_are_same_shape, (const struct ggml_tensor* a, const struct ggml_tensor* b),
              (a, b))
KILN_FUNCTION(bool, ggml_are_same_stride,
              (const struct ggml_tensor* a, const struct ggml_tensor* b), (a, b))
KILN_FUNCTION(bool, ggml_can_repeat, (const struct ggml_tensor* a, const struct ggml_tensor* b),
              (a, b))

/* Elements, converted from and to the tensor's type. Any thread, if the tensor has `data`. */
KILN_FUNCTION(void*, ggml_get_data, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(float*, ggml_get_data_f32, (const struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(struct ggml_tensor*, ggml_set_zero, (struct ggml_tensor* tensor), (tensor))
KILN_FUNCTION(struct ggml_tensor*, ggml_set_f32, (struct ggml_tensor* tensor, float value),
              (tensor, value))
KILN_FUNCTION(struct ggml_tensor*, ggml_set_i32, (struct ggml_tensor* tensor, int32_t value),
              (tensor, value))
KILN_FUNCTION(float, ggml_get_f32_1d, (const struct ggml_tensor* tensor, int i), (tensor, i))
KILN_FUNCTION(int32_t, ggml_get_i32_1d, (const struct ggml_tensor* tensor, int i), (tensor, i))
KILN_PROCEDURE(ggml_set_f32_1d, (const struct ggml_tensor* tensor, int i, float value),
               (tensor, i, value))
KILN_PROCEDURE(ggml_set_i32_1d, (const struct ggml_tensor* tensor, int i, int32_t value),
               (tensor, i, value))
KILN_FUNCTION(float, ggml_get_f32_nd,
              (const struct ggml_tensor* tensor, int i0, int i1, int i2, int i3),
              (tensor, i0, i1, i2, i3))
KILN_FUNCTION(int32_t, ggml_get_i32_nd,
              (const struct ggml_tensor* tensor, int i0, int i1, int i2, int i3),
              (tensor, i0, i1, i2, i3))
KILN_PROCEDURE(ggml_set_f32_nd,
               (const struct ggml_tensor* tensor, int i0, int i1, int i2, int i3, float value),
               (tensor, i0, i1, i2, i3, value))
KILN_PROCEDURE(ggml_set_i32_nd,
               (const struct ggml_tensor* tensor, int i0, int i1, int i2, int i3, int32_t value),
               (tensor, i0, i1, i2, i3, value))

/* Ops. Most are in ggml-ops.h. */
#define KILN_OP(name, parameters, arguments) \
  KILN_FUNCTION(struct ggml_tensor*, name, parameters, arguments)
#include "ggml-ops.h"
#undef KILN_OP

/* `a` in the shape of `b`; contiguous copies in a new shape; and a copy in another type. */
KILN_FUNCTION(struct ggml_tensor*, ggml_reshape,
              (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor* b), (ctx, a, b))
KILN_FUNCTION(struct ggml_tensor*, ggml_cont_2d,
              (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1),
              (ctx, a, ne0, ne1))
KILN_FUNCTION(struct ggml_tensor*, ggml_cont_3d,
              (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1,
               int64_t ne2), (ctx, a, ne0, ne1, ne2))
KILN_FUNCTION(struct ggml_tensor*, ggml_cont_4d,
              (struct ggml_context* ctx, struct ggml_tensor* a, int64_t ne0, int64_t ne1,
               int64_t ne2, int64_t ne3), (ctx, a, ne0, ne1, ne2, ne3))
KILN_FUNCTION(struct ggml_tensor*, ggml_cast,
              (struct ggml_context* ctx, struct ggml_tensor* a, enum ggml_type type),
              (ctx, a, type))

/* Computes share `ith` of `nth` of `dst`, on any thread, so it must not call R. Its tensors are
 * contiguous, and last only for the call. kiln.h registers kernels by name. */
typedef void (*ggml_custom_op_t)(struct ggml_tensor* dst, int ith, int nth, void* userdata);
KILN_FUNCTION(struct ggml_tensor*, ggml_custom_4d,
              (struct ggml_context* ctx, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
               int64_t ne3, struct ggml_tensor** args, int n_args, ggml_custom_op_t fun,
               int n_tasks, void* userdata),
              (ctx, type, ne0, ne1, ne2, ne3, args, n_args, fun, n_tasks, userdata))
KILN_FUNCTION(struct ggml_tensor*, ggml_custom_inplace,
              (struct ggml_context* ctx, struct ggml_tensor* a, struct ggml_tensor** args,
               int n_args, ggml_custom_op_t fun, int n_tasks, void* userdata),
              (ctx, a, args, n_args, fun, n_tasks, userdata))

/* Graphs, which grow as needed and are freed with their context. */
KILN_FUNCTION(struct ggml_cgraph*, ggml_new_graph, (struct ggml_context* ctx), (ctx))
KILN_FUNCTION(struct ggml_cgraph*, ggml_new_graph_custom,
              (struct ggml_context* ctx, size_t size, bool grads), (ctx, size, grads))
KILN_PROCEDURE(ggml_build_forward_expand, (struct ggml_cgraph* graph, struct ggml_tensor* tensor),
               (graph, tensor))
KILN_FUNCTION(int, ggml_graph_n_nodes, (struct ggml_cgraph* graph), (graph))
KILN_FUNCTION(struct ggml_tensor*, ggml_graph_node, (struct ggml_cgraph* graph, int i), (graph, i))
KILN_FUNCTION(struct ggml_tensor*, ggml_graph_get_tensor,
              (const struct ggml_cgraph* graph, const char* name), (graph, name))
/* On the CPU, with all of kiln's threads if `n_threads` is 0 or more than it has. */
KILN_FUNCTION(enum ggml_status, ggml_graph_compute_with_ctx,
              (struct ggml_context* ctx, struct ggml_cgraph* graph, int n_threads),
              (ctx, graph, n_threads))

/* Adds each parameter's gradient of the sum of the tensor marked as the loss, or else of the last
 * result. Each compute replaces the gradients, so `grad_accs` must be null. */
KILN_PROCEDURE(ggml_build_backward_expand,
               (struct ggml_context* ctx, struct ggml_cgraph* graph,
                struct ggml_tensor** grad_accs), (ctx, graph, grad_accs))
KILN_FUNCTION(struct ggml_tensor*, ggml_graph_get_grad,
              (const struct ggml_cgraph* graph, const struct ggml_tensor* node), (graph, node))
KILN_PROCEDURE(ggml_graph_reset, (struct ggml_cgraph* graph), (graph))
/* NOLINTEND */

#endif
