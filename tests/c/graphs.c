#include <math.h>
#include <string.h>

#include "check.h"

static struct ggml_tensor* counting(struct ggml_context* ctx, int ne0, int ne1) {
  struct ggml_tensor* x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, ne0, ne1);
  for (int i = 0; i < ne0 * ne1; ++i) ((float*)x->data)[i] = (float)i + 1;
  return x;
}

static float* computed(struct ggml_context* ctx, struct ggml_tensor* result) {
  const enum ggml_status status = ggml_graph_compute_with_ctx(ctx, graph_for(ctx, result), 2);
  return status == GGML_STATUS_SUCCESS ? result->data : NULL;
}

static void public_fields(void) {
  struct ggml_context* ctx = new_context(false);
  struct ggml_tensor* a = ggml_set_name(counting(ctx, 3, 2), "a");
  struct ggml_tensor* product = ggml_mul_mat(ctx, a, a);
  struct ggml_tensor* sum = ggml_add_inplace(ctx, product, ggml_new_f32(ctx, 1));
  struct ggml_tensor* inner = ggml_relu(ctx, sum);
  struct ggml_tensor* y = ggml_scale(ctx, inner, 2);
  CHECK(product->src[0] == a && product->src[1] == a && product->src[2] == NULL);
  CHECK(product->op == GGML_OP_MUL_MAT && inner->op == GGML_OP_UNARY && a->op == GGML_OP_NONE);
  CHECK(y->type == GGML_TYPE_F32 && y->ne[1] == 2 && y->nb[1] == 8 && ggml_nbytes(y) == 16);
  CHECK(sum->view_src == product && sum->data == product->data);
  struct ggml_cgraph* graph = graph_for(ctx, y);
  const float* result = y->data;
  CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_SUCCESS);
  CHECK(all_near(result, (float[]){30, 66, 66, 156}, 4));
  ((float*)a->data)[0] = 0;
  ggml_graph_compute_with_ctx(ctx, graph, 0);
  CHECK(all_near(result, (float[]){28, 58, 58, 156}, 4));
  CHECK(all_near(inner->data, (float[]){14, 29, 29, 78}, 4));
  CHECK(ggml_graph_n_nodes(graph) == 4 && ggml_graph_node(graph, -1) == y);
  CHECK(ggml_graph_get_tensor(graph, "a") == a && ggml_get_tensor(ctx, "a") == a);
  CHECK(ggml_get_first_tensor(ctx) == a && ggml_get_next_tensor(ctx, a) == product);
  CHECK(strcmp(ggml_op_desc(inner), "RELU") == 0 && strcmp(ggml_op_name(y->op), "SCALE") == 0);

  struct ggml_tensor* flipped = ggml_transpose(ctx, a);
  CHECK(ggml_is_transposed(flipped) && ggml_is_permuted(flipped) && !ggml_is_contiguous(flipped));
  ggml_set_f32_nd(flipped, 1, 2, 0, 0, 9);
  CHECK(ggml_get_f32_1d(flipped, 1) == 4 && ggml_get_i32_1d(a, 5) == 9);
  CHECK(all_near(computed(ctx, ggml_cont_2d(ctx, flipped, 6, 1)), (float[]){0, 4, 2, 5, 3, 9}, 6));
  ggml_set_f32(ggml_view_2d(ctx, a, 1, 2, a->nb[1], 4), -1);
  CHECK(all_near(a->data, (float[]){0, -1, 3, 4, -1, 9}, 6));
  ggml_free(ctx);
}

static void arguments_of_every_kind(void) {
  struct ggml_context* ctx = new_context(false);
  struct ggml_tensor* x = counting(ctx, 2, 1);
  struct ggml_tensor* half = ggml_cast(ctx, x, GGML_TYPE_F16);
  CHECK(computed(ctx, half) != NULL && ((ggml_fp16_t*)half->data)[1] == 0x4000);
  const float first = 1 / (1 + expf(2));
  CHECK(all_near(computed(ctx, ggml_soft_max_ext(ctx, x, NULL, 2, 0)), (float[]){first}, 1));
  const int sections[4] = {1, 0, 0, 0};
  struct ggml_tensor* places = ggml_set_i32(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 4), 1);
  struct ggml_tensor* turned = ggml_rope_multi(ctx, x, places, NULL, 2, sections,
                                               GGML_ROPE_TYPE_MROPE, 0, 10000, 1, 0, 1, 32, 1);
  const float expected[2] = {cosf(1) - 2 * sinf(1), sinf(1) + 2 * cosf(1)};
  CHECK(all_near(computed(ctx, turned), expected, 2));
  struct ggml_tensor* negative = ggml_neg(ctx, x);
  computed(ctx, ggml_leaky_relu(ctx, negative, 0.5F, true));
  CHECK(all_near(negative->data, (float[]){-0.5F, -1}, 2));
  ggml_free(ctx);
}

static void shifted(struct ggml_tensor* dst, int ith, int nth, void* userdata) {
  for (int i = ith; i < ggml_nelements(dst); i += nth)
    ggml_set_f32_1d(dst, i, ggml_get_f32_1d(dst->src[0], i) + *(float*)userdata);
}

static void custom_ops_and_gradients(void) {
  struct ggml_context* ctx = new_context(false);
  struct ggml_tensor* x = counting(ctx, 3, 1);
  float shift = 10;
  struct ggml_tensor* y =
      ggml_custom_4d(ctx, GGML_TYPE_F32, 3, 1, 1, 1, &x, 1, shifted, GGML_N_TASKS_MAX, &shift);
  y = ggml_custom_inplace(ctx, y, NULL, 0, shifted, 1, &shift);
  CHECK(all_near(computed(ctx, y), (float[]){21, 22, 23}, 3));
  CHECK(!kiln_register_custom_op("row_median", shifted, NULL) && failed_with("name of its own"));

  ggml_set_param(x);
  struct ggml_tensor* loss = ggml_sum(ctx, ggml_sqr(ctx, x));
  ggml_set_loss(loss);
  struct ggml_cgraph* graph = graph_for(ctx, loss);
  ggml_build_forward_expand(graph, ggml_exp(ctx, x));
  ggml_build_backward_expand(ctx, graph, NULL);
  ggml_graph_compute_with_ctx(ctx, graph, 0);
  CHECK(all_near(ggml_graph_get_grad(graph, x)->data, (float[]){2, 4, 6}, 3));
  ggml_free(ctx);
}

static void failures(void) {
  struct ggml_context* ctx = new_context(false);
  struct ggml_context* other = new_context(false);
  struct ggml_tensor* a = counting(ctx, 3, 2);
  struct ggml_tensor* b = counting(other, 2, 1);
  struct ggml_cgraph* graph = graph_for(ctx, ggml_relu(ctx, ggml_add(ctx, a, b)));
  CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_FAILED && failed_with("3 x 2"));
  CHECK(ggml_view_1d(ctx, a, 6, 4) == NULL && failed_with("runs past"));
  CHECK(ggml_get_f32_1d(a, 6) == 0 && failed_with("outside"));
  CHECK(ggml_get_f32_1d(a, -1) == 0 && failed_with("outside"));
  CHECK(ggml_new_tensor_1d(ctx, (enum ggml_type)5, 1) == NULL && failed_with("type"));
  CHECK(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, (int64_t)1 << 45) == NULL && failed_with("memory"));
  CHECK(ggml_concat(ctx, a, a, 4) == NULL && failed_with("dim"));
  CHECK(ggml_relu((struct ggml_context*)a, a) == NULL && failed_with("`ctx`"));
  CHECK(!computed(ctx, ggml_get_rows(ctx, a, ggml_new_i32(ctx, 2))) && failed_with("0 to 1"));
  graph = graph_for(ctx, ggml_neg(ctx, b));
  ggml_free(other);
  CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_FAILED && failed_with("freed"));
  CHECK(ggml_relu(ctx, b) == NULL && failed_with("freed"));
  CHECK(all_near(computed(ctx, ggml_sum(ctx, a)), (float[]){21}, 1));
  ggml_free(ctx);
  ggml_free(ctx);
  CHECK(failed_with("freed"));
}

void test_graphs(void) {
  public_fields();
  arguments_of_every_kind();
  custom_ops_and_gradients();
  failures();
}
