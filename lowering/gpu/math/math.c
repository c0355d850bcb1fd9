// The one translation unit of the functions. It is freestanding, uses only correctly rounded
// operations, and must be compiled with -ffp-contract=off.
#include "angle.h"
#include "exponential.h"
#include "functions.h"

static const double infinity = __builtin_inf(), not_a_number = __builtin_nan("");
static const Wide two_over_root_pi = {0x1.20dd750429b6dp+0, 0x1.1ae3a914fed80p-56};

// Returns an exponential of an x that is NaN or far out of range.
INLINE double extreme_exp(double x) {
  return x < 0 ? 0 : x * infinity;
}

double qopt_math_exp(double x) {
  return __builtin_fabs(x) <= 1000 ? rounded(exponential(wide(x))) : extreme_exp(x);
}

double qopt_math_exp2(double x) {
  if (!(__builtin_fabs(x) <= 1100))
    return extreme_exp(x);
  double k = __builtin_rint(x);
  return rounded((Exponential){(int)k, small_expm1(multiply(wide(x - k), ln2))});
}

double qopt_math_expm1(double x) {
  if (__builtin_fabs(x) < 0x1p-54)
    return x;
  return __builtin_fabs(x) <= 50 ? wide_expm1(x).hi : qopt_math_exp(x) - 1;
}

// tanh x = (e^2x - 1)/(e^2x + 1), which rounds to 1 from x = 19.1 on.
double qopt_math_tanh(double x) {
  double size = __builtin_fabs(x);
  if (!(size >= 0x1p-28))
    return x;
  Wide excess = wide_expm1(size < 20 ? 2 * size : 40);
  return __builtin_copysign(divide(excess, add(excess, wide(2))).hi, x);
}

INLINE bool positive_finite(double x) {
  return x > 0 && x < infinity;
}

// Returns a logarithm of an x that is not positive and finite.
INLINE double extreme_log(double x) {
  return x == 0 ? -infinity : x > 0 ? x : not_a_number;
}

double qopt_math_log(double x) {
  return positive_finite(x) ? wide_log(wide(x)).hi : extreme_log(x);
}

double qopt_math_log2(double x) {
  if (!positive_finite(x))
    return extreme_log(x);
  Logarithm l = logarithm(wide(x));
  return add(wide(l.exponent), multiply(l.rest, inverse_ln2)).hi;
}

double qopt_math_log1p(double x) {
  if (__builtin_fabs(x) < 0x1p-54)
    return x;
  if (!positive_finite(1 + x))
    return extreme_log(1 + x);
  return wide_log(x > 1 ? ordered_sum(x, 1) : ordered_sum(1, x)).hi;
}

INLINE double erf_divisor(int n) {
  return factorial(n) * (2 * n + 1);
}

// Returns 1 - erf x for x in [2, 6]. It is below 2^-7, so plain doubles are precise enough.
// It equals x e^(-x^2) / (sqrt(pi) t(0)), with the continued fraction
// t(n - 1) = x^2 + 2n - 3/2 - n (n - 1/2) / t(n), which is kept as a ratio to spare the divisions.
INLINE double erf_complement(double x) {
  double square = x * x, above = 1, below = 0;
  UNROLL for (int n = 26; n > 0; n--) {
    double next = __builtin_fma(square + (2 * n - 1.5), above, -n * (n - 0.5) * below);
    below = above;
    above = next;
  }
  return two_over_root_pi.hi / 2 * x * qopt_math_exp(-square) * below / above;
}

// Below 2, erf x = 2x/sqrt(pi) (1 - x^2/(1! 3) + x^4/(2! 5) - ...). From 6 on, it rounds to 1.
double qopt_math_erf(double x) {
  double size = __builtin_fabs(x);
  if (size >= 2)
    return __builtin_copysign(size < 6 ? 1 - erf_complement(size) : 1, x);
  Wide slope = multiply(two_over_root_pi, series(exact_product(-x, x), erf_divisor, 14, 34));
  // The scaling keeps the low part of a tiny product from underflowing.
  return __builtin_copysign(multiply(wide(size * 0x1p200), slope).hi * 0x1p-200, x);
}

double qopt_math_sin(double x) {
  if (x == 0)
    return x;
  double size = __builtin_fabs(x);
  return size < infinity ? shifted_sine(size, x < 0 ? 2 : 0) : not_a_number;
}

double qopt_math_cos(double x) {
  double size = __builtin_fabs(x);
  return size < infinity ? shifted_sine(size, 1) : not_a_number;
}

// Returns e^(y ln x) for x >= 0 and y != 0. The relative error before rounding is below 2^-59, so
// a result that a double can hold is exact.
INLINE double positive_pow(double x, double y) {
  if (x == 1)
    return 1;
  Wide ln = positive_finite(x) ? wide_log(wide(x)) : wide(extreme_log(x));
  if (!(__builtin_fabs(y * ln.hi) <= 1000))
    return extreme_exp(y * ln.hi);
  return rounded(exponential(multiply(wide(y), ln)));
}

INLINE bool integer_or_infinite(double x) {
  return __builtin_rint(x) == x;
}

double qopt_math_pow(double x, double y) {
  if (y == 0)
    return 1;
  if (positive_finite(-x) && !integer_or_infinite(y))
    return not_a_number;
  double size = positive_pow(__builtin_fabs(x), y);
  bool odd = integer_or_infinite(y) && !integer_or_infinite(y / 2);
  return odd ? __builtin_copysign(size, x) : size;
}

// The long division takes 11 bits a step, which is what 64 bits leave beside a 53-bit remainder.
double qopt_math_fmod(double x, double y) {
  if (!(__builtin_fabs(x) < infinity && __builtin_fabs(y) > 0))
    return not_a_number;
  if (__builtin_fabs(x) < __builtin_fabs(y))
    return x;
  Split dividend = split(__builtin_fabs(x)), divisor = split(__builtin_fabs(y));
  uint64_t rest = dividend.digits;
  for (int left = dividend.exponent - divisor.exponent; left >= 0; left -= 11)
    rest = (rest << (left < 11 ? left : 11)) % divisor.digits;
  return __builtin_copysign(scaled((double)rest, divisor.exponent), x);
}
