// The uniform distribution.
// @provides: dunif, punif, qunif
// @depends: dpq
// @includes: nmath

NM_FUNCTION double dunif(double x, double low, double high, int give_log) {
  NM_PASS_NAN(x, low, high);
  if (high <= low) return ML_NAN;
  if (x < low || x > high) return nm_zero(give_log);
  return give_log ? -log(high - low) : 1 / (high - low);
}

NM_FUNCTION double punif(double x, double low, double high, int lower_tail, int log_p) {
  NM_PASS_NAN(x, low, high);
  if (high < low || !R_FINITE(low) || !R_FINITE(high)) return ML_NAN;
  if (x >= high || x <= low) return nm_step(x >= high, lower_tail, log_p);
  const double share = (lower_tail ? x - low : high - x) / (high - low);
  return log_p ? log(share) : share;
}

NM_FUNCTION double qunif(double p, double low, double high, int lower_tail, int log_p) {
  NM_PASS_NAN(p, low, high);
  if (high < low || !R_FINITE(low) || !R_FINITE(high) || !nm_is_probability(p, log_p))
    return ML_NAN;
  if (high == low) return low;
  const double share = log_p ? (lower_tail ? exp(p) : -expm1(p)) : (lower_tail ? p : 1 - p);
  return low + share * (high - low);
}
