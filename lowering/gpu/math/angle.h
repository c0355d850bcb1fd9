// The sine of any finite angle. No double above pi/4 lies within 2^-61 of a multiple of pi/2, so a
// reduction with an error below 2^-125 always leaves 64 good bits.
#ifndef QOPT_LOWERING_GPU_MATH_ANGLE_H
#define QOPT_LOWERING_GPU_MATH_ANGLE_H

#include "wide.h"

static const Wide half_pi = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54};
// This is pi/2 - half_pi, rounded to nearest.
static const double half_pi_rest = -0x1.f1976b7ed8fbcp-110;

// This is floor(2^1184 2/pi) in base 2^32. The first word is the integer part of 2/pi.
static const uint32_t two_over_pi[38] = {
    0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
    0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5,
    0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff,
    0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7,
    0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046,
};

// An Angle is quadrant pi/2 + rest, modulo 2 pi, with |rest| at most about pi/4.
typedef struct {
  uint32_t quadrant;
  Wide rest;
} Angle;

// Subtracts k pi/2 in three parts from x in [0, 2^30). The first difference is exact: for k > 0 it
// is a multiple of 2^-53 that is less than 1.
INLINE Angle reduce_moderate(double x) {
  double k = __builtin_rint(x * (1 / half_pi.hi));
  Wide first = {__builtin_fma(-k, half_pi.hi, x), -k * half_pi_rest};
  return (Angle){(uint32_t)k, add(first, exact_product(-k, half_pi.lo))};
}

// Computes x 2/pi modulo 4 for x >= 2^30, with 2 bits before the point and 190 after it. Earlier
// bits of 2/pi than the 192 used add multiples of 4, and later ones add less than 2^-137.
INLINE Angle reduce_huge(double x) {
  Split parts = split(x);
  int first_bit = parts.exponent + 30; // This bit of the table, times 2^exponent, is worth 2.
  const uint32_t *words = two_over_pi + first_bit / 32;
  uint32_t product[6];
  uint64_t carry = 0;
  UNROLL for (int i = 5; i >= 0; i--) {
    uint64_t word = ((uint64_t)words[i] << 32 | words[i + 1]) << (first_bit % 32) >> 32;
    uint64_t low = word * (uint32_t)parts.digits + (uint32_t)carry;
    product[i] = (uint32_t)low;
    carry = word * (parts.digits >> 32) + (low >> 32) + (carry >> 32);
  }
  // The sum is an exact integer for as long as its leading bits can cancel.
  double quadrant = __builtin_rint(product[0] * 0x1p-30);
  Wide sum = wide(product[0] - quadrant * 0x1p30);
  UNROLL for (int i = 1; i < 6; i++) {
    sum = add((Wide){sum.hi * 0x1p32, sum.lo * 0x1p32}, wide(product[i]));
  }
  Wide fraction = {sum.hi * 0x1p-190, sum.lo * 0x1p-190};
  return (Angle){(uint32_t)quadrant, multiply(fraction, half_pi)};
}

INLINE double sin_divisor(int n) {
  return factorial(2 * n + 1);
}

INLINE double cos_divisor(int n) {
  return factorial(2 * n);
}

// Returns sin(x + quadrants pi/2) for a finite x >= 0. The Taylor series omit less than 2^-62.
INLINE double shifted_sine(double x, uint32_t quadrants) {
  Angle angle = x < 0x1p30 ? reduce_moderate(x) : reduce_huge(x);
  quadrants += angle.quadrant;
  Wide z = negated(multiply(angle.rest, angle.rest));
  Wide sine = quadrants & 1 ? series(z, cos_divisor, 2, 10)
                            : multiply(angle.rest, series(z, sin_divisor, 2, 9));
  return quadrants & 2 ? -sine.hi : sine.hi;
}

#endif
