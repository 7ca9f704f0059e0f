#include "onnx/patterns.h"

#include <cmath>

#include "graph/ops.h"

namespace kiln::onnx {
namespace {

// The operands of x, if `fn` made it.
Values operands_of(Fn fn, Value x) {
  const Node& node = x.graph->producer(x.id);
  return node.op == Op::elementwise && node.fn == fn ? x.graph->handles(node.inputs) : Values{};
}

// NaN unless it is a constant.
double number_in(Value x) {
  const Node& node = x.graph->producer(x.id);
  return node.op == Op::constant ? node.number : NAN;
}

// A value times a number.
struct Multiple {
  Value value;
  double factor = 1;

  // Moves up to two factors or divisors from the value to the number.
  explicit Multiple(Value x) : value(x) {
    for (int round = 0; round < 2; ++round) {
      Values parts = operands_of(Fn::mul, value);
      const bool divides = parts.empty();
      if (divides) parts = operands_of(Fn::div, value);
      if (parts.empty()) return;
      if (!divides && std::isnan(number_in(parts[1]))) std::swap(parts[0], parts[1]);
      if (std::isnan(number_in(parts[1]))) return;
      value = parts[0];
      factor *= divides ? 1 / number_in(parts[1]) : number_in(parts[1]);
    }
  }
};

// For 1 + erf(x / sqrt(2)), which is 2 normal_cdf(x): x. Erf itself is imported as 2 normal_cdf
// - 1.
Value argument_of_doubled_cdf(Value sum) {
  Values terms = operands_of(Fn::add, sum);
  if (terms.empty()) return {};
  if (number_in(terms[0]) == 1) std::swap(terms[0], terms[1]);
  const Values erf = operands_of(Fn::madd, terms[0]);
  if (number_in(terms[1]) != 1 || erf.empty() || number_in(erf[1]) != 2 || number_in(erf[2]) != -1)
    return {};
  const Values cdf = operands_of(Fn::normal_cdf, erf[0]);
  if (cdf.empty()) return {};
  const Multiple argument(cdf[0]);
  return std::fabs(argument.factor - 1) < 1e-7 ? argument.value : Value{};
}

// x (1 + erf(x / sqrt(2))) / 2, with the half anywhere.
Value gelu(const Values& factors, double scale) {
  for (int side = 0; side < count(factors); ++side) {
    const Multiple gate(factors[side]);
    const Value x = argument_of_doubled_cdf(gate.value);
    if (!x) continue;
    const Multiple other(factors[1 - side]);
    if (other.value.id == x.id && scale * gate.factor * other.factor == 0.5)
      return x * normal_cdf(x);
  }
  return {};
}

}  // namespace

Value recognized(const Node& node, const Values& inputs) {
  if (node.op != Op::elementwise || node.fn != Fn::mul || inputs[0].dtype() != DType::f32)
    return {};
  for (int side = 0; side < 2; ++side) {
    if (const double scale = number_in(inputs[side]); !std::isnan(scale))
      return gelu(operands_of(Fn::mul, inputs[1 - side]), scale);
  }
  return gelu(inputs, 1);
}

}  // namespace kiln::onnx
