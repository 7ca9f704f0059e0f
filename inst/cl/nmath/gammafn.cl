// The gamma function and its relatives. Formula numbers are those of the NIST Digital Library of
// Mathematical Functions.
// @provides: gammafn, lgammafn, lgamma1p, stirlerr
// @depends: nmath
// @includes: nmath

// From here, Stirling's series 5.11.1 with these coefficients has all the digits of a double.
#define NM_STIRLING_FROM 10
#define NM_STIRLING_SERIES \
  {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156}

NM_FUNCTION double gammafn(double x) {
  if (ISNAN(x)) return x;
  return x <= 0 && x == floor(x) ? ML_NAN : tgamma(x);
}

NM_FUNCTION double lgammafn(double x) {
  if (ISNAN(x)) return x;
  return x <= 0 && x == floor(x) ? ML_POSINF : lgamma(x);
}

// log(gamma(1 + a)), by the series 5.7.3 near 0.
NM_SHARED double lgamma1p(double a) {
  if (!(fabs(a) < 0.2)) return lgammafn(1 + a);
  // (zeta(k) - 1) / k, from k = 2.
  const double series[16] = {
      0.3224670334241132, 0.0673523010531981, 0.020580808427784546,
      0.007385551028673986, 0.0028905103307415234, 0.001192753911703261,
      0.0005096695247430425, 0.00022315475845357939, 9.945751278180853e-05,
      4.492623673813314e-05, 2.050721277567069e-05, 9.439488275268397e-06,
      4.374866789907488e-06, 2.039215753801366e-06, 9.55141213040742e-07,
      4.492469198764566e-07};
  double sum = 0;
#pragma unroll
  for (int k = 15; k >= 0; --k) sum = series[k] - a * sum;
  return a * (0.42278433509846713939 + a * sum) - log1p(a);
}

// What Stirling's formula leaves of log(gamma(1 + x)).
NM_SHARED double stirlerr(double x) {
  if (x < NM_STIRLING_FROM) return lgamma1p(x) - (x + 0.5) * log(x) + x - M_LN_SQRT_2PI;
  const double series[7] = NM_STIRLING_SERIES;
  const double inverse = 1 / x;
  double sum = 0;
#pragma unroll
  for (int k = 6; k >= 0; --k) sum = series[k] + sum * inverse * inverse;
  return sum * inverse;
}
