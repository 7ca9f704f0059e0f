// The deviance of Loader (2000), "Fast and accurate computation of binomial probabilities".
// @provides: log1pmx, bd0
// @depends: dpq
// @includes: nmath

// log(1 + x) - x, by the series of log((1 + r) / (1 - r)) in r = x / (2 + x).
NM_FUNCTION double log1pmx(double x) {
  if (!(x > -0.5 && x < 1)) return log1p(x) - x;
  const double r = x / (2 + x);
  double sum = 0;
#pragma unroll
  for (int k = 35; k >= 3; k -= 2) sum = sum * r * r + 1.0 / k;
  return r * (2 * r * r * sum - x);
}

// The same as bd0(x, x + excess), given also log((x + excess) / x).
NM_FUNCTION double nm_deviance(double x, double excess, double log_ratio) {
  return excess > -x / 2 && excess < x ? -x * log1pmx(excess / x) : excess - x * log_ratio;
}

// x log(x / mean) + mean - x
NM_FUNCTION double bd0(double x, double mean) {
  return nm_deviance(x, mean - x, nm_log_ratio(mean, x));
}
