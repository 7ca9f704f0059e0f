// The derivatives of log(gamma(x)), which are the engine's own.
// @provides: digamma, trigamma, psigamma
// @depends: special
// @includes: nmath

NM_FUNCTION double psigamma(double x, double order) { return nm_polygamma(x, round(order)); }

NM_FUNCTION double digamma(double x) { return nm_polygamma(x, 0.0); }

NM_FUNCTION double trigamma(double x) { return nm_polygamma(x, 1.0); }
