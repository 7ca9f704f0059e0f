// The Cauchy distribution.
// @provides: dcauchy, pcauchy, qcauchy
// @depends: dpq
// @includes: nmath

NM_FUNCTION double dcauchy(double x, double location, double scale, int give_log) {
  NM_PASS_NAN(x, location, scale);
  if (scale <= 0) return ML_NAN;
  const double z = (x - location) / scale;
  const double inverse = NM_PI * scale * (1 + z * z);
  return give_log ? -log(inverse) : 1 / inverse;
}

NM_FUNCTION double pcauchy(double x, double location, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(x, location, scale);
  if (scale <= 0) return ML_NAN;
  const double z = (lower_tail ? x - location : location - x) / scale;
  const double smaller = atan(1 / fabs(z)) / NM_PI;
  if (z > 0) return log_p ? log1p(-smaller) : 1 - smaller;
  return log_p ? log(smaller) : smaller;
}

NM_FUNCTION double qcauchy(double p, double location, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(p, location, scale);
  if (scale < 0 || scale == ML_POSINF || !nm_is_probability(p, log_p)) return ML_NAN;
  if (scale == 0) return location;
  const double beyond = nm_beyond_half(p, lower_tail, log_p);
  if (beyond == 0) return location;
  if (fabs(beyond) < 0.25) return location + scale * tan(NM_PI * beyond);
  const double smaller = log_p ? fmin(exp(p), fabs(expm1(p))) : fmin(p, 1 - p);
  return location + (beyond < 0 ? -scale : scale) / tan(NM_PI * smaller);
}
