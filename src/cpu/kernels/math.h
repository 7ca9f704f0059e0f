// Transcendental functions on vectors, good to a few units in the last place.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class V>
struct Format {
  using T = Lane<V>;
  static constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T infinity = std::numeric_limits<T>::infinity();
  // Adding this rounds to an integer, which is left in the low bits.
  static constexpr T rounder = T(3) * (Integer<T>{1} << (mantissa - 1));
  // log(2) in two parts; multiples of the first are exact.
  static constexpr T ln2_high = is_single<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T ln2_low = is_single<V> ? 1.4286068203094173e-06 : 1.9082149292705877e-10;
  // exp() overflows just below this.
  static constexpr T exp_limit = is_single<V> ? 88.75 : 709.8;
};

template <class V>
KILN_INLINE V magnitude(V x) {
  return (V)((Bits<V>)x & std::numeric_limits<Integer<Lane<V>>>::max());
}

// Through the scalar definition, for functions and ranges too rare to deserve a vector form.
template <class V>
KILN_INLINE V by_lane(Fn fn, V a, V b = V{}) {
  for (int i = 0; i < lanes<Lane<V>>; ++i) a[i] = static_cast<Lane<V>>(evaluate(fn, a[i], b[i]));
  return a;
}

// To the nearest integer, and to the even one from a tie.
template <class V>
KILN_INLINE V vector_round(V x) {
  constexpr Lane<V> whole = Integer<Lane<V>>{1} << Format<V>::mantissa;
  const V size = magnitude(x);
  const V rounded = (size + whole) - whole;
  return size < whole ? (V)((Bits<V>)rounded | ((Bits<V>)x ^ (Bits<V>)size)) : x;
}

// 2^n, for n from the least normal exponent to one past the greatest, which gives infinity.
template <class V>
KILN_INLINE V power_of_two(Bits<V> n) {
  return (V)((n + Format<V>::bias) << Format<V>::mantissa);
}

// exp(x) = 2^exponent (1 + excess).
template <class V>
struct Exponential {
  Bits<V> exponent;
  V excess;
};

template <class T>
inline constexpr auto inverse_factorials = [] {
  std::array<T, 18> table{1};
  double value = 1;
  for (int i = 1; i < count(table); ++i) table[i] = static_cast<T>(value /= i);
  return table;
}();

template <class V>
KILN_INLINE Exponential<V> split_exponential(V x) {
  using F = Format<V>;
  const V rounder = splat<V>(F::rounder);
  const V shifted = fused_madd(x, splat<V>(1.4426950408889634), rounder);
  const V n = shifted - rounder;
  const V r = fused_madd(n, splat<V>(-F::ln2_low), fused_madd(n, splat<V>(-F::ln2_high), x));
  constexpr int degree = is_single<V> ? 7 : 13;
  V series = splat<V>(inverse_factorials<Lane<V>>[degree]);
  KILN_UNROLL
  for (int i = degree - 1; i >= 2; --i) {
    series = fused_madd(series, r, splat<V>(inverse_factorials<Lane<V>>[i]));
  }
  return {wrapping_difference((Bits<V>)shifted, (Bits<V>)rounder), fused_madd(series, r * r, r)};
}

// In two steps, so that results near overflow and denormal results are right.
template <class V>
KILN_INLINE V scaled(V x, Bits<V> exponent) {
  const Bits<V> half = exponent >> 1;
  return x * power_of_two<V>(half) * power_of_two<V>(exponent - half);
}

template <class V>
KILN_INLINE V vector_exp(V x) {
  constexpr Lane<V> limit = Format<V>::exp_limit;
  const Exponential<V> e = split_exponential(clamp(x, -limit - 40, limit));
  return scaled(e.excess + 1, e.exponent);
}

template <class V>
KILN_INLINE V vector_expm1(V x) {
  const Exponential<V> e = split_exponential(clamp(x, -50, Format<V>::exp_limit));
  return scaled(e.excess + (1 - scaled(splat<V>(1), -e.exponent)), e.exponent);
}

template <class V>
KILN_INLINE V vector_tanh(V x) {
  const Exponential<V> e = split_exponential(clamp(x + x, -40, 40));
  const V scale = power_of_two<V>(e.exponent);
  const V grown = fused_madd(scale, e.excess, scale - 1);
  return grown / (grown + 2);
}

// exp(-x) = 2^n exp(-r), with a minimax polynomial that is two terms shorter than Taylor's.
template <class V>
KILN_INLINE V single_sigmoid(V x) {
  using F = Format<V>;
  constexpr float terms[] = {-0.00829031476F, 0.0418979299F, -0.166676362F,
                             0.499991495F,    -0.999999707F, 1};
  x = clamp(x, -F::exp_limit, 50);
  const V rounder = splat<V>(F::rounder + F::bias);
  const V shifted = fused_madd(x, splat<V>(-1.4426950408889634), rounder);
  const V n = shifted - rounder;
  const V r = fused_madd(n, splat<V>(F::ln2_low), fused_madd(n, splat<V>(F::ln2_high), x));
  V series = splat<V>(terms[0]);
  KILN_UNROLL
  for (int i = 1; i < 6; ++i) series = fused_madd(series, r, splat<V>(terms[i]));
  return 1 / fused_madd((V)((Bits<V>)shifted << F::mantissa), series, splat<V>(1));
}

template <class V>
KILN_INLINE V vector_sigmoid(V x) {
  if constexpr (is_single<V>) return single_sigmoid(x);
  const Exponential<V> e = split_exponential(clamp(-x, -50, Format<V>::exp_limit));
  return 1 / fused_madd(power_of_two<V>(e.exponent), e.excess + 1, splat<V>(1));
}

// log(1 + u) = 2 atanh(u / (2 + u)), by the first `terms` of its series.
template <int terms, class V>
KILN_INLINE V log_near_one(V u) {
  const V s = u / (u + 2);
  const V square = s * s;
  V series{};
  KILN_UNROLL
  for (int i = terms - 1; i >= 1; --i) {
    series = fused_madd(series, square, splat<V>(Lane<V>(2) / static_cast<Lane<V>>(2 * i + 1)));
  }
  // 2 s = u - s u, and this order keeps the rounding of s out of the leading term.
  return fused_madd(s, fused_madd(series, square, -u), u);
}

template <class V>
KILN_INLINE V vector_log(V x) {
  using F = Format<V>;
  using T = Lane<V>;
  const auto tiny = x < std::numeric_limits<T>::min();
  const auto bits = (Bits<V>)(tiny ? x * T(0x1p60) : x);
  const Bits<V> exponent =
      wrapping_difference(bits, (Bits<V>)splat<V>(0.7071067811865476)) >> F::mantissa;
  const V mantissa = (V)wrapping_difference(bits, exponent << F::mantissa);
  V n = (V)(exponent + (Bits<V>)splat<V>(F::rounder)) - F::rounder;
  n = tiny ? n - 60 : n;
  const V rest = log_near_one < is_single<V> ? 5 : 11 > (mantissa - 1);
  V y = fused_madd(n, splat<V>(F::ln2_high), fused_madd(n, splat<V>(F::ln2_low), rest));
  y = x < F::infinity ? y : x;
  y = x < 0 ? splat<V>(std::numeric_limits<T>::quiet_NaN()) : y;
  return x == 0 ? splat<V>(-F::infinity) : y;
}

template <class V>
KILN_INLINE V vector_log1p(V x) {
  const V sum = x + 1;
  // What the sum lost to rounding, to first order. It is NaN where the logarithm is infinite.
  const V lost = (x - (sum - 1)) / sum;
  return vector_log(sum) + (lost == lost ? lost : V{});
}

// Reduces by quarter turns, with pi / 2 in parts whose multiples are exact (Cody and Waite, 1980).
template <Fn fn, class V>
KILN_INLINE V vector_sine(V x) {
  using T = Lane<V>;
  if (any_above(magnitude(x), is_single<V> ? 1e3 : 1e6)) return by_lane(fn, x);
  constexpr std::array<T, 3> parts =
      is_single<V>
          ? std::array<T, 3>{T(0x1.92p0), T(0x1.fb4p-12), T(7.54978995489188e-08)}
          : std::array<T, 3>{T(0x1.921fb544p0), T(0x1.0b4611a6p-34), T(2.0222662487959506e-21)};
  const V shifted = fused_madd(x, splat<V>(0.6366197723675814), splat<V>(Format<V>::rounder));
  const V turns = shifted - Format<V>::rounder;
  V r = x;
  KILN_UNROLL
  for (const T part : parts) r = fused_madd(turns, splat<V>(-part), r);
  const V square = -(r * r);
  V odd{};
  V even{};
  KILN_UNROLL
  for (int i = is_single<V> ? 10 : 16; i >= 2; i -= 2) {
    odd = fused_madd(odd, square, splat<V>(inverse_factorials<T>[i + 1]));
    even = fused_madd(even, square, splat<V>(inverse_factorials<T>[i]));
  }
  const Bits<V> quadrant =
      wrapping_difference((Bits<V>)shifted, splat<Bits<V>>(fn == Fn::cos ? -1 : 0));
  const V y =
      (quadrant & 1) != 0 ? fused_madd(even, square, splat<V>(1)) : fused_madd(odd * square, r, r);
  return (quadrant & 2) != 0 ? -y : y;
}

template <class V>
KILN_INLINE V vector_softplus(V x) {
  return (x < 0 ? V{} : x) + log_near_one < is_single<V> ? 8 : 17 > (vector_exp(-magnitude(x)));
}

template <class V>
KILN_INLINE V vector_normal_cdf(V x) {
  if constexpr (is_single<V>) {
    // The tail is t exp(p(t - 1/2) - x^2 / 2); p is a least-squares fit at Chebyshev nodes.
    constexpr std::array p{-1.36494124F, 1.34528539F,  0.189366302F, -0.375057498F,  -0.157664428F,
                           0.279242271F, 0.108985434F, -0.26209914F, -0.0322870691F, 0.148791155F};
    const V t = 1 / fused_madd(magnitude(x), splat<V>(0.35355339F), splat<V>(1));
    V series = splat<V>(p.back());
    KILN_UNROLL
    for (int i = count(p) - 2; i >= 0; --i) series = fused_madd(series, t - 0.5F, splat<V>(p[i]));
    const V tail = t * vector_exp(fused_madd(x * -0.5F, x, series));
    return x < 0 ? tail : 1 - tail;
  } else {
    return by_lane(Fn::normal_cdf, x);
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
