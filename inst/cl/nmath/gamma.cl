// The gamma and chi-squared distributions. As in R's C interface, the gamma takes the scale.
// @provides: dgamma, pgamma, qgamma, dchisq, pchisq, qchisq
// @depends: incomplete_gamma
// @includes: nmath

NM_FUNCTION double dgamma(double x, double shape, double scale, int give_log) {
  NM_PASS_NAN(x, shape, scale);
  if (shape < 0 || scale <= 0) return ML_NAN;
  if (x < 0 || shape == 0) return nm_spike(x == 0, give_log);
  if (x == 0 && shape != 1) return nm_spike(shape < 1, give_log);
  if (x == ML_POSINF || shape == ML_POSINF || x / scale == ML_POSINF) return nm_zero(give_log);
  const bool is_steep = shape < 1;
  const double log_term =
      nm_log_poisson(is_steep ? shape : shape - 1, x / scale, nm_log_ratio(x, scale));
  return nm_density(log_term + (is_steep ? nm_log_ratio(shape, x) : -log(scale)), give_log);
}

NM_FUNCTION double pgamma(double x, double shape, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(x, shape, scale);
  const double z = x / scale;
  if (shape < 0 || scale <= 0 || ISNAN(z)) return ML_NAN;
  if (x <= 0 || scale == ML_POSINF) return nm_step(false, lower_tail, log_p);
  if (shape == 0 || z == ML_POSINF) return nm_step(true, lower_tail, log_p);
  if (shape == ML_POSINF) return nm_step(false, lower_tail, log_p);
  return nm_probability(nm_incomplete_gamma(shape, z, nm_log_ratio(x, scale)).tail, lower_tail,
                        log_p);
}

NM_FUNCTION double qgamma(double p, double shape, double scale, int lower_tail, int log_p) {
  NM_PASS_NAN(p, shape, scale);
  NM_QUANTILE_ENDS(0.0, ML_POSINF);
  if (shape < 0 || scale <= 0) return ML_NAN;
  if (shape == 0) return 0;
  if (shape == ML_POSINF || scale == ML_POSINF) return shape * scale;
  return nm_gamma_root(nm_smaller_tail(p, lower_tail, log_p), shape, scale);
}

NM_FUNCTION double dchisq(double x, double df, int give_log) {
  return dgamma(x, df / 2, 2.0, give_log);
}

NM_FUNCTION double pchisq(double x, double df, int lower_tail, int log_p) {
  return pgamma(x, df / 2, 2.0, lower_tail, log_p);
}

NM_FUNCTION double qchisq(double p, double df, int lower_tail, int log_p) {
  return qgamma(p, df / 2, 2.0, lower_tail, log_p);
}
