// The log-normal distribution.
// @provides: dlnorm, plnorm, qlnorm
// @depends: normal
// @includes: nmath

NM_FUNCTION double dlnorm(double x, double meanlog, double sdlog, int give_log) {
  NM_PASS_NAN(x, meanlog, sdlog);
  if (sdlog < 0 || (x == ML_POSINF && meanlog == ML_POSINF)) return ML_NAN;
  if (sdlog == 0) return nm_spike(log(x) == meanlog, give_log);
  if (x <= 0) return nm_zero(give_log);
  const double z = (log(x) - meanlog) / sdlog;
  return nm_density(-0.5 * z * z - M_LN_SQRT_2PI - log(x) - log(sdlog), give_log);
}

NM_FUNCTION double plnorm(double x, double meanlog, double sdlog, int lower_tail, int log_p) {
  NM_PASS_NAN(x, meanlog, sdlog);
  if (sdlog < 0) return ML_NAN;
  if (x <= 0) return nm_step(false, lower_tail, log_p);
  return pnorm(log(x), meanlog, sdlog, lower_tail, log_p);
}

NM_FUNCTION double qlnorm(double p, double meanlog, double sdlog, int lower_tail, int log_p) {
  return exp(qnorm(p, meanlog, sdlog, lower_tail, log_p));
}
