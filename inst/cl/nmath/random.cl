// Counter-based random numbers: each is a function of a seed, a stream's number and a count, so no
// draw depends on the device or on the order in which work items run. They are not R's own numbers.
// @provides: random_stream, start_stream, unif_rand, norm_rand, exp_rand
// @provides: runif, rnorm, rlnorm, rexp, rlogis, rcauchy, rweibull, rgamma, rchisq, rbeta, rt, rf
// @depends: cauchy, logistic, normal, weibull
// @includes: nmath

typedef struct {
  nm_u64 key;
  nm_u64 count;
} random_stream;

// Give each work item its own `number`, and each launch its own `seed`.
NM_FUNCTION random_stream start_stream(nm_u64 seed, nm_u64 number) {
  const random_stream stream = {nm_derive_key(nm_derive_key(seed, 0), number), 0};
  return stream;
}

// Strictly between 0 and 1, with 52 random bits.
NM_FUNCTION double unif_rand(random_stream* stream) {
  return ((double)(nm_derive_key(stream->key, stream->count++) >> 12) + 0.5) * 0x1p-52;
}

NM_FUNCTION double exp_rand(random_stream* stream) { return -log(unif_rand(stream)); }

// Box and Muller (1958).
NM_FUNCTION double norm_rand(random_stream* stream) {
  const double radius = sqrt(2 * exp_rand(stream));
  return radius * cos(2 * NM_PI * unif_rand(stream));
}

NM_FUNCTION double runif(random_stream* stream, double low, double high) {
  return high >= low && R_FINITE(high - low) ? low + (high - low) * unif_rand(stream) : ML_NAN;
}

NM_FUNCTION double rnorm(random_stream* stream, double mean, double sd) {
  return sd >= 0 && sd < ML_POSINF ? mean + sd * norm_rand(stream) : ML_NAN;
}

NM_FUNCTION double rlnorm(random_stream* stream, double meanlog, double sdlog) {
  return exp(rnorm(stream, meanlog, sdlog));
}

NM_FUNCTION double rexp(random_stream* stream, double scale) {
  return scale >= 0 && scale < ML_POSINF ? scale * exp_rand(stream) : ML_NAN;
}

NM_FUNCTION double rlogis(random_stream* stream, double location, double scale) {
  return qlogis(unif_rand(stream), location, scale, 1, 0);
}

NM_FUNCTION double rcauchy(random_stream* stream, double location, double scale) {
  return qcauchy(unif_rand(stream), location, scale, 1, 0);
}

NM_FUNCTION double rweibull(random_stream* stream, double shape, double scale) {
  return qweibull(unif_rand(stream), shape, scale, 1, 0);
}

// The logarithm of a draw, by Marsaglia and Tsang (2000), "A simple method for generating gamma
// variables".
NM_FUNCTION double nm_log_gamma_draw(random_stream* stream, double shape) {
  if (!(shape > 0 && shape < ML_POSINF)) return log(shape);
  const double boost = shape < 1 ? -exp_rand(stream) / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  while (true) {
    const double z = norm_rand(stream);
    const double t = z / (3 * sqrt(d));
    if (t <= -1) continue;
    const double log_v = 3 * log1p(t);
    // Beyond this size the test is all rounding, and refuses next to nothing.
    if (d > 1e12 || -exp_rand(stream) < z * z / 2 + d * (log_v - expm1(log_v)))
      return log(d) + log_v + boost;
  }
}

NM_FUNCTION double rgamma(random_stream* stream, double shape, double scale) {
  return scale >= 0 ? scale * exp(nm_log_gamma_draw(stream, shape)) : ML_NAN;
}

NM_FUNCTION double rchisq(random_stream* stream, double df) { return rgamma(stream, df / 2, 2.0); }

NM_FUNCTION double rbeta(random_stream* stream, double a, double b) {
  const double first = nm_log_gamma_draw(stream, a);
  return 1 / (1 + exp(nm_log_gamma_draw(stream, b) - first));
}

// Of a chi-squared draw over its degrees of freedom.
NM_FUNCTION double nm_log_mean_square(random_stream* stream, double df) {
  return df == ML_POSINF ? 0 : nm_log_gamma_draw(stream, df / 2) - log(df / 2);
}

NM_FUNCTION double rt(random_stream* stream, double df) {
  const double z = norm_rand(stream);
  return z * exp(-nm_log_mean_square(stream, df) / 2);
}

NM_FUNCTION double rf(random_stream* stream, double df1, double df2) {
  const double first = nm_log_mean_square(stream, df1);
  return exp(first - nm_log_mean_square(stream, df2));
}
