#include <map>
#include <string_view>

#include "capi/listing.h"
#include "core/error.h"

namespace kiln::capi {
namespace {

std::map<std::string_view, AnyFunction>& public_functions() {
  static std::map<std::string_view, AnyFunction> functions;
  return functions;
}

}  // namespace

bool list_function(const char* name, AnyFunction function) {
  return public_functions().emplace(name, function).second;
}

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
