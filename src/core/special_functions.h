// Scalar functions that the C library lacks, or defines otherwise than R does. Formula numbers are
// those of the NIST Digital Library of Mathematical Functions.
#pragma once

#include <cmath>

#include "core/shared_source.h"

namespace kiln::special {

// Not the graph's builders of the same names.
using std::floor, std::log, std::log1p, std::pow, std::round, std::tan;

// clang-format off
KILN_SHARED_SOURCE(source,
// The Hurwitz zeta function at s = n + 1, and for n = 0 minus the digamma function: the sum's first
// terms, then the asymptotic series 5.15.9.
inline double reciprocal_power_sum(double x, double n) {
  double total = 0;
  for (; x < 15 + n; x += 1) total += n == 0 ? 1 / x : pow(x, -n - 1);
  const double bernoulli[7] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                              5.0 / 66, -691.0 / 2730, 7.0 / 6};
  const double lead = pow(x, -n);
  double factor = lead * (n + 1) / (2 * x * x);
  double order = 2;
  double tail = lead / (2 * x);
  for (int i = 0; i < 7; ++i) {
    tail += bernoulli[i] * factor;
    factor *= (n + order) * (n + order + 1) / ((order + 1) * (order + 2) * x * x);
    order += 2;
  }
  return total + tail + (n == 0 ? -log(x) : lead / n);
}

inline bool is_odd(double n) { return n - 2 * floor(n / 2) == 1; }

inline double summed_polygamma(double x, double n) {
  return (is_odd(n) ? 1 : -1) * tgamma(n + 1) * reciprocal_power_sum(x, n);
}

// The derivative of order n + 1 of log(gamma(x)).
inline double polygamma(double x, double n) {
  if (x != x) return x;
  if (!(n >= 0 && n <= 100)) return NAN;
  if (x <= 0 && x == floor(x)) return is_odd(n) ? INFINITY : NAN;
  if (x < 0) {
    const double pi = 3.141592653589793;
    // Reflection, 5.15.6; higher orders sum their way up from x instead.
    const double cotangent = 1 / tan(pi * (x - round(x)));
    const double cosecant_squared = 1 + cotangent * cotangent;
    if (n == 0) return summed_polygamma(1 - x, 0) - pi * cotangent;
    if (n == 1) return pi * pi * cosecant_squared - summed_polygamma(1 - x, 1);
    if (x < -1e5) return NAN;
  }
  return summed_polygamma(x, n);
}

inline double log_normal_cdf(double x) {
  const double z = x / 1.4142135623730951;
  if (x > 0) return log1p(-0.5 * erfc(z));
  const double tail = 0.5 * erfc(-z);
  const double far_smaller = tail * 1e-8;
  if (!(x < -30) && far_smaller != 0) return log(tail);
  // The asymptotic series 7.12.1, where erfc would soon underflow. On some devices a double is a float.
  double series = 1;
  for (int k = 13; k >= 1; k -= 2) series = 1 - k * series / (x * x);
  return -0.5 * x * x - log(-x * 2.5066282746310002 / series);
}

// Minus infinity to a power that is not whole is NaN.
inline double power(double x, double y) {
  // R's NA is a signalling NaN, for which pow() would not give 1.
  if (x == 1 || y == 0) return 1;
  const bool undefined = x < 0 && (fabs(y) == INFINITY || y != floor(y));
  return undefined ? NAN : pow(x, y);
}

// The remainder, with the sign of y.
inline double modulo(double x, double y) {
  const double rest = fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
)
// clang-format on

}  // namespace kiln::special
