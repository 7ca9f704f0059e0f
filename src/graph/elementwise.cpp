#include "graph/elementwise.h"

#include <cmath>

#include "core/special_functions.h"

namespace kiln {

const char* name_of(Fn fn) {
#define KILN_ROW(name, ...) #name,
  static constexpr const char* names[] = {KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW
  return names[static_cast<int>(fn)];
}

double evaluate(Fn fn, double a, double b, double c) {
  using namespace std;
  using Scalar = double (*)(double, double, double);
#define KILN_ROW(name, arity, value, ...) \
  [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return value; },
  static constexpr Scalar table[] = {KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW
  return table[static_cast<int>(fn)](a, b, c);
}

}  // namespace kiln
