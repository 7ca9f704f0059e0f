// The vector form of each row of KILN_ELEMENTWISE.
#pragma once

#include "cpu/kernels/math.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <Fn fn, class V>
KILN_INLINE V compute(V a, [[maybe_unused]] V b = V{}, [[maybe_unused]] V c = V{}) {
  [[maybe_unused]] const V zero{};
  [[maybe_unused]] const V one = splat<V>(1);
#define KILN_FORM(name, ...)      \
  if constexpr (fn == Fn::name) { \
    return __VA_ARGS__;           \
  } else
  // clang-format off
  if constexpr (fn == Fn::copy || fn == Fn::detach) { return a; } else
  KILN_FORM(neg, -a)
  KILN_FORM(abs, magnitude(a))
  KILN_FORM(sign, a > 0 ? one : (a < 0 ? -one : a))
  KILN_FORM(sqrt, square_root(a))
  KILN_FORM(exp, vector_exp(a))
  KILN_FORM(expm1, vector_expm1(a))
  KILN_FORM(log, vector_log(a))
  KILN_FORM(tanh, vector_tanh(a))
  KILN_FORM(sigmoid, vector_sigmoid(a))
  KILN_FORM(softplus, vector_softplus(a))
  KILN_FORM(normal_cdf, vector_normal_cdf(a))
  KILN_FORM(relu, a < 0 ? zero : a)
  KILN_FORM(add, a + b)
  KILN_FORM(sub, a - b)
  KILN_FORM(mul, a * b)
  KILN_FORM(div, a / b)
  KILN_FORM(max, a != a ? a : (a > b ? a : b))
  KILN_FORM(min, a != a ? a : (a < b ? a : b))
  KILN_FORM(less, a < b ? one : zero)
  KILN_FORM(equal, a == b ? one : zero)
  KILN_FORM(gate, b > 0 ? a : zero)
  KILN_FORM(select, a > 0 ? b : c)
  KILN_FORM(madd, fused_madd(a, b, c))
  KILN_FORM(lerp, fused_madd(b - a, c, a))
  KILN_FORM(log1p, vector_log1p(a))
  KILN_FORM(sin, vector_sine<Fn::sin>(a))
  KILN_FORM(cos, vector_sine<Fn::cos>(a))
  KILN_FORM(round, vector_round(a))
  KILN_FORM(floor, vector_round(a) > a ? vector_round(a) - 1 : vector_round(a))
  { return by_lane(fn, a, b); }
  // clang-format on
#undef KILN_FORM
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
