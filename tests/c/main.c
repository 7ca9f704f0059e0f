#include <math.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

static int checks = 0;
static int failures = 0;

void check_at(bool holds, const char* claim, const char* file, int line) {
  const char* message = kiln_take_error();
  ++checks;
  if (holds && message == NULL) return;
  ++failures;
  printf("%s:%d: %s: %s\n", file, line, claim, message == NULL ? "false" : message);
}

bool failed_with(const char* words) {
  const char* message = kiln_take_error();
  if (message != NULL && strstr(message, words) == NULL) puts(message);
  return message != NULL && strstr(message, words) != NULL;
}

bool all_near(const float* found, const float* expected, int count) {
  for (int i = 0; i < count; ++i) {
    if (found == NULL || !(fabsf(found[i] - expected[i]) < 1e-4F)) return false;
  }
  return true;
}

struct ggml_context* new_context(bool no_alloc) {
  const struct ggml_init_params params = {0, NULL, no_alloc};
  return ggml_init(params);
}

struct ggml_cgraph* graph_for(struct ggml_context* ctx, struct ggml_tensor* result) {
  struct ggml_cgraph* graph = ggml_new_graph(ctx);
  ggml_build_forward_expand(graph, result);
  return graph;
}

int main(void) {
  test_graphs();
  test_backends();
  test_files();
  printf("C interface: %d checks, %d failed\n", checks, failures);
  return failures > 0;
}
