// Quantised operators. The engine holds their integers exactly, as floats.
#include <cmath>

#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

// For floats that are whole numbers in the type's range, so that the engine need not check.
Tensor as_integers(X x, Type type) {
  if (x.state().place != Tensor::Place::engine) return cast(x, type);
  return {cast(x.state().value, carrier_of(type)), type, x.state().order};
}

Tensor quantized(X scaled, X zero, Type type, bool saturates = true) {
  const Tensor offset = zero ? cast(zero, scaled.type()) : 0.0;
  if (is_real(type)) {
    const Tensor y = cast(scaled + offset, Type::f64);
    return cast(saturates ? clamp(y, lowest(type), highest(type)) : y, type);
  }
  const Tensor low = scalar(scaled.type(), lowest(type)) - offset;
  const Tensor high = scalar(scaled.type(), highest(type)) - offset;
  const Tensor whole = round(select(equal(scaled, scaled), scaled, 0.0));
  return as_integers(clamp(whole, low, high) + offset, type);
}

// Half precision would not hold every integer.
Tensor widened(X x) { return x.type() == Type::f64 ? x : cast(x, Type::f32); }

Tensor centred(X x, X zero) {
  return zero ? cast(x, Type::f32) - cast(zero, Type::f32) : cast(x, Type::f32);
}

bool are_bytes(X x, X zero) {
  return (x.type() == Type::u8 || x.type() == Type::i8) && (!zero || zero.type() == x.type());
}

// A scale or zero point for all of x, for each position along an axis, or for each block of them.
Tensor spread_over(C call, X parameter) {
  if (!parameter || parameter.size() == 1) return parameter ? reshape(parameter, {}) : parameter;
  const Tensor& x = call[0];
  const int axis = x.axis(call.integer("axis", 1));
  const Index block = call.integer("block_size", 0);
  if (block <= 0) return along(parameter, axis, x.rank());
  return take(widened(parameter), axis, counting(x.extent(axis)) / static_cast<double>(block));
}

Tensor quantize(C call) {
  const Type type = call.type("output_dtype", call.optional(2) ? call[2].type() : Type::u8);
  const Type precision = call.type("precision", call[1].type());
  const Tensor quotient = widened(call[0]) / spread_over(call, widened(call[1]));
  const Tensor scaled = bits_of(precision) == 16 ? widened(cast(quotient, precision)) : quotient;
  return quantized(scaled, spread_over(call, call.optional(2)), type, call.flag("saturate", true));
}

Tensor dequantize(C call) {
  const Tensors factors{centred(call[0], spread_over(call, call.optional(2))),
                        spread_over(call, widened(call[1]))};
  Tensor::State y =
      cast(factors[0] * factors[1], call.type("output_dtype", call[1].type())).state();
  if (are_bytes(call[0], call.optional(2)) && y.type == Type::f32) y.factors = factors;
  return Tensor(std::move(y));
}

Tensors dynamic_quantize(C call) {
  const Tensor& x = call[0];
  const auto bound = [&](Fn fn) {
    return elementwise(fn, {reshape(reduce(fn, x, axes_between(0, x.rank())), {}), 0.0});
  };
  const Tensor low = bound(Fn::min);
  const Tensor range = bound(Fn::max) - low;
  const Tensor scale = select(range, range, 255.0) / 255.0;
  const Tensor zero = quantized(-low / scale, {}, Type::u8);
  return {quantized(x / scale, zero, Type::u8), scale, zero};
}

// A float type in which a sum of this many products of bytes is exact.
Type exact_for(Index terms) { return terms * 255 * 255 < 1 << 24 ? Type::f32 : Type::f64; }

// A parameter of a left operand may have an element for each row.
Tensor per_row(X parameter) {
  return parameter && parameter.rank() == 1 && parameter.size() > 1 ? along(parameter, 0, 2)
                                                                    : parameter;
}

Tensor per_filter(X parameter, X kernel) {
  return parameter ? along(parameter, 0, kernel.rank()) : parameter;
}

Tensor centred_bytes(X x, X zero, Type type = Type::f32) {
  if (!are_bytes(x, zero)) fail(ErrorKind::type, "It needs bytes, and zero points of their type.");
  return cast(centred(x, zero), type);
}

Tensor matmul_integer(C call) {
  const Type type = exact_for(call[0].extent(-1));
  return as_integers(matmul(centred_bytes(call[0], per_row(call.optional(2)), type),
                            centred_bytes(call[1], call.optional(3), type), {}, true),
                     Type::i32);
}

Tensor conv_integer(C call) {
  const Type type = exact_for(call[1].extents(1, call[1].rank()));
  return as_integers(
      convolve(call, centred_bytes(call[0], call.optional(2), type),
               centred_bytes(call[1], per_filter(call.optional(3), call[1]), type), {}, true),
      Type::i32);
}

Tensor linear_matmul(C call) {
  const bool bytes = are_bytes(call[0], call[2]) && are_bytes(call[3], call[5]);
  const Tensor sums =
      matmul(centred(call[0], per_row(call[2])), centred(call[3], call[5]), {}, bytes);
  const Tensor factor = per_row(widened(call[1])) * widened(call[4]) / per_row(widened(call[6]));
  return quantized(sums * factor, per_row(call[7]), call[7].type());
}

Tensor linear_conv(C call) {
  const Tensor sums = convolve(call, centred_bytes(call[0], call[2]),
                               centred_bytes(call[3], per_filter(call[5], call[3])),
                               call.optional(8) ? cast(call[8], Type::f32) : Tensor(), true);
  return quantized(sums * (call[1] * along(call[4], 1, sums.rank()) / call[6]), call[7],
                   call[7].type());
}

// clang-format off
constexpr Operator quantized_table[] = {
    {"QuantizeLinear", quantize}, {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", dynamic_quantize}, {"MatMulInteger", matmul_integer},
    {"ConvInteger", conv_integer}, {"QLinearMatMul", linear_matmul}, {"QLinearConv", linear_conv}};
// clang-format on

}  // namespace

Tensor product_of_bytes(const Tensor& x, const Tensor& weights, Index their_axis, Index axis,
                        const std::function<Tensor(const Tensor&, const Tensor&)>& multiply) {
  const Tensors& a = x.state().factors;
  const Tensors& b = weights.state().factors;
  if (a.empty() || b.empty() || a[1].size() != 1) return {};
  if (b[1].size() != with_rank(b[1], weights.rank()).extent(their_axis)) return {};
  const Tensor sums = multiply(a[0], b[0]);
  return sums * along(a[1] * b[1], sums.axis(axis), sums.rank());
}

Operators quantized_operators() { return quantized_table; }

}  // namespace kiln::onnx
