// Double-double arithmetic, and the binary exponents of doubles.
#ifndef QOPT_LOWERING_GPU_MATH_WIDE_H
#define QOPT_LOWERING_GPU_MATH_WIDE_H

#include <stdbool.h>
#include <stdint.h>

// Inlining keeps structures out of a GPU's local memory, and makes the coefficients constants.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 64")

// A Wide is the number hi + lo, of which hi is the nearest double. A Wide constant is its value
// rounded to nearest, then the remainder rounded to nearest.
typedef struct {
  double hi, lo;
} Wide;

INLINE Wide wide(double x) {
  return (Wide){x, 0};
}

INLINE Wide negated(Wide x) {
  return (Wide){-x.hi, -x.lo};
}

// The sum is exact if `large` is zero or no smaller in magnitude than `small`.
INLINE Wide ordered_sum(double large, double small) {
  double hi = large + small;
  return (Wide){hi, small - (hi - large)};
}

INLINE Wide exact_sum(double a, double b) {
  double hi = a + b, from_b = hi - a;
  return (Wide){hi, (a - (hi - from_b)) + (b - from_b)};
}

INLINE Wide exact_product(double a, double b) {
  return (Wide){a * b, __builtin_fma(a, b, -a * b)};
}

// The error of a sum is about 2^-53 of the low parts, however much of the high parts cancels.
INLINE Wide add(Wide a, Wide b) {
  Wide sum = exact_sum(a.hi, b.hi);
  return ordered_sum(sum.hi, sum.lo + (a.lo + b.lo));
}

INLINE Wide multiply(Wide a, Wide b) {
  Wide product = exact_product(a.hi, b.hi);
  return ordered_sum(product.hi, __builtin_fma(a.hi, b.lo, __builtin_fma(a.lo, b.hi, product.lo)));
}

INLINE Wide divide(Wide a, Wide b) {
  double quotient = a.hi / b.hi;
  double rest = __builtin_fma(-quotient, b.lo, __builtin_fma(-quotient, b.hi, a.hi) + a.lo);
  return ordered_sum(quotient, rest / b.hi);
}

// Returns the sum of x^n / divisor(n) for n below `terms`, by Horner's rule. The first `wide_terms`
// are summed in double-double, and their divisors must be exact. The others need only be small.
INLINE Wide series(Wide x, double (*divisor)(int), int wide_terms, int terms) {
  double tail = 1 / divisor(terms - 1);
  UNROLL for (int n = terms - 2; n >= wide_terms; n--) {
    tail = __builtin_fma(tail, x.hi, 1 / divisor(n));
  }
  Wide sum = wide(tail);
  UNROLL for (int n = wide_terms - 1; n >= 0; n--) {
    sum = add(multiply(sum, x), divide(wide(1), wide(divisor(n))));
  }
  return sum;
}

// The result is exact up to 22!.
INLINE double factorial(int n) {
  double product = 1;
  for (int i = 2; i <= n; i++)
    product *= i;
  return product;
}

typedef union {
  double value;
  uint64_t bits;
} Bits;

// The exponent must lie in [-1022, 1023].
INLINE double power_of_two(int exponent) {
  return (Bits){.bits = (uint64_t)(exponent + 1023) << 52}.value;
}

// Returns x 2^exponent. The two steps reach the subnormals and infinity with one rounding.
INLINE double scaled(double x, int exponent) {
  return x * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

// A Split is the number digits 2^exponent, with digits in [2^52, 2^53).
typedef struct {
  uint64_t digits;
  int exponent;
} Split;

// The argument must be positive and finite.
INLINE Split split(double x) {
  bool subnormal = x < 0x1p-1022;
  uint64_t bits = (Bits){subnormal ? x * 0x1p64 : x}.bits, leading = UINT64_C(1) << 52;
  return (Split){leading + bits % leading, (int)(bits >> 52) - 1075 - (subnormal ? 64 : 0)};
}

#endif
