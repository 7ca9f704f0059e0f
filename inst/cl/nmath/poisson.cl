// The Poisson distribution.
// @provides: dpois, ppois, qpois
// @depends: counts, gamma
// @includes: nmath

NM_FUNCTION double dpois(double x, double lambda, int give_log) {
  NM_PASS_NAN(x, lambda, 0.0);
  if (lambda < 0) return ML_NAN;
  if (x < 0 || x == ML_POSINF || lambda == ML_POSINF || !nm_is_whole(x)) return nm_zero(give_log);
  return nm_density(nm_log_poisson(round(x), lambda, log(lambda)), give_log);
}

NM_FUNCTION double ppois(double x, double lambda, int lower_tail, int log_p) {
  NM_PASS_NAN(x, lambda, 0.0);
  if (lambda < 0) return ML_NAN;
  if (x < 0 || x == ML_POSINF) return nm_step(x >= 0, lower_tail, log_p);
  return pgamma(lambda, floor(x + 1e-7) + 1, 1.0, !lower_tail, log_p);
}

NM_FUNCTION double qpois(double p, double lambda, int lower_tail, int log_p) {
  NM_PASS_NAN(p, lambda, 0.0);
  if (lambda < 0 || lambda == ML_POSINF || !nm_is_probability(p, log_p)) return ML_NAN;
  if (lambda == 0) return 0;
  NM_QUANTILE_ENDS(0.0, ML_POSINF);
  nm_count count =
      nm_start_count(p, lower_tail, log_p, lambda, sqrt(lambda), 1 / sqrt(lambda), ML_POSINF);
  while (nm_narrow(&count, ppois(count.k, lambda, count.target.is_lower, 1))) continue;
  return count.high;
}
