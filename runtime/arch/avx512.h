// AVX-512 F, BW, DQ and VL, with VNNI, BF16 and VBMI where the build has them.
#pragma once

#define LANES 16
#define REGISTERS 32

#include "runtime/arch/x86.h"

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
  return _mm512_fmadd_ps(a, b, c);
}

INLINE u32v multiply_pairs(u32v a, u32v b) {
  return (u32v)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#if defined(__AVX512VNNI__)
#define HAS_WHOLE_BYTE_SUMS 1

INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  return (u32v)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

INLINE u32v add_byte_products(u32v sums, u32v unsigned_bytes, u32v signed_bytes) {
  return (u32v)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}
#else
INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  return sums + multiply_pairs(a, b);
}

INLINE u32v add_byte_products(u32v sums, u32v unsigned_bytes, u32v signed_bytes) {
  return (u32v)((u16v)sums +
                (u16v)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes));
}
#endif

INLINE f32v half_values(u16_lanes halves) {
  return _mm512_cvtph_ps((__m256i)halves);
}

INLINE u32v shuffle_bytes(u32v bytes, __m128i order) {
  return (u32v)_mm512_shuffle_epi8((__m512i)bytes, _mm512_broadcast_i32x4(order));
}

INLINE u16v sort_halves(u32v pairs) {
  const u16v order = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                      1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return (u16v)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pairs);
}

INLINE uint64_t lane_bits(i32v mask) {
  return _mm512_movepi32_mask((__m512i)mask);
}

INLINE void load_float4_table(const qopt_codec *codec, u32v *table) {
  table[0] = load(codec->values);
}

INLINE u32v look_up_float4(const u32v *table, u32v words, int element) {
  return (u32v)_mm512_permutexvar_epi32((__m512i)(words >> element * 4), (__m512i)table[0]);
}

#if defined(__AVX512BF16__)

INLINE u32v add_bf16_products(u32v sums, u32v a, u32v b) {
  return (u32v)_mm512_dpbf16_ps((__m512)sums, (__m512bh)a, (__m512bh)b);
}

/// Replaces each 16 bits with one of the table's 32 entries, which its low five bits choose.
INLINE u32v look_up_words(u32v table, u32v indices) {
  return (u32v)_mm512_permutexvar_epi16((__m512i)indices, (__m512i)table);
}

INLINE void load_float4_pair_table(const qopt_codec *codec, u32v *table) {
  (void)codec;
  u32v even = {0, 2, 4, 6, 8, 10, 12, 14, 0, 2, 4, 6, 8, 10, 12, 14};
  table[0] = pair_up(finite_values(even, 8, 1, 1), finite_values(even + 1, 8, 1, 1));
}

INLINE u32v look_up_float4_pairs(const u32v *table, u32v words, int step) {
  return look_up_words(table[0], words >> step * 4);
}

INLINE void load_int4_pair_table(u32v *table) {
  u32v even = (u32v){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30} - 16;
  table[0] = pair_up(to_float(even), to_float(even + 1));
}

INLINE u32v look_up_int4_pairs(const u32v *table, u32v indices, int odd) {
  return look_up_words(table[0], indices >> odd * 8);
}

/// Replaces each byte with one of the 128 in two vectors, which its low seven bits choose.
INLINE u32v look_up_bytes(const u32v *table, u32v indices) {
  return (u32v)_mm512_permutex2var_epi8((__m512i)table[0], (__m512i)indices, (__m512i)table[1]);
}

/// The table holds the low bytes of the 128 magnitudes, and then the high ones.
INLINE void load_float8_pair_table(const qopt_codec *codec, u32v *table) {
  table[0] = load(codec->bf16_low);
  table[1] = load(codec->bf16_low + 64);
  table[2] = load(codec->bf16_high);
  table[3] = load(codec->bf16_high + 64);
}

INLINE u32v look_up_float8_pairs(const u32v *table, u32v words, int odd) {
  // Even bytes go to the half of each 128 bits that unpacklo reads.
  u32v codes =
      shuffle_bytes(words, _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
  __m512i low = (__m512i)look_up_bytes(table, codes);
  __m512i high = (__m512i)(look_up_bytes(table + 2, codes) | (codes & 0x80808080));
  return (u32v)(odd ? _mm512_unpackhi_epi8(low, high) : _mm512_unpacklo_epi8(low, high));
}

#endif
