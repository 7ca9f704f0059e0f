// The beta distribution.
// @provides: dbeta, pbeta, qbeta
// @depends: incomplete_beta
// @includes: nmath

NM_FUNCTION bool nm_is_limiting_beta(double a, double b) {
  return a == 0 || b == 0 || a == ML_POSINF || b == ML_POSINF;
}

// Where such a distribution has its mass, unless both shapes are 0: then each end has half.
NM_FUNCTION double nm_beta_limit(double a, double b) { return a == b ? 0.5 : (a < b ? 0.0 : 1.0); }

NM_FUNCTION double dbeta(double x, double a, double b, int give_log) {
  NM_PASS_NAN(x, a, b);
  if (a < 0 || b < 0) return ML_NAN;
  if (x < 0 || x > 1) return nm_zero(give_log);
  if (a == 0 && b == 0) return nm_spike(x == 0 || x == 1, give_log);
  if (nm_is_limiting_beta(a, b)) return nm_spike(x == nm_beta_limit(a, b), give_log);
  if (x == 0 || x == 1) {
    const double near = x == 0 ? a : b;
    const double far = x == 0 ? b : a;
    return near == 1 ? (give_log ? log(far) : far) : nm_spike(near < 1, give_log);
  }
  const nm_shares s = nm_shares_of(x);
  if (fmin(a, b) < NM_STIRLING_FROM)
    return nm_density((a - 1) * s.log_x + (b - 1) * s.log_y - lbeta(a, b), give_log);
  return nm_density(nm_log_beta_front(a, b, s) - s.log_x - s.log_y, give_log);
}

NM_FUNCTION double pbeta(double x, double a, double b, int lower_tail, int log_p) {
  NM_PASS_NAN(x, a, b);
  if (a < 0 || b < 0) return ML_NAN;
  if (x <= 0 || x >= 1) return nm_step(x >= 1, lower_tail, log_p);
  if (a == 0 && b == 0) return log_p ? -NM_LN2 : 0.5;
  if (nm_is_limiting_beta(a, b)) return nm_step(x >= nm_beta_limit(a, b), lower_tail, log_p);
  return nm_probability(nm_incomplete_beta(a, b, nm_shares_of(x)).tail, lower_tail, log_p);
}

NM_FUNCTION double qbeta(double p, double a, double b, int lower_tail, int log_p) {
  NM_PASS_NAN(p, a, b);
  if (a < 0 || b < 0) return ML_NAN;
  NM_QUANTILE_ENDS(0.0, 1.0);
  if (a == 0 && b == 0) {
    const double beyond = nm_beyond_half(p, lower_tail, log_p);
    return beyond == 0 ? 0.5 : (beyond < 0 ? 0.0 : 1.0);
  }
  if (nm_is_limiting_beta(a, b)) return nm_beta_limit(a, b);
  const double u = nm_beta_root(nm_smaller_tail(p, lower_tail, log_p), a, b);
  return u > 0 ? 1 / (1 + exp(-u)) : exp(u) / (1 + exp(u));
}
