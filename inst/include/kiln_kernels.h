/* kiln's kernel loader and runner, for a package's C or C++ code. It needs no OpenCL or CUDA header.
 *
 * Put `LinkingTo: kiln` and `Imports: kiln` in the DESCRIPTION, and import from kiln in the
 * NAMESPACE. Call these from R's thread only. None raises an R error: each returns null or 0 on
 * failure, and `error()` then says why. See vignette("kernels", "kiln"). */
#ifndef KILN_KERNELS_H
#define KILN_KERNELS_H

#include <stdint.h>

/* Changes whenever a structure or signature below does. */
#define KILN_KERNELS_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

struct kiln_kernel;

enum kiln_element { KILN_DOUBLE, KILN_FLOAT, KILN_INT64, KILN_INT32, KILN_BYTE };

/* Numbers are converted to the parameter's type, as from R. A scalar has length 1, and local memory
 * takes its length as a scalar. An array that the kernel may write is overwritten with the result,
 * and must have the parameter's own type or be of doubles. */
struct kiln_argument {
  enum kiln_element element;
  void* data;
  int64_t length;
};

struct kiln_kernels {
  const char* (*error)(void);

  /* Paths are UTF-8. A text lasts until the next of these three calls. */
  const char* (*load_source)(const char* file);
  const char* (*load_library)(const char* folder);
  /* The files that this tag of the kernel's names, with all that they depend on. */
  const char* (*load_library_for_kernel)(const char* file, const char* folder, const char* tag);

  /* From OpenCL C, CUDA C++ or GLSL. `device` is a name such as "opencl:0", or null for the best. */
  struct kiln_kernel* (*build)(const char* source, const char* name, const char* device);
  /* Waits for the results. `global` and `local` have `axes` numbers, and `local` may be null. */
  int (*run)(struct kiln_kernel* kernel, const struct kiln_argument* arguments, int count, int axes,
             const int64_t* global, const int64_t* local);
  void (*release)(struct kiln_kernel* kernel);
};

/* For code that is linked with the flags of opencltoolsLdFlags(). Null for another version. */
const struct kiln_kernels* kiln_kernels_linked(int version);

#ifdef __cplusplus
}
#endif

#ifndef KILN_WITHOUT_R
#include <R_ext/Rdynload.h>

/* The same through R, with no linker flags. */
static inline const struct kiln_kernels* kiln_get_kernels(void) {
  typedef const struct kiln_kernels* (*entry)(int);
  return ((entry)(void (*)(void))R_GetCCallable("kiln", "kiln_kernels"))(KILN_KERNELS_VERSION);
}
#endif

#endif
