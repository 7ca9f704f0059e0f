// Winograd's transforms along one axis. A root and its negative share their even and odd terms.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

// Entry j has the coefficients of the product of (y - root^2) over all roots but root j, from the
// lowest. The last entry leaves none out.
template <int form>
inline constexpr auto root_products = [] {
  constexpr WinogradForm f = winograd_forms[form];
  std::array<std::array<double, 4>, 4> products{};
  for (int j = 0; j <= f.pairs(); ++j) {
    products[j][0] = 1;
    for (int other = 0; other < f.pairs(); ++other) {
      for (int k = 3; other != j && k >= 0; --k) {
        products[j][k] =
            (k > 0 ? products[j][k - 1] : 0) - products[j][k] * f.roots[other] * f.roots[other];
      }
    }
  }
  return products;
}();

// The sum of x[2 k] times each coefficient k of a polynomial whose highest is 1.
template <int degree, class V>
KILN_INLINE V alternate_sum(const std::array<double, 4>& coefficients, const V* x) {
  V total = x[2 * degree];
  KILN_UNROLL
  for (int k = 0; k < degree; ++k)
    total = fused_madd(x[2 * k], splat<V>(static_cast<float>(coefficients[k])), total);
  return total;
}

template <int form, class V>
KILN_INLINE void to_points(const V* x, V* y) {
  constexpr WinogradForm f = winograd_forms[form];
  constexpr int pairs = f.pairs();
  y[0] = alternate_sum<pairs>(root_products<form>[pairs], x);
  if constexpr (pairs > 0) {
    y[2 * pairs + 1] = alternate_sum<pairs>(root_products<form>[pairs], x + 1);
    KILN_UNROLL
    for (int j = 0; j < pairs; ++j) {
      const V even = alternate_sum<pairs - 1>(root_products<form>[j], x + 2);
      const V odd = alternate_sum<pairs - 1>(root_products<form>[j], x + 1);
      const V root = splat<V>(static_cast<float>(f.roots[j]));
      y[2 * j + 1] = fused_madd(odd, root, even);
      y[2 * j + 2] = fused_madd(odd, -root, even);
    }
  }
}

template <int form, class V>
KILN_INLINE void from_points(const V* x, V* y) {
  constexpr WinogradForm f = winograd_forms[form];
  constexpr int pairs = f.pairs();
  KILN_UNROLL
  for (int k = 0; k < f.outputs; ++k) y[k] = V{};
  y[f.outputs - 1] = x[f.points() - 1];
  y[0] = x[0];
  KILN_UNROLL
  for (int j = 0; j < pairs; ++j) {
    const V parts[] = {x[2 * j + 1] + x[2 * j + 2], x[2 * j + 1] - x[2 * j + 2]};
    double power = 1;
    KILN_UNROLL
    for (int k = 0; k < f.outputs; ++k, power *= f.roots[j])
      y[k] = fused_madd(parts[k % 2], splat<V>(static_cast<float>(power)), y[k]);
  }
}

enum class Stage { to_points, from_points, finish };

template <int form, Stage stage>
KILN_INLINE void transform_at(const WinogradRuns& runs, Index step, Index at, Index some) {
  using V = Vec<float>;
  constexpr int points = winograd_forms[form].points();
  constexpr int results = stage == Stage::to_points ? points : winograd_forms[form].outputs;
  V x[points];
  V y[results];
  KILN_UNROLL
  for (int i = 0; i < points; ++i) x[i] = load(runs.from[i] + step * runs.from_step + at, some);
  if constexpr (stage == Stage::to_points) {
    to_points<form>(x, y);
  } else {
    from_points<form>(x, y);
  }
  KILN_UNROLL
  for (int i = 0; i < results; ++i) {
    if constexpr (stage == Stage::finish) {
      if (runs.bias != nullptr) y[i] += load(runs.bias + at, some);
      if (runs.finish.addend != nullptr)
        y[i] += load(runs.addends[i] + step * runs.finish.addend_stride + at, some);
      y[i] = clamp(y[i], runs.finish.low, runs.finish.high);
    }
    store(runs.to[i] + step * runs.to_step + at, y[i], some);
  }
}

template <int form, Stage stage>
void transform(const WinogradRuns& given) {
  const WinogradRuns runs = given;
  for (Index step = 0; step < runs.steps; ++step) {
    Index at = 0;
    for (; at + lanes<float> <= runs.length; at += lanes<float>)
      transform_at<form, stage>(runs, step, at, lanes<float>);
    if (at < runs.length) transform_at<form, stage>(runs, step, at, runs.length - at);
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
