#include "capi/finder.h"

#include <map>
#include <string_view>

#include "core/error.h"

namespace {

std::map<std::string_view, kiln::capi::AnyFunction>& public_functions() {
  static std::map<std::string_view, kiln::capi::AnyFunction> functions;
  return functions;
}

}  // namespace

// Each declaration in the headers also lists its function.
#undef KILN_FUNCTION
#define KILN_FUNCTION(result, name, parameters, arguments) \
  extern "C" result name parameters;                       \
  [[maybe_unused]] static const bool name##_is_listed =    \
      public_functions().emplace(#name, reinterpret_cast<kiln::capi::AnyFunction>(name)).second;
#include "context/public_types.h"
// After the engine's view of the public headers.
#include "../inst/include/ggml-alloc.h"
#include "../inst/include/gguf.h"

namespace kiln::capi {

Finder finder_for(int version) {
  if (version != KILN_API_VERSION) {
    fail(ErrorKind::argument, "A package was built for version ", version,
         " of kiln's C interface, but this is version ", KILN_API_VERSION,
         ". Install that package again.");
  }
  return [](const char* name) {
    const auto found = public_functions().find(name);
    return found == public_functions().end() ? nullptr : found->second;
  };
}

}  // namespace kiln::capi
