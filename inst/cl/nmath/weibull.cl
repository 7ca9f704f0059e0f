// The Weibull distribution.
// @provides: dweibull, pweibull, qweibull
// @depends: dpq
// @includes: nmath

NM_FUNCTION double dweibull(double x, double shape, double scale, int give_log) {
  NM_PASS_NAN(x, shape, scale);
  if (shape <= 0 || scale <= 0) return ML_NAN;
  if (x < 0 || x == ML_POSINF) return nm_zero(give_log);
  if (x == 0 && shape < 1) return ML_POSINF;
  const double log_power = shape == 1 || x == scale ? 0 : (shape - 1) * nm_log_ratio(x, scale);
  return nm_density(log_power - pow(x / scale, shape) + nm_log_ratio(shape, scale), give_log);
}

NM_FUNCTION double pweibull(double x, double shape, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(x, shape, scale);
  if (shape <= 0 || scale <= 0) return ML_NAN;
  const nm_tail tail = {x <= 0 ? 0 : -pow(x / scale, shape), false};
  return nm_probability(tail, lower_tail, log_p);
}

NM_FUNCTION double qweibull(double p, double shape, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(p, shape, scale);
  if (shape <= 0 || scale <= 0) return ML_NAN;
  NM_QUANTILE_ENDS(0.0, ML_POSINF);
  return scale * pow(-nm_log_upper_tail(p, lower_tail, log_p), 1 / shape);
}
