// Scalar functions that the C library lacks, or defines otherwise than R does.
#pragma once

namespace kiln::special {

// The derivative of order n + 1 of log(gamma(x)).
double polygamma(double x, double n);
double log_normal_cdf(double x);
// Minus infinity to a power that is not whole is NaN.
double power(double x, double y);
// The remainder, with the sign of y.
double modulo(double x, double y);

}  // namespace kiln::special
