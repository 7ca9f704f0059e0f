#include <Rinternals.h>
#include <kiln.h>

/* Takes one f32 tensor with the result's shape. */
static void cube(struct ggml_tensor* dst, int ith, int nth, void* userdata) {
  const float* x = dst->src[0]->data;
  float* y = dst->data;
  const int64_t n = ggml_nelements(dst);
  for (int64_t i = n * ith / nth; i < n * (ith + 1) / nth; ++i) y[i] = x[i] * x[i] * x[i];
}

static void cube_gradient(struct ggml_tensor* dst, int input, int ith, int nth, void* userdata) {
  const float* x = dst->src[0]->data;
  const float* g = dst->src[1]->data;
  float* y = dst->data;
  const int64_t n = ggml_nelements(dst);
  for (int64_t i = n * ith / nth; i < n * (ith + 1) / nth; ++i) y[i] = 3 * x[i] * x[i] * g[i];
}

/* Builds and runs a whole graph in C. */
SEXP sum_of_cubes(SEXP numbers) {
  const double* from = REAL(numbers);
  const int n = Rf_length(numbers);
  struct ggml_init_params params = {0, NULL, false};
  struct ggml_context* ctx = ggml_init(params);
  struct ggml_tensor* x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, n);
  for (int i = 0; i < n; ++i) ggml_set_f32_1d(x, i, from[i]);
  const int64_t ne = n;
  struct ggml_tensor* cubes = kiln_custom(ctx, "cube", GGML_TYPE_F32, 1, &ne, &x, 1, 1);
  struct ggml_tensor* total = ggml_sum(ctx, cubes);
  struct ggml_cgraph* graph = ggml_new_graph(ctx);
  ggml_build_forward_expand(graph, total);
  ggml_graph_compute_with_ctx(ctx, graph, 0);
  const double result = ggml_get_f32_1d(total, 0);
  ggml_free(ctx);
  const char* failure = kiln_take_error();
  if (failure != NULL) Rf_error("%s", failure);
  return Rf_ScalarReal(result);
}

void R_init_cube(DllInfo* dll) {
  kiln_connect();
  kiln_register_custom_op_with_gradient("cube", cube, cube_gradient, NULL);
}

void R_unload_cube(DllInfo* dll) { kiln_register_custom_op("cube", NULL, NULL); }
