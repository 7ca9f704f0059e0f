// The binomial distribution.
// @provides: dbinom, pbinom, qbinom
// @depends: beta, counts
// @includes: nmath

NM_FUNCTION double dbinom(double x, double size, double prob, int give_log) {
  NM_PASS_NAN(x, size, prob);
  if (prob < 0 || prob > 1 || size < 0 || !nm_is_whole(size)) return ML_NAN;
  if (x < 0 || x == ML_POSINF || !nm_is_whole(x)) return nm_zero(give_log);
  const double k = round(x);
  const double n = round(size);
  if (k == 0 && (n == 0 || prob == 0)) return nm_density(0.0, give_log);
  if (k > n || (n == ML_POSINF && prob == 1)) return nm_zero(give_log);
  if (n == ML_POSINF) return k == 0 || prob == 0 ? nm_zero(give_log) : ML_NAN;
  if (k == 0 || k == n) return nm_density(n * (k == 0 ? log1p(-prob) : log(prob)), give_log);
  return nm_density(nm_log_beta_front(k, n - k, nm_shares_of(prob)) + log(1 / k + 1 / (n - k)),
                    give_log);
}

NM_FUNCTION double pbinom(double x, double size, double prob, int lower_tail, int log_p) {
  NM_PASS_NAN(x, size, prob);
  if (prob < 0 || prob > 1 || size < 0 || size == ML_POSINF || !nm_is_whole(size)) return ML_NAN;
  const double k = floor(x + 1e-7);
  if (x < 0 || k >= round(size)) return nm_step(x >= 0, lower_tail, log_p);
  return pbeta(prob, k + 1, round(size) - k, !lower_tail, log_p);
}

NM_FUNCTION double qbinom(double p, double size, double prob, int lower_tail, int log_p) {
  NM_PASS_NAN(p, size, prob);
  if (prob < 0 || prob > 1 || size < 0 || size == ML_POSINF) return ML_NAN;
  size = rint(size);
  NM_QUANTILE_ENDS(0.0, size);
  if (prob == 0 || prob == 1 || size == 0) return prob * size;
  const double sd = sqrt(size * prob * (1 - prob));
  nm_count count = nm_start_count(p, lower_tail, log_p, size * prob, sd, (1 - 2 * prob) / sd, size);
  while (nm_narrow(&count, pbinom(count.k, size, prob, count.target.is_lower, 1))) continue;
  return count.high;
}
