/* Reads the files that write-inputs.R leaves in the working folder. */
#include <gguf.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static void onnx_model(void) {
  CHECK(kiln_onnx_load("absent.onnx", NULL) == NULL && failed_with("absent.onnx"));
  struct kiln_onnx* model = kiln_onnx_load("dense.onnx", getenv("KILN_TEST_DEVICE"));
  struct kiln_array array = {0, 0, NULL, NULL};
  CHECK(kiln_onnx_n_inputs(model) == 1 && kiln_onnx_n_outputs(model) == 1);
  if (model == NULL) return;
  CHECK(kiln_onnx_input(model, 0, &array) && array.type == KILN_F32 && array.shape[0] == -1);
  CHECK(!kiln_onnx_output(model, 0, &array) && failed_with("not been run"));
  int64_t shape[2] = {2, 3};
  struct kiln_array input = {KILN_F32, 2, shape, (float[]){1, 0, 0, 1, 1, 4}};
  CHECK(kiln_onnx_run(model, &input, 1) && kiln_onnx_output(model, 0, &array));
  CHECK(array.rank == 2 && array.shape[1] == 2);
  CHECK(all_near(array.data, (float[]){1.5F, 0, 15.5F, 2}, 4));
  shape[1] = 2;
  CHECK(!kiln_onnx_run(model, &input, 1) && failed_with(kiln_onnx_input_name(model, 0)));
  kiln_onnx_free(model);
}

/* The weights are 32 x 2 in Q8_0: a row of 127s, then 127 and zeros. */
static void gguf_product(const char* path) {
  struct ggml_context* ctx = NULL;
  const struct gguf_init_params params = {false, &ctx};
  struct gguf_context* file = gguf_init_from_file(path, params);
  CHECK(file != NULL);
  if (file == NULL) return;
  CHECK(strcmp(gguf_get_val_str(file, gguf_find_key(file, "name")), "tiny") == 0);
  const int64_t sizes = gguf_find_key(file, "sizes");
  CHECK(gguf_get_arr_type(file, sizes) == GGUF_TYPE_INT32 && gguf_get_arr_n(file, sizes) == 2);
  CHECK(((const int32_t*)gguf_get_arr_data(file, sizes))[1] == 2);
  CHECK(gguf_get_val_f32(file, sizes) == 0 && failed_with("holds an array"));
  CHECK(gguf_find_key(file, "absent") == -1 && gguf_find_tensor(file, "w") == 0);
  CHECK(gguf_get_tensor_type(file, 0) == GGML_TYPE_Q8_0 && gguf_get_tensor_size(file, 0) == 68);
  struct ggml_tensor* w = ggml_get_tensor(ctx, "w");
  CHECK(w != NULL && w->nb[0] == 34 && w->nb[1] == 34 && ggml_nbytes(w) == 68);
  struct ggml_tensor* x = ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 32), 127);
  struct ggml_tensor* y = ggml_scale(ctx, ggml_mul_mat(ctx, w, x), 1.0F / (127 * 127));
  ggml_graph_compute_with_ctx(ctx, graph_for(ctx, y), 0);
  CHECK(all_near(y->data, (float[]){32, 1}, 2));
  gguf_free(file);
  ggml_free(ctx);
}

static void gguf_writing(void) {
  struct ggml_context* ctx = new_context(false);
  struct ggml_tensor* w = ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 32, 2), "w");
  float numbers[64] = {0};
  for (int i = 0; i <= 32; ++i) numbers[i] = 127;
  CHECK(ggml_quantize_chunk(GGML_TYPE_Q8_0, numbers, w->data, 0, 2, 32, NULL) == 68);
  struct gguf_context* file = gguf_init_empty();
  gguf_set_val_u8(file, "name", 1);
  gguf_set_val_str(file, "name", "tiny");
  gguf_set_arr_data(file, "sizes", GGUF_TYPE_INT32, (int32_t[]){32, 2}, 2);
  gguf_set_arr_str(file, "words", (const char*[]){"a", "b"}, 2);
  gguf_set_val_bool(file, "flag", true);
  CHECK(gguf_get_val_bool(file, 3) && strcmp(gguf_get_arr_str(file, 2, 1), "b") == 0);
  CHECK(gguf_remove_key(file, "words") == 2 && gguf_get_n_kv(file) == 3);
  gguf_add_tensor(file, w);
  CHECK(gguf_write_to_file(file, "written.gguf", false));
  ggml_free(ctx);
  CHECK(!gguf_write_to_file(file, "written.gguf", false) && failed_with("freed"));
  gguf_free(file);
}

void test_files(void) {
  const struct gguf_init_params header_only = {true, NULL};
  CHECK(gguf_init_from_file("dense.onnx", header_only) == NULL && failed_with("GGUF"));
  onnx_model();
  gguf_product("tiny.gguf");
  gguf_writing();
  gguf_product("written.gguf");
}
