#include <ggml-cpu.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static bool holds(const struct ggml_tensor* tensor, const float* expected) {
  float found[8] = {0};
  ggml_backend_tensor_get(tensor, found, 0, ggml_nbytes(tensor));
  return all_near(found, expected, (int)ggml_nelements(tensor));
}

static void fused_graph(ggml_backend_t backend) {
  struct ggml_context* weights = new_context(true);
  struct ggml_context* ctx = new_context(true);
  struct ggml_tensor* w = ggml_new_tensor_1d(weights, GGML_TYPE_F32, 2);
  CHECK(w->data == NULL);
  ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(weights, backend);
  CHECK(ggml_backend_buffer_get_size(buffer) == 8);
  CHECK(ggml_backend_buffer_is_host(buffer) == (w->data != NULL));
  struct ggml_tensor* x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2);
  struct ggml_tensor* inner = ggml_mul(ctx, x, w);
  struct ggml_tensor* y = ggml_sqr(ctx, inner);
  struct ggml_cgraph* graph = graph_for(ctx, y);
  ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
  CHECK(ggml_gallocr_alloc_graph(allocator, graph) && inner->data == NULL);
  const void* place = x->data;
  ggml_backend_tensor_set(w, (float[]){2, 3}, 0, 8);
  for (int run = 1; run <= 3; ++run) {
    const float n = (float)run;
    ggml_backend_tensor_set(x, (float[]){n, 1}, 0, 8);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    CHECK(holds(y, (float[]){4 * n * n, 9}) && x->data == place);
  }
  ggml_backend_tensor_copy(w, x);
  ggml_backend_buffer_clear(buffer, 0);
  CHECK(holds(inner, (float[]){6, 3}) && holds(x, (float[]){2, 3}) && holds(w, (float[]){0, 0}));
  ggml_backend_tensor_set(x, (float[]){1}, 8, 4);
  CHECK(failed_with("run past"));
  ggml_gallocr_free(allocator);
  ggml_backend_buffer_free(buffer);
  ggml_free(ctx);
  ggml_free(weights);
}

static void lent_memory(ggml_backend_t backend) {
  struct ggml_context* ctx = new_context(true);
  float numbers[3] = {1, 2, 3};
  struct ggml_tensor* x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3);
  x->data = numbers;
  struct ggml_cgraph* graph = graph_for(ctx, ggml_sqr_inplace(ctx, ggml_view_1d(ctx, x, 2, 4)));
  ggml_backend_graph_compute(backend, graph);
  numbers[1] = 5;
  ggml_backend_graph_compute(backend, graph);
  CHECK(all_near(numbers, (float[]){1, 25, 81}, 3) && holds(x, numbers));
  ggml_free(ctx);
}

static void scheduler(ggml_backend_t first) {
  ggml_backend_t backends[2] = {first, ggml_backend_cpu_init()};
  ggml_backend_cpu_set_n_threads(backends[1], 1);
  ggml_backend_sched_t sched = ggml_backend_sched_new(backends, NULL, 2, 2048, false, true);
  struct ggml_context* ctx = new_context(true);
  struct ggml_tensor* x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3);
  struct ggml_tensor* squares = ggml_sqr(ctx, x);
  const int64_t one = 1;
  struct ggml_tensor* middle =
      kiln_custom(ctx, "row_median", GGML_TYPE_F32, 1, &one, &squares, 1, 1);
  struct ggml_tensor* y = ggml_neg(ctx, middle);
  struct ggml_cgraph* graph = graph_for(ctx, y);
  CHECK(ggml_backend_sched_alloc_graph(sched, graph));
  ggml_backend_tensor_set(x, (float[]){1, 5, 2}, 0, 12);
  CHECK(ggml_backend_sched_graph_compute(sched, graph) == GGML_STATUS_SUCCESS);
  CHECK(holds(y, (float[]){-4}));
  const bool apart = !ggml_backend_is_cpu(first);
  CHECK(ggml_backend_sched_get_n_splits(sched) == (apart ? 3 : 1));
  CHECK(ggml_backend_sched_get_n_copies(sched) == (apart ? 2 : 0));
  CHECK(ggml_backend_is_cpu(ggml_backend_sched_get_tensor_backend(sched, middle)));
  ggml_backend_sched_set_tensor_backend(sched, y, backends[1]);
  CHECK(ggml_backend_sched_reserve(sched, graph));
  CHECK(ggml_backend_sched_get_n_splits(sched) == (apart ? 2 : 1));
  ggml_backend_free(backends[1]);
  CHECK(ggml_backend_sched_graph_compute(sched, graph) < 0 && failed_with("freed"));
  ggml_backend_sched_free(sched);
  ggml_free(ctx);
}

void test_backends(void) {
  const char* device = getenv("KILN_TEST_DEVICE");
  ggml_backend_t backend = ggml_backend_init_by_name(device == NULL ? "CPU" : device, NULL);
  CHECK(backend != NULL && strcmp(ggml_backend_dev_name(ggml_backend_dev_get(0)), "CPU") == 0);
  if (backend == NULL) return;
  fused_graph(backend);
  lent_memory(backend);
  scheduler(backend);
  ggml_backend_free(backend);
}
