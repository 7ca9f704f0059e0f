// The exponential distribution. As in R's C interface, it takes the scale and not the rate.
// @provides: dexp, pexp, qexp
// @depends: dpq
// @includes: nmath

NM_FUNCTION double dexp(double x, double scale, int give_log) {
  NM_PASS_NAN(x, scale, 0.0);
  if (scale <= 0) return ML_NAN;
  if (x < 0) return nm_zero(give_log);
  return give_log ? -x / scale - log(scale) : exp(-x / scale) / scale;
}

NM_FUNCTION double pexp(double x, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(x, scale, 0.0);
  if (scale < 0) return ML_NAN;
  const nm_tail tail = {x <= 0 ? 0 : -x / scale, false};
  return nm_probability(tail, lower_tail, log_p);
}

NM_FUNCTION double qexp(double p, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(p, scale, 0.0);
  if (scale < 0 || !nm_is_probability(p, log_p)) return ML_NAN;
  if (p == nm_step(false, lower_tail, log_p)) return 0;
  return -scale * nm_log_upper_tail(p, lower_tail, log_p);
}
