// Splits one line of an image into small bytes and outliers. split.c says why.
#pragma once

#include "runtime/kernels/matmul/isa/split_budget.h"

/// Signed weights are half as large as unsigned ones, so a pair's load is half of its sum.
INLINE __m256i image_loads(__m256i codes) {
  return _mm256_avg_epu8(codes, _mm256_slli_epi16(codes, 8)) & _mm256_set1_epi16((int16_t)0xFF00);
}

/// The numbers of the bits that are set in a byte, a byte each, from the lowest.
INLINE uint64_t set_bits_of(uint32_t byte) {
  static const uint32_t of_nibble[] = {0,     0x0,     0x1,     0x100,    0x2,   0x200,
                                       0x201, 0x20100, 3,       0x300,    0x301, 0x30100,
                                       0x302, 0x30200, 0x30201, 0x3020100};
  const uint64_t high = of_nibble[byte >> 4] + 0x04040404;
  return of_nibble[byte & 15] | high << 8 * __builtin_popcount(byte & 15);
}

/// Lists the steps of a granule that are not zero, from outlier number `first` on, and returns
/// their end. It writes eight whatever their number, which no branch could predict.
INLINE int64_t list_steps(__m256i steps, uint8_t place, qopt_image_outliers to, int64_t first) {
  const __m256i is_zero = _mm256_cmpeq_epi32(steps, _mm256_setzero_si256());
  const uint32_t chosen = _mm256_movemask_ps((__m256)is_zero) ^ 0xFF;
  const uint64_t order = set_bits_of(chosen), places = order + place * 0x0101010101010101ULL;
  const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)order));
  _mm256_storeu_si256((__m256i *)(to.steps + first), _mm256_permutevar8x32_epi32(steps, lanes));
  memcpy(to.places + first, &places, sizeof places);
  return first + __builtin_popcount(chosen);
}

INLINE int64_t split_line_as(int steps, uint8_t flip, const uint8_t *codes, int64_t begin,
                             int64_t end, qopt_image_outliers to) {
  _Static_assert(QOPT_GRANULE == sizeof(__m256i), "a granule is one vector");
  const int64_t first = begin / QOPT_BYTES_PER_OUTLIER;
  int64_t next = first;
  NO_UNROLL
  for (size_t at = begin; at < (size_t)end; at += QOPT_GRANULE, codes += QOPT_GRANULE) {
    const __m256i bytes = _mm256_loadu_si256((const __m256i *)codes) ^ _mm256_set1_epi8((char)flip);
    const __m256i loads = image_loads(bytes), stays = small_units(STEPS, steps, true, loads);
    _mm256_storeu_si256((__m256i *)(to.image + at), bytes & stays);
    to.firsts[at / QOPT_GRANULE] = next;
    __m256i leaving = bytes & ~stays;
    if (__builtin_expect(_mm256_movemask_epi8(loads), 0)) { // Some pair could overflow on its own.
      const __m256i is_over = _mm256_cmpgt_epi8(_mm256_setzero_si256(), loads);
      next = list_steps(leaving & is_over, at / 4, to, next);
      leaving &= ~is_over;
    }
    next = list_steps(leaving, at / 4, to, next);
  }
  return next - first;
}

static int64_t split_line(const qopt_plan *plan, const uint8_t *codes, int64_t begin, int64_t end,
                          const qopt_image_outliers *to) {
  const uint8_t flip = plan->a.codes->offset;
  if (plan->split_steps == 2)
    return split_line_as(2, flip, codes, begin, end, *to);
  if (plan->split_steps == 4)
    return split_line_as(4, flip, codes, begin, end, *to);
  return split_line_as(8, flip, codes, begin, end, *to);
}
