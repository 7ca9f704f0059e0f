// The search for a quantile of a distribution on 0, 1, 2 and so on.
// @provides: nm_count
// @depends: normal
// @includes: nmath

// The quantile is above `low` and at most `high`. Strides double from a guess until they pass it,
// and then bisection takes over.
typedef struct {
  nm_tail target;
  double k;
  double low;
  double high;
  double stride;
} nm_count;

// The guess is that of Cornish and Fisher.
NM_FUNCTION nm_count nm_start_count(double p, int lower_tail, int log_p, double mean, double sd,
                                    double skewness, double most) {
  nm_tail target = nm_smaller_tail(p, lower_tail, log_p);
  const double z = qnorm(target.log_p, 0.0, 1.0, target.is_lower, 1);
  const double guess = round(mean + sd * (z + skewness * (z * z - 1) / 6));
  // So that a count's own probability gives it back, after rounding here and near 1.
  const double rounding = log_p || p <= 0.5 ? 0 : 2 * NM_EPSILON * exp(-target.log_p);
  const double slack = 1e-13 * (1 - target.log_p / 8) + fmin(rounding, 0.5);
  target.log_p += target.is_lower ? -slack : slack;
  const nm_count count = {target, fmax(0.0, fmin(guess, fmin(most - 1, 1e308))), -1, most, 1};
  return count;
}

// Takes the target's tail at count->k as a logarithm, and returns whether another is needed. The
// answer is then count->high.
NM_FUNCTION bool nm_narrow(nm_count* count, double log_p) {
  const bool is_enough =
      count->target.is_lower ? log_p >= count->target.log_p : log_p <= count->target.log_p;
  if (is_enough) count->high = count->k;
  if (!is_enough) count->low = count->k;
  const double stride = fmax(count->stride, count->k * NM_EPSILON);
  count->stride = 2 * stride;
  count->k += is_enough ? -stride : stride;
  if (!(count->k > count->low && count->k < count->high))
    count->k = floor(count->low / 2 + count->high / 2);
  return count->k > count->low && count->k < count->high;
}
