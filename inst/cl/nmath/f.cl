// The F distribution. x df1 / df2 is the odds of a beta with half of each as its shapes.
// @provides: df, pf, qf
// @depends: gamma, incomplete_beta
// @includes: nmath

NM_FUNCTION nm_shares nm_f_shares(double x, double df1, double df2) {
  return nm_shares_at_odds(x * (df1 / df2), nm_log_ratio(x, df2 / df1));
}

NM_FUNCTION double df(double x, double df1, double df2, int give_log) {
  NM_PASS_NAN(x, df1, df2);
  if (df1 <= 0 || df2 <= 0) return ML_NAN;
  if (x < 0 || x == ML_POSINF) return nm_zero(give_log);
  if (x == 0) return df1 == 2 ? nm_density(0.0, give_log) : nm_spike(df1 < 2, give_log);
  if (df1 == ML_POSINF && df2 == ML_POSINF) return nm_spike(x == 1, give_log);
  if (df2 == ML_POSINF) return dgamma(x, df1 / 2, 2 / df1, give_log);
  if (df1 == ML_POSINF)
    return nm_density(dgamma(1 / x, df2 / 2, 2 / df2, 1) - 2 * log(x), give_log);
  const nm_shares s = nm_f_shares(x, df1, df2);
  // This has no large terms that cancel near 0.
  if (df1 == 2) return nm_density((df2 / 2 + 1) * s.log_y, give_log);
  return nm_density(nm_log_beta_front(df1 / 2, df2 / 2, s) - log(x), give_log);
}

NM_FUNCTION double pf(double x, double df1, double df2, int lower_tail, int log_p) {
  NM_PASS_NAN(x, df1, df2);
  if (df1 <= 0 || df2 <= 0) return ML_NAN;
  if (x <= 0 || x == ML_POSINF) return nm_step(x > 0, lower_tail, log_p);
  if (df1 == ML_POSINF && df2 == ML_POSINF)
    return x == 1 ? (log_p ? -NM_LN2 : 0.5) : nm_step(x > 1, lower_tail, log_p);
  if (df1 == ML_POSINF || df2 == ML_POSINF) {
    const bool is_inverse = df1 == ML_POSINF;
    return pchisq(is_inverse ? df2 / x : x * df1, fmin(df1, df2), is_inverse == !lower_tail, log_p);
  }
  return nm_probability(nm_incomplete_beta(df1 / 2, df2 / 2, nm_f_shares(x, df1, df2)).tail,
                        lower_tail, log_p);
}

NM_FUNCTION double qf(double p, double df1, double df2, int lower_tail, int log_p) {
  NM_PASS_NAN(p, df1, df2);
  if (df1 <= 0 || df2 <= 0) return ML_NAN;
  NM_QUANTILE_ENDS(0.0, ML_POSINF);
  if (df1 == ML_POSINF && df2 == ML_POSINF) return 1;
  if (df1 == ML_POSINF || df2 == ML_POSINF) {
    const bool is_inverse = df1 == ML_POSINF;
    const double chisq = qchisq(p, fmin(df1, df2), is_inverse == !lower_tail, log_p);
    return is_inverse ? df2 / chisq : chisq / df1;
  }
  return exp(nm_beta_root(nm_smaller_tail(p, lower_tail, log_p), df1 / 2, df2 / 2) +
             log(df2 / df1));
}
