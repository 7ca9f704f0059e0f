// Student's t distribution. t^2 / df is the odds of a beta with the shapes 1/2 and df / 2.
// @provides: dt, pt, qt
// @depends: incomplete_beta
// @includes: nmath

NM_FUNCTION nm_shares nm_t_shares(double x, double df) {
  return nm_shares_at_odds(x / df * x, 2 * nm_log_ratio(fabs(x), sqrt(df)));
}

NM_FUNCTION double dt(double x, double df, int give_log) {
  NM_PASS_NAN(x, df, 0.0);
  if (df <= 0) return ML_NAN;
  if (df == ML_POSINF) return dnorm(x, 0.0, 1.0, give_log);
  return nm_density((df + 1) / 2 * nm_t_shares(x, df).log_y - lbeta(0.5, df / 2) - 0.5 * log(df),
                    give_log);
}

NM_FUNCTION double pt(double x, double df, int lower_tail, int log_p) {
  NM_PASS_NAN(x, df, 0.0);
  if (df <= 0) return ML_NAN;
  if (df == ML_POSINF || x == 0 || !R_FINITE(x)) return pnorm(x, 0.0, 1.0, lower_tail, log_p);
  const nm_tail inside = nm_incomplete_beta(0.5, df / 2, nm_t_shares(x, df)).tail;
  const nm_tail tail = {nm_probability(inside, 0, 1) - NM_LN2, x < 0};
  return nm_probability(tail, lower_tail, log_p);
}

NM_FUNCTION double qt(double p, double df, int lower_tail, int log_p) {
  NM_PASS_NAN(p, df, 0.0);
  NM_QUANTILE_ENDS(ML_NEGINF, ML_POSINF);
  if (df <= 0) return ML_NAN;
  if (df == ML_POSINF) return qnorm(p, 0.0, 1.0, lower_tail, log_p);
  const double beyond = nm_beyond_half(p, lower_tail, log_p);
  if (beyond == 0) return 0;
  const bool is_central = fabs(beyond) < 0.25;
  const nm_tail target = {
      is_central ? log(2 * fabs(beyond)) : nm_smaller_tail(p, lower_tail, log_p).log_p + NM_LN2,
      is_central};
  const double size = exp((nm_beta_root(target, 0.5, df / 2) + log(df)) / 2);
  return beyond < 0 ? -size : size;
}
