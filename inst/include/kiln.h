/* What kiln adds to ggml's interface: custom ops that have names and gradients, and ONNX models.
 * Failures are reported as in ggml.h. See vignette("c-interface", "kiln"). */
#ifndef KILN_H
#define KILN_H

#include "ggml.h"

/* NOLINTBEGIN */
/* Like a ggml_custom_op_t, for the gradient of input number `input`, from 0. `dst` has that input's
 * shape, and its sources are the op's inputs followed by the gradient of the op's result. */
typedef void (*kiln_custom_gradient_t)(struct ggml_tensor* dst, int input, int ith, int nth,
                                       void* userdata);

/* Lets R's ggml_custom() and kiln_custom() call a kernel by name. A null `kernel` removes the op,
 * as is needed before its code is unloaded. The names of the built-in ops can't be taken. */
KILN_FUNCTION(bool, kiln_register_custom_op,
              (const char* name, ggml_custom_op_t kernel, void* userdata), (name, kernel, userdata))
KILN_FUNCTION(bool, kiln_register_custom_op_with_gradient,
              (const char* name, ggml_custom_op_t kernel, kiln_custom_gradient_t gradient,
               void* userdata), (name, kernel, gradient, userdata))
KILN_FUNCTION(struct ggml_tensor*, kiln_custom,
              (struct ggml_context* ctx, const char* name, enum ggml_type type, int n_dims,
               const int64_t* ne, struct ggml_tensor** args, int n_args, int n_tasks),
              (ctx, name, type, n_dims, ne, args, n_args, n_tasks))

/* Numbered as in ONNX, whose other types may occur too. One of under 8 bits takes a byte. */
enum kiln_element {
  KILN_F32 = 1, KILN_U8, KILN_I8, KILN_U16, KILN_I16, KILN_I32, KILN_I64, KILN_STRING, KILN_BOOL,
  KILN_F16, KILN_F64, KILN_U32, KILN_U64, KILN_BF16 = 16
};

/* The last axis is the fastest. A string is a `const char*` to UTF-8. */
struct kiln_array {
  int type;
  int rank;
  const int64_t* shape;
  const void* data;
};

/* `device` is as in R, such as "cpu", "gpu" or "cuda:1"; null means the CPU. Inputs and outputs
 * must be tensors, and the operators that change case or match patterns are only in R. */
struct kiln_onnx;
KILN_FUNCTION(struct kiln_onnx*, kiln_onnx_load, (const char* path, const char* device),
              (path, device))
KILN_PROCEDURE(kiln_onnx_free, (struct kiln_onnx* model), (model))
KILN_FUNCTION(int, kiln_onnx_n_inputs, (const struct kiln_onnx* model), (model))
KILN_FUNCTION(int, kiln_onnx_n_outputs, (const struct kiln_onnx* model), (model))
KILN_FUNCTION(const char*, kiln_onnx_input_name, (const struct kiln_onnx* model, int i), (model, i))
KILN_FUNCTION(const char*, kiln_onnx_output_name, (const struct kiln_onnx* model, int i),
              (model, i))
/* What the model declares, with no data. An extent that may vary is -1, as is an unknown rank. */
KILN_FUNCTION(bool, kiln_onnx_input,
              (const struct kiln_onnx* model, int i, struct kiln_array* declared),
              (model, i, declared))
/* Takes every input, in order. */
KILN_FUNCTION(bool, kiln_onnx_run,
              (struct kiln_onnx* model, const struct kiln_array* inputs, int n_inputs),
              (model, inputs, n_inputs))
/* A result of the latest run, which lasts until the next. */
KILN_FUNCTION(bool, kiln_onnx_output, (struct kiln_onnx* model, int i, struct kiln_array* result),
              (model, i, result))
/* NOLINTEND */

#endif
