// The engine's special functions. tools/update-kernel-library.R copies them from src/core.
// @provides: nm_polygamma, nm_log_normal_cdf, nm_derive_key
// @depends: nmath
// @includes: nmath

NM_FUNCTION double nm_reciprocal_power_sum(double x, double n) {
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

NM_FUNCTION bool nm_is_odd(double n) { return n - 2 * floor(n / 2) == 1; }

NM_FUNCTION double nm_summed_polygamma(double x, double n) {
  return (nm_is_odd(n) ? 1 : -1) * tgamma(n + 1) * nm_reciprocal_power_sum(x, n);
}

NM_FUNCTION double nm_polygamma(double x, double n) {
  if (x != x) return x;
  if (!(n >= 0 && n <= 100)) return ML_NAN;
  if (x <= 0 && x == floor(x)) return nm_is_odd(n) ? ML_POSINF : ML_NAN;
  if (x < 0) {
    const double pi = 3.141592653589793;
    // Reflection, 5.15.6; higher orders sum their way up from x instead.
    const double cotangent = 1 / tan(pi * (x - round(x)));
    const double cosecant_squared = 1 + cotangent * cotangent;
    if (n == 0) return nm_summed_polygamma(1 - x, 0) - pi * cotangent;
    if (n == 1) return pi * pi * cosecant_squared - nm_summed_polygamma(1 - x, 1);
    if (x < -1e5) return ML_NAN;
  }
  return nm_summed_polygamma(x, n);
}

NM_FUNCTION double nm_log_normal_cdf(double x) {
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

NM_FUNCTION nm_u64 nm_derive_key(nm_u64 key, nm_u64 index) {
  nm_u64 z = key + (index + 1UL) * 0x9e3779b97f4a7c15UL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9UL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebUL;
  return z ^ (z >> 31);
}
