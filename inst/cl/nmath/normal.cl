// The normal distribution.
// @provides: dnorm, pnorm, qnorm, dnorm4, pnorm5, qnorm5
// @depends: dpq, special
// @includes: nmath

#define dnorm4 dnorm
#define pnorm5 pnorm
#define qnorm5 qnorm

NM_FUNCTION double dnorm(double x, double mean, double sd, int give_log) {
  NM_PASS_NAN(x, mean, sd);
  if (sd < 0) return ML_NAN;
  if (sd == ML_POSINF) return nm_zero(give_log);
  if (!R_FINITE(x) && x == mean) return ML_NAN;
  if (sd == 0) return nm_spike(x == mean, give_log);
  const double z = (x - mean) / sd;
  const double log_density = -0.5 * z * z - M_LN_SQRT_2PI;
  return give_log ? log_density - log(sd) : exp(log_density) / sd;
}

NM_FUNCTION double pnorm(double x, double mean, double sd, int lower_tail, int log_p) {
  NM_PASS_NAN(x, mean, sd);
  if (sd < 0 || (!R_FINITE(x) && x == mean)) return ML_NAN;
  const double z = (lower_tail ? x - mean : mean - x) / sd;
  if (!R_FINITE(z)) return nm_step(x >= mean, lower_tail, log_p);
  return log_p ? nm_log_normal_cdf(z) : 0.5 * erfc(-z / NM_SQRT2);
}

// Halley's method, from formula 26.2.23 of Abramowitz and Stegun, which is within 0.00045.
NM_SHARED double nm_standard_quantile(double p, int lower_tail, int log_p) {
  const nm_tail tail = nm_smaller_tail(p, lower_tail, log_p);
  const double t = NM_SQRT2 * sqrt(-tail.log_p);
  if (t > 1e9) return tail.is_lower ? -t : t;
  const double middle = fabs(nm_beyond_half(p, lower_tail, log_p));
  double z = middle < 0.01 ? 2.5066282746310002 * middle
                           : t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                                     (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
  for (int i = 0; i < (t > 10 ? 3 : 2); ++i) {
    const double log_density = -0.5 * z * z - M_LN_SQRT_2PI;
    if (middle < 0.25) {
      const double step = (middle - 0.5 * erf(z / NM_SQRT2)) * exp(-log_density);
      z += step / (1 - step * z / 2);
    } else {
      const double log_tail = nm_log_normal_cdf(-z);
      const double hazard = z > 1e3 ? z + 1 / z : exp(log_density - log_tail);
      const double step = (log_tail - tail.log_p) / hazard;
      z += step / (1 + step * (hazard - z) / 2);
    }
  }
  return tail.is_lower ? -z : z;
}

NM_FUNCTION double qnorm(double p, double mean, double sd, int lower_tail, int log_p) {
  NM_PASS_NAN(p, mean, sd);
  NM_QUANTILE_ENDS(ML_NEGINF, ML_POSINF);
  if (sd < 0) return ML_NAN;
  return sd == 0 ? mean : mean + sd * nm_standard_quantile(p, lower_tail, log_p);
}
