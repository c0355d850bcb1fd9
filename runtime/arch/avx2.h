// AVX2 with FMA and F16C, and with AVX-VNNI where the build has it.
#pragma once

#define LANES 8
#define REGISTERS 16

#include "runtime/arch/x86.h"

/// With only sixteen registers, the compiler must not work far ahead of a sum. These have `sum`
/// computed before anything more is loaded: from any address, or through `pointer`.
#define HAS_FEW_REGISTERS 1
#define FINISH_BEFORE_LOADING(sum) __asm__ volatile("" : "+x"(sum) : : "memory")
#define FINISH_BEFORE_USING(sum, pointer) __asm__ volatile("" : "+x"(sum), "+r"(pointer))

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
  return _mm256_fmadd_ps(a, b, c);
}

INLINE u32v multiply_pairs(u32v a, u32v b) {
  return (u32v)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#if defined(__AVXVNNI__)
#define HAS_WHOLE_BYTE_SUMS 1

INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  return (u32v)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

INLINE u32v add_byte_products(u32v sums, u32v unsigned_bytes, u32v signed_bytes) {
  return (u32v)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)unsigned_bytes,
                                       (__m256i)signed_bytes);
}
#else
INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  return sums + multiply_pairs(a, b);
}

INLINE u32v add_byte_products(u32v sums, u32v unsigned_bytes, u32v signed_bytes) {
  return (u32v)((u16v)sums +
                (u16v)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes));
}
#endif

INLINE f32v half_values(u16_lanes halves) {
  return _mm256_cvtph_ps((__m128i)halves);
}

INLINE u32v shuffle_bytes(u32v bytes, __m128i order) {
  return (u32v)_mm256_shuffle_epi8((__m256i)bytes, _mm256_broadcastsi128_si256(order));
}

/// Does what sort_halves does, but within each 128 bits.
INLINE u32v sort_halves_locally(u32v pairs) {
  return shuffle_bytes(pairs, _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
}

INLINE u16v sort_halves(u32v pairs) {
  return (u16v)_mm256_permute4x64_epi64((__m256i)sort_halves_locally(pairs), 0xD8);
}

INLINE uint64_t lane_bits(i32v mask) {
  return (uint64_t)_mm256_movemask_ps((__m256)mask);
}

INLINE void load_float4_table(const qopt_codec *codec, u32v *table) {
  table[0] = (u32v)_mm256_broadcastsi128_si256(_mm_load_si128((void *)codec->bf16_low));
  table[1] = (u32v)_mm256_broadcastsi128_si256(_mm_load_si128((void *)codec->bf16_high));
}

/// Looking up the two bytes of a bf16 serves 32 codes at once, and crosses no 128 bits.
INLINE u32v look_up_float4(const u32v *table, u32v words, int element) {
  __m256i codes = (__m256i)(sort_halves_locally(words) >> element % 2 * 4 & 0x0F0F0F0F);
  __m256i low = _mm256_shuffle_epi8((__m256i)table[0], codes);
  __m256i high = _mm256_shuffle_epi8((__m256i)table[1], codes);
  u32v pairs =
      (u32v)(element / 4 ? _mm256_unpackhi_epi8(low, high) : _mm256_unpacklo_epi8(low, high));
  return element / 2 % 2 ? pairs & 0xFFFF0000 : pairs << 16;
}
