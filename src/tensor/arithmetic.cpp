// R's operators and mathematical functions, with its rules for missing values.
#include <bit>
#include <cmath>
#include <numbers>

#include "tensor/operation.h"

namespace kiln::tensor {
namespace {

// R's NA_real_, made quiet as arithmetic would make it.
constexpr double missing = std::bit_cast<double>(0x7ff80000000007a2ULL);

Value present(Value x) { return equal(x, x); }
Value is_finite(Value x) { return less(abs(x), INFINITY); }
Value is_true(Value x) { return less(0, abs(x)); }

void unary(const char* name, Value (*f)(Value)) {
  define(name, 1, Operation::elementwise, [f](const Values& x, const Numbers&) { return f(x[0]); });
}

void binary(const char* name, Value (*f)(Value, Value)) {
  define(name, 2, Operation::elementwise,
         [f](const Values& x, const Numbers&) { return f(x[0], x[1]); });
}

void comparison(const char* name, Value (*f)(Value, Value)) {
  define(name, 2, Operation::elementwise, [f](const Values& x, const Numbers&) {
    return select(present(x[0]) * present(x[1]), f(x[0], x[1]), missing);
  });
}

// Three-valued logic: `decided` rows take `outcome`, whatever else is missing.
Value logic(Value decided, double outcome, Value a, Value b) {
  return select(decided, outcome, select(present(a) * present(b), 1 - outcome, missing));
}

// Small whole powers are products, which are quicker and keep their gradient at zero.
Value power(Value x, double exponent) {
  if (exponent == 0.5) return sqrt(x);
  if (exponent == 1) return x;
  if (exponent == -1 || exponent == -2) return 1 / power(x, -exponent);
  if (exponent == 2 || exponent == 3 || exponent == 4) return power(x, exponent - 1) * x;
  return pow(x, exponent);
}

Value integer_division(Value a, Value b) {
  const Value quotient = a / b;
  const Value exact = round((a - mod(a, b)) / b);
  const Value below_zero = less(a * b, 0);
  return select(is_finite(exact), exact,
                select(is_finite(b), floor(quotient), quotient - below_zero));
}

// Exact at multiples of one half, where multiplying by pi first is not.
Value sine_of_half_turns(Value x) {
  const Value turns = round(x);
  return sin((x - turns) * std::numbers::pi) * (1 - 2 * abs(turns - 2 * round(turns * 0.5)));
}
Value cosine_of_half_turns(Value x) { return sine_of_half_turns(x + 0.5); }

void define_operators() {
  binary("+", [](Value a, Value b) { return a + b; });
  binary("-", [](Value a, Value b) { return a - b; });
  binary("*", [](Value a, Value b) { return a * b; });
  binary("/", [](Value a, Value b) { return a / b; });
  binary("^", [](Value a, Value b) { return pow(a, b); });
  binary("%%", [](Value a, Value b) { return mod(a, b); });
  binary("%/%", integer_division);
  comparison("<", [](Value a, Value b) { return less(a, b); });
  comparison(">", [](Value a, Value b) { return less(b, a); });
  comparison("<=", [](Value a, Value b) { return 1 - less(b, a); });
  comparison(">=", [](Value a, Value b) { return 1 - less(a, b); });
  comparison("==", [](Value a, Value b) { return equal(a, b); });
  comparison("!=", [](Value a, Value b) { return 1 - equal(a, b); });
  binary("&", [](Value a, Value b) { return logic(equal(a, 0) + equal(b, 0), 0, a, b); });
  binary("|", [](Value a, Value b) { return logic(is_true(a) + is_true(b), 1, a, b); });
  unary("!", [](Value x) { return select(present(x), equal(x, 0), missing); });
  define("power", 1, Operation::elementwise,
         [](const Values& x, const Numbers& p) { return power(x[0], parameter(p, 0)); });
  define("ifelse", 3, Operation::elementwise, [](const Values& x, const Numbers&) {
    return select(present(x[0]), select(is_true(x[0]), x[1], x[2]), missing);
  });
}

void define_functions() {
  // Every primitive goes by its own name, such as exp, max or relu.
  for (int index = 0; index < function_count; ++index) {
    const auto fn = static_cast<Fn>(index);
    define(name_of(fn), arity_of(fn), Operation::elementwise,
           [fn](const Values& x, const Numbers&) {
             return apply(fn, {x.begin(), x.end()});
           });
  }
  unary("is.na", [](Value x) { return 1 - present(x); });
  unary("is.finite", is_finite);
  unary("ceiling", [](Value x) { return -floor(-x); });
  unary("trunc", [](Value x) { return sign(x) * floor(abs(x)); });
  unary("log2", [](Value x) { return log(x) * std::numbers::log2e; });
  unary("log10", [](Value x) { return log(x) / std::numbers::ln10; });
  unary("sinpi", sine_of_half_turns);
  unary("cospi", cosine_of_half_turns);
  unary("tanpi", [](Value x) {
    const Value cosine = cosine_of_half_turns(x);
    return select(abs(cosine), sine_of_half_turns(x) / cosine, NAN);
  });
  unary("digamma", [](Value x) { return polygamma(x, 0); });
  unary("trigamma", [](Value x) { return polygamma(x, 1); });
}

}  // namespace

void define_arithmetic() {
  define_operators();
  define_functions();
}

}  // namespace kiln::tensor
