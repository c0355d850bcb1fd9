// Finds the activations that could overflow a 16-bit sum, eight steps at a time. See split.c.
//
// A pair's load is what it takes of its sum's budget. That is two bytes: for the products that can
// raise the sum, and for those that can lower it.
#pragma once

#include "runtime/kernels/matmul/isa/dot.h"

enum { BUDGET = INT8_MAX };

/// Exchanges each step with the one that is `distance` away.
INLINE __m256i exchange_steps(int distance, __m256i x) {
  if (distance == 4)
    return _mm256_permute2x128_si256(x, x, 1);
  return distance == 2 ? _mm256_shuffle_epi32(x, 0x4E) : _mm256_shuffle_epi32(x, 0xB1);
}

/// Gives each pair the total load of its sum, or 255 if that is more.
INLINE __m256i total_loads(int steps, __m256i loads) {
  UNROLL
  for (int distance = 1; distance < steps; distance *= 2)
    loads = _mm256_adds_epu8(loads, exchange_steps(distance, loads));
  return loads;
}

INLINE __m256i largest_loads(int steps, __m256i loads) {
  UNROLL
  for (int distance = 1; distance < steps; distance *= 2)
    loads = _mm256_max_epu8(loads, exchange_steps(distance, loads));
  return loads;
}

/// What leaves a sum together.
typedef enum unit { PAIRS, STEPS } unit;

/// A mask of all units but those whose loads reach `limits` in a sum that is over its budget.
INLINE __m256i units_below(unit of, int steps, __m256i loads, __m256i limits) {
  const __m256i zero = _mm256_setzero_si256();
  __m256i reaches = _mm256_cmpeq_epi8(_mm256_max_epu8(loads, limits), loads);
  __m256i offends = reaches & total_loads(steps, loads) & _mm256_set1_epi8(~BUDGET);
  return of == PAIRS ? _mm256_cmpeq_epi16(offends, zero) : _mm256_cmpeq_epi32(offends, zero);
}

/// A mask of the units that stay. A sum that is over its budget may first lose its largest load.
/// Any that is still over loses each load that takes more than its share.
INLINE __m256i small_units(unit of, int steps, bool tries_largest, __m256i loads) {
  const __m256i shares = _mm256_set1_epi8((char)(BUDGET / steps + 1));
  __m256i stays = _mm256_set1_epi8(-1);
  if (tries_largest)
    stays = units_below(of, steps, loads, largest_loads(steps, loads));
  return stays & units_below(of, steps, loads & stays, shares);
}
