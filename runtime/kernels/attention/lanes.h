// Operations across the lanes of vectors, and the exponential.
#pragma once

#include "runtime/arch/vector.h"

#include <math.h>

#if LANES == 16
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define EACH_FOUR(order, i) order(0, i), order(4, i), order(8, i), order(12, i)
#elif LANES == 8
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define EACH_FOUR(order, i) order(0, i), order(4, i)
#else
#define EVEN_LANES 0, 2, 4, 6
#define ODD_LANES 1, 3, 5, 7
#define LANE_NUMBERS 0, 1, 2, 3
#define EACH_FOUR(order, i) order(0, i)
#endif

INLINE f32v evens(f32v a, f32v b) {
  return __builtin_shufflevector(a, b, EVEN_LANES);
}

INLINE f32v odds(f32v a, f32v b) {
  return __builtin_shufflevector(a, b, ODD_LANES);
}

INLINE f32v choose_float(i32v mask, f32v yes, f32v no) {
  return (f32v)choose(mask, (u32v)yes, (u32v)no);
}

/// Gives `so_far` if `x` is NaN.
INLINE f32v larger(f32v x, f32v so_far) {
  return choose_float(x > so_far, x, so_far);
}

/// The largest lane, in every lane.
INLINE f32v largest_lane(f32v x) {
  UNROLL
  for (int width = LANES; width > 1; width /= 2)
    x = larger(evens(x, x), odds(x, x));
  return x;
}

/// The sum of the lanes, in every lane.
INLINE f32v sum_of_lanes(f32v x) {
  UNROLL
  for (int width = LANES; width > 1; width /= 2)
    x = evens(x, x) + odds(x, x);
  return x;
}

// A shuffle is cheapest if it stays within each four lanes, or moves all four together. These give
// the four lanes at `at` of the first or second addend, where `i` is 0 or 2.
#define MIXED_LANES(at, i) (at) + (i), LANES + (at) + (i), (at) + (i) + 1, LANES + (at) + (i) + 1
#define PAIRED_LANES(at, i) (at) + (i), (at) + (i) + 1, LANES + (at) + (i), LANES + (at) + (i) + 1
#define WHOLE_FOURS(at, i) FOUR_FROM(2 * ((at) + (i)))
#define FOUR_FROM(first) (first), (first) + 1, (first) + 2, (first) + 3
#define ADD_SHUFFLED(a, b, order)                                                                  \
  (__builtin_shufflevector(a, b, EACH_FOUR(order, 0)) +                                            \
   __builtin_shufflevector(a, b, EACH_FOUR(order, 2)))

/// Lane i of the result is the sum of the lanes of x[i]. Overwrites `x`.
INLINE f32v sums_of_lanes(f32v x[LANES]) {
  UNROLL
  for (int pair = 0; pair < LANES - 1; pair++) {
    f32v a = x[2 * pair % LANES], b = x[(2 * pair + 1) % LANES];
    x[pair] = pair < LANES / 2       ? ADD_SHUFFLED(a, b, MIXED_LANES)
              : pair < LANES * 3 / 4 ? ADD_SHUFFLED(a, b, PAIRED_LANES)
                                     : ADD_SHUFFLED(a, b, WHOLE_FOURS);
  }
  return x[LANES - 2];
}

/// Transposes a square of LANES vectors. Strides are in vectors.
static void transpose_square(f32v *to, int64_t to_stride, const f32v *from, int64_t from_stride) {
  f32v x[LANES], next[LANES];
  UNROLL
  for (int i = 0; i < LANES; i++)
    x[i] = from[i * from_stride];
  UNROLL
  for (int width = LANES; width > 1; width /= 2) {
    UNROLL
    for (int i = 0; i < LANES / 2; i++) {
      next[i] = evens(x[2 * i], x[2 * i + 1]);
      next[i + LANES / 2] = odds(x[2 * i], x[2 * i + 1]);
    }
    UNROLL
    for (int i = 0; i < LANES; i++)
      x[i] = next[i];
  }
  UNROLL
  for (int i = 0; i < LANES; i++)
    to[i * to_stride] = x[i];
}

/// e^x within 2 ulp for x <= 0, but 0 below 2^-125: beside the largest weight, 1, that is nothing.
INLINE f32v exponential(f32v x) {
  const f32v rounder = splat_float(0x1.8p23F + 127);
  f32v biased = multiply_add(x, splat_float(0x1.715476p0F), rounder), n = biased - rounder;
  f32v r = multiply_add(n, splat_float(-0x1.62e4p-1F), x);
  r = multiply_add(n, splat_float(-0x1.7f7d1cp-20F), r);
  // The Taylor series, whose next term is below 2^-27 for |r| <= ln(2) / 2.
  const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  f32v power = splat_float(1.0F / 5040);
  UNROLL
  for (int i = 0; i < 7; i++)
    power = multiply_add(power, r, splat_float(terms[i]));
  i32v is_tiny = x < -86.5F;
  return choose_float(is_tiny, (f32v){0}, power * (f32v)((u32v)biased << 23 & ~(u32v)is_tiny));
}
