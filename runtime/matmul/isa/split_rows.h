// Splits one chunk of activations into small bytes and outliers. split.c says why.
//
// A pair's load is what it takes of its 16-bit sum's budget. That is two bytes: for the products
// that can raise the sum, and for those that can lower it.
#pragma once

#include "runtime/matmul/isa/dot.h"

enum { BUDGET = INT8_MAX };

/// Against unsigned weights, the elements above the centre and those below it. Against signed ones,
/// which are half as large, half of both.
INLINE __m256i loads_of(bool is_image, __m256i codes, __m256i centre) {
  const __m256i high_bytes = _mm256_set1_epi16((int16_t)0xFF00);
  if (is_image)
    return _mm256_avg_epu8(codes, _mm256_slli_epi16(codes, 8)) & high_bytes;
  __m256i above = _mm256_subs_epu8(codes, centre), below = _mm256_subs_epu8(centre, codes);
  return _mm256_blendv_epi8(_mm256_adds_epu8(above, _mm256_srli_epi16(above, 8)),
                            _mm256_adds_epu8(below, _mm256_slli_epi16(below, 8)), high_bytes);
}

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

/// A mask of all pairs but those whose loads reach `limits` in a sum that is over its budget.
INLINE __m256i pairs_below(int steps, __m256i loads, __m256i limits) {
  __m256i reaches = _mm256_cmpeq_epi8(_mm256_max_epu8(loads, limits), loads);
  __m256i offends = reaches & total_loads(steps, loads) & _mm256_set1_epi8(~BUDGET);
  return _mm256_cmpeq_epi16(offends, _mm256_setzero_si256());
}

/// A mask of the pairs that stay. A long sum that is over its budget loses its largest pair. Any
/// that is still over loses each pair that takes more than its share.
INLINE __m256i small_pairs(int steps, __m256i loads) {
  __m256i stays = _mm256_set1_epi8(-1);
  if (steps > 2)
    stays = pairs_below(steps, loads, largest_loads(steps, loads));
  return stays & pairs_below(steps, loads & stays, _mm256_set1_epi8((char)(BUDGET / steps + 1)));
}

/// Splits `size` unsigned bytes, a multiple of 64.
INLINE void split_bytes(bool is_image, int steps, const uint8_t *codes, int64_t size,
                        uint8_t centre, const qopt_rows *to) {
  const __m256i centres = _mm256_set1_epi8((char)centre);
  uint32_t leaving[QOPT_CHUNK_ROW_BYTES / 64] = {0}; // A bit for each pair.
  __m256i *small = (__m256i *)to->steps;
  for (int64_t line = 0; line < size / 64; line++) {
    __m256i stays[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
      __m256i bytes = _mm256_load_si256((const __m256i *)codes + line * 2 + half);
      stays[half] = small_pairs(steps, loads_of(is_image, bytes, centres));
      _mm256_storeu_si256(small++, _mm256_sub_epi8(bytes, centres) & stays[half]);
    }
    __m256i in_order = _mm256_permute4x64_epi64(_mm256_packs_epi16(stays[0], stays[1]), 0xD8);
    leaving[line] = ~_mm256_movemask_epi8(in_order);
  }
  qopt_outlier *outlier = to->outliers->of;
  for (int64_t line = 0; line < size / 64; line += 2)
    for (uint64_t left = (uint64_t)leaving[line + 1] << 32 | leaving[line]; left;
         left &= left - 1) {
      uint16_t place = line * 64 + __builtin_ctzll(left) * 2;
      *outlier++ = (qopt_outlier){
          {(int16_t)(codes[place] - centre), (int16_t)(codes[place + 1] - centre)}, place};
    }
  to->outliers->count = outlier - to->outliers->of;
}

INLINE void split(bool is_image, int steps, const uint8_t *codes, int64_t size, uint8_t centre,
                  const qopt_rows *to) {
  if (steps == 2)
    split_bytes(is_image, 2, codes, size, centre, to);
  else if (steps == 4)
    split_bytes(is_image, 4, codes, size, centre, to);
  else
    split_bytes(is_image, 8, codes, size, centre, to);
}

INLINE uint32_t sum_of(const uint8_t *codes, int64_t size) {
  const __m256i zero = _mm256_setzero_si256();
  __m256i sums = zero;
  for (int64_t at = 0; at < size; at += 32)
    sums += _mm256_sad_epu8(_mm256_load_si256((const __m256i *)(codes + at)), zero);
  return sums[0] + sums[1] + sums[2] + sums[3];
}

static uint32_t prepare(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to) {
  _Alignas(64) uint8_t codes[QOPT_CHUNK_ROW_BYTES];
  const uint8_t *from = row->codes, flip = plan->a.codes->offset;
  const uint32_t count = row->count, size = qopt_round_up(count, 64);
  memset(codes + size - 64, 0, 64);
  for (uint32_t i = 0; i < count; i++)
    codes[i] = from[i] ^ flip;
  if (plan->splits_image) {
    split(true, plan->split_steps, codes, size, 0, to);
    return 0;
  }
  const uint32_t sum = sum_of(codes, size), centre = (sum + count / 2) / count;
  const uint32_t zero_point = (uint32_t)row->zero_points[0] + flip;
  if (size > count)
    memset(codes + count, (int)centre, size - count);
  split(false, plan->split_steps, codes, size, centre, to);
  *to->terms = (qopt_row_terms){.zero_point = centre - zero_point, .sum = zero_point * count - sum};
  return 0;
}
