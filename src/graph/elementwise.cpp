#include "graph/elementwise.h"

#include <cmath>

#include "core/special_functions.h"

// Outside kiln's namespace, where these names are the C library's and not the graph's builders.
namespace {

namespace special = kiln::special;
#define KILN_ROW(name, arity, value, ...) \
  [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return value; },
constexpr double (*scalar_forms[])(double, double, double) = {KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW

}  // namespace

namespace kiln {

const char* name_of(Fn fn) {
#define KILN_ROW(name, ...) #name,
  static constexpr const char* names[] = {KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW
  return names[static_cast<int>(fn)];
}

double evaluate(Fn fn, double a, double b, double c) {
  return scalar_forms[static_cast<int>(fn)](a, b, c);
}

}  // namespace kiln
