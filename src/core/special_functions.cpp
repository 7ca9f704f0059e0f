// Formula numbers are those of the NIST Digital Library of Mathematical Functions.
#include "core/special_functions.h"

#include <array>
#include <cmath>
#include <numbers>

namespace kiln::special {
namespace {

constexpr double pi = std::numbers::pi;

// The Hurwitz zeta function at s = n + 1, and for n = 0 minus the digamma function: the sum's first
// terms, then the asymptotic series 5.15.9.
double reciprocal_power_sum(double x, double n) {
  double total = 0;
  for (; x < 15 + n; x += 1) total += n == 0 ? 1 / x : std::pow(x, -n - 1);
  constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6};
  const double lead = std::pow(x, -n);
  double factor = lead * (n + 1) / (2 * x * x);
  double order = 2;
  double tail = lead / (2 * x);
  for (const double number : bernoulli) {
    tail += number * factor;
    factor *= (n + order) * (n + order + 1) / ((order + 1) * (order + 2) * x * x);
    order += 2;
  }
  return total + tail + (n == 0 ? -std::log(x) : lead / n);
}

}  // namespace

double polygamma(double x, double n) {
  if (std::isnan(x)) return x;
  if (!(n >= 0 && n <= 100)) return NAN;
  const bool odd = std::fmod(n, 2) == 1;
  if (x <= 0 && x == std::floor(x)) return odd ? INFINITY : NAN;
  if (x < 0) {
    // Reflection, 5.15.6; higher orders sum their way up from x instead.
    const double cotangent = 1 / std::tan(pi * (x - std::round(x)));
    const double cosecant_squared = 1 + cotangent * cotangent;
    if (n == 0) return polygamma(1 - x, 0) - pi * cotangent;
    if (n == 1) return pi * pi * cosecant_squared - polygamma(1 - x, 1);
    if (x < -1e5) return NAN;
  }
  return (odd ? 1 : -1) * std::tgamma(n + 1) * reciprocal_power_sum(x, n);
}

double log_normal_cdf(double x) {
  const double z = x / std::numbers::sqrt2;
  if (x > 0) return std::log1p(-0.5 * std::erfc(z));
  if (!(x < -30)) return std::log(0.5 * std::erfc(-z));
  // The asymptotic series 7.12.1, where erfc would soon underflow.
  double series = 1;
  for (int k = 13; k >= 1; k -= 2) series = 1 - k * series / (x * x);
  return -0.5 * x * x - std::log(-x * std::sqrt(2 * pi) / series);
}

double power(double x, double y) {
  // R's NA is a signalling NaN, for which std::pow would not give 1.
  if (x == 1 || y == 0) return 1;
  const bool undefined = x < 0 && (std::isinf(y) || y != std::floor(y));
  return undefined ? NAN : std::pow(x, y);
}

double modulo(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

}  // namespace kiln::special
