#include <kiln.h>

static int64_t elements(const struct ggml_tensor* x) {
  return x->ne[0] * x->ne[1] * x->ne[2] * x->ne[3];
}

/* Takes one f32 tensor with the result's shape. */
static void cube(struct ggml_tensor* dst, int ith, int nth, void* userdata) {
  const float* x = dst->src[0]->data;
  float* y = dst->data;
  const int64_t n = elements(dst);
  for (int64_t i = n * ith / nth; i < n * (ith + 1) / nth; ++i) y[i] = x[i] * x[i] * x[i];
}

static void cube_gradient(struct ggml_tensor* dst, int input, int ith, int nth, void* userdata) {
  const float* x = dst->src[0]->data;
  const float* g = dst->src[1]->data;
  float* y = dst->data;
  const int64_t n = elements(dst);
  for (int64_t i = n * ith / nth; i < n * (ith + 1) / nth; ++i) y[i] = 3 * x[i] * x[i] * g[i];
}

void R_init_cube(DllInfo* dll) {
  kiln_register_custom_op_with_gradient("cube", cube, cube_gradient, NULL);
}

void R_unload_cube(DllInfo* dll) { kiln_register_custom_op("cube", NULL, NULL); }
