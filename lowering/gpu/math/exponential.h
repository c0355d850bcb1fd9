// Exponentials and logarithms in double-double, for arguments that are no special case.
#ifndef QOPT_LOWERING_GPU_MATH_EXPONENTIAL_H
#define QOPT_LOWERING_GPU_MATH_EXPONENTIAL_H

#include "wide.h"

static const Wide ln2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
static const Wide inverse_ln2 = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};

// An Exponential is the number 2^exponent (1 + excess).
typedef struct {
  int exponent;
  Wide excess;
} Exponential;

INLINE double expm1_divisor(int n) {
  return factorial(n + 1);
}

// Returns e^r - 1 = r (1 + r/2! + r^2/3! + ...) for |r| <= ln(2)/2, to a relative 2^-60.
INLINE Wide small_expm1(Wide r) {
  return multiply(r, series(r, expm1_divisor, 3, 15));
}

// Returns e^x = 2^k e^(x - k ln 2) for |x| <= 1000.
INLINE Exponential exponential(Wide x) {
  double k = __builtin_rint(x.hi * inverse_ln2.hi);
  return (Exponential){(int)k, small_expm1(add(x, multiply(wide(-k), ln2)))};
}

// A subnormal result is rounded twice, which raises its error from 0.5 ulp to about 0.75.
INLINE double rounded(Exponential e) {
  return scaled(add(wide(1), e.excess).hi, e.exponent);
}

// Returns e^x - 1 = 2^k (excess + 1 - 2^-k) for |x| <= 50.
INLINE Wide wide_expm1(double x) {
  Exponential e = exponential(wide(x));
  Wide sum = add(e.excess, exact_sum(1, -power_of_two(-e.exponent)));
  return (Wide){sum.hi * power_of_two(e.exponent), sum.lo * power_of_two(e.exponent)};
}

// A Logarithm is the number exponent ln 2 + rest.
typedef struct {
  int exponent;
  Wide rest;
} Logarithm;

INLINE double atanh_divisor(int n) {
  return 2 * n + 1;
}

// A positive, finite x is 2^k m, with m between the roots of 1/2 and 2. With s = (m - 1)/(m + 1),
// ln m = 2 atanh s = 2s (1 + s^2/3 + s^4/5 + ...). The relative error is below 2^-72, because pow
// magnifies it up to 745 times.
INLINE Logarithm logarithm(Wide x) {
  Split parts = split(x.hi);
  int k = parts.exponent + (parts.digits > (uint64_t)(1.41421356 * 0x1p52) ? 53 : 52);
  Wide m = {scaled(x.hi, -k), scaled(x.lo, -k)};
  Wide s = divide(exact_sum(m.hi - 1, m.lo), add(m, wide(1)));
  Wide sum = series(multiply(s, s), atanh_divisor, 4, 14);
  return (Logarithm){k, multiply((Wide){2 * s.hi, 2 * s.lo}, sum)};
}

INLINE Wide wide_log(Wide x) {
  Logarithm l = logarithm(x);
  return add(multiply(wide(l.exponent), ln2), l.rest);
}

#endif
