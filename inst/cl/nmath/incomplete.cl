// What the incomplete gamma and beta functions share. Each is a distribution function in u, which
// is log(x) or the log odds, and in which its logarithm is concave.
// @provides: nm_integral, nm_fraction, nm_root
// @depends: normal
// @includes: nmath

typedef struct {
  nm_tail tail;
  // The logarithm of the density in u.
  double log_front;
  // That density over the tail.
  double slope;
} nm_integral;

NM_FUNCTION nm_integral nm_from_tail(double log_tail, bool is_lower, double log_front) {
  const nm_integral found = {{log_tail, is_lower}, log_front, exp(log_front - log_tail)};
  return found;
}

NM_FUNCTION nm_integral nm_from_slope(double slope, bool is_lower, double log_front) {
  const nm_integral found = {{log_front - log(slope), is_lower}, log_front, slope};
  return found;
}

// Near the mean, a continued fraction takes about 10 a^(1/3) terms, for the smaller shape `a`.
// Beyond this shape and within three standard deviations, nm_near_mean() is as good.
#define NM_HUGE_SHAPE 1e9
#define NM_MOST_TERMS 100000

// The saddle-point formula of Lugannani and Rice (1980), expanded in `lambda`, which is a - x for
// the gamma and a - (a + b) x for the beta. `over_b` is 0 for the gamma.
NM_SHARED nm_integral nm_near_mean(double lambda, double over_a, double over_b, double log_front) {
  const double at = lambda * over_a;
  const double bt = lambda * over_b;
  const double spread = sqrt(over_a + over_b);
  const double skew = 2.0 / 3 * (over_a - over_b) + (at * over_a - at * over_b + bt * over_b) / 2;
  const double fifth = 0.4 * (at - bt) * (at * at + bt * bt);
  const double w = -lambda * spread * sqrt(1 + lambda * skew + fifth);
  const double shift = dnorm(w, 0.0, 1.0, 0) * skew / (2 * spread) * (1 - 0.75 * lambda * skew);
  const double tail = pnorm(-fabs(w), 0.0, 1.0, 1, 0) + (w < 0 ? shift : -shift);
  return nm_from_tail(log(tail), w < 0, log_front);
}

// b0 + a1 / (b1 + a2 / (b2 + ...)), summed as the differences of its convergents (Steed's method).
typedef struct {
  double value;
  double change;
  double ratio;
} nm_fraction;

NM_FUNCTION nm_fraction nm_start_fraction(double b0) {
  const nm_fraction fraction = {b0, -1, 0};
  return fraction;
}

// Returns whether more terms are needed.
NM_FUNCTION bool nm_extend(nm_fraction* fraction, double a, double b) {
  const double earlier = fraction->ratio;
  fraction->ratio = 1 / (b + a * earlier);
  fraction->change *= -a * (earlier == 0 ? 1 : earlier) * fraction->ratio;
  fraction->value += fraction->change;
  return fabs(fraction->change) > NM_EPSILON / 8 * fabs(fraction->value);
}

// Newton's method for the u at which a tail has a given size, with bisection where that is slow.
typedef struct {
  nm_tail target;
  double u;
  double low;
  double high;
  double last_step;
  double step_before;
} nm_root;

NM_FUNCTION nm_root nm_start_root(nm_tail target, double guess, double low, double high) {
  const nm_root root = {target, fmin(fmax(guess, low), high), low, high, ML_POSINF, ML_POSINF};
  return root;
}

// Takes the integral at root->u, and returns whether another is needed.
NM_FUNCTION bool nm_improve(nm_root* root, nm_integral at) {
  const bool is_lower = root->target.is_lower;
  const double log_p = nm_probability(at.tail, is_lower, 1);
  const double slope = at.tail.is_lower == is_lower ? at.slope : exp(at.log_front - log_p);
  const double lack = is_lower ? root->target.log_p - log_p : log_p - root->target.log_p;
  if (lack == 0 || ISNAN(lack)) return false;
  if (lack > 0) root->low = root->u;
  if (lack < 0) root->high = root->u;
  double step = lack / slope;
  const double close = 2 * NM_EPSILON * fmax(1.0, fabs(root->u));
  // The next step would be smaller by about the factor `lack`.
  const bool is_last = R_FINITE(slope) && fabs(step) * fmin(1.0, fabs(lack)) < close / 64 &&
                       fabs(step) < 1e-9;
  const bool is_inside = root->u + step > root->low && root->u + step < root->high;
  if (!is_last && !(is_inside && fabs(step) < root->step_before / 2))
    step = (root->low + root->high) / 2 - root->u;
  root->step_before = root->last_step;
  root->last_step = fabs(step);
  root->u += step;
  return !is_last && root->high - root->low > close;
}
