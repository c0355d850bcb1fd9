// The instructions of the `split` regime, which only x86 CPUs without VNNI need. They find the
// activations that could overflow a 16-bit sum, eight steps at a time, and take them out.
// kernels/matmul/isa/split.c says why.
//
// A pair's load is what it takes of its sum's budget. That is two bytes: for the products that can
// raise the sum, and for those that can lower it.
#pragma once

#include "runtime/arch/vector.h"

enum { BUDGET = INT8_MAX };

/// Eight steps. C's bitwise operators work on it.
typedef __m256i bytes32;

INLINE bytes32 load_32_bytes(const uint8_t *from) {
  return _mm256_loadu_si256((const __m256i *)from);
}

INLINE void store_32_bytes(uint8_t *to, bytes32 bytes) {
  _mm256_storeu_si256((__m256i *)to, bytes);
}

INLINE bytes32 repeat_byte(uint8_t byte) {
  return _mm256_set1_epi8((char)byte);
}

// ---- Budgets ----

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

// ---- Rows ----

/// The elements above the centre can raise a sum, and those below it can lower it.
INLINE __m256i row_loads(__m256i codes, __m256i centre) {
  const __m256i high_bytes = _mm256_set1_epi16((int16_t)0xFF00);
  __m256i above = _mm256_subs_epu8(codes, centre), below = _mm256_subs_epu8(centre, codes);
  return _mm256_blendv_epi8(_mm256_adds_epu8(above, _mm256_srli_epi16(above, 8)),
                            _mm256_adds_epu8(below, _mm256_slli_epi16(below, 8)), high_bytes);
}

/// Takes `centres` off `size` aligned codes, a multiple of 64, and stores them with zeros for the
/// pairs that are over the budget. `leaving` gets a bit for each pair, which is set for those.
INLINE void keep_small_pairs(int steps, const uint8_t *codes, int64_t size, bytes32 centres,
                             bytes32 *small, uint32_t *leaving) {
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
}

/// The sum of aligned unsigned bytes, whose number is a multiple of 32.
INLINE uint32_t sum_of(const uint8_t *codes, int64_t size) {
  const __m256i zero = _mm256_setzero_si256();
  __m256i sums = zero;
  for (int64_t at = 0; at < size; at += 32)
    sums += _mm256_sad_epu8(_mm256_load_si256((const __m256i *)(codes + at)), zero);
  return sums[0] + sums[1] + sums[2] + sums[3];
}

/// Gives one of each word's two pairs of weights 16 bits each.
INLINE u32v widen_pairs(u32v words, int pair) {
  enum { ZERO = 0x80 };
  _Alignas(16) static const uint8_t orders[2][16] = {
      {0, ZERO, 1, ZERO, 4, ZERO, 5, ZERO, 8, ZERO, 9, ZERO, 12, ZERO, 13, ZERO},
      {2, ZERO, 3, ZERO, 6, ZERO, 7, ZERO, 10, ZERO, 11, ZERO, 14, ZERO, 15, ZERO}};
  return shuffle_bytes(words, _mm_load_si128((const __m128i *)orders[pair]));
}

// ---- Images ----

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

/// Writes the steps that are not zero side by side, and for each `place` plus its number. Returns
/// how many there are. It writes eight whatever their number, which no branch could predict.
INLINE int gather_nonzero_steps(bytes32 steps, uint8_t place, uint32_t *to, uint8_t *to_places) {
  const __m256i is_zero = _mm256_cmpeq_epi32(steps, _mm256_setzero_si256());
  const uint32_t chosen = _mm256_movemask_ps((__m256)is_zero) ^ 0xFF;
  const uint64_t order = set_bits_of(chosen), places = order + place * 0x0101010101010101ULL;
  const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)order));
  _mm256_storeu_si256((__m256i *)to, _mm256_permutevar8x32_epi32(steps, lanes));
  memcpy(to_places, &places, sizeof places);
  return __builtin_popcount(chosen);
}

/// Bit i of the result is the top bit of byte i.
INLINE int top_bits(bytes32 bytes) {
  return _mm256_movemask_epi8(bytes);
}

/// Fills each byte with its top bit.
INLINE bytes32 spread_top_bits(bytes32 bytes) {
  return _mm256_cmpgt_epi8(_mm256_setzero_si256(), bytes);
}

/// The place from which widen_places counts, in the form that it takes.
typedef __m128i place_origin;

INLINE place_origin origin_at(uint8_t place) {
  return _mm_set1_epi8((char)place);
}

/// Takes `origin` off eight places, and gives each `high` as its upper byte.
INLINE void widen_places(const uint8_t *places, place_origin origin, uint8_t high, uint16_t *to) {
  __m128i low = _mm_sub_epi8(_mm_loadu_si64(places), origin);
  _mm_storeu_si128((__m128i *)to, _mm_unpacklo_epi8(low, _mm_set1_epi8((char)high)));
}

// ---- Sums ----

/// Has `value` computed here. The compiler would multiply far ahead, and run out of registers.
INLINE u32v settled(u32v value) {
  __asm__ volatile("" : "+v"(value) : : "memory");
  return value;
}
