// Every public header, with each declaration also listing its function by name.
#pragma once

#include "capi/finder.h"

#ifdef KILN_LINKAGE_H
#error "This must come before any other use of the public headers."
#endif

namespace kiln::capi {

bool list_function(const char* name, AnyFunction function);

}  // namespace kiln::capi

#define KILN_FUNCTION(result, name, parameters, arguments) \
  extern "C" result name parameters;                       \
  inline const bool name##_is_listed =                     \
      kiln::capi::list_function(#name, reinterpret_cast<kiln::capi::AnyFunction>(name));
#include "context/public_types.h"
// After the engine's view of the public headers.
#include "../inst/include/ggml-alloc.h"
#include "../inst/include/gguf.h"
