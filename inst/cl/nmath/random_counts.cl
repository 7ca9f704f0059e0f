// Random counts, by inversion.
// @provides: rbinom, rpois, rnbinom, rnbinom_mu
// @depends: binomial, negative_binomial, poisson, random
// @includes: nmath

NM_FUNCTION double rbinom(random_stream* stream, double size, double prob) {
  return qbinom(unif_rand(stream), size, prob, 1, 0);
}

NM_FUNCTION double rpois(random_stream* stream, double lambda) {
  return qpois(unif_rand(stream), lambda, 1, 0);
}

NM_FUNCTION double rnbinom(random_stream* stream, double size, double prob) {
  return qnbinom(unif_rand(stream), size, prob, 1, 0);
}

NM_FUNCTION double rnbinom_mu(random_stream* stream, double size, double mu) {
  return qnbinom_mu(unif_rand(stream), size, mu, 1, 0);
}
