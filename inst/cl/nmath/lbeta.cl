// The beta function.
// @provides: beta, lbeta
// @depends: dpq, gammafn
// @includes: nmath

// log(gamma(b + a) / gamma(b)), which keeps its digits as `a` goes to 0.
NM_SHARED double nm_log_rising(double b, double a) {
  double total = 0;
  for (; b < NM_STIRLING_FROM; b += 1) total -= a < b ? log1p(a / b) : nm_log_ratio(a + b, b);
  // With r = b / (a + b), each term of Stirling's series changes by the factor r^(2k + 1) - 1.
  const double series[7] = NM_STIRLING_SERIES;
  const double r = b / (a + b);
  const double shortfall = a / (a + b);
  double change = -shortfall;
  double power = 1 / b;
  for (int k = 0; k < 7; ++k) {
    total += series[k] * power * change;
    change = change * r * r - shortfall * (1 + r);
    power /= b * b;
  }
  return total + ((b - 0.5) * log1p(a / b) - a) + a * log(a + b);
}

NM_SHARED double lbeta(double a, double b) {
  NM_PASS_NAN(a, b, 0.0);
  const double small = fmin(a, b);
  const double large = fmax(a, b);
  if (small < 0) return ML_NAN;
  if (small == 0) return ML_POSINF;
  if (large == ML_POSINF) return ML_NEGINF;
  if (small == 1) return -log(large);
  if (small < NM_STIRLING_FROM) return lgamma(small) - nm_log_rising(large, small);
  return M_LN_SQRT_2PI - 0.5 * log(large) + (small - 0.5) * log(small / (a + b)) -
         large * log1p(small / large) + stirlerr(a) + stirlerr(b) - stirlerr(a + b);
}

NM_FUNCTION double beta(double a, double b) { return exp(lbeta(a, b)); }
