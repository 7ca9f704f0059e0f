/* Custom ops for kiln's graphs, written in C or C++.
 *
 * Put `LinkingTo: kiln` and `Imports: kiln` in a package's DESCRIPTION, import from kiln in its
 * NAMESPACE, and register each kernel in R_init_<package>(). See vignette("custom-ops", "kiln"). */
#ifndef KILN_H
#define KILN_H

#include <stddef.h>
#include <stdint.h>

/* Changes whenever a structure or signature below does. */
#define KILN_API_VERSION 1

#define GGML_MAX_DIMS 4
#define GGML_MAX_SRC 10

enum ggml_type {
  GGML_TYPE_F32 = 0,
  GGML_TYPE_F16 = 1,
  GGML_TYPE_I32 = 26,
  GGML_TYPE_F64 = 28,
  GGML_TYPE_BF16 = 30
};

/* A kernel's tensors are always contiguous, and last only for the call. */
struct ggml_tensor {
  enum ggml_type type;
  int64_t ne[GGML_MAX_DIMS];             /* Extents, from the fastest axis. */
  size_t nb[GGML_MAX_DIMS];              /* Strides in bytes. */
  struct ggml_tensor* src[GGML_MAX_SRC]; /* The inputs, then null. Read only. */
  void* data;
};

/* Computes share `ith` of `nth` of `dst`. It may run on any thread, so it must not call R. */
/* NOLINTNEXTLINE(modernize-use-using) */
typedef void (*ggml_custom_op_t)(struct ggml_tensor* dst, int ith, int nth, void* userdata);

/* The same for the gradient of input number `input`, from 0. `dst` has that input's shape, and its
 * sources are the op's inputs followed by the gradient of the op's result. */
/* NOLINTNEXTLINE(modernize-use-using) */
typedef void (*kiln_custom_gradient_t)(struct ggml_tensor* dst, int input, int ith, int nth,
                                       void* userdata);

#ifndef KILN_WITHOUT_R
#include <R_ext/Rdynload.h>

/* `gradient` may be null. A null `kernel` removes the op, as is needed before its code is unloaded.
 * If the package was built with another version of this header, this is an R error. */
static inline void kiln_register_custom_op_with_gradient(const char* name, ggml_custom_op_t kernel,
                                                         kiln_custom_gradient_t gradient,
                                                         void* userdata) {
  typedef void (*entry)(int, const char*, ggml_custom_op_t, kiln_custom_gradient_t, void*);
  ((entry)(void (*)(void))R_GetCCallable("kiln", "kiln_register_custom_op"))(
      KILN_API_VERSION, name, kernel, gradient, userdata);
}

static inline void kiln_register_custom_op(const char* name, ggml_custom_op_t kernel,
                                           void* userdata) {
  kiln_register_custom_op_with_gradient(name, kernel, NULL, userdata);
}
#endif

#endif
