// What AVX2 and AVX-512 share: operations on 128 and 256 bits, whatever the width of a vector.
#pragma once

#include "runtime/arch/vector_types.h"

#include <immintrin.h>

/// Multiplies the four bytes of each lane, and adds the products to the lane's sum. Unless
/// HAS_WHOLE_BYTE_SUMS is defined, a lane holds two 16-bit sums, and a pair of products saturates.
INLINE u32v add_byte_products(u32v sums, u32v unsigned_bytes, u32v signed_bytes);

/// Rearranges each 16 bytes in the same order. An index of 0x80 gives a zero.
INLINE u32v shuffle_bytes(u32v bytes, __m128i order);

INLINE uint64_t true_bytes(const char *bytes, int count) {
  uint64_t bits = 0;
  int i = 0;
  for (; i + 16 <= count; i += 16) {
    __m128i is_false = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(bytes + i)), (__m128i){0});
    bits |= (uint64_t)(_mm_movemask_epi8(is_false) ^ 0xFFFF) << i;
  }
  for (; i < count; i++)
    bits |= (uint64_t)(bytes[i] != 0) << i;
  return bits;
}

/// The sum of signed bytes, whose count is a multiple of 8.
INLINE uint32_t sum_bytes(const uint8_t *bytes, int64_t count) {
  const __m128i signs = _mm_set1_epi8(INT8_MIN), zero = _mm_setzero_si128();
  __m128i sums = zero;
  for (int64_t at = 0; at + 16 <= count; at += 16)
    sums += _mm_sad_epu8(_mm_loadu_si128((const __m128i *)(bytes + at)) ^ signs, zero);
  uint32_t sum = sums[0] + sums[1];
  if (count % 16)
    sum += _mm_sad_epu8(_mm_loadl_epi64((const __m128i *)(bytes + count - 8)) ^ signs, zero)[0];
  return sum - 128 * (uint32_t)count;
}

/// Takes the zero point off 32 signed bytes if none overflows. Returns the zero point that is left.
INLINE uint32_t centre_32_bytes(uint8_t *bytes, uint32_t zero_point) {
  const __m256i codes = _mm256_loadu_si256((const __m256i *)bytes);
  const __m256i subtrahend = _mm256_set1_epi8((char)zero_point);
  const __m256i differences = _mm256_sub_epi8(codes, subtrahend);
  const __m256i overflows = differences ^ _mm256_subs_epi8(codes, subtrahend);
  if (zero_point + 128 > UINT8_MAX || !_mm256_testz_si256(overflows, overflows))
    return zero_point;
  _mm256_storeu_si256((__m256i *)bytes, differences);
  return 0;
}
