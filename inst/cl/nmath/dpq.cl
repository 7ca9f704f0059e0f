// R's conventions for `give_log`, `lower_tail` and `log_p`.
// @provides: log1mexp, log1pexp, logspace_add, logspace_sub
// @depends: nmath
// @includes: nmath

// A sum keeps R's NA apart from other NaNs.
#define NM_PASS_NAN(x, a, b) \
  if (ISNAN(x) || ISNAN(a) || ISNAN(b)) return (x) + (a) + (b)

// Returns from a quantile function if `p` is no probability, or is 0 or 1.
#define NM_QUANTILE_ENDS(left, right)                      \
  if (!nm_is_probability(p, log_p)) return ML_NAN;         \
  if (p == nm_step(false, lower_tail, log_p)) return left; \
  if (p == nm_step(true, lower_tail, log_p)) return right

// log(1 - exp(-x)), as in Maechler (2012), "Accurately computing log(1 - exp(-|a|))".
NM_SHARED double log1mexp(double x) { return x <= NM_LN2 ? log(-expm1(-x)) : log1p(-exp(-x)); }

NM_FUNCTION double log1pexp(double x) { return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x)); }

NM_FUNCTION double logspace_add(double log_x, double log_y) {
  if (log_x == log_y) return log_x + NM_LN2;
  return fmax(log_x, log_y) + log1p(exp(-fabs(log_x - log_y)));
}

NM_FUNCTION double logspace_sub(double log_x, double log_y) {
  return log_y == ML_NEGINF ? log_x : log_x + log1mexp(log_x - log_y);
}

// Also where the quotient itself would overflow or lose digits.
NM_SHARED double nm_log_ratio(double x, double y) {
  const double ratio = x / y;
  return ratio >= NM_TINY && ratio < ML_POSINF ? log(ratio) : log(x) - log(y);
}

NM_FUNCTION double nm_density(double log_density, int give_log) {
  return give_log ? log_density : exp(log_density);
}

NM_FUNCTION double nm_zero(int give_log) { return give_log ? ML_NEGINF : 0.0; }

// The density of a distribution that has one value.
NM_FUNCTION double nm_spike(bool is_there, int give_log) {
  return is_there ? ML_POSINF : nm_zero(give_log);
}

// A distribution function where it is 1 if `has_risen`, and otherwise 0.
NM_FUNCTION double nm_step(bool has_risen, int lower_tail, int log_p) {
  return has_risen == (lower_tail != 0) ? (log_p ? 0.0 : 1.0) : nm_zero(log_p);
}

NM_FUNCTION bool nm_is_probability(double p, int log_p) {
  return log_p ? p <= 0 : p >= 0 && p <= 1;
}

// R takes a number this near a whole one for it.
NM_FUNCTION bool nm_is_whole(double x) { return !(fabs(x - round(x)) > 1e-7 * fmax(1.0, fabs(x))); }

// A probability as the logarithm of one tail, which is near 0 only if it has all its digits there.
typedef struct {
  double log_p;
  bool is_lower;
} nm_tail;

NM_SHARED double nm_probability(nm_tail tail, int lower_tail, int log_p) {
  if (tail.is_lower == (lower_tail != 0)) return nm_density(tail.log_p, log_p);
  return log_p ? log1mexp(-tail.log_p) : -expm1(tail.log_p);
}

NM_SHARED nm_tail nm_smaller_tail(double p, int lower_tail, int log_p) {
  const bool is_small = p <= (log_p ? -NM_LN2 : 0.5);
  const nm_tail tail = {is_small ? (log_p ? p : log(p)) : log(log_p ? -expm1(p) : 1 - p),
                        is_small == (lower_tail != 0)};
  return tail;
}

NM_FUNCTION double nm_log_upper_tail(double p, int lower_tail, int log_p) {
  if (lower_tail) return log_p ? log1mexp(-p) : log1p(-p);
  return log_p ? p : log(p);
}

// The lower tail less a half, with all its digits near the median.
NM_FUNCTION double nm_beyond_half(double p, int lower_tail, int log_p) {
  const double beyond = log_p ? expm1(p + NM_LN2) / 2 : p - 0.5;
  return lower_tail ? beyond : -beyond;
}
