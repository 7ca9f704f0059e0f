// The elementwise primitives. A new one is a row here and a vector form in cpu/kernels/functions.h;
// without one, the CPU computes it a lane at a time.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

// Columns: name; arity; value, from scalars a, b and c; gradients for a, b and c, from the graph
// values a, b, c, the output y and its gradient g. Operands and result share one float type, and
// comparisons give 0 or 1. A NaN operand gives NaN, except in comparisons and selections.
// clang-format off
#define KILN_ELEMENTWISE(X)                                                                        \
  X(copy,       1, a,                                  g)                                          \
  X(detach,     1, a,                                  none)                                       \
  X(neg,        1, -a,                                 -g)                                         \
  X(abs,        1, fabs(a),                            g * sign(a))                                \
  X(sign,       1, a > 0 ? 1 : (a < 0 ? -1 : a),       none)                                       \
  X(sqrt,       1, sqrt(a),                            g * 0.5 / y)                                \
  X(exp,        1, exp(a),                             g * y)                                      \
  X(expm1,      1, expm1(a),                           g * (y + 1))                                \
  X(log,        1, log(a),                             g / a)                                      \
  X(tanh,       1, tanh(a),                            g * (1 - y * y))                            \
  X(sigmoid,    1, 1 / (1 + exp(-a)),                  g * (y * (1 - y)))                          \
  X(softplus,   1, (a < 0 ? 0 : a) + log1p(exp(-fabs(a))), g * sigmoid(a))                         \
  X(log1p,      1, log1p(a),                           g / (a + 1))                                \
  X(sin,        1, sin(a),                             g * cos(a))                                 \
  X(cos,        1, cos(a),                             -(g * sin(a)))                              \
  X(tan,        1, tan(a),                             g * (1 + y * y))                            \
  X(asin,       1, asin(a),                            g / sqrt(1 - a * a))                        \
  X(acos,       1, acos(a),                            -g / sqrt(1 - a * a))                       \
  X(atan,       1, atan(a),                            g / (1 + a * a))                            \
  X(sinh,       1, sinh(a),                            g * cosh(a))                                \
  X(cosh,       1, cosh(a),                            g * sinh(a))                                \
  X(asinh,      1, asinh(a),                           g / sqrt(a * a + 1))                        \
  X(acosh,      1, acosh(a),                           g / sqrt(a * a - 1))                        \
  X(atanh,      1, atanh(a),                           g / (1 - a * a))                            \
  X(gamma,      1, a == 0 ? NAN : tgamma(a),           g * y * polygamma(a, 0))                    \
  X(lgamma,     1, lgamma(a),                          g * polygamma(a, 0))                        \
  X(polygamma,  2, special::polygamma(a, b),           g * polygamma(a, b + 1), none)              \
  X(log_normal_cdf, 1, special::log_normal_cdf(a),     g * exp(a * a * -0.5 - y) * 0.3989422804014327) \
  X(pow,        2, special::power(a, b),               g * gate(b * pow(a, b - 1), abs(b)), g * gate(y * log(a), abs(a))) \
  X(mod,        2, special::modulo(a, b),              g, -(g * floor(a / b)))                     \
  X(normal_cdf, 1, 0.5 * erfc(a * -0.7071067811865476), g * (exp(a * a * -0.5) * 0.3989422804014327)) \
  X(floor,      1, floor(a),                           none)                                       \
  X(round,      1, nearbyint(a),                       none)                                       \
  X(relu,       1, a < 0 ? 0 : a,                      gate(g, y))                                 \
  X(add,        2, a + b,                              g, g)                                       \
  X(sub,        2, a - b,                              g, -g)                                      \
  X(mul,        2, a * b,                              g * b, g * a)                               \
  X(div,        2, a / b,                              g / b, -(g * y) / b)                        \
  X(max,        2, a > b || a != a ? a : b,            g * less(b, a), g * (1 - less(b, a)))       \
  X(min,        2, a < b || a != a ? a : b,            g * less(a, b), g * (1 - less(a, b)))       \
  X(less,       2, a < b ? 1 : 0,                      none, none)                                 \
  X(equal,      2, a == b ? 1 : 0,                     none, none)                                 \
  X(gate,       2, b > 0 ? a : 0,                      gate(g, b), none)                           \
  X(select,     3, a > 0 ? b : c,                      none, gate(g, a), g - gate(g, a))           \
  X(madd,       3, a * b + c,                          g * b, g * a, g)                            \
  X(lerp,       3, a + (b - a) * c,                    g * (1 - c), g * c, g * (b - a))
// clang-format on

namespace kiln {

enum class Fn : std::uint8_t {
#define KILN_ROW(name, ...) name,
  KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW
};

#define KILN_ROW(name, arity, ...) arity,
inline constexpr std::array function_arities{KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW
inline constexpr int function_count = function_arities.size();
constexpr int arity_of(Fn fn) { return function_arities[static_cast<int>(fn)]; }

const char* name_of(Fn fn);
double evaluate(Fn fn, double a, double b = 0, double c = 0);

// A fused chain of elementwise functions. Registers are numbered in order: the inputs, the
// constants, then the result of each instruction.
struct Expression {
  struct Instruction {
    Fn fn;
    std::array<int, 3> operands;
  };
  int inputs = 0;
  std::vector<double> constants;
  std::vector<Instruction> instructions;
  std::vector<int> results;

  int first_computed() const { return inputs + static_cast<int>(constants.size()); }
};

// Bounds on one fused kernel, so that back ends can keep its registers in fixed arrays.
inline constexpr int max_fused_operands = 16;
inline constexpr int max_fused_instructions = 40;

}  // namespace kiln
