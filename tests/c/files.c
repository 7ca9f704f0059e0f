/* Reads the files that write-inputs.R leaves in the working folder. */
#include <stdlib.h>

#include "check.h"

static void onnx_model(void) {
  CHECK(kiln_onnx_load("absent.onnx", NULL) == NULL && failed_with("absent.onnx"));
  struct kiln_onnx* model = kiln_onnx_load("dense.onnx", getenv("KILN_TEST_DEVICE"));
  struct kiln_array array = {0, 0, NULL, NULL};
  CHECK(kiln_onnx_n_inputs(model) == 1 && kiln_onnx_n_outputs(model) == 1);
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

void test_files(void) { onnx_model(); }
