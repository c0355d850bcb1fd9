// Splits one chunk of a row into small bytes and outliers. split.c says why.
#pragma once

#include "runtime/kernels/matmul/isa/split_budget.h"

/// The elements above the centre can raise a sum, and those below it can lower it.
INLINE __m256i row_loads(__m256i codes, __m256i centre) {
  const __m256i high_bytes = _mm256_set1_epi16((int16_t)0xFF00);
  __m256i above = _mm256_subs_epu8(codes, centre), below = _mm256_subs_epu8(centre, codes);
  return _mm256_blendv_epi8(_mm256_adds_epu8(above, _mm256_srli_epi16(above, 8)),
                            _mm256_adds_epu8(below, _mm256_slli_epi16(below, 8)), high_bytes);
}

/// Splits `size` unsigned bytes, a multiple of 64.
INLINE void split_bytes(int steps, const uint8_t *codes, int64_t size, uint8_t centre,
                        const qopt_rows *to) {
  const __m256i centres = _mm256_set1_epi8((char)centre);
  uint32_t leaving[QOPT_CHUNK_ROW_BYTES / 64] = {0}; // A bit for each pair.
  __m256i *small = (__m256i *)to->steps;
  for (int64_t line = 0; line < size / 64; line++) {
    __m256i stays[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
      __m256i bytes = _mm256_load_si256((const __m256i *)codes + line * 2 + half);
      stays[half] = small_units(PAIRS, steps, steps > 2, row_loads(bytes, centres));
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
  const uint32_t sum = sum_of(codes, size), centre = (sum + count / 2) / count;
  const uint32_t zero_point = (uint32_t)row->zero_points[0] + flip;
  if (size > count)
    memset(codes + count, (int)centre, size - count);
  if (plan->split_steps == 2)
    split_bytes(2, codes, size, centre, to);
  else if (plan->split_steps == 4)
    split_bytes(4, codes, size, centre, to);
  else
    split_bytes(8, codes, size, centre, to);
  *to->terms = (qopt_row_terms){.zero_point = centre - zero_point, .sum = zero_point * count - sum};
  return 0;
}
