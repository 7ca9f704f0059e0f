// The negative binomial distribution, by its probability or by its mean.
// @provides: dnbinom, pnbinom, qnbinom, dnbinom_mu, pnbinom_mu, qnbinom_mu
// @depends: incomplete_beta, poisson
// @includes: nmath

// In these three, s.x is the probability of a success.
NM_FUNCTION double nm_dnbinom(double x, double size, nm_shares s, int give_log) {
  if (x < 0 || x == ML_POSINF || !nm_is_whole(x)) return nm_zero(give_log);
  const double k = round(x);
  if (k == 0) return nm_density(size == 0 || s.log_x == 0 ? 0 : size * s.log_x, give_log);
  if (size == 0 || size == ML_POSINF) return nm_zero(give_log);
  return nm_density(nm_log_beta_front(size, k, s) - log(k), give_log);
}

NM_FUNCTION double nm_pnbinom(double x, double size, nm_shares s, int lower_tail, int log_p) {
  if (x < 0 || x == ML_POSINF || size == 0 || s.y == 0) return nm_step(x >= 0, lower_tail, log_p);
  return nm_probability(nm_incomplete_beta(size, floor(x + 1e-7) + 1, s).tail, lower_tail, log_p);
}

NM_FUNCTION double nm_qnbinom(double p, double size, nm_shares s, int lower_tail, int log_p) {
  if (size == 0 || s.y == 0) return 0;
  NM_QUANTILE_ENDS(0.0, ML_POSINF);
  if (size == ML_POSINF || s.x == 0) return ML_NAN;
  const double root = sqrt(size * s.y);
  nm_count count = nm_start_count(p, lower_tail, log_p, size * s.y / s.x, root / s.x,
                                  (1 + s.y) / root, ML_POSINF);
  while (nm_narrow(&count, nm_pnbinom(count.k, size, s, count.target.is_lower, 1))) continue;
  return count.high;
}

NM_FUNCTION double dnbinom(double x, double size, double prob, int give_log) {
  NM_PASS_NAN(x, size, prob);
  if (size < 0 || prob <= 0 || prob > 1) return ML_NAN;
  return nm_dnbinom(x, size, nm_shares_of(prob), give_log);
}

NM_FUNCTION double pnbinom(double x, double size, double prob, int lower_tail, int log_p) {
  NM_PASS_NAN(x, size, prob);
  if (size < 0 || size == ML_POSINF || prob <= 0 || prob > 1) return ML_NAN;
  return nm_pnbinom(x, size, nm_shares_of(prob), lower_tail, log_p);
}

NM_FUNCTION double qnbinom(double p, double size, double prob, int lower_tail, int log_p) {
  NM_PASS_NAN(p, size, prob);
  if (size == 0 && prob == 0) return 0;
  if (size < 0 || prob <= 0 || prob > 1) return ML_NAN;
  return nm_qnbinom(p, size, nm_shares_of(prob), lower_tail, log_p);
}

NM_FUNCTION nm_shares nm_shares_for_mean(double size, double mu) {
  return nm_shares_at_odds(size / mu, nm_log_ratio(size, mu));
}

NM_FUNCTION double dnbinom_mu(double x, double size, double mu, int give_log) {
  NM_PASS_NAN(x, size, mu);
  if (size < 0 || mu < 0) return ML_NAN;
  if (size == ML_POSINF) return dpois(x, mu, give_log);
  return nm_dnbinom(x, size, nm_shares_for_mean(size, mu), give_log);
}

NM_FUNCTION double pnbinom_mu(double x, double size, double mu, int lower_tail, int log_p) {
  NM_PASS_NAN(x, size, mu);
  if (size < 0 || mu < 0 || mu == ML_POSINF) return ML_NAN;
  if (size == ML_POSINF) return ppois(x, mu, lower_tail, log_p);
  return nm_pnbinom(x, size, nm_shares_for_mean(size, mu), lower_tail, log_p);
}

NM_FUNCTION double qnbinom_mu(double p, double size, double mu, int lower_tail, int log_p) {
  NM_PASS_NAN(p, size, mu);
  if (size == ML_POSINF) return qpois(p, mu, lower_tail, log_p);
  if (size == 0 || mu == 0) return 0;
  if (size < 0 || mu < 0) return ML_NAN;
  return nm_qnbinom(p, size, nm_shares_for_mean(size, mu), lower_tail, log_p);
}
