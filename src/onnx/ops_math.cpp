// Elementwise operators.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;

template <Fn fn>
Tensor unary(C call) {
  return elementwise(fn, {call[0]});
}

template <Fn fn>
Tensor binary(C call) {
  return elementwise(fn, {call[0], call[1]});
}

template <Fn fn>
Tensor variadic(C call) {
  Tensor result = call[0];
  for (int i = 1; i < count(call.inputs()); ++i) result = elementwise(fn, {result, call[i]});
  return result;
}

Tensor negation(const Tensor& x) { return equal(x, 0.0); }
Tensor at_most(const Tensor& a, const Tensor& b) { return max(less(a, b), equal(a, b)); }

struct Activation {
  std::string_view name;
  Tensor (*compute)(const Tensor& x, const Parameters& get);
};

using X = const Tensor&;
using P = const Parameters&;

constexpr Activation activations[] = {
    {"relu", [](X x, P) { return relu(x); }},
    {"tanh", [](X x, P) { return tanh(x); }},
    {"sigmoid", [](X x, P) { return sigmoid(x); }},
    {"softplus", [](X x, P) { return softplus(x); }},
    {"softsign", [](X x, P) { return x / (abs(x) + 1.0); }},
    {"affine", [](X x, P get) { return x * get("alpha", 1) + get("beta", 0); }},
    {"scaledtanh", [](X x, P get) { return tanh(x * get("beta", 1)) * get("alpha", 1); }},
    {"leakyrelu", [](X x, P get) { return select(x, x, x * get("alpha", 0.01)); }},
    {"thresholdedrelu", [](X x, P get) { return select(less(get("alpha", 1), x), x, 0.0); }},
    {"elu", [](X x, P get) { return select(x, x, expm1(min(x, 0.0)) * get("alpha", 1)); }},
    {"hardsigmoid",
     [](X x, P get) { return clamp(madd(x, get("alpha", 0.2), get("beta", 0.5)), 0.0, 1.0); }}};

Tensor activation(C call) {
  return activate(call.operator_name(), call[0],
                  [&](const char* name, double usual) { return call.real(name, usual); });
}

Tensor selu(C call) {
  const Tensor& x = call[0];
  const double alpha = call.real("alpha", 1.67326319217681884765625);
  return select(x, x, expm1(min(x, 0.0)) * alpha) * call.real("gamma", 1.05070102214813232421875);
}

Tensor celu(C call) {
  const double alpha = call.real("alpha", 1);
  return select(call[0], call[0], expm1(min(call[0], 0.0) / alpha) * alpha);
}

Tensor gelu(C call) {
  const Tensor& x = call[0];
  if (call.choice("approximate", {"none", "tanh"}) == 0) return x * normal_cdf(x);
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(madd(x * x, 0.044715 * slope, slope) * x);
}

Tensor erf(C call) {
  const Tensor x = is_real(call[0].type()) ? call[0] : cast(call[0], Type::f64);
  return cast(madd(normal_cdf(x * std::numbers::sqrt2), 2.0, -1.0), call[0].type());
}

Tensor shrink(C call) {
  const Tensor x = is_real(call[0].type()) ? call[0] : cast(call[0], Type::f64);
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return cast(select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0.0)),
              call[0].type());
}

Tensor clip(C call) {
  Tensor x = call[0];
  if (call.has("min")) x = max(x, call.real("min", 0));
  if (call.has("max")) x = min(x, call.real("max", 0));
  if (call.optional(1)) x = max(x, reshape(call[1], {}));
  return call.optional(2) ? min(x, reshape(call[2], {})) : x;
}

Tensor power(C call) {
  const Tensor& x = call[0];
  const Tensor& y = call[1];
  if (y.size() == 1 && y.rank() <= x.rank() && y.is_constant()) {
    if (y.real() == 2) return x * x;
    if (y.real() == 3) return x * x * x;
  }
  if (is_real(x.type()) || !is_real(y.type())) return pow(x, cast(y, x.type()));
  return cast(pow(cast(x, Type::f64), cast(y, Type::f64)), x.type());
}

Tensor modulo(C call) {
  const Tensor& a = call[0];
  const Tensor& b = call[1];
  if (!call.flag("fmod")) return mod(a, b);
  if (!is_real(a.type())) return a - a / b * b;
  const Tensor remainder = sign(a) * mod(abs(a), abs(b));
  return select(less(abs(a), abs(b)), a, remainder);
}

Tensor is_infinite(C call) {
  const Tensor x = bits_of(call[0].type()) < 16 ? cast(call[0], Type::f32) : call[0];
  const auto detected = [&](const char* side, double infinity) {
    return equal(x, call.flag(side, true) ? infinity : NAN);
  };
  return max(detected("detect_negative", -INFINITY), detected("detect_positive", INFINITY));
}

Tensor bitwise(X a, X b, std::uint64_t (*combine)(std::uint64_t, std::uint64_t)) {
  require(a.type() == b.type() && !is_real(a.type()), "It needs integers of one type.");
  const Shape shape = common_shape(a.shape(), b.shape());
  return on_host({broadcast(a, shape), broadcast(b, shape)}, a.type(), shape,
                 [=](const Arrays& in) {
                   Integers bits = in[0].integers();
                   for (Index i = 0; i < std::ssize(bits); ++i)
                     bits[i] = static_cast<Index>(combine(bits[i], in[1].integer(i)));
                   return Array(in[0].type(), shape, bits);
                 });
}

using Word = std::uint64_t;

Tensor bit_shift(C call) {
  if (call.choice("direction", {"LEFT", "RIGHT"}) == 0)
    return bitwise(call[0], call[1], [](Word a, Word b) { return b < 64 ? a << b : 0; });
  return bitwise(call[0], call[1], [](Word a, Word b) { return b < 64 ? a >> b : 0; });
}

Tensor bit_cast(C call) {
  const Type type = call.type("to", Type::none);
  return on_host({call[0]}, type, call[0].shape(),
                 [type](const Arrays& in) { return in[0].reinterpreted(type); });
}

Tensor converted(C call, Type type) {
  Tensor x = call[0];
  if (!is_real(type) || bits_of(type) != 8) return cast(x, type);
  x = cast(x, Type::f64);
  const bool saturates = call.flag("saturate", true);
  if (type != Type::e8m0) return cast(saturates ? clamp(x, lowest(type), highest(type)) : x, type);
  const int rounding = call.choice("round_mode", {"up", "down", "nearest"});
  return on_host({x}, type, x.shape(), [=](const Arrays& in) {
    Reals values = in[0].reals();
    for (double& value : values) {
      if (saturates && !std::isnan(value)) value = std::clamp(std::fabs(value), 0x1p-127, 0x1p127);
      if (!(value >= 0x1p-127 && value <= 0x1p127)) value = NAN;
      if (std::isnan(value) || rounding == 2) continue;
      const double below = std::ldexp(1, std::ilogb(value));
      value = rounding == 0 && below < value ? 2 * below : below;
    }
    return Array(type, in[0].shape(), values);
  });
}

// clang-format off
constexpr Operator math_table[] = {
    {"Abs", unary<Fn::abs>}, {"Acos", unary<Fn::acos>}, {"Acosh", unary<Fn::acosh>},
    {"Asin", unary<Fn::asin>}, {"Asinh", unary<Fn::asinh>}, {"Atan", unary<Fn::atan>},
    {"Atanh", unary<Fn::atanh>}, {"Cos", unary<Fn::cos>}, {"Cosh", unary<Fn::cosh>},
    {"Exp", unary<Fn::exp>}, {"Floor", unary<Fn::floor>}, {"Log", unary<Fn::log>},
    {"Neg", unary<Fn::neg>}, {"Round", unary<Fn::round>}, {"Sign", unary<Fn::sign>},
    {"Sin", unary<Fn::sin>}, {"Sinh", unary<Fn::sinh>}, {"Sqrt", unary<Fn::sqrt>},
    {"Tan", unary<Fn::tan>}, {"Erf", erf},
    {"Ceil", [](C call) { return -floor(-call[0]); }},
    {"Reciprocal", [](C call) { return 1.0 / call[0]; }},

    {"Add", binary<Fn::add>}, {"Sub", binary<Fn::sub>}, {"Mul", binary<Fn::mul>},
    {"Div", binary<Fn::div>}, {"Pow", power}, {"Mod", modulo}, {"Clip", clip},
    {"Sum", variadic<Fn::add>}, {"Max", variadic<Fn::max>}, {"Min", variadic<Fn::min>},
    {"Mean", [](C call) { return variadic<Fn::add>(call) / count(call.inputs()); }},

    {"Equal", binary<Fn::equal>}, {"Less", binary<Fn::less>},
    {"Greater", [](C call) { return less(call[1], call[0]); }},
    {"LessOrEqual", [](C call) { return at_most(call[0], call[1]); }},
    {"GreaterOrEqual", [](C call) { return at_most(call[1], call[0]); }},
    {"And", binary<Fn::min>}, {"Or", binary<Fn::max>},
    {"Xor", [](C call) { return negation(equal(call[0], call[1])); }},
    {"Not", [](C call) { return negation(call[0]); }},
    {"IsNaN", [](C call) { return negation(equal(call[0], call[0])); }},
    {"IsInf", is_infinite},
    {"Where", [](C call) { return select(call[0], call[1], call[2]); }},

    {"BitwiseAnd", [](C call) { return bitwise(call[0], call[1], [](Word a, Word b) { return a & b; }); }},
    {"BitwiseOr", [](C call) { return bitwise(call[0], call[1], [](Word a, Word b) { return a | b; }); }},
    {"BitwiseXor", [](C call) { return bitwise(call[0], call[1], [](Word a, Word b) { return a ^ b; }); }},
    {"BitwiseNot", [](C call) { return bitwise(call[0], call[0], [](Word a, Word) { return ~a; }); }},
    {"BitShift", bit_shift}, {"BitCast", bit_cast},
    {"Cast", [](C call) { return converted(call, call.type("to", Type::none)); }},
    {"CastLike", [](C call) { return converted(call, call[1].type()); }},

    {"Relu", activation}, {"Tanh", activation}, {"Sigmoid", activation}, {"Softplus", activation},
    {"Softsign", activation}, {"LeakyRelu", activation}, {"ThresholdedRelu", activation},
    {"Elu", activation}, {"HardSigmoid", activation},
    {"Selu", selu}, {"Celu", celu}, {"Gelu", gelu}, {"Shrink", shrink},
    {"PRelu", [](C call) { return select(call[0], call[0], call[0] * call[1]); }},
    {"HardSwish", [](C call) { return call[0] * clamp(madd(call[0], 1.0 / 6, 0.5), 0.0, 1.0); }},
    {"Mish", [](C call) { return call[0] * tanh(softplus(call[0])); }},
    {"Swish", [](C call) { return call[0] * sigmoid(call[0] * call.real("alpha", 1)); }}};
// clang-format on

}  // namespace

Tensor activate(std::string name, const Tensor& x, const Parameters& parameters) {
  for (char& letter : name) letter = static_cast<char>(letter | 0x20);
  for (const Activation& known : activations) {
    if (known.name == name) return known.compute(x, parameters);
  }
  fail(ErrorKind::file, "There is no activation \"", name, "\".");
}

Operators math_operators() { return math_table; }

}  // namespace kiln::onnx
