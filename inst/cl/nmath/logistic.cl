// The logistic distribution.
// @provides: dlogis, plogis, qlogis
// @depends: dpq
// @includes: nmath

NM_FUNCTION double dlogis(double x, double location, double scale, int give_log) {
  NM_PASS_NAN(x, location, scale);
  if (scale <= 0) return ML_NAN;
  const double z = -fabs((x - location) / scale);
  const double odds = exp(z);
  return give_log ? z - 2 * log1p(odds) - log(scale) : odds / ((1 + odds) * (1 + odds) * scale);
}

NM_FUNCTION double plogis(double x, double location, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(x, location, scale);
  if (scale <= 0) return ML_NAN;
  const double z = (lower_tail ? location - x : x - location) / scale;
  return log_p ? -log1pexp(z) : 1 / (1 + exp(z));
}

NM_FUNCTION double qlogis(double p, double location, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(p, location, scale);
  NM_QUANTILE_ENDS(ML_NEGINF, ML_POSINF);
  if (scale < 0) return ML_NAN;
  if (scale == 0) return location;
  const double beyond = nm_beyond_half(p, lower_tail, log_p);
  if (fabs(beyond) < 0.25) return location + scale * 2 * atanh(2 * beyond);
  return location + scale * (nm_log_upper_tail(p, !lower_tail, log_p) -
                             nm_log_upper_tail(p, lower_tail, log_p));
}
