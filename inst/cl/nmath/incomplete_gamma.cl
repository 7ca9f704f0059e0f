// The regularised incomplete gamma function, and its inverse.
// @provides: nm_incomplete_gamma, nm_gamma_root, nm_log_poisson
// @depends: bd0, gammafn, incomplete
// @includes: nmath

// log(x^a exp(-x) / gamma(1 + a))
NM_SHARED double nm_log_poisson(double a, double x, double log_x) {
  if (a < NM_STIRLING_FROM) return (a == 0 ? 0 : a * log_x) - x - lgamma1p(a);
  const double log_ratio = x >= NM_TINY ? nm_log_ratio(x, a) : log_x - log(a);
  return -nm_deviance(a, x - a, log_ratio) - stirlerr(a) - 0.5 * log(a) - M_LN_SQRT_2PI;
}

// For finite a > 0 and finite x. `log_x` stands in where x has underflowed.
NM_SHARED nm_integral nm_incomplete_gamma(double a, double x, double log_x) {
  const double log_front = nm_log_poisson(a, x, log_x) + log(a);
  const double lambda = a - x;
  if (a > NM_HUGE_SHAPE && fabs(lambda) < 3 * sqrt(a))
    return nm_near_mean(lambda, 1 / a, 0.0, log_front);
  if (lambda <= -1) {
    // Legendre's fraction: the even part of 8.9.2 in the NIST Digital Library. Its terms are scaled
    // so that they can't overflow.
    const double unit = 1 / (1 - lambda);
    nm_fraction fraction = nm_start_fraction(1.0);
    double n = 1;
    while (nm_extend(&fraction, n * unit * ((a - n) * unit), 1 + 2 * n * unit) && n < NM_MOST_TERMS)
      n += 1;
    return nm_from_slope(fraction.value * (1 - lambda), false, log_front);
  }
  if (a < 1) {
    // The series 8.7.1, whose logarithm keeps its digits as the lower tail nears 1.
    double sum = 0;
    double power = 1;
    for (int n = 1; fabs(power) > NM_EPSILON / 64; ++n) {
      power *= -x / n;
      sum += power / (a + n);
    }
    return nm_from_tail(a * log_x - lgamma1p(a) + log1p(a * sum), true, log_front);
  }
  // The limit of incomplete_beta.cl's fraction as b grows.
  nm_fraction fraction = nm_start_fraction(a / (a + 1) * (lambda + 1));
  double inverse = 1 / (a + 1);
  for (double n = 1; n < NM_MOST_TERMS; n += 1) {
    const double part = x * inverse;
    inverse = 1 / (a + 2 * n + 1);
    if (!nm_extend(&fraction, (a + n - 1) * part * part * n,
                   n + n * part + (a + n) * inverse * (lambda + 1 + 2 * n)))
      break;
  }
  return nm_from_slope(fraction.value, true, log_front);
}

// The quantile for a scale of 1, starting from that of Wilson and Hilferty (1931).
NM_SHARED double nm_gamma_root(nm_tail target, double a, double scale) {
  const double most = 709.782712893384;
  const double z = qnorm(target.log_p, 0.0, 1.0, target.is_lower, 1);
  const double cube_root = 1 - 1 / (9 * a) + z / (3 * sqrt(a));
  // Any x that leaves this lower tail is above the first term's.
  const double least = (nm_probability(target, 1, 1) + lgamma1p(a)) / a;
  const double guess = cube_root > 0 ? fmax(log(a) + 3 * log(cube_root), least) : least;
  if (a > 1e20 && z * z < a * 1e-12) return a * cube_root * cube_root * cube_root * scale;
  nm_root root = nm_start_root(target, guess, -1500.0, most);
  while (nm_improve(&root, nm_incomplete_gamma(a, exp(root.u), root.u))) continue;
  return root.u > -700 ? exp(root.u) * scale : exp(root.u + log(scale));
}
