// In single precision. Formula numbers are those of Abramowitz and Stegun's handbook.
#include "gpu/vulkan/vulkan.h"

namespace kiln::gpu::vulkan {

const char* const mathematics = R"(
#define fabs abs
#define nearbyint roundEven
float with_sign(float size, float x) { return floatBitsToInt(x) < 0 ? -size : size; }
float c_sqrt(float x) { return x < 0.0 ? NAN : sqrt(x); }
#define sqrt c_sqrt

// 4.1.27.
float log_near_one(float excess) {
  float z = excess / (2.0 + excess);
  float q = z * z;
  return 2.0 * z * (1.0 + q * (1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * (1.0 / 9 + q / 11)))));
}
float c_log(float x) {
  if (!(x > 0.0)) return x == 0.0 ? -INFINITY : NAN;
  return abs(x - 1.0) < 0.4 ? log_near_one(x - 1.0) : log(x);
}
#define log c_log
float log1p(float x) { return abs(x) < 0.4 ? log_near_one(x) : log(1.0 + x); }

float expm1(float x) {
  float series = 1.0;
  UNROLL for (int n = 8; n > 1; --n) series = 1.0 + series * x * (1.0 / n);
  return abs(x) < 0.4 ? x * series : exp(x) - 1.0;
}
float c_tanh(float x) {
  float e = expm1(-2.0 * abs(x));
  return with_sign(-e / (e + 2.0), x);
}
float c_cosh(float x) {
  float root = exp(0.5 * abs(x));
  return 0.5 * root * root + 0.5 * exp(-abs(x));
}
float c_sinh(float x) { return c_tanh(x) * c_cosh(x); }
float c_atanh(float x) { return 0.5 * (log1p(x) - log1p(-x)); }
float c_asinh(float x) {
  float a = abs(x);
  return with_sign(a > 1e4 ? log(a) + 0.69314718 : log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}
float c_acosh(float x) {
  if (x < 1.0) return NAN;
  return x > 1e4 ? log(x) + 0.69314718 : log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
}

// The sine of x plus some half turns, with pi in three parts. It is accurate to |x| = 1e5.
float turned_sine(float x, float turns) {
  float n = roundEven(x * 0.318309886 + turns);
  precise float r = fma(n - turns, -3.140625, x);
  r = fma(n - turns, -9.67502593994140625e-4, r);
  r = fma(n - turns, -1.509957990978376432e-7, r);
  r = abs(r) > 1.6 ? with_sign(1.6, r) : r;
  float series = 1.0;
  UNROLL for (int k = 12; k > 0; k -= 2) series = 1.0 - series * r * r * (1.0 / (k * (k + 1)));
  return fract(0.5 * n) == 0.0 ? r * series : -r * series;
}
float c_sin(float x) { return turned_sine(x, 0.0); }
float c_cos(float x) { return turned_sine(x, 0.5); }
float c_tan(float x) { return c_sin(x) / c_cos(x); }

// The angle is halved twice, then 4.4.42.
float c_atan(float x) {
  float a = abs(x) > 1.0 ? 1.0 / abs(x) : abs(x);
  UNROLL for (int i = 0; i < 2; ++i) a /= 1.0 + sqrt(1.0 + a * a);
  float q = a * a;
  a *= 4.0 * (1.0 - q * (1.0 / 3 - q * (1.0 / 5 - q * (1.0 / 7 - q / 9))));
  return with_sign(abs(x) > 1.0 ? 1.57079633 - a : a, x);
}
float c_asin(float x) { return 2.0 * c_atan(x / (1.0 + sqrt((1.0 - x) * (1.0 + x)))); }
float c_acos(float x) { return x == -1.0 ? 3.14159265 : 2.0 * c_atan(sqrt((1.0 - x) / (1.0 + x))); }

// 7.1.26, and in the tail the continued fraction 7.1.14.
float erfc(float x) {
  float a = abs(x);
  float t = 1.0 / (1.0 + 0.3275911 * a);
  float scaled = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 +
                 t * (-1.453152027 + t * 1.061405429))));
  if (a > 1.8) {
    float fraction = a;
    UNROLL for (int n = 14; n > 0; --n) fraction = a + 0.5 * n / fraction;
    scaled = 0.564189584 / fraction;
  }
  float tail = scaled * exp(-a * a);
  return x < 0.0 ? 2.0 - tail : tail;
}

// Stirling's series 6.1.41, from 6 on, and the reflection 6.1.17.
float log_gamma_above_zero(float x) {
  float product = 1.0;
  for (; x < 6.0; x += 1.0) product *= x;
  float q = 1.0 / (x * x);
  return (x - 0.5) * (log(x) - 1.0) + 0.418938533 - log(product) +
         (1.0 / 12 - q * (1.0 / 360 - q / 1260)) / x;
}
float lgamma(float x) {
  if (isinf(x)) return INFINITY;
  if (!(x < 0.0)) return log_gamma_above_zero(x);
  return 1.14472989 - log(abs(c_sin(3.14159265 * (x - roundEven(x))))) - log_gamma_above_zero(1.0 - x);
}
float tgamma(float x) {
  if (x < 0.0 && x == floor(x)) return NAN;
  return x < 0.0 && fract(0.5 * floor(x)) != 0.0 ? -exp(lgamma(x)) : exp(lgamma(x));
}

float fmod(float x, float y) {
  precise float rest = fma(-trunc(abs(x / y)), abs(y), abs(x));
  if (rest < 0.0) rest += abs(y);
  if (rest >= abs(y)) rest -= abs(y);
  return isinf(y) && !isinf(x) ? x : with_sign(rest, x);
}
// Small whole powers are exact where they can be.
float c_pow(float x, float y) {
  float size = exp(y * log(abs(x)));
  if (y == floor(y) && abs(y) <= 64.0) {
    float base = y < 0.0 ? 1.0 / abs(x) : abs(x);
    size = 1.0;
    for (int n = int(abs(y)); n > 0; n /= 2, base *= base) size *= n % 2 == 1 ? base : 1.0;
  }
  return fract(0.5 * y) == 0.5 ? with_sign(size, x) : size;
}
#define tanh c_tanh
#define cosh c_cosh
#define sinh c_sinh
#define atanh c_atanh
#define asinh c_asinh
#define acosh c_acosh
#define sin c_sin
#define cos c_cos
#define tan c_tan
#define atan c_atan
#define asin c_asin
#define acos c_acos
#define pow c_pow
)";

}  // namespace kiln::gpu::vulkan
