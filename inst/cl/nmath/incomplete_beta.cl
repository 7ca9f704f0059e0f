// The regularised incomplete beta function, and its inverse, after DiDonato and Morris (1992),
// "Significant digit computation of the incomplete beta function ratios".
// @provides: nm_incomplete_beta, nm_beta_root, nm_log_beta_front
// @depends: bd0, incomplete, lbeta
// @includes: nmath

// Two shares that add up to 1. The logarithms stand in where one has underflowed.
typedef struct {
  double x;
  double y;
  double log_x;
  double log_y;
} nm_shares;

NM_FUNCTION nm_shares nm_shares_of(double x) {
  const nm_shares shares = {x, 1 - x, log(x), log1p(-x)};
  return shares;
}

NM_FUNCTION nm_shares nm_swapped(nm_shares s) {
  const nm_shares shares = {s.y, s.x, s.log_y, s.log_x};
  return shares;
}

// For x / y, and its logarithm.
NM_FUNCTION nm_shares nm_shares_at_odds(double odds, double log_odds) {
  const double r = odds > 1 ? 1 / odds : odds;
  const nm_shares shares = {r / (1 + r), 1 / (1 + r), -fabs(log_odds) - log1p(r), -log1p(r)};
  return odds > 1 ? nm_swapped(shares) : shares;
}

// a y - b x, from the share that was not rounded.
NM_FUNCTION double nm_beta_lambda(double a, double b, nm_shares s) {
  return s.x <= s.y ? fma(-b, s.x, a) - a * s.x : fma(a, s.y, -b) + b * s.y;
}

// log(x^a y^b / beta(a, b))
NM_SHARED double nm_log_beta_front(double a, double b, nm_shares s) {
  if (fmin(a, b) < NM_STIRLING_FROM) return a * s.log_x + b * s.log_y - lbeta(a, b);
  const double lambda = nm_beta_lambda(a, b, s);
  const double log_x = s.x >= NM_TINY ? log(s.x * (1 + b / a)) : s.log_x + log1p(b / a);
  const double log_y = s.y >= NM_TINY ? log(s.y * (1 + a / b)) : s.log_y + log1p(a / b);
  return -nm_deviance(a, -lambda, log_x) - nm_deviance(b, lambda, log_y) -
         0.5 * log(1 / a + 1 / b) - M_LN_SQRT_2PI + stirlerr(a + b) - stirlerr(a) - stirlerr(b);
}

// The lower tail, for x up to (a + 1) / (a + b + 2).
NM_FUNCTION nm_integral nm_lower_beta(double a, double b, nm_shares s, double log_front) {
  if (a < 1) {
    // The power series, whose logarithm keeps its digits as the tail nears 1.
    double sum = 0;
    double power = 1;
    for (int n = 1; fabs(power) > NM_EPSILON / 64; ++n) {
      power *= (n - b) * s.x / n;
      sum += power / (a + n);
    }
    return nm_from_tail(a * s.log_x - lgamma1p(a) + nm_log_rising(b, a) + log1p(a * sum), true,
                        log_front);
  }
  const double lambda = nm_beta_lambda(a, b, s);
  nm_fraction fraction = nm_start_fraction(a / (a + 1) * (lambda + 1));
  double inverse = 1 / (a + 1);
  for (double n = 1; n < NM_MOST_TERMS; n += 1) {
    const double part = (b - n) * s.x * inverse * n;
    const double numerator = (a + n - 1) * inverse * ((a + b + n - 1) * s.x) * part;
    inverse = 1 / (a + 2 * n + 1);
    if (!nm_extend(&fraction, numerator,
                   n + part + (a + n) * inverse * (lambda + 1 + n * (1 + s.y))))
      break;
  }
  return nm_from_slope(fraction.value, true, log_front);
}

// For finite shapes and shares above 0.
NM_SHARED nm_integral nm_incomplete_beta(double a, double b, nm_shares s) {
  const double log_front = nm_log_beta_front(a, b, s);
  const double lambda = nm_beta_lambda(a, b, s);
  if (fmin(a, b) > NM_HUGE_SHAPE && fabs(lambda) * sqrt(1 / a + 1 / b) < 3)
    return nm_near_mean(lambda, 1 / a, 1 / b, log_front);
  const bool is_lower = lambda > s.x - s.y;
  nm_integral found =
      nm_lower_beta(is_lower ? a : b, is_lower ? b : a, is_lower ? s : nm_swapped(s), log_front);
  found.tail.is_lower = is_lower;
  return found;
}

// The quantile's log odds, which are roughly normal.
NM_SHARED double nm_beta_root(nm_tail target, double a, double b) {
  const double z = qnorm(target.log_p, 0.0, 1.0, target.is_lower, 1);
  nm_root root = nm_start_root(target, log(a / b) + z * sqrt(1 / a + 1 / b), -3000.0, 3000.0);
  while (nm_improve(&root, nm_incomplete_beta(a, b, nm_shares_at_odds(exp(root.u), root.u))))
    continue;
  return root.u;
}
